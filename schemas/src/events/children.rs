//! The facts of runs that other runs start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Usage;
use super::facts::is_default;
use crate::{CallId, Money, RunId};

/// What ties a child run to those above it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lineage {
    pub parent: RunId,
    /// The run at the top of its tree.
    pub root: RunId,
    /// How many subagents deep it is. A workflow's step is no deeper than the workflow.
    pub depth: u8,
    /// The most of its parent's budget that it may use.
    pub share: Share,
}

/// A part of a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub steps: u32,
    pub tokens: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Money>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChildrenStarted {
    pub call: CallId,
    /// One for each of the call's tasks.
    pub children: Vec<RunId>,
    /// What each may use.
    pub share: Share,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChildrenFinished {
    pub call: CallId,
    /// What they and their own children have taken from this run's budgets.
    pub charged: Share,
    pub usage: Usage,
}
