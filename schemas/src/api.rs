//! The objects that commands print with `--json`, and that the HTTP API returns.

use crate::grants::Grant;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::{Owner, Role};
use crate::envelope::{Content, EventRef, Payload, StoredEvent};
use crate::events::{EffectClass, LessonUse, McpStatus, Rating, RequestKind, StopReason, Usage};
use crate::labels::Labels;
use crate::workflow::WorkflowObject;
use crate::{CallId, Digest, Machine, Money, RunId, StreamId, TeamId, Timestamp, UserId, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Queued,
    Running,
    Waiting,
    Completed,
    Failed,
    Cancelled,
}

impl RunStatus {
    pub const ALL: [Self; 6] = [
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for RunStatus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|status| status.as_str() == text);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

/// Whether a run's job was really done. An answer alone does not show that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    /// It is rated good, or else its verify command has passed.
    Succeeded,
    /// It is rated bad, or else its verify command has failed.
    Failed,
    #[default]
    Unchecked,
}

impl RunOutcome {
    pub fn of(rating: Option<Rating>, verified: Option<bool>) -> Self {
        match rating.map(|it| it == Rating::Good).or(verified) {
            Some(true) => Self::Succeeded,
            Some(false) => Self::Failed,
            None => Self::Unchecked,
        }
    }
}

/// A run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunObject {
    pub id: RunId,
    pub status: RunStatus,
    /// Why the newest turn ended.
    pub stop_reason: Option<StopReason>,
    pub outcome: RunOutcome,
    /// The newest turn's verify command.
    pub verify: Option<String>,
    /// What an unfinished run is held by or waits for.
    pub activity: Option<Activity>,
    /// The newest turn's last words.
    pub answer: Option<String>,
    pub error: Option<String>,
    /// What the newest turn has needed, and was refused since nobody was there to ask.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_access: Vec<Grant>,
    /// Why the run cannot go on at all: its log is damaged, erased, or from a newer release.
    pub problem: Option<String>,
    /// The run that started it, or that it is a fork of.
    pub parent: Option<RunId>,
    /// Of a fork: the last of its parent's events that it shares.
    pub forked_at: Option<Version>,
    /// The agent whose conversation it was, if it has been imported.
    pub imported: Option<String>,
    /// Whom it works for, unless that is the owner.
    pub user: Option<UserId>,
    pub team: Option<TeamId>,
    pub labels: Labels,
    /// The runs that have drawn lessons from it, oldest first.
    pub reviews: Vec<RunId>,
    /// The skills that it has used, and the skills and memories that it has changed.
    pub lessons: Vec<LessonUse>,
    pub rating: Option<Rating>,
    /// Its newest review's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opinion: Option<crate::learning::Opinion>,
    /// Its subagents, or the runs of its steps, oldest first.
    pub children: Vec<RunId>,
    /// The name of the schedule that started it, or the top of its tree.
    pub schedule: Option<String>,
    /// Of a workflow's run.
    pub workflow: Option<WorkflowObject>,
    /// The first prompt, up to 1,000 bytes of it.
    pub prompt: Option<String>,
    pub model: Option<String>,
    /// Of the newest turn: its name under `[executors]`.
    pub executor: Option<String>,
    /// As commands see it.
    pub workspace: Option<String>,
    /// The repository or folder that it works in, or was started from.
    pub project: Option<String>,
    /// The machine that has its workspace. Only nodes there can work the run.
    pub machine: Option<Machine>,
    /// Whether Kiroku made, or is to make, the workspace for this run.
    pub fresh_workspace: bool,
    pub priority: i8,
    pub start_at: Option<Timestamp>,
    pub after: Vec<RunId>,
    /// Messages that wait for a turn.
    pub queued_messages: usize,
    /// What a person is being asked, also by the runs below it.
    pub approvals: Vec<ApprovalObject>,
    pub turns: u32,
    /// Replies of the model, over all turns.
    pub steps: u32,
    /// Of its own model calls, side jobs included.
    pub usage: Usage,
    /// Of all runs below it whose answers it has had.
    pub children_usage: Usage,
    /// How much of the model's window its newest request has taken.
    #[serde(default)]
    pub window_percent: Option<u8>,
    /// Of the newest event.
    pub version: Version,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Activity {
    /// It waits for a server, and for its `start_at` and the runs in `after`.
    Queued,
    /// It waits for a person to answer its `approvals`.
    Asking,
    /// It can go on, and waits for a server or for `kiroku resume`.
    Ready,
    /// A live process holds its lease.
    Working { pid: u32 },
    /// Its process died or stalled. `kiroku resume` carries on.
    Interrupted,
    /// A model call is tried again at this time, by the process that holds the run, if one does.
    Retrying { at: Timestamp, pid: Option<u32> },
    /// Its next model call does not fit `budget.daily_cost`. It goes on when the day ends, and holds no worker.
    AtDailyCap { until: Timestamp },
    /// Its model is down or out of credit. It holds no worker, goes on once the model answers, and fails at `until`.
    ModelUnavailable { reason: crate::events::FailureClass, until: Timestamp },
    /// It waits for its children, and holds no worker of a server's.
    Delegating,
    /// A workflow has nothing to do until this time.
    Sleeping { until: Timestamp },
    /// A workflow has nothing to do until a signal comes, or this time does. It holds no worker.
    AwaitingSignal { until: Timestamp },
    /// It cannot go on by itself, as its `error` says. `kiroku resume --unpark` carries on.
    Parked,
}

