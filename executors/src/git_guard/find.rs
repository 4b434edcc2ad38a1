//! Finds the repositories that a command can change, and the files in them that git would obey.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use super::{Content, Kind, Scope, read, settings};

/// The search goes level by level, and ends after so many.
const MAX_FOLDERS: usize = 20_000;
const SETTINGS: [&str; 2] = ["config", "config.worktree"];
/// Those in a repository's own folder that hold other repositories.
const NESTS: [&str; 2] = ["modules", "worktrees"];
#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist",
    "p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update",
    "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase",
    "pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout",
    "reference-transaction", "sendemail-validate", "update",
];

/// Whether writing this file could make a repository, or change one that lies deep.
pub(super) fn may_matter(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let names = [HOOKS, &SETTINGS, &["HEAD", "commondir"]];
    names.iter().any(|it| it.contains(&name)) || path.iter().any(|it| it == ".git")
}

/// Their own folders, free of links, and whether that is all of them. Bare ones count too.
pub(super) fn repositories(scope: &Scope, is_deep: bool) -> (BTreeSet<PathBuf>, bool) {
    let (mut found, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut waiting: VecDeque<_> = scope.roots.iter().cloned().collect();
    while let Some(folder) = waiting.pop_front() {
        if seen.len() >= MAX_FOLDERS {
            return (found, false);
        } else if !seen.insert(folder.clone().into_os_string()) {
            continue;
        }
        let entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
        let has = |name: &str| entries.iter().any(|it| it.file_name() == name);
        let leads_to = |path: PathBuf| path.canonicalize().ok().filter(|it| scope.is_writable(it));
        let pointed_to = |name: &str, start: &[u8]| {
            let content = read(&folder.join(name).canonicalize().ok()?)?;
            let path = content.bytes()?.strip_prefix(start)?.trim_ascii_end();
            leads_to(folder.join(OsStr::from_bytes(path)))
        };
        // Git can use a folder that cannot be listed.
        let is_closed = entries.is_empty() && folder.join("HEAD").exists();
        let is_repository = is_closed || (has("HEAD") && (has("objects") || has("commondir")));
        if is_repository {
            found.insert(folder.clone());
            found.extend(pointed_to("commondir", b""));
        }
        if entries.is_empty() || has(".git") {
            let own = pointed_to(".git", b"gitdir: ").or_else(|| leads_to(folder.join(".git")));
            own.into_iter().for_each(|it| waiting.push_front(it));
        }
        let inner = entries.iter().filter(|it| {
            it.file_type().is_ok_and(|kind| kind.is_dir())
                && if is_repository {
                    NESTS.iter().any(|name| it.file_name() == *name)
                } else {
                    is_deep
                }
        });
        waiting.extend(inner.map(|it| it.path()).filter(|it| !scope.hidden.contains(it)));
    }
    (found, true)
}

pub(super) fn files(
    scope: &Scope,
    repositories: &BTreeSet<PathBuf>,
) -> BTreeMap<PathBuf, (Kind, Content)> {
    let mut found = BTreeMap::new();
    for repository in repositories {
        let mut waiting: Vec<_> = SETTINGS.map(|it| (repository.join(it), Kind::Settings)).into();
        let hooks_in = |folder: PathBuf| {
            let real = folder.canonicalize().into_iter();
            real.flat_map(|it| HOOKS.iter().map(move |name| (it.join(name), Kind::Hook)))
        };
        waiting.push((repository.join("hooks"), Kind::Hook));
        waiting.extend(hooks_in(repository.join("hooks")));
        while let Some((path, kind)) = waiting.pop() {
            let is_new = !found.contains_key(&path) && scope.is_writable(&path);
            let Some(content) = is_new.then(|| read(&path)).flatten() else { continue };
            match (&content, path.parent()) {
                (Content::Link(_), _) => waiting.extend(path.canonicalize().map(|it| (it, kind))),
                (Content::File { bytes, .. }, Some(folder)) if kind == Kind::Settings => {
                    let (included, hooks) = settings::paths_in(scope, bytes);
                    let included = included.iter().filter_map(|it| beside(&folder.join(it)));
                    waiting.extend(included.map(|it| (it, kind)));
                    let top = repository.parent().filter(|_| repository.ends_with(".git"));
                    let hooks = hooks.iter().map(|it| top.unwrap_or(repository).join(it));
                    waiting.extend(hooks.flat_map(hooks_in));
                }
                _ => {}
            }
            found.insert(path, (kind, content));
        }
    }
    found
}

/// With its folder free of links.
fn beside(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
