use super::Outcome;
use super::turn::Turn;
use crate::cli::connection::Target;
use crate::cli::exit::Status;
use crate::cli::foreground::Foreground;
use crate::cli::output::Format;
use crate::cli::transfer::attach;
use kiroku_api::Job;

/// Run a task in this folder
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku run \"Find out why the build fails, and fix it\" --verify make
  kiroku run --continue last \"Now add a test for that\"
  git diff | kiroku run \"Review this\"")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    turn: Turn,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let mut new = self.turn.new_run()?;
        let foreground = Foreground::new(format, self.quiet)?;
        target
            .with(async |api| {
                let Some(attached) =
                    foreground.unless_cancelled(attach(api, &self.turn.attach)).await
                else {
                    return Ok(Status::Cancelled);
                };
                new.attach = attached?;
                self.turn.address(&mut new, api)?;
                let job = match self.turn.continues {
                    None if new.attach.is_some() => Job::Run { new, id: None },
                    Some(run) => Job::Continue {
                        run,
                        message: new.first_message(),
                        workspace: new.workspace,
                    },
                    None => {
                        new.workspace = api.workspace(new.workspace, Some("."))?;
                        Job::Run { new, id: None }
                    }
                };
                foreground.finish(api, job).await
            })
            .await
    }
}