impl RunObject {
    /// The settings that can hold it at a daily cap.
    pub fn daily_caps(&self) -> String {
        let of_team = self.team.as_ref().map(|team| format!("`teams.{team}.daily_cost` or "));
        format!("{}`budget.daily_cost`", of_team.unwrap_or_default())
    }

    pub fn owner(&self) -> Owner {
        Owner { user: self.user.clone(), team: self.team.clone() }
    }

    /// Whether nothing more happens until someone acts.
    pub fn has_stopped(&self) -> bool {
        self.problem.is_some()
            || matches!(
                self.activity,
                None | Some(Activity::Asking | Activity::AwaitingSignal { .. } | Activity::Parked)
            )
    }
}

/// A tool call that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalObject {
    /// The run's id, a dot, and the call's number.
    pub id: String,
    pub run: RunId,
    pub call: CallId,
    pub kind: RequestKind,
    pub tool: String,
    /// The command, the arguments of another tool, or the question.
    pub text: String,
    /// The call's arguments, exactly as it will be run.
    pub arguments: String,
    /// The rules that ask for approval.
    pub rules: Vec<String>,
    /// What an approval gives the run for as long as it lasts, if it asks for access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// What the decision `always` would allow, in words: for the rest of the run, or with `grants`
    /// for the project. Null if no more than an approval does.
    #[serde(default)]
    pub always: Option<String>,
    /// The answers that a question suggests.
    pub choices: Vec<String>,
    /// The workflow whose gate it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// Whom its run works for: a user, `schedule:NAME`, or `owner`.
    #[serde(default)]
    pub requester: String,
    /// The only people who may approve it, if it names any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
}

impl ApprovalObject {
    /// Its text, and the folder that a command names for itself.
    pub fn whole_text(&self) -> String {
        let arguments: Value = serde_json::from_str(&self.arguments).unwrap_or_default();
        match arguments.get("workdir").and_then(Value::as_str).filter(|_| self.tool == "terminal") {
            Some(folder) => format!("{}\n(in the folder {folder})", self.text),
            None => self.text.clone(),
        }
    }

    /// What "always" covers, as a sentence.
    pub fn about_always(&self) -> String {
        match &self.always {
            Some(scope) if !self.grants.is_empty() => {
                format!("Approval is for this run. \"Always\" allows {scope}.")
            }
            None if !self.grants.is_empty() => {
                "Approval is for this run, which has no project.".to_owned()
            }
            Some(scope) => format!("\"Always\" allows, for the rest of this run, {scope}."),
            None => "\"Always\" allows only this call, since it depends on more than its text."
                .to_owned(),
        }
    }

    pub fn short_id(&self) -> String {
        format!("{}.{}", self.run.short(), self.call)
    }
}

/// An API token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenObject {
    pub name: String,
    pub role: Role,
    pub team: Option<TeamId>,
    /// As the log names them, such as `token:lead`.
    pub created_by: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// To within a minute.
    pub last_used_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// The token itself, which is shown only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The ids of the schedules that were paused with it. Only the answer to a revocation has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paused_schedules: Vec<String>,
    /// What its maker may not have meant. Only the answer that makes it has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// An event of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EventObject {
    pub stream: StreamId,
    pub version: Version,
    pub kind: String,
    /// The version of this kind's shape.
    pub schema: u32,
    pub time: Timestamp,
    pub actor: String,
    pub cause: Option<EventRef>,
    // Loose JSON, because events of unknown kinds are shown too.
    pub facts: Value,
    pub content: Value,
    pub erased: bool,
    pub hash: Digest,
}

