//! What users are shown of a workflow: how its run stands, and what is wrong with its file.

use super::{Awaited, StepKind, Value};
use crate::events::is_default;
use crate::{RunId, Timestamp, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// A workflow as a run has got through it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowObject {
    pub name: String,
    /// Of a stored workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Version>,
    pub inputs: BTreeMap<String, String>,
    /// In the order of the file.
    pub steps: Vec<StepObject>,
    /// It has been cancelled or has timed out, and its last steps have until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cleanup_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    /// It has not begun, since others have that key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits_for_key: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepObject {
    pub name: String,
    pub kind: StepKind,
    pub needs: Vec<String>,
    #[serde(flatten)]
    pub state: StepState,
    /// Of a step with `for_each`, once its list is known.
    pub items: Vec<ItemObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ItemObject {
    pub item: Value,
    #[serde(flatten)]
    pub state: StepState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepState {
    pub status: StepStatus,
    pub attempts: u32,
    /// Of a step with `until`: how often that has been found false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: u32,
    /// The child run of the newest attempt.
    pub run: Option<RunId>,
    /// When it wakes, is tried again, or gives up waiting.
    pub until: Option<Timestamp>,
    /// While it waits for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<Awaited>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub exit_status: Option<i32>,
    pub output: Value,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Pending,
    Running,
    Sleeping,
    Retrying,
    /// It waits for a person.
    Asking,
    /// It waits for a signal.
    Waiting,
    #[serde(untagged)]
    Ended(StepOutcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    Completed,
    /// There was no call for it.
    Skipped,
    /// A step before it has failed.
    Blocked,
    Failed,
    TimedOut,
    /// By a person or a rule.
    Denied,
    /// Nobody answered in time.
    Expired,
    Cancelled,
    /// It may or may not have taken effect, so it is not tried again unasked.
    Unknown,
}

impl StepOutcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Completed | Self::Skipped | Self::Blocked)
    }
}

impl fmt::Display for StepStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Retrying => "retrying",
            Self::Asking => "asking",
            Self::Waiting => "waiting",
            Self::Ended(StepOutcome::Completed) => "completed",
            Self::Ended(StepOutcome::Skipped) => "skipped",
            Self::Ended(StepOutcome::Blocked) => "blocked",
            Self::Ended(StepOutcome::Failed) => "failed",
            Self::Ended(StepOutcome::TimedOut) => "timed_out",
            Self::Ended(StepOutcome::Denied) => "denied",
            Self::Ended(StepOutcome::Expired) => "expired",
            Self::Ended(StepOutcome::Cancelled) => "cancelled",
            Self::Ended(StepOutcome::Unknown) => "unknown",
        })
    }
}

/// Something wrong in a workflow's file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mistake {
    pub file: String,
    pub line: Option<u64>,
    /// What is wrong, and how to mend it.
    pub message: String,
    pub gravity: Severity,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// It runs, though perhaps not as was meant.
    Warning,
    /// The file is in order, but names what these settings lack.
    Settings,
    Error,
}

/// What `workflow check` found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspection {
    /// None of the mistakes is an error.
    pub ok: bool,
    pub mistakes: Vec<Mistake>,
    /// If it is in order, with every step pending.
    pub workflow: Option<WorkflowObject>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.message)
    }
}
