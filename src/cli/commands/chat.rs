//! The two entrances that hold a conversation open.

use std::io::{self, IsTerminal as _};
use std::path::PathBuf;
use std::sync::Arc;

use kiroku_runtime::{Config, Conversation, Error, Node};
use kiroku_schemas::requests::NewRun;
use tokio::signal::unix::{SignalKind, signal};

use super::turn::Equipment;
use super::{Outcome, serve};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, Format};

/// Talk to the agent in this terminal
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku chat\n  kiroku chat last")]
pub(in crate::cli) struct Chat {
    /// Go on with this run, or watch it if a server has it
    run: Option<String>,
    /// The folder that a new run works in
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    #[command(flatten)]
    equipment: Equipment,
}

/// Be an editor's agent, over the Agent Client Protocol on standard input and output
#[derive(clap::Args)]
#[command(
    after_help = "Example, as the command that the editor starts:\n  kiroku acp --model main"
)]
pub(in crate::cli) struct Acp {
    #[command(flatten)]
    equipment: Equipment,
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
    pub(super) async fn run(self) -> Outcome {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(Error::Usage(
                "the chat needs a terminal; in a script, use `kiroku run`".to_owned(),
            )
            .into());
        }
        let setup = NewRun {
            workspace: Some(std::path::absolute(self.workspace)?),
            ..self.equipment.new_run()
        };
        let (config, stop) = (Config::load()?, until_told_to_leave()?);
        match &setup.model {
            Some(name) => _ = config.model_settings(name).map_err(Error::from)?,
            None if self.run.is_none() => _ = config.default_model()?,
            None => {}
        }
        let node = Arc::new(Node::start(config).await?);
        let chat = async {
            let run = match &self.run {
                Some(name) => Some(node.log().find(name).await?),
                None => None,
            };
            crate::tui::chat(node.clone(), Conversation::open(node.clone(), run, setup), stop).await
        };
        let outcome = chat.await;
        if let Ok(Some(run)) = &outcome {
            let fate =
                if run.has_stopped() { "" } else { "; its turn is left for that, or for a server" };
            output::note(format!("`kiroku chat {}` opens it again{fate}", run.id.short()));
        }
        node.hand_over().await;
        node.stop().await;
        Ok(outcome.map(|_| Status::Done)?)
    }
}

impl Acp {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let (config, stop) = (Config::load()?, until_told_to_leave()?);
        serve::start_logging(format, &config)?;
        let node = Arc::new(Node::start(config).await?);
        let outcome = tokio::select! {
            outcome = crate::acp::serve(node.clone(), self.equipment.new_run()) => outcome,
            () = stop => Ok(()),
        };
        node.hand_over().await;
        node.stop().await;
        outcome
            .map(|()| Status::Done)
            .map_err(|fault| Failure::Other(format!("the editor's connection has failed: {fault}")))
    }
}
