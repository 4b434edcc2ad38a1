//! Where a run's files are, and what a snapshot of them is to have.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_core::{Run, Sandbox};
use kiroku_executors::Setup;
use kiroku_executors::blocking_io;
use kiroku_executors::remote::{RemoteDisk, RemoteExecutor, RemoteSandbox};
use kiroku_files::project::Repository;
use kiroku_files::{Disk, IgnoreRules};
use kiroku_schemas::events::{Place, Snapshot};
use kiroku_schemas::settings::{ExecutorKind, ExecutorSettings};
use kiroku_schemas::{Digest, RunId};

use crate::node::backend::Backend;

use crate::node::journal::Journal;
use crate::node::{Engine, RunFolders};

#[derive(Clone)]
pub(in crate::node) struct Site {
    /// All but the root and the gaps of a snapshot that is taken here.
    pub(super) blank: Snapshot,
    pub(super) path: PathBuf,
    pub(super) holds: Holds,
    source: Source,
}

/// What else than the run's files may be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    /// Kiroku has made the folder for it.
    Nothing,
    /// Those of a sandbox's image.
    Defaults,
    /// The user's, or another run's.
    Work,
}

#[derive(Clone)]
enum Source {
    /// With the top folder of its project.
    Here(Arc<Setup>, Option<PathBuf>),
    There(Box<RemoteExecutor>),
}

/// Whether its workspaces are on the far side, and are Kiroku's to fill.
pub(super) fn has_own_workspaces(settings: &ExecutorSettings) -> bool {
    !settings.works_here() && (settings.kind != ExecutorKind::Ssh || settings.workdir.is_none())
}

impl Site {
    /// `None` also if the settings want no snapshots.
    pub(in crate::node) fn for_snapshots(
        journal: &Journal,
        backend: Option<&Backend>,
    ) -> Option<Self> {
        let backend = backend.filter(|_| journal.engine.config.settings.snapshots.enabled)?;
        Self::of(&journal.engine, journal.id(), journal.run(), Some(backend))
    }

    /// `None` for a run that has no files, or whose sandbox is not open.
    pub(in crate::node) fn of(
        engine: &Engine,
        id: RunId,
        run: &Run,
        backend: Option<&Backend>,
    ) -> Option<Self> {
        match backend {
            Some(Backend::Remote(sandbox)) if !sandbox.settings().works_here() => {
                Some(Self::there(sandbox, run.sandbox.clone()?, run.files.snapshot.as_ref()))
            }
            _ => {
                let folders =
                    RunFolders::of(engine, id, run).ok().filter(|_| run.placement.is_some())?;
                Some(Self::here(engine, &folders, run.origin.fresh_workspace))
            }
        }
    }

    pub(in crate::node) fn here(engine: &Engine, folders: &RunFolders, is_fresh: bool) -> Self {
        let path = folders.workspace.clone();
        let folder = (!is_fresh).then(|| path.to_string_lossy().into_owned());
        let is_own = is_fresh && path.ends_with(folders.run.to_string());
        Self {
            blank: Snapshot {
                place: Some(Place::Local),
                folder,
                is_whole: is_fresh,
                ..Snapshot::default()
            },
            holds: if is_own { Holds::Nothing } else { Holds::Work },
            source: Source::Here(
                folders
                    .setup_without_repository(&engine.config, "local", ExecutorSettings::default())
                    .into(),
                folders.project.as_ref().map(|it| it.root.clone().into()),
            ),
            path,
        }
    }

    /// A copy stays one of the folder that the `newest` snapshot names.
    pub(in crate::node) fn there(
        sandbox: &Arc<RemoteSandbox>,
        Sandbox { marker, address }: Sandbox,
        newest: Option<&Snapshot>,
    ) -> Self {
        let settings = sandbox.settings();
        // A host keeps its files when it restarts, and a sandbox with another marker has none.
        let host = settings.host.as_ref().filter(|_| settings.kind == ExecutorKind::Ssh);
        let place = format!("{}:{}", host.unwrap_or(&marker.0), address.workspace);
        let (holds, folder) = match has_own_workspaces(settings) {
            true => (
                if host.is_some() { Holds::Nothing } else { Holds::Defaults },
                newest.filter(|it| it.is_whole).and_then(|it| it.folder.clone()),
            ),
            false => (Holds::Work, Some(place.clone())),
        };
        Self {
            blank: Snapshot {
                place: Some(Place::Remote(place)),
                folder,
                is_whole: holds != Holds::Work,
                ..Snapshot::default()
            },
            path: address.workspace.clone().into(),
            holds,
            source: Source::There(RemoteExecutor::new(sandbox.clone(), marker, address).into()),
        }
    }

    /// For a copy that is to travel.
    pub(super) fn whole(mut self) -> Self {
        self.blank.is_whole = true;
        self
    }

    /// All of someone's files are more than anyone means to send.
    pub(super) fn is_a_home(&self) -> bool {
        let Source::Here(setup, _) = &self.source else { return false };
        let home = setup.user_home().and_then(|it| blocking_io(|| it.canonicalize()).ok());
        home.as_deref().unwrap_or(Path::new("/")).starts_with(&self.path)
    }

    /// These two block.
    pub(super) fn disk(&self) -> Box<dyn Disk> {
        match &self.source {
            Source::Here(setup, _) => Box::new(setup.local_disk()),
            Source::There(executor) => {
                Box::new(RemoteDisk::new((**executor).clone(), self.blank.is_whole))
            }
        }
    }

    pub(super) fn rules_from_above(&self) -> IgnoreRules {
        match &self.source {
            Source::Here(_, Some(project)) if let Some(repository) = Repository::at(project) => {
                IgnoreRules::above(&self.path, &repository)
            }
            _ => IgnoreRules::default(),
        }
    }

    pub(super) fn cache_name(&self, machine: &str) -> Digest {
        let machine = matches!(self.source, Source::Here(..)).then_some(machine);
        Digest::of(
            format!("{:?}", (machine, &self.blank.place, &self.path, self.blank.is_whole))
                .as_bytes(),
        )
    }
}
