//! What every event has, whatever its kind. The store knows this much and no more.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, StreamId, Timestamp, UserId, Version};

/// The kind of the event that accounts for all erased content before it in its stream.
pub const ERASURE_KIND: &str = "content.erased";

/// The kind of the event that accounts for those that retention has deleted from its stream.
pub const TRIM_KIND: &str = "history.trimmed";

/// Who brought an event about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// A person whose name is not known.
    User,
    /// Someone at the command line, by the name of their account.
    Account(String),
    /// A client of the API, by the name of its token.
    Token(String),
    /// Someone in a chat, or a webhook's sender.
    Remote(UserId),
    Model,
    Tool,
    Engine,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("user"),
            Self::Account(name) => write!(f, "user:{name}"),
            Self::Token(name) => write!(f, "token:{name}"),
            Self::Remote(user) => user.fmt(f),
            Self::Model => f.write_str("model"),
            Self::Tool => f.write_str("tool"),
            Self::Engine => f.write_str("engine"),
        }
    }
}

/// Points at one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventRef {
    pub stream: StreamId,
    pub version: Version,
}

/// An event's kind-specific part, as JSON bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub kind: String,
    /// The version of this kind's shape. It rises when an older release would misread the event.
    pub schema: u32,
    /// Ids, counts and statuses. Never free text, so never erased.
    pub facts: Vec<u8>,
    pub content: Content,
}

/// All that a person or a model wrote or read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// This kind of event has none.
    Absent,
    Present(Vec<u8>),
    Erased,
}

/// An event on its way into the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewEvent {
    pub time: Timestamp,
    pub actor: Actor,
    pub cause: Option<EventRef>,
    pub payload: Payload,
}

/// An event read from the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    pub version: Version,
    pub time: Timestamp,
    /// Text rather than [`Actor`], so that the actors of a later release stay readable.
    pub actor: String,
    pub cause: Option<EventRef>,
    pub payload: Payload,
    pub hash: Digest,
}
