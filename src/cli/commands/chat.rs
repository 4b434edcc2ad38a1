//! The two entrances that hold a conversation open.

use crate::tui::Place;
use std::io::{self, IsTerminal as _};
use std::path::PathBuf;

use kiroku_api::{Error, Wait};
use kiroku_config::Config;
use kiroku_schemas::requests::NewRun;
use kiroku_service::Host;
use tokio::signal::unix::{SignalKind, signal};

use super::turn::TurnOptions;
use super::{Outcome, serve};
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, Format};
use crate::conversation::Conversation;

/// Talk to the agent in this terminal
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku chat\n  kiroku chat last")]
pub(in crate::cli) struct Chat {
    /// Go on with this run, or watch it if a server has it
    run: Option<String>,
    /// The folder that a new run works in [default: the current one; on a server, a fresh one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    turn_options: TurnOptions,
}

/// Be an editor's agent, over the Agent Client Protocol on standard input and output
#[derive(clap::Args)]
#[command(
    after_help = "Example, as the command that the editor starts:\n  kiroku acp --model main"
)]
pub(in crate::cli) struct Acp {
    #[command(flatten)]
    turn_options: TurnOptions,
}

pub(super) fn until_told_to_leave() -> io::Result<impl Future<Output = ()>> {
    let [mut hangup, mut interrupt, mut terminate] = [
        signal(SignalKind::hangup())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ];
    Ok(async move {
        tokio::select! { _ = hangup.recv() => {}, _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

impl Chat {
    pub(super) async fn run(self, target: &Target) -> Outcome {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(Error::invalid(
                "the chat needs a terminal; in a script, use `kiroku run`".to_owned(),
            )
            .into());
        }
        let stop = until_told_to_leave()?;
        target.with(async |api| self.talk(api, stop).await).await
    }

    async fn talk(self, api: &Connection, stop: impl Future<Output = ()>) -> Outcome {
        let setup = NewRun {
            workspace: api.workspace(self.workspace, Some("."))?,
            ..self.turn_options.new_run()
        };
        match (api.host(), &setup.model) {
            (Some(_), Some(name)) => {
                _ = api.config.model_settings(name).map_err(kiroku_runtime::Error::from)?
            }
            (Some(_), None) if self.run.is_none() => _ = api.config.default_model()?,
            _ => {}
        }
        let run = match self.run {
            Some(name) => Some(api.get_run(name, Wait::NO).await?.id),
            None => None,
        };
        let place = place_of(api, &setup).await;
        let outcome = crate::tui::chat(
            api.api.clone(),
            (Conversation::open(api.api.clone(), run, setup), place),
            stop,
        )
        .await;
        if let Ok(Some(run)) = &outcome {
            let fate = if run.has_stopped() {
                ""
            } else {
                api.host().map_or(
                    "; its turn goes on",
                    |_| "; its turn is left for that, or for a server",
                )
            };
            output::note(format!("`kiroku chat {}` opens it again{fate}", run.id.short()));
        }
        if let Some(host) = api.host() {
            host.hand_over().await;
        }
        Ok(outcome.map(|_| Status::Done)?)
    }
}

impl Acp {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let (config, stop) = (Config::load()?, until_told_to_leave()?);
        serve::start_logging(format, &config)?;
        let host = Host::start(config).await?;
        let outcome = tokio::select! {
            outcome = crate::acp::serve(host.clone(), self.turn_options.new_run()) => outcome,
            () = stop => Ok(()),
        };
        host.hand_over().await;
        host.close().await;
        outcome
            .map(|()| Status::Done)
            .map_err(|fault| Failure::other(format!("the editor's connection has failed: {fault}")))
    }
}

/// Of a server's executors only the names are known.
async fn place_of(api: &Connection, setup: &NewRun) -> Place {
    let user_home = api.config.variable("HOME").map(PathBuf::from);
    let mut place = Place { executor: setup.executor.clone(), user_home, ..Place::default() };
    if let Some((host, workspace)) = api.host().zip(setup.workspace.as_ref()) {
        place
            .executor
            .get_or_insert(api.config.settings.executor.clone().unwrap_or("local".to_owned()));
        place.sandboxes = host.sandboxes(workspace).await;
        place.workspace = Some(workspace.canonicalize().unwrap_or(workspace.clone()));
    }
    place
}
