//! All that can happen to a run from outside.

use kiroku_schemas::events::{Changes, FilesChanged, Snapshot, UndoStarted};
use kiroku_schemas::events::{Connections, Peer};
use kiroku_schemas::grants::Grant;
use std::sync::Arc;
use std::time::Duration;

use kiroku_schemas::delivery::Destination;
use kiroku_schemas::events::{
    ChildSummary, ChildrenFinished, Context, ContextSet, EffectClass, FailureClass, HookVerdict,
    LessonUse, Loss, MessageQueued, Placement, Prompt, Purpose, Rating, ReplyLimit, Request,
    RunCreated, Section, SignalReceived, StepRef, StepResult, StopReason, ToolsOffered,
    TurnStarted, Usage,
};
use kiroku_schemas::model::ModelSet;
use kiroku_schemas::outcomes::{Completion, Report};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::settings::Approvals;
use kiroku_schemas::workflow::{Awaited, Launch, Signal, StepOutcome, Value};
use kiroku_schemas::{CallId, Digest, Machine, NodeId, RunId, Timestamp};

use crate::caps::DailyBudget;
use crate::state::{Flow, HookOccasion, Sandbox};

/// The time and the luck with which an input is decided.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Timestamp,
    /// From 0 to 1.
    pub jitter: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Create(RunCreated),
    /// Where its result is to go.
    Address(Vec<Destination>),
    /// And there too.
    Watch(Destination),
    /// It is to wait for this run too.
    Link(RunId),
    /// It is a run of this workflow, and goes on from where an earlier one has ended, if that had the same.
    Define(Box<Launch>, Option<Box<Flow>>),
    /// Its workflow is this one from now on, and is worked again from that step.
    Change(Box<Launch>, Option<String>),
    /// Where the run works. Like the next three, it is recorded only if it is news.
    Place(Machine, Placement),
    Brief(ContextSet, Context),
    Equip(Selection),
    Offer(ToolsOffered),
    /// The workspace is to have these files.
    Receive(Snapshot),
    /// How the workspace is, through no call of the run's.
    Snapshot(Snapshot),
    /// How it is after a call.
    FilesChanged(FilesChanged, Changes),
    UndoStarted(UndoStarted, Snapshot),
    UndoFinished(Changes),
    /// Its machine is gone, and its files are on this one.
    Move(Machine, Placement),
    /// Its machine has this name now, and all is where it was.
    Rename(Machine),
    /// Where the turn that has just begun finds itself. The model is told if that is news.
    Environment(String),
    /// What a fork is told beyond its parent's system prompt.
    Extend(Vec<Section>, Vec<LessonUse>),

    Message(MessageQueued, Prompt),
    Signal(SignalReceived, Signal),
    /// With the key that tells it from other answers.
    Answer(CallId, Answer, Option<Digest>),
    /// Ends the turn, and drops the messages that wait. A workflow cleans up first.
    Cancel,
    /// The same, with no cleanup.
    Abort,
    Unpark,
    Rate(Rating),
    /// This run is being created to review it.
    Review(RunId),

    /// This node has taken the run up, and has none of its effects under way.
    Recover(Successor),
    /// This node is about to let go of the run, and has given up the effects under way.
    HandOver,
    /// The calls under way of a cancelled turn can be neither reached nor stopped.
    Abandon,
    /// The turn cannot go on here, for this reason.
    Park(String),

    /// Answers [`Pending::Begin`](crate::Pending::Begin).
    Begin(TurnStarted),
    /// Comes before that, if it has a concurrency key.
    AskForKey(Line),
    /// Also answers it: no turn can begin.
    Drop {
        reason: StopReason,
        error: String,
    },
    /// Answers [`Preparation::Advance`](crate::Preparation::Advance).
    Advance,
    /// Answers [`Preparation::Render`](crate::Preparation::Render).
    Rendered(Draft),
    /// Answers [`Preparation::Check`](crate::Preparation::Check).
    Checked(Vec<(CallId, Verdict)>, Arc<Approvals>),
    /// Answers [`Preparation::Validate`](crate::Preparation::Validate), with what is wrong.
    Validated(Result<(), String>),
    /// Answers [`Preparation::Open`](crate::Preparation::Open).
    Opened(StepRef, Opening),
    /// Answers [`Preparation::Judge`](crate::Preparation::Judge), with whether the round is the last.
    Judged(StepRef, Result<bool, String>),
    /// Answers [`Preparation::Conclude`](crate::Preparation::Conclude), if the workflow has an `output`.
    Concluded(Option<Result<String, String>>),

    /// With what goes when a sandbox of its kind does. It also comes in place of the result of a
    /// call that found its sandbox gone and did nothing, and which is then made again.
    SandboxOpened(Sandbox, Loss),
    /// The turn cannot have its sandbox, or a toolset that it has named.
    SetupFailed(String),
    SandboxClosed,
    ModelReplied(Purpose, Completion),
    ModelFailed(Purpose, Failure),
    ToolFinished(CallId, Report),
    /// The script that this call runs waits for a call of its own.
    ScriptCalled(CallId, kiroku_schemas::transcript::ToolCall),
    /// What commands have connected to since each began.
    Connected(Vec<(Connections, Peer)>),
    /// Runs below this one were refused these.
    RefusedBelow(Vec<Grant>),
    ChildrenFinished(ChildrenFinished, Report),
    StepEnded(StepReport),
    /// The call has this question, and is to go on from this continuation.
    ToolAsked(CallId, Request, String, Arc<Approvals>),
    /// Answers [`Pending::Hooks`](crate::Pending::Hooks), or comes before a call is checked.
    HooksRan(HookOccasion, Vec<(HookVerdict, String)>),
    TimerFired,
    /// The clock has gone back, to before some of the run's events.
    Rewind,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub model_set: ModelSet,
    pub renderer: u32,
}

