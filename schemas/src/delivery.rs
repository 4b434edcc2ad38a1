//! The outbox: what is sent where, and how far that has got.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::chat::Address;
use crate::events::is_default;
use crate::model::VariableName;
use crate::{CallId, Machine, RunId, Timestamp, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Destination {
    /// Each notice is added to its end.
    File {
        machine: Machine,
        path: String,
    },
    /// Each is posted, and signed with the secret in this variable.
    Webhook {
        url: String,
        secret_env: VariableName,
    },
    Chat(Address),
}

impl Destination {
    /// Whoever has a webhook's whole URL can post to it, so most readers get only its host.
    pub fn conceal(&mut self) {
        if let Self::Webhook { url, .. } = self {
            let origin = url::Url::parse(url).map(|it| it.origin().ascii_serialization());
            *url = format!("{}/…", origin.unwrap_or_default());
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, .. } => f.write_str(path),
            Self::Webhook { url, .. } => f.write_str(url),
            Self::Chat(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recipients {
    pub to: Vec<Destination>,
}

/// What a notice is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Topic {
    pub kind: NoticeKind,
    pub schedule: Option<String>,
    /// The firing's time.
    pub due_at: Option<Timestamp>,
    /// The run at the top of its tree.
    pub run: Option<RunId>,
    /// Of a reply that is no run's: whom it answers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<UserId>,
    /// The turn and the step whose streamed text it takes the place of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<(u32, u32)>,
    /// The call that it asks leave for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<(RunId, CallId)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// Words in a chat's own conversation.
    #[default]
    Reply,
    Completed,
    Failed,
    /// The run cannot go on until a person acts, or the next day's money comes.
    Waiting,
    /// A schedule's time has passed, and nothing was started.
    Missed,
    /// A schedule has paused itself, since its runs keep failing.
    Paused,
    /// A trouble of the server's has begun.
    Alarm,
    /// It is over.
    Cleared,
}

impl Topic {
    pub fn noun(&self) -> &'static str {
        match (self.run, &self.schedule) {
            (Some(_), _) => "run",
            (None, Some(_)) => "schedule",
            (None, None) => "server",
        }
    }
}

impl NoticeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reply => "reply",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
            Self::Missed => "missed",
            Self::Paused => "paused",
            Self::Alarm => "alarm",
            Self::Cleared => "cleared",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryContent {
    pub to: Destination,
    pub text: String,
}

/// One notice on its way to one destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryObject {
    /// The same in every attempt, so that a receiver can tell a copy.
    pub id: String,
    pub kind: NoticeKind,
    pub to: Option<Destination>,
    pub status: DeliveryStatus,
    /// At the part that is next, if it goes in several.
    pub attempts: u32,
    #[serde(default)]
    pub parts_sent: u32,
    pub retry_at: Option<Timestamp>,
    /// Of the newest attempt that has failed, unless one has worked since.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    /// An attempt is under way, or its process has died and its fate is not known.
    Sending,
    Retrying,
    Sent,
    /// It has been given up.
    Failed,
}

impl fmt::Display for DeliveryStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why an attempt has failed.
#[derive(Clone, Debug, PartialEq)]
pub struct SendFailure {
    pub why: String,
    /// The destination wants no more.
    pub is_final: bool,
    /// It may have arrived all the same.
    pub is_unknown: bool,
    /// The wait that it has asked for.
    pub retry_after: Option<std::time::Duration>,
}

impl From<String> for SendFailure {
    fn from(why: String) -> Self {
        Self { why, is_final: false, is_unknown: false, retry_after: None }
    }
}
