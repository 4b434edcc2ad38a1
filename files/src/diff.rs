//! Where two trees differ.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kiroku_schemas::Digest;
use kiroku_schemas::files::{ChangeKind, FileChange, FileKind, NotCaptured};

use crate::tree::MAX_DEPTH;
use crate::{Blobs, Entry, Error, Node, Result, Trees};

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

impl Difference {
    fn sides(&self) -> impl Iterator<Item = &Entry> {
        self.before.iter().chain(&self.after)
    }

    pub fn is_ignored(&self) -> bool {
        self.sides().any(|it| it.is_ignored)
    }

    pub fn not_captured(&self) -> Option<NotCaptured> {
        self.sides().find_map(|it| it.node.not_captured())
    }

    pub fn reversed(self) -> Self {
        Self { path: self.path, before: self.after, after: self.before }
    }
}

fn differ(one: &Entry, other: &Entry) -> bool {
    use NotCaptured::{Special, StoreFull, TooLarge, Unreadable};
    match (&one.node, &other.node) {
        (Node::Skipped { .. }, Node::Skipped { .. }) => {
            (one.node.size(), one.modified) != (other.node.size(), other.modified)
        }
        (_, Node::Skipped { why: Special | StoreFull | TooLarge | Unreadable, .. }) => true,
        // Where a limit falls differs from one snapshot to the next, and that is no change.
        (Node::Skipped { .. }, _) | (_, Node::Skipped { .. }) => {
            (one.node.size(), one.node.kind() == FileKind::Folder)
                != (other.node.size(), other.node.kind() == FileKind::Folder)
        }
        (one, other) => one.alone() != other.alone(),
    }
}

impl<B: Blobs> Trees<B> {
    /// By path. Without `into_ignored`, an ignored folder is named at most, and not what is in it.
    pub fn diff(
        &mut self,
        before: Digest,
        after: Digest,
        into_ignored: bool,
    ) -> Result<Vec<Difference>> {
        // Or whoever follows a long run would hold each version of each folder that it has changed.
        self.forget_all_but(&[before, after]);
        let mut all = vec![];
        self.compare(Path::new(""), [before, after], into_ignored, &mut all).map(|()| all)
    }

    fn compare(
        &mut self,
        folder: &Path,
        [one, other]: [Digest; 2],
        into_ignored: bool,
        all: &mut Vec<Difference>,
    ) -> Result<()> {
        if one == other {
            return Ok(());
        } else if folder.iter().count() > MAX_DEPTH {
            return Err(Error::Store("a tree in it is damaged".to_owned()));
        }
        let (one, other) = (self.folder(one)?, self.folder(other)?);
        for name in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (one.get(name), other.get(name));
            if before == after {
                continue;
            }
            let pair = Difference {
                path: folder.join(name),
                before: before.cloned(),
                after: after.cloned(),
            };
            if before.zip(after).is_none_or(|(one, other)| differ(one, other)) {
                all.push(pair.clone());
            }
            let is_unknown =
                pair.sides().any(|it| matches!(it.node, Node::Skipped { is_folder: true, .. }));
            if !is_unknown && (into_ignored || !pair.is_ignored()) {
                let trees =
                    [before, after].map(|it| it.and_then(|it| it.node.tree()).unwrap_or_default());
                self.compare(&pair.path, trees, into_ignored, all)?;
            }
        }
        Ok(())
    }

    /// As people are told it. `None` for a folder that has come or gone with its files, which say enough.
    pub fn describe(&mut self, difference: &Difference) -> Result<Option<FileChange>> {
        let Difference { path, before, after } = difference;
        let is_folder = |it: &Entry| it.node.kind() == FileKind::Folder;
        let change = match (before, after) {
            (Some(only), None) | (None, Some(only))
                if only.node.tree().is_some() && !self.is_empty(&only.node)? =>
            {
                return Ok(None);
            }
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let end = if difference.sides().all(is_folder) { "/" } else { "" };
        let change = FileChange::new(format!("{}{end}", path.to_string_lossy()), change);
        Ok(Some(FileChange { not_captured: difference.not_captured(), ..change }))
    }
}
