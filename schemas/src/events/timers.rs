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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSettled {
    pub run: RunId,
    /// It has completed with something to say.
    pub has_result: bool,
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
