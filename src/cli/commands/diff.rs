use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view::audit;
use kiroku_api::OtherRun;

/// Show where two runs differ, and what each has cost
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku diff 3f2a91c0 last")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    other: String,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let diff = api.diff_runs(self.run, OtherRun { with: self.other }).await?;
        format.print(&diff, audit::diff)?;
        Ok(Status::Done)
    }
}
