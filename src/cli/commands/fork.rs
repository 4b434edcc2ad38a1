use kiroku_api::Job;
use std::num::NonZeroU32;
use std::path::PathBuf;

use kiroku_schemas::Version;
use kiroku_schemas::requests::NewFork;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::foreground::Foreground;
use crate::cli::output::Format;
use crate::cli::stdin;

/// Go on from any point of a run, as a new run
#[derive(clap::Args)]
#[command(after_help = "\
`kiroku events RUN` shows the versions. Files are rewound only with --rewind.

Examples:
  kiroku fork last --at 12 \"Try it without the cache\"
  kiroku fork last --at 3 --model backup --rewind
  kiroku fork last --at 3 --skill deploy@2")]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last`
    run: String,
    /// What to say there; `-` reads it from standard input. Without one, the model goes on
    prompt: Option<String>,
    /// The last event to share [default: the newest]
    #[arg(long, value_name = "VERSION")]
    at: Option<Version>,
    /// In place of the run's own
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// Follow this revision of a skill; may be repeated
    #[arg(long, value_name = "NAME@REVISION", value_parser = parse_revision)]
    skill: Vec<(String, u32)>,
    /// The folder to work in [default: the run's own]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Work in a fresh folder that has the files as they were at that point
    #[arg(long, conflicts_with = "workspace")]
    rewind: bool,
    /// Replies of the model before it must stop and summarise
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU32>,
    /// Let the fork's commands use the network
    #[arg(long)]
    network: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

fn parse_revision(text: &str) -> Result<(String, u32), &'static str> {
    let parts = text
        .split_once('@')
        .and_then(|(name, number)| Some((name.to_owned(), number.parse().ok()?)));
    parts.ok_or("write it like deploy@2; `kiroku skills log NAME` lists the revisions")
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let Self { run, prompt, at, model, skill, workspace, rewind, max_steps, network, quiet } =
            self;
        let prompt = if prompt.as_deref() == Some("-") { Some(stdin::read_all()?) } else { prompt };
        if workspace.is_some() {
            api.require_files("--workspace names a folder")?;
        }
        let new = NewFork {
            attended: true,
            at,
            prompt,
            model,
            skills: skill.into_iter().collect(),
            max_steps,
            network,
            workspace,
            rewind,
        };
        Foreground::new(format, quiet)?.finish(api, Job::Fork { run, new }).await
    }
}
