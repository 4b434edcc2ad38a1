use std::io::Read as _;
use std::num::NonZeroU32;
use std::path::PathBuf;

use kiroku_runtime::{Error, MAX_PROMPT_BYTES, TurnRequest, decode_text};

use super::{Outcome, with_node};
use crate::cli::exit::{Failure, Status};
use crate::cli::foreground::Foreground;
use crate::cli::output::Format;

/// Work one turn here and now
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku run \"Find out why the build fails, and fix it\"
  kiroku run --continue last \"Now add a test for that\"
  git diff | kiroku run -")]
pub(in crate::cli) struct Args {
    /// What to do; `-` reads it from standard input
    prompt: String,
    /// Add the turn to this run
    #[arg(long = "continue", value_name = "RUN")]
    continues: Option<String>,
    /// A name under [models], or openai/ID, openrouter/ID, ollama/ID, scripted
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// A name under [executors]
    #[arg(long, value_name = "E")]
    executor: Option<String>,
    /// The folder to work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Replies of the model before it must sum up [default: budget.steps, or 90]
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU32>,
    /// Let this turn's commands use the network
    #[arg(long)]
    network: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let Self { prompt, continues, model, executor, workspace, max_steps, network, quiet } =
            self;
        let prompt = if prompt == "-" { read_prompt()? } else { prompt };
        let foreground = Foreground::new(format, quiet)?;
        with_node(async |node| {
            let continues = match continues {
                Some(name) => Some(node.log().find(&name).await?),
                None => None,
            };
            let request =
                TurnRequest { prompt, continues, model, executor, workspace, max_steps, network };
            let run = foreground.follow(async |control| node.run(request, control).await).await?;
            format.print(&run, |_| String::new())?;
            Ok(Status::of(&run))
        })
        .await
    }
}

fn read_prompt() -> Result<String, Failure> {
    // Enough to be over the limit in any encoding, so that nothing is cut unnoticed.
    let enough = MAX_PROMPT_BYTES as u64 * 4 + 8;
    let mut bytes = vec![];
    std::io::stdin().take(enough).read_to_end(&mut bytes)?;
    let text =
        decode_text(&bytes).ok_or_else(|| Error::Usage("standard input is not text".to_owned()))?;
    Ok(text.trim_end_matches('\n').to_owned())
}
