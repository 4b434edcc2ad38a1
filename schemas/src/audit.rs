//! What `audit`, `diff`, `backtest`, `recall` and `forget` are asked, and what they answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{RunObject, RunStatus};
use crate::events::{Decision, ToolOutcome, Usage};
use crate::settings::{Approvals, Budget};
use crate::{CallId, Digest, LessonId, RunId, StreamId, Timestamp, Version};

/// Every condition that is given must hold. In a pattern, `*` stands for anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A pattern, like all below.
    pub actor: Option<String>,
    /// Several go with commas between.
    pub kind: Option<String>,
    pub tool: Option<String>,
    pub executor: Option<String>,
    pub host: Option<String>,
    pub outcome: Option<String>,
    /// A run's id or short id. The runs below it count too.
    pub run: Option<String>,
    /// The cursor that the last page gave.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// An event, with all that is known of the call that it is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: Timestamp,
    pub stream: String,
    pub version: Version,
    pub kind: String,
    pub actor: String,
    pub call: Option<CallId>,
    pub tool: Option<String>,
    pub executor: Option<String>,
    /// The host that was connected to. Of other events the SSH host, or else the machine that has the run's workspace.
    pub host: Option<String>,
    /// Of an event about connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<crate::events::Connections>,
    /// Of the call, the step or the turn; or why a model call failed.
    pub outcome: Option<String>,
    pub exit_status: Option<i32>,
    pub decision: Option<Decision>,
    /// Who made that, for this call or for all of its kind in the run.
    pub decided_by: Option<String>,
    /// The command, the arguments of another tool, or what the event says.
    pub text: Option<String>,
    pub erased: bool,
    pub hash: Digest,
}

/// Where two conversations part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunDiff {
    /// How many remarks they have alike, from the start.
    pub shared: usize,
    pub same_system_prompt: bool,
    pub same_tools: bool,
    pub sides: [DiffSide; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiffSide {
    pub run: RunId,
    pub status: RunStatus,
    pub model: Option<String>,
    pub steps: u32,
    /// With its children's. A fork's has nothing of its parent's.
    pub usage: Usage,
    /// From where they part.
    pub remarks: Vec<TranscriptPart>,
}

/// One part of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TranscriptPart {
    pub kind: TranscriptPartKind,
    /// Of a call or its result.
    pub tool: Option<String>,
    pub text: String,
    /// Of its prompt or reply. `null` for one that a fork has from its parent.
    pub version: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TranscriptPartKind {
    Prompt,
    Reply,
    Call,
    Result,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    #[default]
    Bundle,
    Markdown,
    Chat,
}

/// Settings to hold against past runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewBacktest {
    pub approvals: Approvals,
    pub budget: Budget,
    /// By executor, what its commands may connect to. The connections of others are not judged.
    pub networks: std::collections::BTreeMap<String, crate::network::Network>,
    /// Only these, and the runs below them.
    pub runs: Vec<String>,
    pub since: Option<Timestamp>,
    /// The newest so many runs; 1,000 by default.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backtest {
    pub runs: u64,
    pub calls: u64,
    /// The limit on runs has left older ones out.
    pub is_limited: bool,
    /// Runs that were left out, being erased or damaged.
    pub unreadable: u64,
    /// Model calls that had no price, and so count against no cap on cost.
    pub unpriced_calls: u64,
    /// Oldest first.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub run: RunId,
    pub version: Version,
    pub time: Timestamp,
    pub would_be: Treatment,
    pub was: Treatment,
    /// The rules, or the key of the budget.
    pub because: Vec<String>,
    pub tool: Option<String>,
    /// The command, or the arguments of another tool.
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    Allowed,
    Asked,
    Refused,
    CutShort,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRecall {
    /// A run, a URL, `mcp:NAME`, `skill:NAME[@REVISION]` or `memory:ID[@REVISION]`.
    pub source: String,
    /// Also follow the runs that had only the description of a bad skill or tool.
    #[serde(default)]
    pub descriptions: bool,
    #[serde(default)]
    pub apply: bool,
}

/// All that has come of something bad.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recall {
    pub lessons: Vec<RecalledLesson>,
    /// The ids of those that are open.
    pub proposals: Vec<String>,
    /// The names of those that the runs have set.
    pub schedules: Vec<String>,
    /// In the order of their exposure.
    pub runs: Vec<ExposedRun>,
    /// Other runs that had only the description of a bad skill or tool.
    pub glimpses: usize,
    /// Runs that cannot be searched for a URL, being erased.
    pub erased: usize,
    pub applied: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecalledLesson {
    pub lesson: LessonId,
    /// The bad ones.
    pub revisions: Vec<u32>,
    /// The run that it came from.
    pub run: Option<RunId>,
    /// `null` if nothing bad of it is in use.
    pub remedy: Option<Remedy>,
    /// The command that undoes the remedy.
    pub undo: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Remedy {
    /// It is archived, having no good revision.
    Quarantine,
    Revert {
        to: u32,
    },
    /// An exposed run has archived it.
    Restore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExposedRun {
    pub run: RunId,
    /// The first of its events that can have come of it.
    pub version: Version,
    /// What it was exposed to, in words.
    pub through: String,
    /// The first 100 calls that it has made since.
    pub calls: Vec<CallSummary>,
    pub more_calls: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallSummary {
    pub version: Version,
    pub tool: String,
    pub text: Option<String>,
    pub outcome: Option<ToolOutcome>,
}

/// What an erasure takes, and what it leaves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Erasure {
    /// With their children, reviews and forks.
    pub runs: Vec<RunId>,
    /// The memories, skills and schedules that go too.
    pub streams: Vec<StreamId>,
    /// The skills, memories and schedules that have come of it, and stay.
    pub derived: Vec<StreamId>,
    /// Other runs that hold, or may hold, some of its words.
    pub witnesses: Vec<RunId>,
    /// Folders that the runs have worked in and that are not theirs alone, and so are not touched.
    pub workspaces: Vec<String>,
    /// Folders with a log that `restore` has replaced, which may have the same content, and is not touched.
    #[serde(default)]
    pub replaced_logs: Vec<String>,
    /// Whether it has been carried out.
    pub erased: bool,
    /// What could not be removed. Doing it again tries again.
    pub failures: Vec<String>,
}

/// A fork, with what its maker should know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForkObject {
    #[serde(flatten)]
    pub run: RunObject,
    pub notes: Vec<String>,
}
