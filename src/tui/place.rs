//! Where a conversation works, for the status line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kiroku_files::project::{self, Repository};
use kiroku_schemas::api::RunObject;

#[derive(Clone, Default)]
pub(crate) struct Place {
    /// Where a new run would work. `None` on a server.
    pub(crate) workspace: Option<PathBuf>,
    /// The executor that it would have.
    pub(crate) executor: Option<String>,
    /// What confines the commands of each executor, where that is known.
    pub(crate) sandboxes: BTreeMap<String, String>,
    pub(crate) user_home: Option<PathBuf>,
}

impl Place {
    /// In which `@file` is looked up: the workspace if that is on this machine, and else the current folder.
    pub(super) fn folder(&self, run: Option<&RunObject>) -> PathBuf {
        let own = run.and_then(|it| it.workspace.as_ref()).map(PathBuf::from);
        let own = own.filter(|it| self.workspace.is_some() && it.is_dir());
        own.or(self.workspace.clone()).unwrap_or_else(|| ".".into())
    }

    /// The folder, the branch and the sandbox.
    pub(super) fn describe(&self, run: Option<&RunObject>) -> Vec<String> {
        let folder =
            run.and_then(|it| it.workspace.as_ref()).map(PathBuf::from).or(self.workspace.clone());
        let branch =
            folder.as_deref().filter(|_| self.workspace.is_some()).and_then(|it| self.branch(it));
        let executor = run.and_then(|it| it.executor.as_ref()).or(self.executor.as_ref());
        let sandbox = executor.map(|it| self.sandboxes.get(it).unwrap_or(it).clone());
        [folder.map(|it| self.shortened(&it)), branch, sandbox].into_iter().flatten().collect()
    }

    pub(super) fn shortened(&self, folder: &Path) -> String {
        let below = self.user_home.as_ref().and_then(|it| folder.strip_prefix(it).ok());
        below
            .map_or(folder.to_owned(), |it| Path::new("~").join(it))
            .components()
            .as_path()
            .display()
            .to_string()
    }

    fn branch(&self, folder: &Path) -> Option<String> {
        let repository =
            Repository::at(project::find(folder, self.user_home.as_deref()).root.as_ref())?;
        let head = project::read_text(&repository.git_folder.join("HEAD"))?;
        Some(
            head.trim()
                .strip_prefix("ref: refs/heads/")
                .map_or(format!("{head:.8}"), str::to_owned),
        )
    }
}
