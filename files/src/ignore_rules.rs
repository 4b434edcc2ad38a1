//! Git's rules for what to ignore.

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gix_index::State;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::project::{Repository, read_text};

/// Those of a folder and of all above it, outermost first.
#[derive(Clone, Debug, Default)]
pub struct IgnoreRules {
    rules: Vec<Arc<Gitignore>>,
    /// Its index is read only once a rule has matched.
    repository: Option<Arc<(Repository, OnceLock<Option<State>>)>>,
}

impl IgnoreRules {
    /// With a folder's own `.gitignore`. Like git, it passes over a line that makes no sense.
    pub fn with(mut self, folder: &Path, text: &str) -> Self {
        let mut rules = GitignoreBuilder::new(folder);
        text.lines().for_each(|line| drop(rules.add_line(None, line)));
        self.rules.extend(rules.build().ok().filter(|it| !it.is_empty()).map(Arc::new));
        self
    }

    /// What a repository on this machine says of a folder in it. If that is to ignore the folder, nothing.
    pub fn above(folder: &Path, repository: &Repository) -> Self {
        let excluded = read_text(&repository.common_folder.join("info/exclude"));
        let mut rules = Self::default().with(&repository.root, &excluded.unwrap_or_default());
        let mut path = PathBuf::from(&repository.root);
        for name in folder.strip_prefix(&repository.root).unwrap_or("".as_ref()) {
            rules = rules.with(&path, &read_text(&path.join(".gitignore")).unwrap_or_default());
            path.push(name);
            if rules.ignore(&path, true) {
                return Self::default();
            }
        }
        Self { repository: Some(Arc::new((repository.clone(), OnceLock::new()))), ..rules }
    }

    /// Whether git tracks this file, or one in this folder. No rule holds for those.
    pub fn is_tracked(&self, path: &Path) -> bool {
        let Some((repository, index)) =
            self.repository.as_deref().filter(|_| !path.ends_with(".git"))
        else {
            return false;
        };
        let name = path.strip_prefix(&repository.root).unwrap_or(path).as_os_str().as_bytes();
        index.get_or_init(|| repository.index()).as_ref().is_some_and(|index| {
            index.entry_by_path(name.into()).is_some()
                || index.prefixed_entries([name, b"/"].concat().as_slice().into()).is_some()
        })
    }

    /// The rules of the deepest folder that has a say decide.
    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, is_folder));
        path.ends_with(".git") || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
    }
}
