use kiroku_runtime::Node;
use kiroku_schemas::text::count;
use serde::Serialize;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;

/// Make all indexes, and the skills' folder, again from the events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku rebuild")]
pub(in crate::cli) struct Args {}

#[derive(Serialize)]
struct Rebuilt {
    runs: u64,
}

impl Args {
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let rebuilt = Rebuilt { runs: node.rebuild().await? };
        format.print(&rebuilt, |rebuilt| {
            format!("rebuilt the index of {}", count(rebuilt.runs, "run"))
        })?;
        Ok(Status::Done)
    }
}
