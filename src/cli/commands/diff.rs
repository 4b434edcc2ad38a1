use kiroku_runtime::Log;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view::audit;

/// Show where two runs part, and what each has cost
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku diff 3f2a91c0 last")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    other: String,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let diff = log.diff(log.find(&self.run).await?, log.find(&self.other).await?).await?;
        format.print(&diff, audit::diff)?;
        Ok(Status::Done)
    }
}
