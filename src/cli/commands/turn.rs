//! The arguments that `run` and `submit` share.

use kiroku_api::Error;
use kiroku_schemas::labels::Label;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use kiroku_schemas::Image;
use kiroku_schemas::network::HostPattern;
use kiroku_schemas::requests::NewRun;

use super::deliver::Deliver;
use crate::cli::connection::Connection;
use crate::cli::exit::Failure;
use crate::cli::stdin;

#[derive(clap::Args)]
pub(super) struct Turn {
    /// What to do. Text that is piped in follows it; with `-`, that is all of it
    prompt: String,
    /// Wait for standard input, even if it is silent for the first 5 seconds
    #[arg(long)]
    stdin: bool,
    /// Add the turn to this run
    #[arg(long = "continue", value_name = "RUN")]
    pub(super) continues: Option<String>,
    /// A command that must succeed once the model answers; if it fails, the model goes on
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// A name and a value to find the run by; may be repeated
    #[arg(long, value_name = "K=V")]
    label: Vec<Label>,
    /// An image to go with the prompt; up to four
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// The folder to work in [default: the current one for `run`, a fresh one for `submit`]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Work in a fresh workspace that has this file, or all that is in this folder; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with_all = ["workspace", "continues"])]
    pub(super) attach: Vec<PathBuf>,
    #[command(flatten)]
    turn_options: TurnOptions,
    #[command(flatten)]
    deliver: Deliver,
}

// What the chat and an editor's turns take too.
#[derive(clap::Args)]
pub(super) struct TurnOptions {
    /// A name under [models], or anthropic/ID, openai/ID, openrouter/ID, ollama/ID, scripted
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// A name under [executors]
    #[arg(long, value_name = "E")]
    executor: Option<String>,
    /// The only toolsets that the run gets, with commas; `kiroku tools` lists them
    #[arg(long, value_name = "SETS", value_delimiter = ',')]
    toolsets: Option<Vec<String>>,
    /// Replies of the model before it must stop and summarise [default: budget.steps, or 90]
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU32>,
    /// Let commands use the whole network
    #[arg(long)]
    network: bool,
    /// Let the run reach this host, such as example.com, '*.example.com' or 10.0.0.5:8080; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<HostPattern>,
    /// Let the run read and write this folder too; may be repeated
    #[arg(long, value_name = "PATH")]
    add_dir: Vec<PathBuf>,
}

impl TurnOptions {
    pub(super) fn new_run(&self) -> NewRun {
        NewRun {
            model: self.model.clone(),
            executor: self.executor.clone(),
            toolsets: self.toolsets.as_ref().map(|names| {
                names.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
            }),
            max_steps: self.max_steps,
            network: self.network,
            allow_hosts: self.allow_host.clone(),
            add_dirs: self
                .add_dir
                .iter()
                .map(|it| std::path::absolute(it).unwrap_or(it.clone()))
                .collect(),
            ..NewRun::default()
        }
    }
}

impl Turn {
    fn whole_prompt(&self) -> Result<String, Failure> {
        let piped = match self.prompt.as_str() {
            prompt if prompt == "-" || self.stdin => stdin::read_all()?,
            _ => stdin::read_if_piped()?,
        };
        let prompt = match (self.prompt.as_str(), piped.trim()) {
            ("-", _) => piped,
            (prompt, "") => prompt.to_owned(),
            (prompt, _) => format!("{prompt}\n\n{piped}"),
        };
        let folder = self.workspace.as_deref().unwrap_or(".".as_ref());
        let masked = |text: &str| kiroku_runtime::mask_project_secrets(text, folder);
        if self.verify.as_ref().is_some_and(|command| masked(command) != *command) {
            let why = "the verify command holds a secret of the project's, and would be recorded; have it read that from the project's .env";
            return Err(kiroku_api::Error::invalid(why).into());
        }
        Ok(masked(&prompt))
    }

    pub(super) fn address(&self, new: &mut NewRun, api: &Connection) -> Result<(), Failure> {
        (new.deliver, new.secret_env) =
            (self.deliver.destinations(api)?, self.deliver.secret_env.clone());
        match self.continues.is_some() && !new.deliver.is_empty() {
            true => Err(Error::invalid(
                "only a run's first answer is delivered, so --continue takes no --deliver",
            )
            .into()),
            false => Ok(()),
        }
    }

    pub(super) fn new_run(&self) -> Result<NewRun, Failure> {
        Ok(NewRun {
            prompt: self.whole_prompt()?,
            verify: self.verify.clone(),
            images: self.image.iter().map(|path| read_image(path)).collect::<Result<_, _>>()?,
            labels: self.label.iter().cloned().map(|it| (it.name, it.value)).collect(),
            workspace: self.workspace.clone(),
            ..self.turn_options.new_run()
        })
    }
}

fn read_image(path: &Path) -> Result<Image, Error> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("the image {} cannot be used: {why}", path.display()))
    };
    let bytes = kiroku_config::read_past(path, Image::MAX_BYTES).map_err(|why| unfit(&why))?;
    Image::of(&bytes).map_err(|why| unfit(&why))
}
