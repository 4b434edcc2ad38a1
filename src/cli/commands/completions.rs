use clap::CommandFactory as _;
use clap_complete::Shell;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::{Cli, output};

/// Print the script with which a shell completes these commands
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku completions bash > ~/.local/share/bash-completion/completions/kiroku
  kiroku completions zsh > ~/.zfunc/_kiroku
  kiroku completions fish > ~/.config/fish/completions/kiroku.fish")]
pub(in crate::cli) struct Args {
    shell: Shell,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        // It panics if its writer fails.
        let mut script = vec![];
        clap_complete::generate(self.shell, &mut Cli::command(), "kiroku", &mut script);
        output::print(String::from_utf8_lossy(&script))?;
        Ok(Status::Done)
    }
}
