use futures::TryStreamExt as _;
use kiroku_api::{EventQuery, Wait};
use kiroku_schemas::live::Update;

use kiroku_schemas::api::EventObject;
use kiroku_schemas::text::clip;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, ACTION, DIM, Format, escape_for_terminal, paint};
use crate::cli::view;

/// Print a run's events, one a line
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku events last --follow --json")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    /// Keep printing until the run has finished
    #[arg(long, short)]
    follow: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        // `last` may be another run by the next page.
        let (run, mut query) =
            (api.get_run(self.run, Wait::NO).await?.id.to_string(), EventQuery::default());
        if self.follow {
            let mut updates = api.follow_run(run, query).await?;
            while let Some(update) = updates.try_next().await? {
                if let Update::Event(event) = update {
                    print(&event, format)?;
                }
            }
            return Ok(Status::Done);
        }
        loop {
            let page = api.run_events(run.clone(), query.clone()).await?;
            page.items.iter().try_for_each(|event| print(event, format))?;
            let Some(last) = page.next.and(page.items.last()) else { return Ok(Status::Done) };
            query.after = last.version;
        }
    }
}

pub(super) fn print(event: &EventObject, format: Format) -> std::io::Result<()> {
    match format {
        Format::Json => output::print_json(serde_json::to_string(event)?),
        Format::Text => output::print(line(event)),
    }
}

fn line(event: &EventObject) -> String {
    let content = match &event.content {
        _ if event.erased => " [erased]".to_owned(),
        serde_json::Value::Null => String::new(),
        content => format!(" {}", clip(&content.to_string(), 120)),
    };
    format!(
        "{:>4}  {}  {}  {}{}",
        event.version,
        view::local_time(event.time, "%H:%M:%S%.3f"),
        paint(ACTION, format!("{:16}", event.kind)),
        escape_for_terminal(&event.facts.to_string()),
        paint(DIM, content),
    )
}
