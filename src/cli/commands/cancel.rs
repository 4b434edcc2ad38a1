use kiroku_runtime::Node;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view;

/// End a run's turn and kill its command; the run can be continued
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku cancel last")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
}

impl Args {
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let run = node.cancel(node.log().find(&self.run).await?, node.config().user()).await?;
        format.print(&run, view::outcome)?;
        Ok(Status::Done)
    }
}
