use kiroku_api::{BulkOutcome, Job, Wait};
use kiroku_schemas::requests::NewRetry;
use kiroku_schemas::text::count;

use super::Outcome;
use super::filter::Filter;
use crate::cli::connection::Connection;
use crate::cli::exit::Failure;
use crate::cli::foreground::Foreground;
use crate::cli::output::Format;

/// Go on with a run that has failed, or queue all that fit a filter again
#[derive(clap::Args)]
#[command(after_help = "\
It goes on from where it has stopped: no call or step that has completed is run again.
Several runs, or those of a filter, are queued for a server.

Examples:
  kiroku retry last
  kiroku retry 3f2a9c1b 77d0e4aa
  kiroku retry --failed --since 2h --schedule nightly")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`; it may also have been cancelled
    #[arg(value_name = "RUN", required_unless_present_any = ["filter", "failed"], conflicts_with_all = ["filter", "failed"])]
    runs: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Every failed run that you can see, and that fits the filter
    #[arg(long, conflicts_with = "status")]
    failed: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let queued = match &self.runs[..] {
            [] => api.retry_runs(self.filter.into()).await?,
            [run] => {
                return Foreground::new(format, self.quiet)?
                    .finish(api, Job::Retry(run.clone(), NewRetry::default()))
                    .await;
            }
            names => queue_each(api, names).await?,
        };
        super::filter::report(&queued, format, |runs| {
            format!("queued {} again", count(runs, "run"))
        })
    }
}

/// A name that is wrong stops it before any is queued.
async fn queue_each(api: &Connection, names: &[String]) -> Result<BulkOutcome, Failure> {
    let (mut runs, mut outcome) = (vec![], BulkOutcome::default());
    for name in names {
        runs.push(api.get_run(name.clone(), Wait::NO).await?.id);
    }
    for run in runs {
        outcome.add(run, api.retry_run(run.to_string(), NewRetry::default(), Wait::NO).await);
    }
    Ok(outcome)
}
