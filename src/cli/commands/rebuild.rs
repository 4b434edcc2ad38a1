use kiroku_runtime::Log;
use kiroku_schemas::text::count;
use serde::Serialize;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;

/// Make the index of runs and their timers again from the events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku rebuild")]
pub(in crate::cli) struct Args {}

#[derive(Serialize)]
struct Rebuilt {
    runs: u64,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let rebuilt = Rebuilt { runs: log.rebuild().await? };
        format.print(&rebuilt, |rebuilt| {
            format!("rebuilt the index of {}", count(rebuilt.runs, "run"))
        })?;
        Ok(Status::Done)
    }
}
