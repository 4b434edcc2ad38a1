//! What a run gives out while it works. Only its events are in the log.

use serde::{Deserialize, Serialize};

use crate::api::EventObject;
use crate::events::RunEvent;
use crate::transcript::ToolCall;
use crate::{CallId, RunId, Timestamp, Version};

/// A piece of a reply that is still being written. Its attempt may yet fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    /// The version of the request that it answers.
    pub request: Version,
    /// The bytes of that reply before it. A gap means that pieces were lost.
    pub offset: usize,
    pub text: String,
}

/// A piece of a running command's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub call: CallId,
    pub text: String,
}

/// What someone who follows a run gets.
#[derive(Clone, Debug)]
pub enum Update {
    Event(Box<EventObject>),
    Token(Token),
    Output(Output),
}

/// How long a run is followed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    #[default]
    Finished,
    /// Also until it waits for a person.
    Stopped,
    /// Through all of its turns, until the reader or the server leaves.
    Closed,
}

/// What the caller who has asked for a turn is told as it goes.
#[derive(Clone, Debug)]
pub enum Progress {
    /// Another process holds the run, and may have stalled.
    AwaitingLease {
        pid: u32,
        until: Timestamp,
    },
    /// This node holds the run from here on, with these calls still open from before.
    Began {
        run: RunId,
        open_calls: Vec<(CallId, ToolCall)>,
    },
    /// The model is not asked again before this time.
    Sleeping(Timestamp),
    Warning(String),
    /// Something that the caller should know, though nothing is amiss.
    Note(String),
    /// A line about slow work, such as pulling an image.
    Status(String),
    /// A piece of a running command's output. Where that comes fast, some is left out.
    Output(CallId, String),
    /// A piece of a reply. It is not in the log yet, and the attempt may still fail.
    Text(String),
    Reasoning(String),
    Committed(Box<RunEvent>),
}
