//! The life of what a run leaves outside the log: its sandbox, and its commands in the background.

use std::sync::Arc;
use std::time::Duration;

use super::files::{Recorder, Site};
use super::journal::Journal;
use futures::future::join_all;
use kiroku_core::{Input, Run, Sandbox};
use kiroku_executors::remote::{RemoteSandbox, sandbox_name};
use kiroku_executors::{Executor, Exit, Watch};
use kiroku_schemas::RunId;
use kiroku_schemas::events::{Loss, SandboxAddress, Snapshot};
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
    engine: Arc<Engine>,
    control: Control,
    run: RunId,
    executor: String,
    sandbox: Arc<RemoteSandbox>,
    known: Option<SandboxAddress>,
    recorder: Arc<Recorder>,
    newest: Option<Snapshot>,
}

impl Opening {
    pub(super) fn of(
        journal: &Journal,
        backend: &Backend,
        recorder: Arc<Recorder>,
    ) -> Option<Self> {
        let (Backend::Remote(sandbox), run) = (backend, journal.run()) else { return None };
        Some(Self {
            engine: journal.engine.clone(),
            control: journal.control.clone(),
            run: journal.id(),
            executor: run.turn.as_ref()?.setup.executor.clone(),
            sandbox: sandbox.clone(),
            known: run.sandbox.as_ref().map(|open| open.address.clone()),
            recorder,
            newest: run.files.snapshot.clone(),
        })
    }

    /// Also gives it the run's files, if they are not there.
    pub(super) async fn open_with_files(
        &self,
        patience: Duration,
    ) -> Result<(Sandbox, Vec<Input>), Error> {
        let (opened, mut loss, mut restored) =
            (self.open(patience).await?, self.sandbox.loss_if_gone(), None);
        if !self.sandbox.settings().works_here() {
            let site = Site::there(&self.sandbox, opened.clone(), self.newest.as_ref());
            restored =
                self.recorder.bring(&self.engine, self.run, site, self.newest.clone()).await?;
        }
        if restored.is_some() && loss == Loss::Workspace {
            loss = Loss::UncapturedFiles;
        }
        let inputs = restored
            .map(Input::Snapshot)
            .into_iter()
            .chain([Input::SandboxOpened(opened.clone(), loss)]);
        Ok((opened, inputs.collect()))
    }

    /// Opens a turn's sandbox. The first turn's system prompt is gathered in it.
    pub(super) async fn begin_turn(
        self,
        briefing: Option<Briefing>,
        presence: Option<Presence>,
        patience: Duration,
    ) -> Result<Vec<Input>, Error> {
        let open = async {
            let (opened, opening) = self.open_with_files(patience).await?;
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
            inputs.extend(opening);
            Ok::<_, Error>(inputs)
        };
        let (opened, ()) = tokio::join!(open, self.engine.sweep(&self.executor));
        let failed =
            |error: Error| self.engine.config.masker().mask(&error.with_hint()).into_owned();
        Ok(opened.unwrap_or_else(|error| vec![Input::SetupFailed(failed(error))]))
    }

    /// For a call that has found it gone.
    pub(super) async fn reopen(self) -> Result<Vec<Input>, Error> {
        Ok(self.open_with_files(PATIENCE).await?.1)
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
    let unended = run.shell.commands().filter(|job| !job.ended);
    let looks = join_all(unended.map(|job| executor.attach(job.call, watch)));
    let seen = tokio::time::timeout(CHORE_TIMEOUT, looks).await.unwrap_or_default();
    seen.into_iter().flatten().filter(|finished| finished.exit == Exit::Running).count()
}
