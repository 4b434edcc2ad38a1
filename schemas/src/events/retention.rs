//! What the log says of the events and streams that retention has deleted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schedule::Schedule;
use crate::{Digest, StreamId, Version};

/// Events in a row that are gone. Its two hashes carry the chain across.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub first: Version,
    pub last: Version,
    pub hash_before: Digest,
    pub last_hash: Digest,
}

impl Gap {
    pub fn has(&self, version: Version) -> bool {
        (self.first..=self.last).contains(&version)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryTrimmed {
    /// All that the stream has, earlier ones too.
    pub gaps: Vec<Gap>,
    /// In a schedule's stream, its state, which the events that are left no longer give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Box<Schedule>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StreamsDeleted {
    pub streams: Vec<StreamId>,
}
