//! The life of what a run leaves outside the log: its sandbox, and its commands in the background.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kiroku_core::{Input, Run, Sandbox};
use kiroku_executors::remote::{RemoteSandbox, sandbox_name};
use kiroku_executors::{Executor, Exit, Watch};
use kiroku_schemas::RunId;
use kiroku_schemas::events::SandboxAddress;
use kiroku_schemas::settings::ExecutorKind;
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::context::Briefing;
use super::environment::{self, Presence};
use super::{Control, Engine, Progress, RunFolders, lock};
use crate::Error;

/// How long a sandbox that is out of reach is tried again: by a server or in the middle of a turn,
/// and for a person who waits for a turn to begin.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

/// For tidying up, which can be left undone.
pub(super) const CHORE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Opening {
    pub(super) engine: Arc<Engine>,
    pub(super) control: Control,
    pub(super) run: RunId,
    pub(super) executor: String,
    pub(super) sandbox: Arc<RemoteSandbox>,
    pub(super) known: Option<SandboxAddress>,
}

impl Opening {
    /// Opens a turn's sandbox. The first turn's system prompt is gathered in it.
    pub(super) async fn begin_turn(
        self,
        briefing: Option<Briefing>,
        presence: Option<Presence>,
        patience: Duration,
    ) -> Result<Vec<Input>, Error> {
        let open = async {
            let opened = self.open(patience).await?;
            let executor = Backend::Remote(self.sandbox.clone()).executor(Some(&opened));
            let mut inputs = vec![];
            if let Some(executor) = executor {
                if let Some(briefing) = briefing {
                    inputs.push(briefing.gather(&self.engine, &*executor, &self.control).await?);
                }
                inputs.extend(
                    presence.map(|it| Input::Environment(environment::of_turn(it, &*executor))),
                );
            }
            inputs.push(Input::SandboxOpened(opened, self.sandbox.loss_if_gone()));
            Ok::<_, Error>(inputs)
        };
        let (opened, ()) = tokio::join!(open, self.engine.sweep(&self.executor));
        let failed =
            |error: Error| self.engine.config.masker().mask(&error.with_hint()).into_owned();
        Ok(opened.unwrap_or_else(|error| vec![Input::SetupFailed(failed(error))]))
    }

    /// For a call that has found it gone.
    pub(super) async fn reopen(self) -> Result<Input, Error> {
        Ok(Input::SandboxOpened(self.open(PATIENCE).await?, self.sandbox.loss_if_gone()))
    }

    async fn open(&self, patience: Duration) -> Result<Sandbox, Error> {
        let tell = |line: String| {
            tracing::info!(run = %self.run, "{line}");
            self.control.tell(|| Progress::Status(line));
        };
        let (marker, address) = self.sandbox.open(self.known.as_ref(), patience, &tell).await?;
        Ok(Sandbox { marker, address })
    }
}

impl Engine {
    /// Removes the containers that no run will come back to, once in a node's life.
    pub(super) async fn sweep(&self, executor: &str) {
        let sweep = async {
            let settings =
                self.config.executor(executor).ok().filter(|it| it.kind == ExecutorKind::Docker)?;
            lock(&self.backends.swept).insert(executor.to_owned()).then_some(())?;
            let nobody = RunId(uuid::Uuid::nil());
            let name = sandbox_name(nobody, &settings)?;
            let setup = RunFolders::fresh(self, nobody).setup(&self.config, executor, settings);
            let docker = self.backends.transports.sandbox(setup, name, &self.installation).ok()?;
            for found in docker.list_sandboxes().await.ok()? {
                // A turn is in the log before its container is made.
                let standing = self.log.store.standing(found.run).await.ok()?;
                if standing.is_none_or(|it| it.status.is_finished() && !found.is_running) {
                    tracing::info!(run = %found.run, "removing a stray container");
                    let _ = docker.remove(&found.handle).await;
                }
            }
            Some(())
        };
        let _ = tokio::time::timeout(CHORE_TIMEOUT, sweep).await;
    }
}

/// Looks in on the run's commands in the background, or kills them. Returns how many still run.
pub(super) async fn tend_background(executor: &dyn Executor, run: &Run, kill: bool) -> usize {
    let stop = CancellationToken::new();
    if kill {
        stop.cancel();
    }
    let watch = Watch { stop: Some(&stop), patience: Some(Duration::ZERO), observer: None };
    let unended = run.shell.background.iter().filter(|job| !job.ended);
    let looks = join_all(unended.map(|job| executor.attach(job.call, watch)));
    let seen = tokio::time::timeout(CHORE_TIMEOUT, looks).await.unwrap_or_default();
    seen.into_iter().flatten().filter(|finished| finished.exit == Exit::Running).count()
}
