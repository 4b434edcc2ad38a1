//! Projects, and what runs have done to files.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CallId, Digest, RunId, Timestamp, UserId, Version};

/// The repository that holds a folder, or else that folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Project {
    /// Its top folder.
    pub root: String,
    /// Of a linked worktree: the folder of the repository that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
}

impl Project {
    pub fn folder(root: impl Into<String>) -> Self {
        Self { root: root.into(), repository: None }
    }

    /// All worktrees of a repository share its memories and its line in `usage`.
    pub fn name(&self) -> &str {
        self.repository.as_ref().unwrap_or(&self.root)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// Why a snapshot has only the name of something.
// Stored trees name these by their place here, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotCaptured {
    Ignored,
    TooLarge,
    WorkspaceTooLarge,
    Unreadable,
    Special,
    Private,
    StoreFull,
    OutOfTime,
}

impl fmt::Display for NotCaptured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "ignored by git",
            Self::TooLarge => "over `snapshots.max_file_mib`",
            Self::WorkspaceTooLarge => {
                "the workspace is over `snapshots.max_files` or `snapshots.max_workspace_mib`"
            }
            Self::Unreadable => "unreadable",
            Self::Special => "a pipe, socket or device",
            Self::Private => "Kiroku's own files, or the user's keys",
            Self::StoreFull => "the snapshots have filled `snapshots.quota_mib`",
            Self::OutOfTime => "reading the workspace took over `snapshots.max_seconds`",
        })
    }
}

/// What has become of one path. A folder counts only if it is empty or has a new mode, and ends in `/`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// From the workspace.
    pub path: String,
    pub change: ChangeKind,
    /// Why it can be neither shown nor undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_captured: Option<NotCaptured>,
    /// Why the change may be someone else's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertain: Option<String>,
    /// As a unified diff, with secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// That diff only shows the change, and would not make it: it is masked, or the file is no UTF-8 text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub patch_is_inexact: bool,
    /// Why an undo or a download has left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left: Option<String>,
}

impl FileChange {
    pub fn new(path: String, change: ChangeKind) -> Self {
        Self {
            path,
            change,
            not_captured: None,
            uncertain: None,
            patch: None,
            patch_is_inexact: false,
            left: None,
        }
    }

    /// What a reader must know beyond the path and the kind of change.
    pub fn remark(&self) -> Option<String> {
        let left = self.left.as_ref().map(|why| format!("left: {why}"));
        left.or(self.not_captured.map(|why| format!("not captured: {why}")))
            .or(self.uncertain.as_ref().map(|why| format!("uncertain: {why}")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Link,
    Folder,
}

/// One path of a snapshot. A folder is listed only if it is empty or not captured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileObject {
    pub path: String,
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    /// In octal.
    pub mode: Option<String>,
    pub not_captured: Option<NotCaptured>,
}

/// One change to a path, and who has made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BlameEntry {
    pub run: RunId,
    /// Of the event that records the change.
    pub version: Version,
    pub time: Timestamp,
    /// Whom the run works for, unless that is the owner.
    pub user: Option<UserId>,
    /// Null for an undo.
    pub call: Option<CallId>,
    pub tool: Option<String>,
    /// The call's command or path.
    pub subject: Option<String>,
    /// That of the call's turn, up to 1,000 bytes of it.
    pub prompt: String,
    pub change: ChangeKind,
    /// Why the change may be someone else's.
    pub uncertain: Option<String>,
}

/// Files that wait for a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    /// For a new run's `attach`. It holds for a day, and only for whoever has sent the files.
    pub id: Digest,
    pub files: u64,
    pub bytes: u64,
}

/// What it takes to unpack a run's archive over a folder that has an earlier state of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// The paths that the run has changed, percent-encoded, each with digests of the contents that it has had.
    pub changed: std::collections::BTreeMap<String, Vec<Digest>>,
    /// What the archive lacks, in words.
    pub missing: Option<String>,
}

/// Such as `2 added, 1 deleted`.
pub fn count_changes(changes: &[FileChange]) -> String {
    let counts = [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted].map(|kind| {
        let number = changes.iter().filter(|it| it.change == kind).count() as u64;
        (number > 0)
            .then(|| format!("{} {}", crate::text::grouped(number), crate::text::word(kind)))
    });
    counts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
