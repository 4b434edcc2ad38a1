//! Skills, memories and the learning graph, as commands print them and the API returns them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{RunOutcome, RunStatus};
use crate::events::{Author, Hold, LessonMark, MemoryTarget, Rating, Root};
use crate::trials::{Pair, TrialObject};
use crate::{LessonId, RunId, Timestamp, UserId, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkillObject {
    pub name: String,
    pub description: String,
    pub category: String,
    pub root: Root,
    pub state: LessonState,
    /// From 1; 0 for a skill that has no history in the log.
    pub revision: u32,
    /// Of its first revision.
    pub author: Option<Author>,
    pub pinned: bool,
    /// The runs that have loaded it.
    pub uses: usize,
    pub last_used_at: Option<Timestamp>,
    /// Why its folder cannot be read, with the file and the line.
    pub error: Option<String>,
    /// Only where one skill is asked for: its `SKILL.md`,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// and the paths of its other files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LessonState {
    #[default]
    Active,
    /// The agent has written this revision, and no run has done well with it yet.
    Candidate,
    /// It has not been used or changed for a long time.
    Stale,
    Archived,
    /// It cannot be loaded at all.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryObject {
    pub id: String,
    pub text: String,
    pub target: MemoryTarget,
    /// `null` for the owner's.
    pub user: Option<UserId>,
    /// The only one that it holds in. `null` for all.
    pub project: Option<String>,
    pub revision: u32,
    pub author: Author,
    /// The run that its newest revision came from.
    pub run: Option<RunId>,
    pub pinned: bool,
    pub archived: bool,
    pub expires_at: Option<Timestamp>,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMemory {
    pub text: String,
    #[serde(default)]
    pub target: MemoryTarget,
    /// The only project that it is to hold in, as a run's `project` names it.
    pub project: Option<String>,
}

/// One line of a skill's or a memory's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionObject {
    /// The one that it has made, or that was current.
    pub revision: u32,
    /// Set where it has made no new revision.
    pub mark: Option<LessonMark>,
    pub author: Author,
    /// Who has had it recorded: for a proposal, who has accepted it.
    pub actor: String,
    pub reason: String,
    /// Where it was learned: a run, its event, and the review that drew the lesson.
    pub run: Option<RunId>,
    pub event: Option<Version>,
    pub review: Option<RunId>,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProposalObject {
    pub id: String,
    /// Or `schedule:ID`, for a distilled workflow.
    pub lesson: LessonId,
    /// Whose memory it would be.
    pub user: Option<UserId>,
    pub hold: Hold,
    pub author: Author,
    pub reason: String,
    pub run: Option<RunId>,
    pub review: Option<RunId>,
    /// The revision that it changes; 0 for something new.
    pub based_on: u32,
    pub diff: String,
    pub time: Timestamp,
}

/// How the finished runs that used one revision of a skill have fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeObject {
    pub name: String,
    pub revision: u32,
    /// Newest first.
    pub runs: Vec<RunId>,
    pub completed: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub rated_good: usize,
    pub rated_bad: usize,
    /// By a verify command or a rating.
    pub succeeded: usize,
    /// Those that have neither. They count as no success.
    pub unchecked: usize,
    /// Where the share of checked runs that succeed may well lie: a Wilson interval, at 95%.
    pub likely_success: Option<[f64; 2]>,
    pub median_steps: Option<u64>,
    pub median_tokens: Option<u64>,
    /// It does worse than the last revision before it that has any runs.
    pub worse: bool,
    /// Those figures rest on too few runs to go by.
    pub few_runs: bool,
    /// The one with the most tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialObject>,
}

/// A place that fits a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HitObject {
    pub kind: HitKind,
    /// For a memory, the run that it came from, if any.
    pub run: Option<RunId>,
    pub event: Option<Version>,
    pub memory: Option<String>,
    pub excerpt: String,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HitKind {
    Memory,
    Prompt,
    Answer,
    Call,
    /// A call's.
    Output,
    /// The paths that a call has changed.
    Files,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GraphObject {
    pub nodes: Vec<GraphNode>,
    pub edges: Vec<GraphEdge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GraphNode {
    /// The name of its stream: `skill:NAME`, `memory:ID`, or a run's id.
    pub id: String,
    pub kind: NodeKind,
    /// A skill's name, or the first line of a memory or of a run's prompt.
    pub label: String,
    /// When it came to be.
    pub time: Timestamp,
    #[serde(flatten)]
    pub details: NodeDetails,
}

/// Each is there only for the kinds that it fits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<RunStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rating: Option<Rating>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RunOutcome>,
    /// The largest of a skill's newest revision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialObject>,
    /// and what it has saved by that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<Saved>,
}

/// An estimate: its trial's difference for one task, times the runs that have used the revision. Negative for a cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saved {
    pub runs: usize,
    pub failures: i64,
    pub steps: i64,
    pub tokens: i64,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Skill,
    Memory,
    Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GraphEdge {
    pub source: String,
    pub target: String,
    pub kind: EdgeKind,
    /// For `used_together`, in how many runs. Otherwise 1.
    pub weight: u32,
    /// Of the run that it leads to. For `tried_on`, of the trial's run with the skill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RunOutcome>,
    /// For `tried_on`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Pair>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    /// From a skill or a memory to a run.
    LearnedFrom,
    /// From a skill to a run.
    UsedIn,
    /// These two are between skills, and have no direction.
    UsedTogether,
    Related,
    /// From a memory to a skill.
    Mentions,
    /// From a skill to a run whose task a trial has run again.
    TriedOn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GraphStats {
    pub nodes: BTreeMap<NodeKind, usize>,
    pub edges: BTreeMap<EdgeKind, usize>,
    /// The parts that no edge joins.
    pub clusters: usize,
    pub isolated_nodes: usize,
    pub skills_by_agent: usize,
    pub skills_used: usize,
    /// Skills in each.
    pub categories: BTreeMap<String, usize>,
    /// Up to five, each with its runs.
    pub most_used: Vec<(String, usize)>,
}

/// Why a node is in the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub node: GraphNode,
    /// The revision that the run above it in the chain has made.
    pub revision: Option<RevisionObject>,
    /// For a lesson, its revisions and their runs. For a run, the skills that it had used.
    pub because: Vec<Self>,
}

/// What has become of one skill of a source.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Installed {
    pub name: String,
    pub revision: u32,
    /// Otherwise it was there already, just so.
    pub changed: bool,
    /// The new copy waits as this proposal, since the skill has been changed here.
    pub proposal: Option<String>,
    pub error: Option<String>,
}

impl Installed {
    pub fn refused(name: String, why: String) -> Self {
        Self { name, revision: 0, changed: false, proposal: None, error: Some(why) }
    }
}

/// What a person may not have heard of yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct News {
    /// The newest 20 that the agent or a review has written, or that Kiroku has withdrawn, oldest first.
    pub learned: Vec<Learned>,
    /// How many wait.
    pub proposals: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Learned {
    pub lesson: LessonId,
    /// The start of a memory's text, or of a skill's description.
    pub text: String,
    #[serde(flatten)]
    pub revision: RevisionObject,
}

/// What a review makes of a run. It is no outcome, and counts for nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opinion {
    pub review: RunId,
    pub text: String,
}

impl Opinion {
    /// A review is asked to end with a line that begins so.
    pub fn in_answer(review: RunId, answer: &str) -> Option<Self> {
        let text = answer
            .lines()
            .rev()
            .find_map(|line| line.trim_start_matches(['*', '-', ' ']).strip_prefix("Opinion:"))?;
        Some(Self {
            review,
            text: crate::text::clip(text.trim_matches(['*', ' ']), 300).into_owned(),
        })
    }
}

/// A proposal that a schedule run this workflow in place of its prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Distillation {
    #[serde(flatten)]
    pub proposal: ProposalObject,
    /// As YAML.
    pub workflow: String,
    #[serde(flatten)]
    pub facts: crate::events::ScheduleDistilled,
}