impl EventObject {
    /// As it is stored, for decoding.
    pub fn payload(&self) -> Payload {
        let bytes = |json: &Value| json.to_string().into_bytes();
        let content = match &self.content {
            _ if self.erased => Content::Erased,
            Value::Null => Content::Absent,
            json => Content::Present(bytes(json)),
        };
        Payload { kind: self.kind.clone(), schema: self.schema, facts: bytes(&self.facts), content }
    }

    pub fn new(stream: StreamId, event: StoredEvent) -> Self {
        // What damage has left of a payload is still shown, as a string.
        let json = |bytes: &[u8]| {
            serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
        };
        let StoredEvent { version, time, actor, cause, payload, hash } = event;
        Self {
            stream,
            version,
            schema: payload.schema,
            time,
            actor,
            cause,
            facts: json(&payload.facts),
            content: match &payload.content {
                Content::Present(bytes) => json(bytes),
                Content::Absent | Content::Erased => Value::Null,
            },
            erased: payload.content == Content::Erased,
            kind: payload.kind,
            hash,
        }
    }
}

/// What `verify` found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub ok: bool,
    pub streams: u64,
    pub events: u64,
    /// Events whose content was erased on the record.
    pub erased: u64,
    /// The first bad event of each damaged stream.
    pub damage: Vec<Damage>,
    /// Of a bundle or of exported heads: the public key that has signed them, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Damage {
    pub stream: StreamId,
    pub version: Version,
    pub reason: String,
}

/// What `replay` found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    pub run: RunId,
    /// Whether the run could be read to its end, and no request differs.
    pub ok: bool,
    pub problem: Option<String>,
    pub requests: Vec<ReplayedRequest>,
    /// Of a whole bundle: its other runs. `ok` is for them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Self>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplayedRequest {
    /// From 1.
    pub request: u32,
    pub version: Version,
    pub result: ReplayResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplayResult {
    Exact,
    Differs,
    Erased,
}

/// A tool, or what stands for the tools of a server or plugin that cannot be had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolObject {
    pub name: String,
    pub toolset: String,
    pub description: String,
    pub available: bool,
    /// Why it is off.
    pub reason: Option<String>,
    pub effect: Option<EffectClass>,
    pub timeout_seconds: Option<u64>,
    pub needs_env: Vec<String>,
}

/// An MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpObject {
    pub name: String,
    /// Its program or URL.
    pub target: String,
    /// As this process has just found it.
    #[serde(flatten)]
    pub status: McpStatus,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// As the other live processes have last recorded it.
    pub nodes: Vec<McpNodeObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpNodeObject {
    pub pid: u32,
    pub machine: Machine,
    #[serde(flatten)]
    pub status: McpStatus,
}

/// Model calls, summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Those that brought a reply.
    pub calls: u64,
    /// Of those, the ones whose model had no price, and which `cost` leaves out.
    pub unpriced_calls: u64,
    #[serde(flatten)]
    pub usage: Usage,
    /// The most that the calls under way should cost.
    pub reserved: Money,
    /// The most that calls may have cost which broke off. Caps count it as spent.
    pub forfeited: Money,
}

/// What usage can be summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Day,
    Model,
    Schedule,
    Team,
    User,
    Project,
    Run,
    /// Whether the calls were those of reviews.
    Review,
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.trim().into())
            .map_err(|_| "expected day, model, schedule, team, user, project, run or review")
    }
}

impl Grouping {
    /// In the order of the columns. What a user, a team or a run has spent is kept apart from its reviews.
    pub fn complete(by: &[Self]) -> Vec<Self> {
        let has_review = by.iter().any(|it| matches!(it, Self::Team | Self::User | Self::Run));
        let all = by.iter().copied().chain(has_review.then_some(Self::Review));
        all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

/// One line of `usage`. Only what it is summed by is set, and each currency has its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageObject {
    /// In UTC.
    pub day: Option<String>,
    pub model: Option<String>,
    /// Also `null` for runs that no schedule has started.
    pub schedule: Option<String>,
    pub team: Option<TeamId>,
    /// Also `null` for the owner's runs.
    pub user: Option<UserId>,
    /// Also `null` for runs that belong to none.
    pub project: Option<String>,
    pub run: Option<RunId>,
    /// Set in sums by team, user or run: whether this line has their reviews, or their own work.
    pub review: Option<bool>,
    #[serde(flatten)]
    pub tally: Tally,
}

/// One line of `doctor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkup {
    pub name: String,
    pub health: Health,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Failed,
}
