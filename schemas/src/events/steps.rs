//! The facts and content of a workflow's steps.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Share, Usage, is_default};
use crate::workflow::StepOutcome;
use crate::{CallId, Digest, RunId, Timestamp};

/// A step, or one item of a step with `for_each`.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct StepRef {
    pub step: String,
    /// From 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<u32>,
}

impl fmt::Display for StepRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = self.item.map(|item| format!("[{item}]")).unwrap_or_default();
        f.pad(&format!("{}{item}", self.step))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepExpanded {
    pub step: String,
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Items {
    pub items: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepStarted {
    #[serde(flatten)]
    pub at: StepRef,
    /// From 1.
    pub attempt: u32,
    pub wait: StepWait,
}

/// What a step that has started waits for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StepWait {
    /// A child run, which was created in the same commit, and is cancelled at the deadline.
    Run {
        run: RunId,
        share: Share,
        deadline: Option<Timestamp>,
    },
    Sleep {
        until: Timestamp,
    },
    /// The answer to the request that follows.
    Person {
        call: CallId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepFinished {
    #[serde(flatten)]
    pub at: StepRef,
    pub outcome: StepOutcome,
    /// When it is tried again. Without this, the outcome stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub child: Option<ChildSummary>,
    /// It is only a round, and the next event says what the step's `until` makes of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_round: bool,
    /// Those that it has taken, by itself or in a workflow that it has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signals: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepWaiting {
    #[serde(flatten)]
    pub at: StepRef,
    pub attempt: u32,
    pub deadline: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignalReceived {
    /// Random, and the same in each run that it has reached.
    pub id: Digest,
    /// It counts for a step only if that had not timed out by then.
    pub sent_at: Timestamp,
    /// Its data is not its sender's own words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepJudged {
    #[serde(flatten)]
    pub at: StepRef,
    /// The step's, unless it is repeated.
    pub outcome: StepOutcome,
    /// Its `until` is false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unmet: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat_at: Option<Timestamp>,
}

/// What a step's child run leaves to the workflow, beside its output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChildSummary {
    pub run: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: bool,
    /// Whether its verify command has passed, if one has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verified: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub charged: Share,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleanup {
    /// Then those steps are stopped too.
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyAwaited {
    /// The run that has the key, or is to get it sooner.
    pub behind: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowChanged {
    /// The steps of which nothing stands.
    pub again: BTreeSet<String>,
    /// Those that run a workflow which has changed, in which some steps may stand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: BTreeSet<String>,
}
