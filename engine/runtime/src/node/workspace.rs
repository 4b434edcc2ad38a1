//! A run's folders on this machine.

use std::path::{Path, PathBuf};

use kiroku_config::Config;
use kiroku_core::Run;
use kiroku_executors::Setup;
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::{ChatId, Digest, RunId};

use super::Engine;
use crate::Error;

pub struct RunFolders {
    pub run: RunId,
    pub workspace: PathBuf,
    /// The home that has its commands' claims, which every node must look in.
    pub home: PathBuf,
}

/// The folder's path as it is recorded: absolute, and free of symbolic links.
pub fn settle(home: &Path, folder: &Path) -> Result<String, Error> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::Invalid(format!("{} cannot be the workspace: {why}", folder.display()))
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

impl RunFolders {
    /// Where the run is, or would be put. A fresh workspace is not made yet.
    pub fn of(engine: &Engine, id: RunId, run: &Run) -> Result<Self, Error> {
        if let Some(machine) = run.machine.clone().filter(|machine| !engine.log.is_here(machine)) {
            return Err(Error::Elsewhere { run: id, machine });
        }
        let Some(placement) = &run.placement else { return Ok(Self::fresh(engine, id)) };
        // A SQLite log lies in its one home, wherever that has been moved.
        let recorded = placement.home.as_ref().filter(|_| engine.log.spans_machines);
        Ok(Self {
            run: id,
            workspace: placement.workspace.clone().into(),
            home: recorded.map_or(engine.home.clone(), PathBuf::from),
        })
    }

    pub fn fresh(engine: &Engine, run: RunId) -> Self {
        let workspace = engine.home.join("workspaces").join(run.to_string());
        Self { run, workspace, home: engine.home.clone() }
    }

    /// Makes sure that commands can work here. It makes the workspace of a run that has none yet.
    pub(super) fn prepare(&self, run: &Run) -> Result<(), Error> {
        if run.placement.is_none() {
            std::fs::create_dir_all(&self.workspace).map_err(Error::at(&self.workspace))?;
        }
        if Path::new(&settle(&self.home, &self.workspace)?) != self.workspace {
            let workspace = self.workspace.display();
            Err(Error::Invalid(format!("the workspace {workspace} has been replaced by a link")))
        } else if !self.home.is_dir() {
            // Without its claims, a command that has run could be run again.
            let home = self.home.display();
            Err(Error::Invalid(format!("the home {home}, in which the run began, is gone")))
        } else {
            Ok(())
        }
    }

    pub fn setup(&self, config: &Config, name: &str, settings: ExecutorSettings) -> Setup {
        Setup {
            run: self.run,
            name: name.to_owned(),
            workspace: self.workspace.clone(),
            kiroku_home: self.home.clone(),
            secrets: config.secrets_among(&settings.env),
            own_files: config.home.own_files(),
            variables: config.variables().clone(),
            settings,
        }
    }
}

impl Engine {
    /// The workspace of a chat for which the settings name none.
    pub fn chat_folder(&self, chat: &ChatId) -> PathBuf {
        self.home.join("workspaces").join(format!("chat-{:.16}", Digest::of(chat.0.as_bytes())))
    }
}
