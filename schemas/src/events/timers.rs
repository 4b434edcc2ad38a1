//! The facts of schedules and of deliveries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::schedule::{Plan, Switch};
use crate::{NodeId, RunId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleSet {
    #[serde(flatten)]
    pub plan: Plan,
    pub switch: Switch,
    /// Only firings after this time count.
    pub from: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleRewound {
    pub to: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleSwitched {
    pub to: Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleFired {
    pub due_at: Timestamp,
    pub run: RunId,
    /// Someone has asked for it, and the schedule stays where it was.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manual: bool,
    /// They have asked for this time of the past.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backfill: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FiringQueued {
    pub due_at: Timestamp,
}

/// A row of firings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FiringsPassed {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<SkipReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    /// This run had not finished.
    Overlap(RunId),
    /// A newer firing has taken its place.
    Replaced,
    /// The schedule was paused, changed or removed while it waited.
    Changed,
    /// The schedule has had all of its runs.
    Ended,
}

impl std::fmt::Display for SkipReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Overlap(run) => write!(f, "run {} had not finished", run.short()),
            Self::Replaced => f.write_str("a newer firing has taken its place"),
            Self::Changed => {
                f.write_str("the schedule was paused, changed or removed while it waited")
            }
            Self::Ended => f.write_str("the schedule has had all of its runs"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSettled {
    pub run: RunId,
    /// It has completed with something to say.
    pub has_result: bool,
    /// Whether it has completed or failed. One that was cancelled or denied has done neither.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_completed: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryAttempted {
    pub node: NodeId,
    /// From then on, another node may try.
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryFailed {
    /// Without it, the delivery is given up.
    pub retry_at: Option<Timestamp>,
    /// It may have arrived all the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleDistilled {
    /// Those that it is made from, and that it fits.
    pub runs: Vec<RunId>,
    /// The other good runs, which have done something else.
    pub differing: Vec<RunId>,
    /// Its steps that still ask a model.
    pub agent_steps: u32,
    /// What it would have saved in those runs together. With agent steps, an estimate.
    pub saving: Saving,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    pub model_calls: u32,
    pub tokens: u64,
    pub cost: Option<crate::Money>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DistilledWorkflow {
    /// As YAML.
    pub text: String,
    pub launch: crate::workflow::Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DistillationDecided {
    /// The event that has proposed it.
    pub proposal: crate::Version,
    pub accepted: bool,
    /// A person has accepted it.
    pub vouched: bool,
}
