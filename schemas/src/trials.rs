//! Trials: past tasks that are run again, with a revision of a skill and without it.

use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::events::is_default;
use crate::{RunId, Timestamp, Version};

/// What a run of a trial is for. It is shut off from all but its own workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialOf {
    /// The past run whose task it is.
    pub task: RunId,
    pub skill: String,
    pub text: SkillText,
}

/// Which text of a skill a run gets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkillText {
    Hidden,
    Revision(u32),
    /// The event that has proposed it.
    Proposal(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub run: RunId,
    pub succeeded: bool,
    pub steps: u32,
    pub tokens: u64,
}

/// One task, done both ways.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub task: RunId,
    pub with: Attempt,
    pub without: Attempt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialFinished {
    pub revision: u32,
    /// The revision that the runs without it had; 0 for none.
    pub against: u32,
    pub pairs: Vec<Pair>,
    /// Its budget has not reached for all of its tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_short: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialObject {
    pub skill: String,
    #[serde(flatten)]
    pub facts: TrialFinished,
    pub with: Totals,
    pub without: Totals,
    pub difference: Differences,
    pub verdict: TrialVerdict,
    pub time: Timestamp,
}

/// Sums over the runs of one side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub runs: usize,
    pub succeeded: usize,
    pub steps: u64,
    pub tokens: u64,
}

/// For one task, with less without.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Differences {
    /// From -1 to 1.
    pub success: Difference,
    pub steps: Difference,
    pub tokens: Difference,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub mean: f64,
    /// Where it lies, at 95%. Null with too few tasks to say.
    pub likely: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrialVerdict {
    Helps,
    Harms,
    Unclear,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewTrial {
    /// By default the newest.
    pub revision: Option<u32>,
    /// The revision that the runs without it get. By default they get none.
    pub against: Option<u32>,
    /// These runs' tasks, in place of those that Kiroku would choose.
    pub runs: Vec<String>,
    /// At most so many tasks; by default `learning.trial_tasks`.
    pub tasks: Option<NonZeroU32>,
    /// For all of its runs together; by default `learning.trial_tokens`.
    pub tokens: Option<NonZeroU64>,
    /// By default each task's own.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewImprovement {
    /// At most so many revisions are written; by default 2.
    pub drafts: Option<NonZeroU32>,
    pub tasks: Option<NonZeroU32>,
    pub tokens: Option<NonZeroU64>,
    /// The one that writes them; by default that of reviews.
    pub model: Option<String>,
}

/// A revision that `skills improve` has written, with what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DraftObject {
    /// The failures that it was written from. It is tried on other tasks.
    pub learned_from: Vec<RunId>,
    pub diff: String,
    /// Null if nothing was written that could be tried.
    pub trial: Option<TrialObject>,
    /// It is the newest revision now.
    pub kept: bool,
    /// It has won, but waits for a person as this.
    pub proposal: Option<String>,
}
