use kiroku_api::Job;
use kiroku_schemas::text::count;

use super::Outcome;
use super::filter::Filter;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, Format};

/// Go on with a run that has failed, or queue all that fit a filter again
#[derive(clap::Args)]
#[command(after_help = "\
It goes on from where it has stopped: no call or step that has completed is run again.
With a filter or --all, the runs are queued for a server.

Examples:
  kiroku retry last
  kiroku retry --since 2h --schedule nightly
  kiroku retry --all")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`; it may also have been cancelled
    #[arg(required_unless_present_any = ["filter", "all"], conflicts_with_all = ["filter", "all"])]
    run: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Every failed run that you can see
    #[arg(long)]
    all: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        if let Some(run) = self.run {
            return Foreground::new(format, self.quiet)?.finish(api, Job::Retry(run)).await;
        }
        let queued = api.retry_runs(self.filter.into()).await?;
        format.print(&queued, |it| format!("queued {} again", count(it.runs.len(), "run")))?;
        queued.failures.iter().for_each(|why| output::complain(why, None));
        Ok(Status::passed(queued.failures.is_empty()))
    }
}
