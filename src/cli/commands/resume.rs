use kiroku_runtime::{Error, Node, Resumption};

use super::Outcome;
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, Format};

/// Carry on after a crash, or after an answer
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku resume\n  kiroku resume last")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last` [default: every interrupted run]
    run: Option<String>,
    /// Go on although the run was parked
    #[arg(long, requires = "run")]
    unpark: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let foreground = Foreground::new(format, self.quiet)?;
        let resume = async |id| {
            foreground
                .follow(node, async |control| {
                    node.resume(id, Resumption { unpark: self.unpark, answer: None }, control).await
                })
                .await
        };
        if let Some(name) = &self.run {
            let run = resume(node.log().find(name).await?).await?;
            format.print(&run, |_| String::new())?;
            return Ok(Status::of(&run));
        }

        let (mut runs, mut status) = (vec![], Status::Done);
        for id in node.log().unfinished().await? {
            if foreground.is_cancelled() {
                break;
            }
            match resume(id).await {
                Ok(run) => {
                    status = status.max(Status::of(&run));
                    runs.push(run);
                }
                Err(Failure::Engine(Error::Busy { .. } | Error::Elsewhere { .. })) => {}
                // One run that cannot go on must not hold up the others.
                Err(failure) => status = status.max(failure.report()),
            }
        }
        if runs.is_empty() && status == Status::Done && !self.quiet {
            output::note("no run is interrupted");
        }
        format.print(&runs, |_| String::new())?;
        Ok(status)
    }
}
