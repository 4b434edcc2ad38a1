//! The facts and content of snapshots. The files themselves are blobs, beside the log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::is_default;
use crate::files::FileChange;
use crate::{CallId, Digest, RunId, Version};

/// A workspace at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    /// Of its top folder. Null if none could be taken.
    pub root: Option<Digest>,
    /// Where it was taken, unless the files have come from outside the run.
    #[serde(skip_serializing_if = "is_default")]
    pub place: Option<Place>,
    /// The user's folder that it is of, or a copy of. Null for a workspace that Kiroku has made.
    #[serde(skip_serializing_if = "is_default")]
    pub folder: Option<String>,
    /// It also has `.git` and the ignored files, so that it can be put in another place.
    #[serde(skip_serializing_if = "is_default")]
    pub is_whole: bool,
    /// What it lacks, in words.
    #[serde(skip_serializing_if = "is_default")]
    pub gaps: Option<String>,
}

impl Snapshot {
    /// What the user and the model are told, if anything is new.
    pub fn warning(&self, SnapshotTaken { warns }: SnapshotTaken) -> Option<String> {
        self.gaps
            .as_ref()
            .filter(|_| warns)
            .map(|gaps| format!("Not captured, so no change to them can be undone: {gaps}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The run's folder on its machine.
    Local,
    /// A host or a sandbox, with the folder there.
    Remote(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotTaken {
    /// The user and the model are told of its gaps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warns: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FilesChanged {
    pub call: CallId,
    /// Other runs that had a call under way in the folder meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlaps: Vec<RunId>,
    /// Kiroku was away for some of the time between the two snapshots.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    #[serde(flatten)]
    pub snapshot: SnapshotTaken,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Changes {
    /// The root that `after` is compared with.
    pub before: Option<Digest>,
    pub after: Snapshot,
    /// The first 100. The two trees have them all.
    pub changes: Vec<FileChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub more: usize,
    /// The first of the ignored paths that were deleted, which no undo brings back.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: Vec<String>,
    /// The ignored `.env` files that were written to, of which the same holds.
    #[serde(skip_serializing_if = "is_default")]
    pub overwritten: Vec<String>,
    /// The paths that ignored ones were moved to. An undo would delete the only copy.
    #[serde(skip_serializing_if = "is_default")]
    pub moved_in: Vec<String>,
    /// So that views can mask them when nothing else knows them any more.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretPlace>,
}

/// Where a secret stands in the text of a changed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretPlace {
    pub name: String,
    /// The file's content in the snapshots, and its size.
    pub content: Digest,
    pub size: u64,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UndoStarted {
    /// The changes after this event are to be reverted.
    pub to: Version,
}
