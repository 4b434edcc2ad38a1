//! What a run knows of its workspace.

use kiroku_schemas::events::Snapshot;
use kiroku_schemas::{CallId, Digest, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The newest that has a root.
    pub snapshot: Option<Snapshot>,
    /// Of a run that has received files: the root once they were in place.
    pub base: Option<Digest>,
    /// A later one could not be taken.
    pub is_outdated: bool,
    /// The newest call that can write, from its dispatch until its changes are recorded, with the time of that.
    pub writer: Option<(CallId, Timestamp)>,
    /// When the last such call ended.
    pub wrote_at: Option<Timestamp>,
    /// The gaps that were last recorded.
    pub(crate) gaps: Option<String>,
    /// What the model has yet to hear: with the next result, and with the next prompt.
    pub(crate) warning: Option<String>,
    pub(crate) note: Option<String>,
}
