//! Facts: ids, counts and statuses. Status and budgets fold from these alone.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LessonUse, Lineage, StepRef};
use crate::access::{Owner, Role};
use crate::envelope::EventRef;
use crate::model::Api;
use crate::workflow::Allowance;
use crate::{
    CallId, ChatId, Digest, Machine, Marker, Money, NodeId, RunId, SandboxName, TeamId, Timestamp,
    UserId, Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoFacts {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunCreated {
    /// Of a run that another has started.
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Option<Lineage>,
    /// Of a review: the last of its parent's events that it is about.
    #[serde(skip_serializing_if = "is_default")]
    pub review_of: Option<Version>,
    /// Of a fork: where its history comes from.
    #[serde(skip_serializing_if = "is_default")]
    pub fork_of: Option<ForkPoint>,
    /// The revisions of skills that it gets in place of the newest.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub trial: Option<crate::trials::TrialOf>,
    /// The chat whose conversation it is.
    #[serde(skip_serializing_if = "is_default")]
    pub chat: Option<ChatId>,
    /// Of a card that an agent has added, and of the runs below one: that agent's run.
    #[serde(skip_serializing_if = "is_default")]
    pub added_by: Option<RunId>,
    /// Of a workflow that the end of another has started.
    #[serde(skip_serializing_if = "is_default")]
    pub follows: Option<Follows>,
    /// The newest event of the run whose words it is told.
    #[serde(skip_serializing_if = "is_default")]
    pub quotes: Option<EventRef>,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<UserId>,
    #[serde(skip_serializing_if = "is_default")]
    pub team: Option<TeamId>,
    /// The run that started it had read untrusted content.
    #[serde(skip_serializing_if = "is_default")]
    pub untrusted: bool,
    /// The name of the schedule that started this run, or the top of its tree.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// The time of that firing.
    #[serde(skip_serializing_if = "is_default")]
    pub due_at: Option<Timestamp>,
    /// Of a workflow's child: what it is for.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<StepRef>,
    /// The run that has done that step's work in the round before.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: Option<RunId>,
    /// These are in its system prompt whole.
    #[serde(skip_serializing_if = "is_default")]
    pub skills: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Allowance,
    /// Higher goes first.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i8,
    /// The first turn starts no sooner than this,
    #[serde(skip_serializing_if = "is_default")]
    pub start_at: Option<Timestamp>,
    /// and only once these runs have completed.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<RunId>,
    /// Or rather, once they have ended in any way.
    #[serde(skip_serializing_if = "is_default")]
    pub after_any_end: bool,
    /// Kiroku makes the run a workspace, so it works in none of the user's folders.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh_workspace: bool,
    /// On an SSH host, it works in this run's folder and not in one of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub shares_folder_of: Option<RunId>,
    /// The agent whose history this was. No request of it was Kiroku's.
    #[serde(skip_serializing_if = "is_default")]
    pub imported: Option<String>,
}

impl RunCreated {
    pub fn of(Owner { user, team }: Owner) -> Self {
        Self { user, team, ..Self::default() }
    }

    pub fn owner(&self) -> Owner {
        Owner { user: self.user.clone(), team: self.team.clone() }
    }

    /// The run that has started it, that it is a fork of, whose agent has queued it, or that it follows.
    pub fn source(&self) -> Option<RunId> {
        self.lineage
            .map(|it| it.parent)
            .or(self.fork_of.map(|it| it.run))
            .or(self.trial.as_ref().map(|it| it.task))
            .or(self.added_by)
            .or(self.follows.map(|it| it.run))
    }

    /// Of a run that this one starts.
    pub fn below(&self, lineage: Lineage, untrusted: bool) -> Self {
        Self {
            lineage: Some(lineage),
            untrusted,
            revisions: self.revisions.clone(),
            added_by: self.added_by,
            schedule: self.schedule.clone(),
            due_at: self.due_at,
            priority: self.priority,
            fresh_workspace: self.fresh_workspace,
            ..Self::of(self.owner())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunLinked {
    pub after: RunId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Follows {
    pub run: RunId,
    /// How many have followed each other so, up to this one.
    pub place: u32,
}

/// The last event that a fork shares with its parent. The hash ties the two chains together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForkPoint {
    pub run: RunId,
    pub version: Version,
    pub hash: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallOrdered {
    pub call: CallId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunPlaced {
    pub machine: Machine,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MessageQueued {
    /// A second message with the same one is the same message.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: MessageMode,
    /// It has no text: its turn goes on from where a fork's history ends.
    #[serde(skip_serializing_if = "is_default")]
    pub resumes: bool,
    /// Nor has this: its turn only compresses the conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub compresses: bool,
    /// Its turn takes the place of the last one, which has failed or was cancelled.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: bool,
    /// It has come from the run's chat, and is answered there.
    #[serde(skip_serializing_if = "is_default")]
    pub in_chat: bool,
    /// It has text that is not its sender's own.
    #[serde(skip_serializing_if = "is_default")]
    pub untrusted: bool,
    /// Who has sent it, unless that is the owner or another run.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<UserId>,
    /// The toolsets of the run from this message's turn on.
    #[serde(skip_serializing_if = "is_default")]
    pub toolsets: Option<Vec<String>>,
    /// These three are for the turn that the message opens.
    #[serde(skip_serializing_if = "is_default")]
    pub executor: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub network: bool,
    /// A person follows its turn, and can be asked for access.
    #[serde(skip_serializing_if = "is_default")]
    pub attended: bool,
    /// Its turn does not wait out an outage of its model.
    #[serde(skip_serializing_if = "is_default")]
    pub fail_fast: bool,
    /// A person has given its verify command, its one call or its workflow, so the default approval rules do not ask about those.
    #[serde(skip_serializing_if = "is_default")]
    pub vouched: bool,
}

/// What a message does to a run that is in the middle of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageMode {
    /// It waits for the turn's end.
    #[default]
    Queue,
    /// It joins the turn before the model's next step.
    Steer,
    /// It cancels the turn, and goes next.
    Interrupt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextSet {
    /// The memories and skills that the prompt has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lessons: Vec<LessonUse>,
    /// The prompt template, which is stored once for all runs.
    pub template: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextExtended {
    #[serde(default, skip_serializing_if = "is_default")]
    pub lessons: Vec<LessonUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolsOffered {
    /// The tools' names, descriptions and schemas, which are stored once for all runs.
    pub tools: Digest,
    /// The toolsets that the run would have had, were their server or plugin in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelSelected {
    pub api: Api,
    /// The version of the code that turns the log into this API's requests.
    pub renderer: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnStarted {
    pub limits: Limits,
    /// The name, under `[executors]`, of where commands run.
    pub executor: String,
    /// The host that the executor's settings name, if it works over SSH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// Whether this turn was granted the network beyond its executor's settings.
    pub network: bool,
    /// Nobody is there, so a request for access is refused at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unattended: bool,
    /// The sandbox that the turn opens first. The local executor has none to open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<SandboxName>,
    /// The points at which hooks were installed when the turn began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: BTreeSet<HookPoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxOpened {
    pub marker: Marker,
    /// What went with the sandbox that this one replaces, if it replaces one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: Option<Loss>,
}

/// What goes with a sandbox. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Processes,
    /// Also the files outside the workspace, the home and the temp folder.
    SystemFiles,
    /// Also the home, the temp folder, and what the workspace's newest snapshot lacks.
    UncapturedFiles,
    Workspace,
}

/// The bounds on one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub steps: u32,
    pub tokens: u64,
    /// How often the same calls may bring the same results in a row. 0 is no limit.
    pub repeats: u32,
    /// Tries at one model call.
    pub attempts: u32,
    pub first_delay_ms: u64,
    /// How long one model call waits out an outage. 0 unless a server has begun the turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outage_seconds: u32,
    /// On the whole run, its children included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Money>,
    /// How full the model's window may get before the conversation is compressed.
    #[serde(default)]
    pub window_percent: u8,
    /// How many children may be at work at once. 0 at the greatest depth.
    #[serde(default)]
    pub children: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalRequested {
    pub call: CallId,
    pub tool: String,
    pub kind: RequestKind,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// May this call run?
    Approval,
    /// The answer is the call's result.
    Question,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalAnswered {
    pub call: CallId,
    pub decision: Decision,
    /// Random. By it, whoever gave the answer knows it from another's that says the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// This one call may run; or, the question is answered.
    Approve,
    /// So may all later calls of the run that the request's `always` covers.
    Always,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalExpired {
    pub call: CallId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolDispatched {
    pub call: CallId,
    /// Always the name of a registered tool, never the model's own text.
    pub tool: String,
    pub effect: EffectClass,
}

/// What a tool does to the world, and so what happens to its call after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EffectClass {
    /// Runs beside other such calls, and is run again.
    ReadOnly,
    /// Is run again.
    Idempotent,
    /// Outlives the node, and is reattached.
    Command,
    /// Is never repeated: its outcome becomes unknown.
    Once,
    /// Starts child runs, which are durable in their own right.
    Delegation,
    /// Changes a skill, a memory or a schedule, in the same commit as its result.
    Edit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolSuspended {
    pub call: CallId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HooksRan {
    pub point: HookPoint,
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<CallId>,
    /// One for each hook, in the order in which they ran.
    pub verdicts: Vec<HookVerdict>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum HookPoint {
    RunStart,
    BeforeTool,
    AfterTool,
    RunEnd,
    GatewayMessage,
    GatewayDelivery,
    GatewayConnection,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookVerdict {
    pub plugin: String,
    pub ruling: HookRuling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookRuling {
    /// It has no objection. The approval rules still apply.
    Allow,
    Ask,
    Deny,
    /// It gave no verdict, and the run went on without one.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolFinished {
    /// The skills and memories that the call has shown or changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lessons: Vec<LessonUse>,
    /// The events of other runs that it has shown a part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quotes: Vec<EventRef>,
    pub call: CallId,
    pub outcome: ToolOutcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
    /// The result has text from the web or from an MCP server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolOutcome {
    Ok,
    /// It ran and failed.
    Error,
    /// It was not run, because the call was not valid.
    Rejected,
    /// It was not run, because a rule or a person refused it.
    Denied,
    /// It was not run, because nobody answered in time.
    Expired,
    TimedOut,
    Cancelled,
    /// It may or may not have taken effect.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub reason: StopReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MessagesDropped {
    pub reason: StopReason,
    /// How many, from the front of the queue.
    pub count: usize,
}

/// Why a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Answered,
    Cancelled,
    OutOfSteps,
    OutOfTokens,
    /// The next call would not fit the cap on the run's cost, or on the day's.
    OutOfMoney,
    /// The model went round in circles, or kept making calls that were not valid.
    Stuck,
    ModelFailed,
    /// The answer was cut short by the model's output limit or by the provider's filter, or does
    /// not fit its schema.
    Incomplete,
    /// A run that this one was to follow did not complete.
    DependencyFailed,
    /// The turn could not start: its model, key, workspace or sandbox was missing.
    SetupFailed,
    /// The one call that the turn was to make has not worked.
    CallFailed,
    /// A step of the workflow has not completed.
    StepFailed,
    /// A person has denied a gate of the workflow, and no step has failed.
    Denied,
    /// The workflow has reached its `timeout`.
    TimedOut,
    /// It never began, since another run has its concurrency key or has taken its place.
    Skipped,
    /// The turn's verify command still fails, or could not be run.
    VerifyFailed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recovered {
    /// The node that took over.
    pub node: NodeId,
    /// Whether the last node went without handing the run over.
    pub crashed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScriptCalled {
    /// The call that runs the script.
    pub script: CallId,
    pub call: CallId,
    /// Among the script's calls, from 1.
    pub number: u32,
}

/// The result of such a call, as the script is told it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScriptAnswer {
    pub number: u32,
    pub outcome: ToolOutcome,
    pub exit_status: Option<i32>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyUsed {
    pub run: RunId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenCreated {
    pub name: String,
    pub role: Role,
    #[serde(default, skip_serializing_if = "is_default")]
    pub team: Option<TeamId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<Timestamp>,
    /// Of the token, which is 256 random bits, so that a fast hash is enough.
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenRevoked {
    pub name: String,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
