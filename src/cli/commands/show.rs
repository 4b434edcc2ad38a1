use kiroku_api::AtVersion;
use std::path::PathBuf;

use kiroku_schemas::Version;

use super::{Outcome, with_run};
use crate::cli::connection::{Connection, Target};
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
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let show = async |api: &Connection, run: String| {
            let history = api.run_history(run, AtVersion { at: self.at }).await?;
            format.print(&history.run, |_| view::transcript(&history, self.full))?;
            Ok(Status::Done)
        };
        with_run(target, self.bundle.as_deref(), self.run.clone(), show).await
    }
}
