use kiroku_schemas::text::count;

use super::Outcome;
use super::filter::Filter;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view;

/// Stop a run and kill its command, or all that fit a filter; each can be continued
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kiroku cancel last\n  kiroku cancel --status queued --user token:ci\n  kiroku cancel --all"
)]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    #[arg(required_unless_present_any = ["filter", "all"], conflicts_with_all = ["filter", "all"])]
    run: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Every unfinished run that you can see
    #[arg(long)]
    all: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        if let Some(run) = self.run {
            format.print(&api.cancel_run(run).await?, view::outcome)?;
            return Ok(Status::Done);
        }
        let cancelled = api.cancel_runs(self.filter.into()).await?;
        super::filter::report(&cancelled, format, |runs| {
            format!("cancelled {}", count(runs, "run"))
        })
    }
}
