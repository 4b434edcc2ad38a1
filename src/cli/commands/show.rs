use kiroku_runtime::Log;
use kiroku_schemas::Version;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;
use crate::cli::view;

/// Read a run as a transcript
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku show last\n  kiroku show last --at 12")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    /// Show the run as it was after this event
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// Leave nothing out: reasoning, arguments and whole results
    #[arg(long)]
    full: bool,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let history = log.history(log.find(&self.run).await?, self.at).await?;
        let children =
            log.trees(&[&history.run.children[..], &history.run.reviews].concat()).await?;
        format.print(&history.run, |_| view::transcript(&history, &children, self.full))?;
        Ok(Status::Done)
    }
}
