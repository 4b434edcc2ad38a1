//! What runs have done to files, and files on their way to a run or from it.

use kiroku_schemas::files::{BlameEntry, FileChange, FileObject, Manifest, Upload};
use kiroku_schemas::{CallId, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::AtVersion;
use crate::operation::operations;
use crate::wire::{ByteStream, Made};

operations! {
    trait Files;

    /// The files that a run and the runs below it have changed
    GET "/v1/runs/{id}/changes", Read:
    fn run_changes(run: String as Path, query: ChangesQuery as Query) -> Vec<FileChange> as Json;

    /// Revert those changes; one that is not reverted has `left`
    POST "/v1/runs/{id}/undo", Submit:
    fn undo_run(run: String as Path, undo: NewUndo as Body) -> Vec<FileChange> as Json;

    /// The calls that have changed a path, newest first
    GET "/v1/blame", Read:
    fn blame(query: BlameQuery as Query) -> Vec<BlameEntry> as Json;

    /// List the files of a run's workspace
    GET "/v1/runs/{id}/files", Read:
    fn list_files(run: String as Path, query: FileQuery as Query) -> Vec<FileObject> as Json;

    /// One file's bytes; masked, unless the caller may direct the run
    GET "/v1/runs/{id}/file", Read:
    fn read_file(run: String as Path, query: FileQuery as Query) -> ByteStream as Raw;

    /// A run's workspace, as a tar archive
    GET "/v1/runs/{id}/archive", Submit:
    fn download_files(run: String as Path, query: AtVersion as Query) -> ByteStream as Tar;

    /// What that archive lacks, and the earlier contents of the paths that the run has changed
    GET "/v1/runs/{id}/manifest", Submit:
    fn archive_manifest(run: String as Path, query: AtVersion as Query) -> Manifest as Json;

    /// Send a tar archive, for a new run's `attach`
    POST "/v1/uploads", Submit:
    fn upload_files(archive: ByteStream as Archive) -> Made<Upload> as Created;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangesQuery {
    /// With each change as a unified diff.
    #[serde(default)]
    pub patch: bool,
    /// Only those after this event,
    pub after: Option<Version>,
    /// and up to this one.
    pub at: Option<Version>,
    /// Only this call's.
    pub call: Option<CallId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUndo {
    /// Only the changes after this event.
    pub to: Option<Version>,
    /// Also where someone else has changed the file. Undoing the undo brings their change back.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlameQuery {
    /// A file or a folder. A relative one is looked for in every workspace.
    pub path: String,
    /// 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileQuery {
    /// From the workspace.
    #[serde(default)]
    pub path: String,
    /// As it was after this event.
    pub at: Option<Version>,
    /// Of one file: as text, with secrets masked, whoever asks.
    #[serde(default)]
    pub masked: bool,
}
