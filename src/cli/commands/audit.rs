use kiroku_api::wire::Page;
use std::num::NonZeroU32;

use kiroku_schemas::audit::{AuditEntry, AuditQuery};
use kiroku_schemas::{Period, Timestamp};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view::audit;

const PAGE: u32 = 1000;

/// Search the events of all runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
In a pattern, `*` stands for anything.

Examples:
  kiroku audit --kind tool.dispatched --host build --since 7d    what ran there, and who approved it
  kiroku audit --actor 'token:*' --format csv > tokens.csv
  kiroku audit --kind tool.finished --outcome denied --format jsonl")]
pub(in crate::cli) struct Args {
    /// A time, a date, or so long ago: 2027-01-31, "2027-01-31 09:00", 7d
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    since: Option<Timestamp>,
    /// Up to, and without, this time
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    until: Option<Timestamp>,
    /// user:NAME, token:NAME, model, tool or engine
    #[arg(long, value_name = "PATTERN")]
    actor: Option<String>,
    /// Such as tool.dispatched or 'approval.*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    kind: Vec<String>,
    #[arg(long, value_name = "PATTERN")]
    tool: Option<String>,
    /// A name under [executors]
    #[arg(long, value_name = "PATTERN")]
    executor: Option<String>,
    /// An SSH host, or the machine of a local run
    #[arg(long, value_name = "PATTERN")]
    host: Option<String>,
    /// Of a call: ok, error, denied, timed_out, unknown…; or why a turn ended
    #[arg(long, value_name = "PATTERN")]
    outcome: Option<String>,
    /// Only this run's, and those of the runs below it
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    /// Stop after so many
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU32>,
    #[arg(long, value_enum)]
    format: Option<Form>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    Text,
    /// One array
    Json,
    /// An event a line
    Jsonl,
    Csv,
}

pub(super) fn parse_past(text: &str) -> Result<Timestamp, String> {
    let ago = || {
        // A bare number is more likely a year than a count of seconds.
        let length = text.trim().trim_end_matches("ago").trim();
        let period: Period =
            Some(length).filter(|it| it.ends_with(char::is_alphabetic))?.parse().ok()?;
        jiff::Timestamp::now().checked_sub(period.0).ok().map(Timestamp::from)
    };
    super::submit::parse_time(text)
        .or_else(|why| ago().ok_or(format!("{why}, or a length such as 7d")))
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let form =
            self.format.unwrap_or(if format == Format::Json { Form::Json } else { Form::Text });
        let Self { since, until, actor, tool, executor, host, outcome, run, .. } = self;
        let kind = self.kind.first().map(|_| self.kind.join(","));
        let mut query = AuditQuery {
            since,
            until,
            actor,
            kind,
            tool,
            executor,
            host,
            outcome,
            run,
            ..AuditQuery::default()
        };
        let (most, mut printed) = (self.limit.map_or(u32::MAX, NonZeroU32::get), 0);
        loop {
            let Page { items: entries, next, .. } = api
                .audit(AuditQuery { limit: Some(PAGE.min(most - printed)), ..query.clone() })
                .await?;
            print(form, &entries, printed == 0)?;
            printed += u32::try_from(entries.len()).unwrap_or(PAGE);
            query.after = next.filter(|_| printed < most).map(|it| it.value);
            if query.after.is_none() {
                break;
            }
        }
        match (form, printed) {
            (Form::Json, 0) => output::print("[]")?,
            (Form::Json, _) => output::print("]")?,
            (Form::Text, 0) => output::note("no event matches"),
            _ => {}
        }
        Ok(Status::Done)
    }
}

fn print(form: Form, entries: &[AuditEntry], is_first_page: bool) -> std::io::Result<()> {
    match form {
        Form::Text => output::print(audit::entries(entries)),
        Form::Csv => output::print(audit::csv(entries, is_first_page)?),
        Form::Json | Form::Jsonl => entries.iter().enumerate().try_for_each(|(index, entry)| {
            let lead = match form {
                Form::Json if is_first_page && index == 0 => "[",
                Form::Json => ",",
                _ => "",
            };
            output::print_json(lead.to_owned() + &serde_json::to_string(entry)?)
        }),
    }
}
