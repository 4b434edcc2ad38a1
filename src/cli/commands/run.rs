use super::turn::Turn;
use super::{Outcome, with_node};
use crate::cli::foreground::Foreground;
use crate::cli::output::Format;

/// Work one turn here and now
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
    pub(super) async fn run(self, format: Format) -> Outcome {
        let mut new = self.turn.new_run()?;
        let foreground = Foreground::new(format, self.quiet)?;
        with_node(async |node| {
            let work = async |control| match &self.turn.continues {
                Some(name) => {
                    node.continue_run(
                        node.log().find(name).await?,
                        &new.first_message(),
                        new.workspace.as_deref(),
                        control,
                    )
                    .await
                }
                None => {
                    new.workspace.get_or_insert(".".into());
                    node.run(&new, control).await
                }
            };
            foreground.finish(node, work).await
        })
        .await
    }
}