/// A request that is ready to be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Draft {
    pub purpose: Purpose,
    pub digest: Digest,
    /// An estimate.
    pub tokens: u64,
    /// What it was rendered with: [`Run::room_for`](crate::Run::room_for).
    pub room: usize,
    /// Until when some run has been told to leave its key alone.
    pub throttled_until: Option<Timestamp>,
    pub breaker: Breaker,
    /// If there is a daily cap, and the call costs money.
    pub day: Option<DailyBudget>,
    /// What it was rendered with: [`Run::reply_limit`](crate::Run::reply_limit).
    pub reply_limit: Option<ReplyLimit>,
}

/// What all runs know of whether a step's models answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Breaker {
    #[default]
    Closed,
    Open(FailureClass),
    /// It is open, and this run is the one that may try.
    Probing,
}

/// What the registry makes of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It may be run. A call that runs a command has it here, for the approval rules.
    Valid { effect: EffectClass, command: Option<String> },
    /// It is a question for the user.
    Question(Request),
    /// It can be run only once a person has granted what this asks for.
    Needs(Request),
    /// It would start a run under each of these ids.
    Children(Vec<RunId>),
    /// With words that let the model put it right.
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub retryable: bool,
    pub had_begun: bool,
    /// The wait that the provider asked for.
    pub retry_after: Option<Duration>,
    /// What the provider has reported of the call.
    pub usage: Option<Usage>,
}

/// Messages that may wait for one run.
pub(crate) const MAX_QUEUED_MESSAGES: usize = 100;

pub(crate) const MAX_RECIPIENTS: usize = 20;

/// Why an input does not fit the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its content has been erased")]
    Erased,
    #[error("it already has {MAX_QUEUED_MESSAGES} messages waiting")]
    QueueFull,
    #[error("that idempotency key has been used for a different request; use a new key")]
    KeyReused,
    #[error("that call is not waiting for an answer; it may have been answered, or have expired")]
    NotAsked,
    #[error("that is a question, so the answer needs its text")]
    NoText,
    #[error("its notices already go to {MAX_RECIPIENTS} places")]
    Crowded,
    #[error("it was not waiting for that")]
    Unexpected,
}

/// What a step comes to once its templates are filled in.
#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    /// Its `if` is false.
    Skip,
    Fail(String),
    Items(Vec<Value>),
    /// It would start a run under this id.
    Child(RunId),
    /// With how long a request usually waits.
    Ask(String, Duration),
    Sleep(Duration),
    Wait(Awaited),
}

/// The other runs that have a concurrency key, and those that want it, each oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    pub holders: Vec<RunId>,
    pub earlier: Vec<RunId>,
    pub later: Vec<RunId>,
}

/// How a step's child has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct StepReport {
    pub outcome: StepOutcome,
    pub child: ChildSummary,
    pub result: StepResult,
    /// Those that a nested workflow has taken.
    pub signals: Vec<Digest>,
}

/// The node that takes a run up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Successor {
    pub node: NodeId,
    pub is_server: bool,
}
