//! What can be read off a run's state.

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{EffectClass, MessageMode, Reader, RunEvent, StopReason, ToolOutcome};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::transcript::{Entry, Step, ToolCall, ToolResult};
use kiroku_schemas::{CallId, RunId, Timestamp, Version};

use crate::state::{Ask, Batch, CallState, Flow, Mark, Phase, Run, Turn};

impl Run {
    pub fn status(&self) -> RunStatus {
        match (self.open_turn(), self.stop_reason()) {
            (Some(turn), _) if turn.parked || self.is_held_up() => RunStatus::Waiting,
            // A workflow's children are its own work, and not something that it waits for.
            (Some(_), _) if self.flow.is_some() => match self.idle_flow() {
                Some(_) if !self.is_delegating() => RunStatus::Waiting,
                _ => RunStatus::Running,
            },
            (Some(_), _) if self.retry_at().is_some() || self.is_delegating() => RunStatus::Waiting,
            (Some(_), _) => RunStatus::Running,
            (None, None) => RunStatus::Queued,
            (None, Some(StopReason::Answered)) => RunStatus::Completed,
            (None, Some(StopReason::Cancelled | StopReason::Skipped)) => RunStatus::Cancelled,
            (None, Some(_)) => RunStatus::Failed,
        }
    }

    /// Why the run has stopped, if it has no turn open and no message waiting.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let dropped = self.dropped.as_ref().map(|it| it.reason);
        dropped.or_else(|| self.newest_turn()?.stop_reason()).filter(|_| self.queue.is_empty())
    }

    pub fn answer(&self) -> Option<&str> {
        self.newest_turn()?.answer.as_deref()
    }

    pub fn error(&self) -> Option<&str> {
        match &self.dropped {
            Some(dropped) if self.queue.is_empty() => dropped.error.as_deref(),
            _ => self.newest_turn()?.error.as_deref(),
        }
    }

    pub fn open_turn(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| turn.stop_reason().is_none())
    }

    /// The turn that speaks for the run: not one that a later message has outdated.
    fn newest_turn(&self) -> Option<&Turn> {
        self.open_turn()
            .or(self.turn.as_ref().filter(|_| self.queue.is_empty() && self.dropped.is_none()))
    }

    /// When the model is tried again, if the run is backing off.
    pub fn retry_at(&self) -> Option<Timestamp> {
        self.open_turn().filter(|turn| !turn.cancelling && turn.sent().next().is_none())?.timer()
    }

    /// Whether the turn can do nothing until a person answers.
    pub fn is_held_up(&self) -> bool {
        self.open_turn().is_some_and(|turn| !turn.cancelling)
            && self.hooks_due.is_empty()
            && (self.batch().is_some_and(Batch::is_held_up)
                || self.open_flow().is_some_and(Flow::is_held_up))
    }

    /// Its workflow, if that only waits: for children, for a time or for a person.
    pub fn idle_flow(&self) -> Option<&Flow> {
        let is_calm =
            self.hooks_due.is_empty() && self.open_turn().is_some_and(|turn| !turn.cancelling);
        self.open_flow().filter(|flow| is_calm && flow.is_idle())
    }

    /// Whether the open turn, or else the next, asks one.
    pub fn needs_model(&self) -> bool {
        let next = || self.queue.front().is_some_and(|message| message.prompt.call.is_some());
        self.flow.is_none() && !self.open_turn().map_or_else(next, |turn| turn.order.is_some())
    }

    /// Whom the results of the newest turn's calls are for.
    pub fn reader(&self) -> Reader {
        let order = self.turn.as_ref().and_then(|turn| turn.order.as_ref());
        order.filter(|_| self.open_script().is_none()).map_or(Reader::Model, |order| order.reader)
    }

    /// Whether the last thing that it began may still be going on, or may have been done.
    pub fn has_unknown_outcome(&self) -> bool {
        let mut results =
            self.last_step().into_iter().flat_map(|step| step.results.iter().flatten());
        results.any(|it| it.outcome == ToolOutcome::Unknown)
            || self.flow.as_ref().is_some_and(Flow::has_unknown_outcome)
    }

    /// The requests that wait for an answer.
    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        let of_calls = self.batch().into_iter().flat_map(|batch| batch.asks.values());
        (of_calls.chain(self.open_flow().into_iter().flat_map(Flow::asks))).filter(|ask| {
            ask.response.is_none() && self.open_turn().is_some_and(|turn| !turn.cancelling)
        })
    }

    /// From when a node would find work here. `None` if only a person can bring that about.
    pub fn due_at(&self) -> Option<Timestamp> {
        let now = Timestamp::default();
        match self.open_turn() {
            _ if self.erased => None,
            Some(turn) if turn.parked => None,
            Some(_) if self.is_held_up() && self.flow.is_none() => {
                self.asks().map(|ask| ask.facts.expires_at).min()
            }
            Some(_) => {
                Some(self.idle_flow().map(Flow::wakes_at).or(self.retry_at()).unwrap_or(now))
            }
            None if !self.hooks_due.is_empty() => Some(now),
            None if self.queue.is_empty() => None,
            None if self.is_unstarted() => {
                Some(self.origin.start_at.max(self.end_of_debounce()).unwrap_or(now))
            }
            None => Some(now),
        }
    }

    /// The runs that must finish before this one can begin, or go on. A workflow goes on when any has.
    pub fn awaited(&self) -> Vec<RunId> {
        if self.is_unstarted() {
            self.origin.after.clone()
        } else {
            self.awaited_children().collect()
        }
    }

    pub fn is_unstarted(&self) -> bool {
        self.turns == 0 && self.dropped.is_none()
    }

    pub(crate) fn steering_message(&self) -> Option<usize> {
        self.queue.iter().position(|message| message.facts.mode == MessageMode::Steer)
    }

    /// A call of the newest reply, while any of them is open; or else the verify command, or a script's call.
    pub fn call(&self, call: CallId) -> Option<&ToolCall> {
        let index = self.batch()?.index_of(call)?;
        let verification = self.verification(call).map(|it| &it.call);
        let own = verification.or(self.inner_call(call).map(|it| &it.call));
        own.or_else(|| self.last_step()?.reply.calls.get(index))
    }

    /// A call of the newest reply that has its result.
    pub fn finished_call(&self, call: CallId) -> Option<(&ToolCall, &ToolResult)> {
        if let Some(verification) = self.verification(call) {
            return Some((&verification.call, verification.result.as_ref()?));
        } else if let Some(inner) = self.inner_call(call) {
            return Some((&inner.call, inner.result.as_ref()?));
        }
        let (step, index) = (self.last_step()?, self.place_in_last_step(call)?);
        step.reply.calls.get(index).zip(step.results.get(index)?.as_ref())
    }

    pub(crate) fn place_in_last_step(&self, call: CallId) -> Option<usize> {
        let place = usize::try_from(call.0.checked_sub(self.turn.as_ref()?.first_call.0)?).ok()?;
        (place < self.last_step()?.results.len()).then_some(place)
    }

    /// Whether hooks have yet to see this call before it runs.
    pub fn awaits_hooks(&self, call: CallId) -> bool {
        self.batch().is_some_and(|batch| !batch.judgements.contains_key(&call))
    }

    /// Where a call left off with a question, and the answer.
    pub fn resumption(&self, call: CallId) -> Option<(String, Answer)> {
        let (continuation, answer) = self.batch()?.suspensions.get(&call)?.clone();
        Some((continuation, answer?))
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

    /// The version of the dispatch of a call that is under way.
    pub fn dispatched_at(&self, call: CallId) -> Option<Version> {
        match self.batch()?.state_of(call)? {
            CallState::Dispatched { at, .. } => Some(at.version),
            CallState::Waiting | CallState::Finished => None,
        }
    }

    /// Whether a command is in the background whose end the model has not seen.
    pub fn has_background(&self) -> bool {
        self.shell.commands().any(|job| !job.ended)
    }

    /// As commands see it.
    pub fn workspace(&self) -> Option<&str> {
        self.far_workspace
            .as_ref()
            .or(self.placement.as_ref().map(|it| &it.workspace))
            .map(|it| &**it)
    }

    /// Whether this call is a command under way.
    pub fn is_command(&self, call: CallId) -> bool {
        self.batch()
            .is_some_and(|batch| batch.dispatched().any(|it| it == (call, EffectClass::Command)))
    }

    /// The intent that `event` would close: its request, its dispatch, or its turn's start.
    pub fn opening_of(&self, event: &RunEvent) -> Option<Mark> {
        let turn = self.open_turn()?;
        match (event, &turn.phase) {
            (RunEvent::ModelReplied { facts, .. }, _) => Some(turn.sent_for(facts.purpose)?.0),
            (RunEvent::ModelFailed { facts, .. }, _) => Some(turn.sent_for(facts.purpose)?.0),
            (RunEvent::ToolFinished { facts, .. }, Phase::Calling(batch)) => {
                match batch.state_of(facts.call)? {
                    CallState::Dispatched { at, .. } => Some(at),
                    CallState::Waiting | CallState::Finished => None,
                }
            }
            (RunEvent::TurnEnded { .. }, _) => Some(turn.began),
            _ => None,
        }
    }

    /// The event that brings `event` about, if that is appended next.
    pub fn cause_of(&self, event: &RunEvent) -> Option<Version> {
        let of_call = |call| {
            self.batch()
                .map(|batch| batch.asks.get(&call).map_or(batch.reply, |ask| ask.at.version))
        };
        let opening = self.opening_of(event).map(|mark| mark.version);
        match event {
            RunEvent::ModelReplied { .. } | RunEvent::ModelFailed { .. } => {
                opening.or(Some(self.version))
            }
            RunEvent::ToolFinished { facts, .. } => opening.or_else(|| of_call(facts.call)),
            RunEvent::ToolDispatched { facts } => of_call(facts.call),
            RunEvent::ToolSuspended { facts, .. } => self.dispatched_at(facts.call),
            RunEvent::ScriptCalled { facts, .. } => self.dispatched_at(facts.script),
            RunEvent::FilesChanged { facts, .. } => self.dispatched_at(facts.call),
            RunEvent::ApprovalRequested { facts, .. } => of_call(facts.call),
            RunEvent::ApprovalAnswered { facts, .. } => of_call(facts.call),
            RunEvent::ApprovalExpired { facts } => of_call(facts.call),
            RunEvent::TurnStarted { .. } => Some(self.queue.front()?.at.version),
            RunEvent::TurnSteered { .. } => {
                Some(self.queue.get(self.steering_message()?)?.at.version)
            }
            RunEvent::Recovered { .. } | RunEvent::HandedOver { .. } => None,
            _ if event.actor() == Actor::User => None,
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
