use kiroku_api::AtVersion;
use std::path::PathBuf;

use kiroku_schemas::Version;

use super::{Outcome, with_bundle};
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
        match &self.bundle {
            Some(path) => {
                with_bundle(path, async |api, bundle| {
                    show(api, bundle.find(self.run.as_deref()).await?).await
                })
                .await
            }
            None => {
                target.with(async |api| show(api, self.run.clone().unwrap_or_default()).await).await
            }
        }
    }
}
