//! Where a turn's commands run.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use kiroku_core::Run;
use kiroku_executors::local::{LocalExecutor, Sandbox};
use kiroku_executors::remote::{RemoteExecutor, RemoteSandbox, Transports};
use kiroku_executors::{Executor, off_thread};
use kiroku_schemas::RunId;
use kiroku_schemas::events::TurnStarted;
use kiroku_schemas::settings::ExecutorSettings;

use super::no_executor::NoExecutor;
use super::reach::Reach;
use super::{Engine, RunFolders, lock};
use crate::Error;

/// What a node has found out and set up, by executor.
#[derive(Default)]
pub(super) struct Backends {
    /// Finding out what confines commands here takes a process.
    confinements: Mutex<HashMap<String, Sandbox>>,
    pub(super) transports: Transports,
    pub(super) swept: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub(super) enum Backend {
    Local(Arc<dyn Executor>),
    Remote(Arc<RemoteSandbox>),
    NoExecutor,
}

impl Engine {
    async fn confinement(
        &self,
        executor: &str,
        settings: &ExecutorSettings,
        workspace: &Path,
    ) -> Result<Sandbox, Error> {
        let is_writable = |sandbox: &Sandbox| matches!(sandbox, Sandbox::Bubblewrap(program) if program.starts_with(workspace));
        let known = lock(&self.backends.confinements).get(executor).cloned();
        if let Some(sandbox) = known.filter(|sandbox| !is_writable(sandbox)) {
            return Ok(sandbox);
        }
        let sandbox = Sandbox::detect(settings, workspace, self.config.variables()).await?;
        lock(&self.backends.confinements)
            .entry(executor.to_owned())
            .or_insert_with(|| sandbox.clone());
        Ok(sandbox)
    }
}

impl Backend {
    pub(super) async fn of(
        engine: &Engine,
        id: RunId,
        run: &Run,
        turn: &TurnStarted,
    ) -> Result<Self, Error> {
        if run.is_review() || run.flow.is_some() {
            return Ok(Self::NoExecutor);
        }
        let folders = RunFolders::of(engine, id, run)?;
        let reach = engine.reach(run, &turn.executor, turn.network).await?;
        Self::within(reach, engine, folders, run, turn).await
    }

    /// For a run that has commands of its own.
    pub(super) async fn within(
        reach: Reach,
        engine: &Engine,
        folders: RunFolders,
        run: &Run,
        turn: &TurnStarted,
    ) -> Result<Self, Error> {
        let (config, executor) = (engine.config.clone(), turn.executor.clone());
        let (settings, workspace) = (reach.settings.clone(), folders.workspace.clone());
        let is_placed = run.placement.is_some();
        let set_up = move |takes_hosts: bool| {
            if reach.settings.works_here() {
                folders.prepare(is_placed)?;
            }
            let mut setup = reach.setup(&config, &folders, &executor)?;
            if takes_hosts {
                reach.project_hosts.iter().for_each(|host| setup.settings.network.allow(host));
            }
            Ok::<_, Error>(setup)
        };
        if let Some(name) = turn.sandbox.clone() {
            let setup = off_thread(move || set_up(settings.works_here())).await?;
            let sandbox = engine.backends.transports.sandbox(setup, name, &engine.installation)?;
            return Ok(Self::Remote(Arc::new(sandbox)));
        } else if settings.kind != Default::default() {
            return Err(Error::Invalid(format!(
                "the turn began on this machine, and `executors.{}.kind` has since been changed; change it back",
                turn.executor
            )));
        }
        #[cfg(test)]
        if let Some(world) = super::simulation::world() {
            return Ok(Self::Local(world.executor(set_up(false)?)));
        }
        let confinement = engine.confinement(&turn.executor, &settings, &workspace).await?;
        off_thread(move || {
            let setup = set_up(matches!(confinement, Sandbox::Bubblewrap(_)))?;
            Ok(Self::Local(Arc::new(LocalExecutor::new(setup, confinement)?)))
        })
        .await
    }

    /// A command must be stoppable whatever has become of the settings or the workspace. `None` if
    /// the way to it is lost with them.
    pub(super) async fn for_stopping(
        engine: &Engine,
        id: RunId,
        run: &Run,
    ) -> Result<Option<Self>, Error> {
        let (folders, Some(turn)) = (RunFolders::of(engine, id, run)?, &run.turn) else {
            return Ok(None);
        };
        if let Ok(backend) = Self::of(engine, id, run, &turn.setup).await {
            return Ok(Some(backend));
        }
        Ok(match turn.setup.sandbox.clone() {
            None => {
                let setup = folders.setup(&engine.config, "local", ExecutorSettings::default());
                Some(Self::Local(Arc::new(LocalExecutor::new(setup, Sandbox::Unavailable)?)))
            }
            Some(name) => engine.config.executor(&turn.setup.executor).ok().and_then(|settings| {
                let setup = folders.setup(&engine.config, &turn.setup.executor, settings);
                let sandbox = engine.backends.transports.sandbox(setup, name, &engine.installation);
                Some(Self::Remote(Arc::new(sandbox.ok()?)))
            }),
        })
    }

    /// On the far side, one for the sandbox that the log names, if it names one.
    pub(super) fn executor(
        &self,
        open: Option<&kiroku_core::Sandbox>,
    ) -> Option<Arc<dyn Executor>> {
        Some(match self {
            Self::Local(executor) => executor.clone(),
            Self::NoExecutor => Arc::new(NoExecutor::default()),
            Self::Remote(sandbox) => {
                let kiroku_core::Sandbox { marker, address } = open?.clone();
                Arc::new(RemoteExecutor::new(sandbox.clone(), marker, address))
            }
        })
    }
}

impl Engine {
    /// For files on their way to or from a chat. It reaches just what a command there would.
    pub fn files_at(&self, folders: &RunFolders) -> Result<LocalExecutor, Error> {
        let setup = folders.setup(&self.config, "local", ExecutorSettings::default());
        Ok(LocalExecutor::new(setup, Sandbox::Unavailable)?)
    }
}
