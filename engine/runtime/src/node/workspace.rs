//! Where a run works, and the executor that takes it there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kiroku_core::Run;
use kiroku_executors::Executor;
use kiroku_executors::local::{LocalExecutor, LocalSetup, Sandbox};
use kiroku_schemas::RunId;
use kiroku_schemas::events::TurnStarted;
use kiroku_schemas::settings::ExecutorSettings;

use super::{Engine, lock};
use crate::{Config, Error};

/// What was found to work, by executor. Finding out takes a process.
#[derive(Default)]
pub(super) struct Sandboxes(Mutex<HashMap<String, Sandbox>>);

/// A run's folders on this machine.
pub(crate) struct Site {
    pub(crate) run: RunId,
    pub(crate) workspace: PathBuf,
    /// The home that has its commands' claims, which every node must look in.
    pub(crate) home: PathBuf,
}

/// The folder's path as it is recorded: absolute, and free of symbolic links.
pub(super) fn settle(home: &Path, folder: &Path) -> Result<String, Error> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::Usage(format!("{} cannot be the workspace: {why}", folder.display()))
    };
    let real = folder.canonicalize().map_err(|error| unfit(&error))?;
    if !real.is_dir() {
        return Err(unfit(&"it is not a folder"));
    }
    if real == home {
        return Err(unfit(
            &"it is Kiroku's own home, which is closed to the agent; choose another",
        ));
    }
    real.into_os_string().into_string().map_err(|_| unfit(&"its name is not UTF-8"))
}

impl Site {
    /// Makes the workspace of a run that is to get a fresh one.
    pub(super) fn of(engine: &Engine, id: RunId, run: &Run) -> Result<Self, Error> {
        if let Some(machine) = run.machine.clone().filter(|machine| !engine.log.is_here(machine)) {
            return Err(Error::Elsewhere { run: id, machine });
        }
        let Some(placement) = &run.placement else {
            let workspace = engine.home.join("workspaces").join(id.to_string());
            std::fs::create_dir_all(&workspace).map_err(Error::at(&workspace))?;
            return Ok(Self { run: id, workspace, home: engine.home.clone() });
        };
        // A SQLite log lies in its one home, wherever that has been moved.
        let recorded = placement.home.as_ref().filter(|_| engine.log.spans_machines);
        Ok(Self {
            run: id,
            workspace: placement.workspace.clone().into(),
            home: recorded.map_or(engine.home.clone(), PathBuf::from),
        })
    }

    /// What a run may reach comes from today's settings, so that tightening them holds for old runs too.
    pub(super) async fn executor(
        &self,
        engine: &Engine,
        turn: &TurnStarted,
    ) -> Result<Arc<dyn Executor>, Error> {
        if Path::new(&settle(&self.home, &self.workspace)?) != self.workspace {
            return Err(Error::Usage(format!(
                "the workspace {} has been replaced by a link",
                self.workspace.display()
            )));
        } else if !self.home.is_dir() {
            // Without its claims, a command that has run could be run again.
            return Err(Error::Usage(format!(
                "the home {}, in which the run began, is gone",
                self.home.display()
            )));
        }
        let mut settings = engine.config.executor(&turn.executor)?;
        settings.network |= turn.network;
        let known = lock(&engine.sandboxes.0).get(&turn.executor).cloned();
        let sandbox = match known.filter(|sandbox| !matches!(sandbox, Sandbox::Bubblewrap(program) if program.starts_with(&self.workspace))) {
            Some(sandbox) => sandbox,
            None => Sandbox::detect(&settings, &self.workspace, engine.config.variables()).await?,
        };
        lock(&engine.sandboxes.0).entry(turn.executor.clone()).or_insert_with(|| sandbox.clone());
        Ok(Arc::new(LocalExecutor::new(self.local_setup(
            &engine.config,
            &turn.executor,
            settings,
            sandbox,
        ))?))
    }

    /// One that can stop and collect a command, and start none.
    pub(super) fn stopping_executor(&self, engine: &Engine) -> Result<Arc<dyn Executor>, Error> {
        let setup = self.local_setup(
            &engine.config,
            "local",
            ExecutorSettings::default(),
            Sandbox::Unavailable,
        );
        Ok(Arc::new(LocalExecutor::new(setup)?))
    }

    pub(crate) fn local_setup(
        &self,
        config: &Config,
        name: &str,
        settings: ExecutorSettings,
        sandbox: Sandbox,
    ) -> LocalSetup {
        LocalSetup {
            run: self.run,
            name: name.to_owned(),
            sandbox,
            workspace: self.workspace.clone(),
            kiroku_home: self.home.clone(),
            secrets: config.secrets_among(&settings.env),
            own_files: config.home.own_files(),
            variables: config.variables().clone(),
            settings,
        }
    }
}
