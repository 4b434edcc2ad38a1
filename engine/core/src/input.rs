//! All that can happen to a run from outside.

use std::time::Duration;

use kiroku_schemas::events::{
    Context, EffectClass, FailureClass, Finish, Purpose, ToolOutcome, ToolOutput, TurnStarted,
    Usage,
};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::Reply;
use kiroku_schemas::{CallId, Digest, NodeId, RunId, Timestamp};

/// The time and the luck with which an input is decided.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Timestamp,
    /// From 0 to 1.
    pub jitter: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Create(Opening),
    /// The model and tools to use from here on. Only what differs is recorded.
    Equip(Selection),
    Prompt {
        text: String,
        turn: TurnStarted,
    },
    Cancel,
    Unpark,
    /// This node has taken over an unfinished turn, and has none of its effects under way.
    Recover(NodeId),

    /// Answers [`Preparation::Advance`](crate::Preparation::Advance).
    Advance,
    /// Answers [`Preparation::Render`](crate::Preparation::Render).
    Rendered {
        purpose: Purpose,
        digest: Digest,
        tokens: u64,
    },
    /// Answers [`Preparation::Check`](crate::Preparation::Check).
    Checked(Vec<(CallId, Verdict)>),

    ModelReplied(Completion),
    ModelFailed(Failure),
    ToolFinished(CallId, ToolReport),
    TimerFired,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub parent: Option<RunId>,
    pub workspace: String,
    pub template: Digest,
    pub context: Context,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub model: ModelSpec,
    pub renderer: u32,
    pub tools: Digest,
}

/// What the registry makes of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Valid(EffectClass),
    /// With words that let the model put it right.
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub reply: Reply,
    pub finish: Finish,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub retryable: bool,
    /// The wait that the provider asked for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolReport {
    pub outcome: ToolOutcome,
    pub exit_status: Option<i32>,
    pub output: ToolOutput,
}
