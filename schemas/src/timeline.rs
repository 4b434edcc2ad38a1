//! A run's events as the entrances that draw a conversation want them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::events::{MessageMode, ToolOutcome, Usage};
use crate::{CallId, Timestamp, Version};

/// One thing that has happened in a run. An event makes any number of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    pub version: Version,
    pub time: Timestamp,
    /// It is from before a fork, and its version is an ancestor's.
    pub inherited: bool,
    #[serde(flatten)]
    pub what: TimelineEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TimelineEvent {
    Prompt {
        actor: String,
        text: String,
        mode: MessageMode,
    },
    /// The model is asked for its next step. What an earlier attempt has streamed is void.
    Asked,
    Reply {
        text: String,
        reasoning: String,
        usage: Usage,
    },
    Call(Call),
    Dispatched {
        call: CallId,
    },
    Result {
        call: CallId,
        outcome: ToolOutcome,
        text: String,
    },
    /// What a call has done to files. It comes before the call's result.
    Changes {
        call: CallId,
        /// The first 100.
        changes: Vec<crate::files::FileChange>,
        more: usize,
    },
    /// In the engine's own words.
    Note {
        text: String,
        is_error: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub call: CallId,
    pub tool: String,
    /// The argument that says most, such as the command or the path.
    pub subject: String,
    pub arguments: String,
    pub edit: Option<FileEdit>,
}

/// What a call of `write_file` or `patch` asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileEdit {
    pub path: String,
    /// The passage that is replaced. `None` if the whole file is written.
    pub old: Option<String>,
    pub new: String,
}
