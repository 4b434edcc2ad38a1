//! Finds the repository that holds a folder, without running git.
//!
//! What is found here is opened to a sandbox, and an agent can write a `.git` file that points anywhere.
//! So such a pointer counts only if what it points to points back.

use filetime::FileTime;
use gix_index::State;
use gix_index::decode::Options;
use gix_index::hash::Kind;
use std::io::Read as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use kiroku_schemas::files::Project;
use rustix::fs::OFlags;

use crate::nofollow::{Missing, open_in, open_parent};

const MAX_FILE_BYTES: u64 = 1 << 20;

const MAX_INDEX_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The top folder of its files.
    pub root: PathBuf,
    /// It has `HEAD` and the index.
    pub git_folder: PathBuf,
    /// It has the objects and the settings. Only a linked worktree's is not its `git_folder`.
    pub common_folder: PathBuf,
}

/// `folder` is absolute and free of links.
pub fn find(folder: &Path, user_home: Option<&Path>) -> Project {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let (home, owner) = (user_home.and_then(|it| it.canonicalize().ok()), owner_of(folder));
    // A repository of dotfiles makes no project of all that is in the home, and neither does a stranger's `/tmp/.git`.
    let may_hold = |above: &&Path| {
        *above == folder
            || (above.parent().is_some()
                && Some(*above) != home.as_deref()
                && owner_of(above) == owner)
    };
    let is_top = |it: &&Path| it.join(".git").is_file() || it.join(".git/HEAD").exists();
    let root = folder.ancestors().take_while(may_hold).find(is_top).unwrap_or(folder);
    let linked = Repository::at(root).filter(|it| it.git_folder != it.common_folder);
    let main =
        linked.map(|Repository { common_folder, .. }| match common_folder.ends_with(".git") {
            true => common_folder.parent().map(text).unwrap_or_default(),
            false => text(&common_folder),
        });
    Project { root: text(root), repository: main }
}

fn owner_of(path: &Path) -> Option<u32> {
    path.metadata().ok().map(|it| it.uid())
}

impl Repository {
    /// Git's list of the files that it tracks.
    pub(crate) fn index(&self) -> Option<State> {
        let bytes = read(&self.git_folder.join("index"), MAX_INDEX_BYTES as u64)?;
        let options = Options {
            alloc_limit_bytes: Some(MAX_INDEX_BYTES),
            thread_limit: Some(1),
            ..Options::default()
        };
        Some(State::from_bytes(&bytes, FileTime::zero(), Kind::Sha1, options).ok()?.0)
    }

    /// The one whose top folder this is.
    pub fn at(root: &Path) -> Option<Self> {
        let dot_git = root.join(".git");
        let found = |git_folder: &Path, common_folder: &Path| Self {
            root: root.to_owned(),
            git_folder: git_folder.to_owned(),
            common_folder: common_folder.to_owned(),
        };
        if dot_git.symlink_metadata().ok()?.is_dir() {
            return Some(found(&dot_git, &dot_git));
        }
        let pointer = read_text(&dot_git)?;
        let git_folder = root.join(pointer.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
        let leads_to = |path: &str, end: &Path| {
            git_folder.join(path.trim()).canonicalize().is_ok_and(|it| it == end)
        };
        let worktrees = git_folder.parent().filter(|it| it.ends_with("worktrees"));
        if let Some(common) = worktrees.and_then(Path::parent) {
            let is_ours = leads_to(&read_text(&git_folder.join("gitdir"))?, &dot_git);
            let is_repository = common.join("HEAD").is_file() && common.join("objects").is_dir();
            return (is_ours && is_repository).then(|| found(&git_folder, common));
        }
        // A submodule's.
        let settings = read_text(&git_folder.join("config"))?;
        let mut named = settings.lines().filter_map(|it| it.trim().strip_prefix("worktree ="));
        named.any(|path| leads_to(path, root)).then(|| found(&git_folder, &git_folder))
    }
}

/// Through no link, and without waiting for a pipe.
fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let (folder, name) = open_parent(path, Missing::Fail).ok()?;
    let mut bytes = vec![];
    open_in(&folder, name, OFlags::RDONLY).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn read_text(path: &Path) -> Option<String> {
    Some(kiroku_schemas::text::decode(&read(path, MAX_FILE_BYTES)?).text)
}
