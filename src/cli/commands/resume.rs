use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::{self, Format};
use kiroku_api::{ErrorCode, Job};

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
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let foreground = Foreground::new(format, self.quiet)?;
        let resume = |run: String| {
            foreground.follow(api, Job::Resume { run, unpark: self.unpark, answer: None })
        };
        if let Some(name) = &self.run {
            let run = resume(name.clone()).await?;
            format.print(&run, |_| String::new())?;
            return Ok(Status::of(&run));
        }

        let (mut runs, mut status) = (vec![], Status::Done);
        for id in api.unfinished_runs().await? {
            if foreground.is_cancelled() {
                break;
            }
            match resume(id.to_string()).await {
                Ok(run) => {
                    status = status.max(Status::of(&run));
                    runs.push(run);
                }
                Err(Failure::Api(error)) if error.code == ErrorCode::Busy => {}
                // One run that cannot go on must not hold up the others.
                Err(failure) => status = status.max(failure.report()),
            }
        }
        if runs.is_empty() && status == Status::Done && !self.quiet {
            output::note(api.host().map_or(
                "a server takes up interrupted runs by itself",
                |_| "no run is interrupted",
            ));
        }
        format.print(&runs, |_| String::new())?;
        Ok(status)
    }
}
