//! The state of a run: a fold of its events and nothing else.

use std::sync::Arc;

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::events::{
    Context, EffectClass, Finish, RunEvent, ShellState, StopReason, TurnStarted, Usage,
};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::{Entry, Step, ToolCall};
use kiroku_schemas::{CallId, Digest, RunId, Timestamp, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    // From facts, so whole after an erasure.
    pub version: Version,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub parent: Option<RunId>,
    pub template: Option<Digest>,
    pub tools: Option<Digest>,
    pub renderer: u32,
    pub turns: u32,
    pub steps: u32,
    pub usage: Usage,
    pub last_call: CallId,
    /// The newest turn, open or ended.
    pub turn: Option<Turn>,
    /// Some content is gone, so the run cannot go on.
    pub erased: bool,

    // From content.
    pub workspace: Option<String>,
    pub context: Context,
    pub model: Option<Arc<ModelSpec>>,
    pub transcript: Vec<Entry>,
    pub shell: ShellState,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub setup: TurnStarted,
    pub answer: Option<String>,
    pub error: Option<String>,
    pub parked: bool,
    pub(crate) phase: Phase,
    pub(crate) steps: u32,
    /// Spent, or reserved for calls whose cost was never learned.
    pub(crate) tokens: u64,
    /// Failed attempts since the last reply.
    pub(crate) failures: u32,
    /// Takeovers since the last progress.
    pub(crate) recoveries: u32,
    pub(crate) cancelling: bool,
    pub(crate) wrapping_up: Option<StopReason>,
    /// Where the turn's prompt stands in the transcript.
    pub(crate) first_entry: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// The model has the word, and has not been asked yet.
    Ready,
    Asking {
        request: Version,
        reserved_tokens: u64,
    },
    BackingOff {
        until: Timestamp,
    },
    /// At least one call of the newest reply is open.
    Calling(Batch),
    /// The newest reply had no calls.
    Replied(Finish),
    /// The newest request failed for good.
    GaveUp {
        message: String,
    },
    Ended(StopReason),
}

/// The calls of one reply.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Batch {
    pub(crate) reply: Version,
    pub(crate) finish: Finish,
    pub(crate) first: CallId,
    pub(crate) calls: Vec<CallState>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallState {
    Waiting,
    Dispatched { at: Version, effect: EffectClass },
    Finished,
}

impl Batch {
    pub(crate) fn index_of(&self, call: CallId) -> Option<usize> {
        let index = usize::try_from(call.0.checked_sub(self.first.0)?).ok()?;
        (index < self.calls.len()).then_some(index)
    }

    pub(crate) fn state_of(&self, call: CallId) -> Option<CallState> {
        self.calls.get(self.index_of(call)?).copied()
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = CallId> {
        self.each().filter_map(|(call, state)| (state == CallState::Waiting).then_some(call))
    }

    pub(crate) fn dispatched(&self) -> impl Iterator<Item = (CallId, EffectClass)> {
        self.each().filter_map(|(call, state)| match state {
            CallState::Dispatched { effect, .. } => Some((call, effect)),
            CallState::Waiting | CallState::Finished => None,
        })
    }

    fn each(&self) -> impl Iterator<Item = (CallId, CallState)> {
        (0..).zip(&self.calls).map(|(offset, state)| (self.first.plus(offset), *state))
    }
}

impl Run {
    pub fn status(&self) -> RunStatus {
        let Some(turn) = &self.turn else { return RunStatus::Queued };
        match turn.phase {
            Phase::Ended(StopReason::Answered) => RunStatus::Completed,
            Phase::Ended(StopReason::Cancelled) => RunStatus::Cancelled,
            Phase::Ended(_) => RunStatus::Failed,
            Phase::BackingOff { .. } => RunStatus::Waiting,
            _ if turn.parked => RunStatus::Waiting,
            _ => RunStatus::Running,
        }
    }

    pub fn open_turn(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| turn.stop_reason().is_none())
    }

    /// When the run's timer fires, if it has one.
    pub fn wake_at(&self) -> Option<Timestamp> {
        match self.turn.as_ref()?.phase {
            Phase::BackingOff { until } => Some(until),
            _ => None,
        }
    }

    pub fn first_prompt(&self) -> Option<&str> {
        match self.transcript.first()? {
            Entry::User(text) => Some(text),
            Entry::Step(_) => None,
        }
    }

    /// A call of the newest reply, while any of them is open.
    pub fn call(&self, call: CallId) -> Option<&ToolCall> {
        self.last_step()?.reply.calls.get(self.batch()?.index_of(call)?)
    }

    /// The calls of the newest reply that have no result yet.
    pub fn open_calls(&self) -> Vec<(CallId, ToolCall)> {
        let open = self
            .batch()
            .into_iter()
            .flat_map(Batch::each)
            .filter(|(_, state)| *state != CallState::Finished);
        open.filter_map(|(id, _)| Some((id, self.call(id)?.clone()))).collect()
    }

    /// Whether this call is a command under way.
    pub fn is_command(&self, call: CallId) -> bool {
        self.batch()
            .is_some_and(|batch| batch.dispatched().any(|it| it == (call, EffectClass::Command)))
    }

    /// The event that brings `event` about, if that is appended next.
    pub fn cause_of(&self, event: &RunEvent) -> Option<Version> {
        let of_call = |call| {
            self.batch().map(|batch| match batch.state_of(call) {
                Some(CallState::Dispatched { at, .. }) => at,
                _ => batch.reply,
            })
        };
        match (event, self.turn.as_ref().map(|turn| &turn.phase)) {
            (RunEvent::ToolDispatched { facts }, _) => of_call(facts.call),
            (RunEvent::ToolFinished { facts, .. }, _) => of_call(facts.call),
            (
                RunEvent::ModelReplied { .. } | RunEvent::ModelFailed { .. },
                Some(Phase::Asking { request, .. }),
            ) => Some(*request),
            (RunEvent::Recovered { .. }, _) => None,
            _ if event.actor() == kiroku_schemas::envelope::Actor::User => None,
            _ => Some(self.version),
        }
    }

    pub(crate) fn batch(&self) -> Option<&Batch> {
        match &self.turn.as_ref()?.phase {
            Phase::Calling(batch) => Some(batch),
            _ => None,
        }
    }

    pub(crate) fn last_step(&self) -> Option<&Step> {
        match self.transcript.last()? {
            Entry::Step(step) => Some(step),
            Entry::User(_) => None,
        }
    }
}

impl Turn {
    pub(crate) fn new(setup: TurnStarted, first_entry: usize) -> Self {
        Self {
            setup,
            answer: None,
            error: None,
            parked: false,
            phase: Phase::Ready,
            steps: 0,
            tokens: 0,
            failures: 0,
            recoveries: 0,
            cancelling: false,
            wrapping_up: None,
            first_entry,
        }
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        match self.phase {
            Phase::Ended(reason) => Some(reason),
            _ => None,
        }
    }
}
