use kiroku_runtime::{Log, RunFilter};
use kiroku_schemas::api::{Activity, RunObject, RunStatus};
use kiroku_schemas::text::grouped;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, DIM, Format, inert, paint};
use crate::cli::view;

/// List runs, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku list --status failed")]
pub(in crate::cli) struct Args {
    /// queued, running, waiting, completed, failed or cancelled
    #[arg(long, value_name = "S")]
    status: Option<RunStatus>,
    /// The most runs to list [default: 50, or 1000 with --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let limit = self.limit.unwrap_or(if format == Format::Json { 1000 } else { 50 });
        let mut runs = log
            .list(
                RunFilter { status: self.status, ..RunFilter::default() },
                limit.saturating_add(1),
            )
            .await?;
        let more = runs.len() as u64 > limit.into() && runs.pop().is_some();
        format.print(&runs, |runs| table(runs))?;
        if more {
            output::note(format!("there are more than these {limit}; --limit shows them"));
        } else if runs.is_empty() && format == Format::Text {
            output::note("no runs");
        }
        Ok(Status::Done)
    }
}

fn table(runs: &[RunObject]) -> String {
    let header = format!(
        "{:8}  {:11}  {:9}  {:19}  {:>5}  {:>11}  PROMPT",
        "RUN", "STATUS", "OUTCOME", "STARTED", "STEPS", "TOKENS"
    );
    let rows = runs.iter().map(|run| {
        let (style, word) = view::status(run);
        let (outcome_style, outcome) = view::checked(run).unwrap_or_default();
        let is_capped = matches!(run.activity, Some(Activity::AtDailyCap { .. }));
        let why = is_capped.then(|| paint(style, "  (`budget.daily_cost` is reached for today)"));
        format!(
            "{}  {}  {}  {}  {:>5}  {:>11}  {}{}",
            run.id.short(),
            paint(style, format!("{word:11}")),
            paint(outcome_style, format!("{outcome:9}")),
            view::date_and_time(run.created_at),
            run.steps,
            grouped(run.usage.total()),
            inert(&view::one_line(run.prompt.as_deref().unwrap_or_default(), 60)),
            why.unwrap_or_default(),
        )
    });
    runs.first().map(|_| paint(DIM, header)).into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}
