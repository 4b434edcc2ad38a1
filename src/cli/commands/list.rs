use anstyle::Style;
use kiroku_api::{MAX_PAGE, RunQuery};
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::text::grouped;

use super::Outcome;
use super::filter::Filter;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view;

/// List runs, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kiroku list --status failed --since 1d\n  kiroku list --label ticket=1234"
)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Also subagents, reviews and the steps of workflows
    #[arg(long)]
    all: bool,
    /// The most runs to list [default: 50, or 1000 with --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let limit = self.limit.unwrap_or(if format == Format::Json { 1000 } else { 50 });
        let (mut query, mut runs, mut left) =
            (RunQuery { top_level: !self.all, ..self.filter.into() }, vec![], limit);
        while left > 0 {
            let page = api
                .list_runs(RunQuery { limit: Some(left.min(MAX_PAGE)), ..query.clone() })
                .await?;
            runs.extend(page.items);
            query.before = page.next.and(runs.last()).map(|it| it.id);
            left = query.before.map_or(0, |_| left.saturating_sub(MAX_PAGE));
        }
        format.print_list(&runs, table, "no runs")?;
        if query.before.is_some() {
            output::note(format!("there are more than these {limit}; --limit shows them"));
        }
        Ok(Status::Done)
    }
}

fn table(runs: &[RunObject]) -> String {
    let has_users = runs.iter().any(|it| it.user.is_some());
    let header = ["RUN", "STATUS", "OUTCOME", "STARTED", "STEPS", "TOKENS"]
        .into_iter()
        .chain(has_users.then_some("USER"))
        .chain(["FOLDER", "PROMPT"]);
    let row = |run: &RunObject| {
        let words = [view::status(run), view::checked(run).unwrap_or_default()]
            .map(|(style, word)| (style, word.to_owned()));
        let why = match run.activity {
            Some(Activity::AtDailyCap { .. }) => {
                format!("  ({} is reached for today)", run.daily_caps())
            }
            Some(Activity::ModelUnavailable { reason, .. }) => {
                format!("  ({})", reason.as_outage())
            }
            _ => String::new(),
        };
        let rest = [
            view::date_and_time(run.created_at),
            run.steps.to_string(),
            grouped(run.usage.total()),
        ]
        .into_iter()
        .chain(has_users.then(|| run.user.as_ref().map_or("owner".to_owned(), ToString::to_string)))
        .chain([match run.fresh_workspace {
            true => "(fresh)".to_owned(),
            false => run.workspace.as_deref().map(view::files::path).unwrap_or_default(),
        }])
        .chain([view::one_line(run.prompt.as_deref().unwrap_or_default(), 60) + &why]);
        [(Style::new(), run.id.short())]
            .into_iter()
            .chain(words)
            .chain(rest.map(|text| (Style::new(), text)))
            .collect::<Vec<_>>()
    };
    view::table(header, runs.iter().map(row), &["STEPS", "TOKENS"])
}
