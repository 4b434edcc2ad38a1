//! Word from outside, for the steps that wait for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::events::is_default;
use crate::{RunId, TeamId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signal {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: String,
}

/// The signals that a step takes.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Awaited {
    pub name: String,
    /// Without one, any will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl Awaited {
    pub fn fits(&self, signal: &Signal) -> bool {
        self.name == signal.name && (self.key.is_none() || self.key == signal.key)
    }
}

/// A signal to send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSignal {
    /// What steps have in `wait`.
    pub name: String,
    /// A step that has a `key` takes only a signal with the same.
    pub key: Option<String>,
    /// The output of the step that takes it. What is no text stands for its JSON.
    #[serde(default)]
    pub data: serde_json::Value,
    /// For an admin with no team: the team whose runs it is for.
    pub team: Option<TeamId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignalSent {
    /// Those that it has reached. It is kept for no other.
    pub runs: Vec<RunId>,
}
