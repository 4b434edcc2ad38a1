//! What entrances ask of the engine. These are also the bodies of the HTTP API.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Role;
use crate::events::{Decision, MessageMode};
use crate::{Image, Timestamp};

/// A new run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// A name under `[models]`, or `provider/id`.
    pub model: Option<String>,
    /// A name under `[executors]`.
    pub executor: Option<String>,
    /// The only toolsets that the run gets. It fails if one of them cannot be had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toolsets: Option<Vec<String>>,
    pub max_steps: Option<NonZeroU32>,
    /// Grants the first turn the network. For admins.
    #[serde(default)]
    pub network: bool,
    /// A folder on the server's machine, for admins. Without it the run gets a fresh one.
    pub workspace: Option<PathBuf>,
    /// From -128 to 127. Higher goes first.
    #[serde(default)]
    pub priority: i8,
    pub start_at: Option<Timestamp>,
    /// Runs that must complete first.
    pub after: Option<RunNames>,
}

/// One run or several, each by its id or short id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`after` must be a run's id, or a list of them")]
pub enum RunNames {
    One(String),
    Several(Vec<String>),
}

impl RunNames {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// Another prompt for a run. What it leaves out stays as the run has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub prompt: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(default)]
    pub mode: MessageMode,
    pub model: Option<String>,
    pub executor: Option<String>,
    pub toolsets: Option<Vec<String>>,
    pub max_steps: Option<NonZeroU32>,
    /// Grants the message's turn the network. For admins.
    #[serde(default)]
    pub network: bool,
}

impl NewRun {
    pub fn first_message(&self) -> NewMessage {
        let Self { prompt, images, model, executor, toolsets, max_steps, network, .. } =
            self.clone();
        NewMessage {
            prompt,
            images,
            mode: MessageMode::Queue,
            model,
            executor,
            toolsets,
            max_steps,
            network,
        }
    }
}

/// A person's answer to an approval or a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub decision: Decision,
    /// The answer to a question, or the reason for a denial. The model is told it.
    #[serde(default)]
    pub text: String,
}

/// What a run asks of a subagent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    #[schemars(length(min = 1))]
    pub goal: String,
    pub context: Option<String>,
    pub model: Option<String>,
    pub toolsets: Option<Vec<String>>,
}

/// A new API token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// It is recorded as the actor of all that the token does.
    pub name: String,
    pub role: Role,
}
