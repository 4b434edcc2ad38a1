//! A run's folders on this machine.

use kiroku_executors::blocking_io;
use kiroku_files::project::{self, Repository};
use kiroku_schemas::access::Principal;
use kiroku_schemas::events::Placement;
use kiroku_schemas::files::Project;
use std::path::{Path, PathBuf};

use kiroku_config::Config;
use kiroku_core::Run;
use kiroku_executors::{GitGuard, Setup};
use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::{ChatId, Digest, RunId};

use super::Engine;
use crate::Error;

#[derive(Clone)]
pub struct RunFolders {
    pub run: RunId,
    pub workspace: PathBuf,
    /// The home that has its commands' claims, which every node must look in.
    pub home: PathBuf,
    /// As it was when the run began, so that no command can widen it by removing a `.git`.
    pub project: Option<Project>,
    /// The run whose folder it has on an SSH host.
    pub folder_owner: RunId,
}

/// `folder` is absolute and free of links. One that Kiroku has made is in none.
pub fn project_of(config: &Config, folder: &Path) -> Option<Project> {
    blocking_io(|| {
        let is_kirokus = config
            .home
            .root()
            .canonicalize()
            .is_ok_and(|home| folder.starts_with(home.join("workspaces")));
        (!is_kirokus).then(|| project::find(folder, config.variable("HOME").map(Path::new)))
    })
}

/// The name of the project that a note written here belongs to. Whoever writes one in their home folder has none in mind.
pub fn project_for_notes(config: &Config) -> Option<String> {
    let name = local_principal(config).project?.name().to_owned();
    (Some(name.as_str()) != config.variable("HOME")).then_some(name)
}

/// Whoever has started this process, in the project that they have started it in.
pub fn local_principal(config: &Config) -> Principal {
    let project = std::env::current_dir().ok().and_then(|folder| project_of(config, &folder));
    Principal { project, ..config.principal() }
}

/// Kiroku's own files and the user's keys.
pub fn private_paths(config: &Config) -> Vec<PathBuf> {
    outside_any_run(config, PathBuf::new()).private_paths()
}

/// For a download into this folder, which must bring no hook of git's with it.
pub fn guard_git_in(config: &Config, folder: &Path) -> Option<GitGuard> {
    GitGuard::around_writing(&outside_any_run(config, folder.to_owned()), None)
}

fn outside_any_run(config: &Config, workspace: PathBuf) -> Setup {
    let (run, home) = (
        RunId(uuid::Uuid::nil()),
        config.home.root().canonicalize().unwrap_or_else(|_| config.home.root().to_owned()),
    );
    let folders = RunFolders { run, workspace, home, project: None, folder_owner: run };
    folders.setup(config, "local", ExecutorSettings::default())
}

/// The folder's path as it is recorded: absolute, and free of symbolic links.
pub fn settle(home: &Path, folder: &Path) -> Result<String, Error> {
    blocking_io(|| {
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
    })
}

impl RunFolders {
    /// Where the run is, or would be put. A fresh workspace is not made yet.
    pub fn of(engine: &Engine, id: RunId, run: &Run) -> Result<Self, Error> {
        if let Some(machine) = run.machine.clone().filter(|machine| !engine.log.is_here(machine)) {
            return Err(Error::Elsewhere { run: id, machine });
        }
        let folder_owner = run.origin.shares_folder_of.unwrap_or(id);
        let Some(placement) = &run.placement else {
            return Ok(Self { folder_owner, ..Self::fresh(engine, id) });
        };
        let find = || project_of(&engine.config, placement.workspace.as_ref());
        // A SQLite log lies in its one home, wherever that has been moved.
        let recorded = placement.home.as_ref().filter(|_| engine.log.spans_machines);
        Ok(Self {
            run: id,
            workspace: placement.workspace.clone().into(),
            home: recorded.map_or(engine.home.clone(), PathBuf::from),
            project: (!run.origin.fresh_workspace)
                .then(|| placement.project.clone().or_else(find))
                .flatten(),
            folder_owner,
        })
    }

    pub fn fresh(engine: &Engine, run: RunId) -> Self {
        let workspace = engine.home.join("workspaces").join(run.to_string());
        Self { run, workspace, home: engine.home.clone(), project: None, folder_owner: run }
    }

    pub(super) fn placement(&self) -> Placement {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        Placement {
            workspace: text(&self.workspace),
            home: Some(text(&self.home)),
            project: self.project.clone(),
        }
    }

    /// Makes sure that commands can work here. It makes the workspace of a run that has none yet.
    pub(super) fn prepare(&self, is_placed: bool) -> Result<(), Error> {
        blocking_io(|| {
            if !is_placed {
                std::fs::create_dir_all(&self.workspace).map_err(Error::at(&self.workspace))?;
            }
            if Path::new(&settle(&self.home, &self.workspace)?) != self.workspace {
                let workspace = self.workspace.display();
                Err(Error::Invalid(format!(
                    "the workspace {workspace} has been replaced by a link"
                )))
            } else if !self.home.is_dir() {
                // Without its claims, a command that has run could be run again.
                let home = self.home.display();
                Err(Error::Invalid(format!("the home {home}, in which the run began, is gone")))
            } else {
                Ok(())
            }
        })
    }

    pub fn setup(&self, config: &Config, name: &str, settings: ExecutorSettings) -> Setup {
        let find = |project: &Project| blocking_io(|| Repository::at(project.root.as_ref()));
        let repository = self.project.as_ref().and_then(find);
        Setup { repository, ..self.setup_without_repository(config, name, settings) }
    }

    /// It does not touch the disk.
    pub(super) fn setup_without_repository(
        &self,
        config: &Config,
        name: &str,
        settings: ExecutorSettings,
    ) -> Setup {
        Setup {
            run: self.run,
            name: name.to_owned(),
            workspace: self.workspace.clone(),
            repository: None,
            folder_owner: self.folder_owner,
            kiroku_home: self.home.clone(),
            secrets: config.secrets_among(&settings.env),
            granted_paths: vec![],
            open_git_settings: vec![],
            credentials: vec![],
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
