use std::path::PathBuf;

use kiroku_runtime::Log;
use kiroku_schemas::{RunId, Version};

use super::{Outcome, with_run};
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view;

/// Read a run as a transcript
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku show last\n  kiroku show last --at 12")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    #[arg(required_unless_present = "bundle")]
    run: Option<String>,
    /// Read the run from a bundle, and not from the log
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Show the run as it was after this event
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// Leave nothing out: reasoning, arguments and whole results
    #[arg(long)]
    full: bool,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        with_run(self.run.as_deref(), self.bundle.as_deref(), async |log, id| {
            self.show(log, id, format).await
        })
        .await
    }

    async fn show(&self, log: &Log, id: RunId, format: Format) -> Outcome {
        let history = log.history(id, self.at).await?;
        let children =
            log.trees(&[&history.run.children[..], &history.run.reviews].concat()).await?;
        format.print(&history.run, |_| view::transcript(&history, &children, self.full))?;
        Ok(Status::Done)
    }
}
