//! Which step of a workflow moves next.

use super::stopping;
use kiroku_schemas::Timestamp;
use kiroku_schemas::events::{Decision, RunEvent, StepRef, StepResult, StopReason};
use kiroku_schemas::text::count;
use kiroku_schemas::workflow::{Step, StepOutcome, StepStatus, When};

use super::steps::close;
use crate::effects::{Effect, Pending, Preparation};
use crate::endings::end;
use crate::state::{Flow, Response, StepStage, whole};

/// Of one workflow, at work at once.
const MAX_CHILDREN: usize = 32;
const DEFAULT_WIDTH: u32 = 4;

enum Move {
    /// The rules can close it by themselves.
    Close(StepRef, StepOutcome, StepResult),
    /// Its templates are to be filled in, and it is to be started.
    Open(StepRef),
    /// Its `until` is to be worked out.
    Judge(StepRef),
}

pub(crate) fn pending(flow: &Flow) -> Pending {
    let preparation = match flow.next_move() {
        Some(Move::Close(..)) => Preparation::Advance,
        Some(Move::Open(at)) => Preparation::Open(at),
        Some(Move::Judge(at)) => Preparation::Judge(at),
        None if flow.is_under_way() => return Pending::Perform(flow.effects()),
        None if flow.stopping.is_some() || flow.failure().is_some() => Preparation::Advance,
        None => Preparation::Conclude,
    };
    Pending::Prepare(preparation)
}

pub(crate) fn advance(flow: &Flow) -> Option<RunEvent> {
    match flow.next_move() {
        Some(Move::Close(at, outcome, result)) => Some(close(flow, at, outcome, result)),
        Some(Move::Open(_) | Move::Judge(_)) => None,
        None if flow.is_under_way() => None,
        None if let Some(it) = flow.stopping => Some(stopping::ending(flow, it.reason)),
        None => flow.failure().map(|(reason, why)| end(reason, Some(why))),
    }
}

fn failing(error: String) -> StepResult {
    StepResult { error: Some(error), ..StepResult::default() }
}

impl Flow {
    /// What can be closed comes first, since it may free a place.
    fn next_move(&self) -> Option<Move> {
        let mut units = self.units.iter();
        units.find_map(|(at, unit)| self.end_of_wait(at, &unit.stage)).or_else(|| {
            let has_room = self.children().count() < MAX_CHILDREN;
            let unbegun =
                self.steps().filter(|(name, _)| *self.stage(&whole(name)) == StepStage::Due);
            unbegun
                .filter_map(|(name, step)| match self.items.contains_key(name) {
                    true => self.move_among_items(name, step),
                    false => self.first_move(name, step),
                })
                .find(|it| has_room || matches!(it, Move::Close(..)))
        })
    }

    fn first_move(&self, name: &str, step: &Step) -> Option<Move> {
        let outcomes: Vec<_> =
            step.needs.iter().map(|need| self.outcome(need)).collect::<Option<_>>()?;
        let setbacks = self.setbacks_before(step);
        let holds = |when: &When| match when {
            When::Success => setbacks.is_empty() && !outcomes.contains(&StepOutcome::Skipped),
            When::NoFailure => setbacks.is_empty(),
            When::Failure => setbacks.iter().any(|it| !self.is_denied(it)),
            When::Denied => setbacks.iter().any(|it| self.is_denied(it)),
            When::Always => true,
        };
        let outcome = if self.halts(name) {
            StepOutcome::Cancelled
        } else if step.when.as_slice().iter().any(holds) {
            return Some(Move::Open(whole(name)));
        } else if step.when.is_ordinary() && !setbacks.is_empty() {
            StepOutcome::Blocked
        } else {
            StepOutcome::Skipped
        };
        Some(Move::Close(whole(name), outcome, StepResult::default()))
    }

    fn move_among_items(&self, name: &str, step: &Step) -> Option<Move> {
        let is_active = |stage: &StepStage| !matches!(stage, StepStage::Due | StepStage::Ended(..));
        let active = self.begun_items(name).filter(|(_, unit)| is_active(&unit.stage)).count();
        let width = usize::try_from(step.width.unwrap_or(DEFAULT_WIDTH)).unwrap_or(MAX_CHILDREN);
        if active >= width {
            return None;
        }
        match self.items_of(name).find(|at| *self.stage(at) == StepStage::Due) {
            Some(at) if !self.halts(name) => Some(Move::Open(at)),
            _ if active > 0 => None,
            Some(_) => {
                Some(Move::Close(whole(name), StepOutcome::Cancelled, StepResult::default()))
            }
            None => Some(self.sum_up(name)),
        }
    }

    fn sum_up(&self, name: &str) -> Move {
        let failed = self.begun_items(name).filter_map(|(at, unit)| match unit.stage {
            StepStage::Ended(outcome, _) if outcome.is_failure() => Some((at, outcome)),
            _ => None,
        });
        let failed: Vec<_> = failed.collect();
        let Some(&(first, outcome)) =
            failed.iter().min_by_key(|(_, it)| *it == StepOutcome::Denied)
        else {
            return Move::Close(whole(name), StepOutcome::Completed, StepResult::default());
        };
        let (failed, all) = (failed.len(), count(self.items_of(name).count(), "item"));
        Move::Close(
            whole(name),
            outcome,
            failing(format!("{failed} of {all} did not complete; {}", self.blame(first))),
        )
    }

    pub(super) fn blame(&self, at: &StepRef) -> String {
        let state = self.state(at);
        let verb = match state.status {
            StepStatus::Ended(StepOutcome::TimedOut) => "timed out",
            StepStatus::Ended(StepOutcome::Denied) => "was denied",
            StepStatus::Ended(StepOutcome::Expired) => "expired",
            StepStatus::Ended(StepOutcome::Cancelled) => "was cancelled",
            StepStatus::Ended(StepOutcome::Unknown) => "has an unknown outcome",
            _ => "failed",
        };
        let attempts = if state.attempts > 1 && state.repeats == 0 {
            format!(" after {} attempts", state.attempts)
        } else {
            String::new()
        };
        format!(
            "step {at} {verb}{attempts}{}",
            state.error.map(|why| format!(": {why}")).unwrap_or_default()
        )
    }

    /// Of the first step that has failed, or else of the first that was denied.
    fn failure(&self) -> Option<(StopReason, String)> {
        let mut failed: Vec<_> = self
            .steps()
            .map(|(name, _)| name.as_str())
            .filter(|name| self.has_failed(name))
            .collect();
        failed.sort_by_key(|name| self.is_denied(name));
        let (first, others) = failed.split_first()?;
        let reason =
            if self.is_denied(first) { StopReason::Denied } else { StopReason::StepFailed };
        let mut why = self.blame(&whole(first));
        if !others.is_empty() {
            why += &format!("\nThese have not completed either: {}", others.join(", "));
        }
        Some((reason, why))
    }

    fn is_under_way(&self) -> bool {
        self.stages().any(|stage| !matches!(stage, StepStage::Due | StepStage::Ended(..)))
    }

    fn effects(&self) -> Vec<Effect> {
        let aborted = self.children_to_abort();
        let children =
            self.children().map(|child| Effect::Follow { child, stop: aborted.contains(&child) });
        children
            .chain(self.timer().map(Effect::Sleep))
            .chain(self.deadline().map(Effect::Alarm))
            .collect()
    }

    /// Whether nothing moves until a person answers or a signal comes.
    pub(crate) fn is_held_up(&self) -> bool {
        (self.asks().next().is_some() || self.is_listening())
            && self.children().next().is_none()
            && self.is_idle()
            && self.timer().is_none()
    }

    /// Whether it only waits.
    pub(crate) fn is_idle(&self) -> bool {
        self.is_under_way() && self.children_to_abort().is_empty() && self.next_move().is_none()
    }

    /// When it has work, unless a child ends sooner.
    pub(crate) fn wakes_at(&self) -> Timestamp {
        self.timer().into_iter().chain(self.deadline()).min().unwrap_or(Timestamp::NEVER)
    }
    fn end_of_wait(&self, at: &StepRef, stage: &StepStage) -> Option<Move> {
        let (outcome, result) = match stage {
            StepStage::Judging(_) => return Some(Move::Judge(at.clone())),
            StepStage::Rested => (StepOutcome::Completed, StepResult::default()),
            StepStage::Asking(_, Some(ask)) if let Some(response) = &ask.response => match response
            {
                Response::Expired => {
                    (StepOutcome::Expired, failing("nobody answered in time".to_owned()))
                }
                Response::Answered(answer) if answer.decision == Decision::Deny => {
                    let error = Some(answer.text.clone()).filter(|reason| !reason.is_empty());
                    (StepOutcome::Denied, StepResult { error, ..StepResult::default() })
                }
                Response::Answered(answer) => (
                    StepOutcome::Completed,
                    StepResult { output: answer.text.as_str().into(), error: None },
                ),
            },
            StepStage::Sleeping(_)
            | StepStage::BackingOff(_)
            | StepStage::Asking(..)
            | StepStage::Listening { .. }
                if self.halts(&at.step) =>
            {
                (StepOutcome::Cancelled, StepResult::default())
            }
            StepStage::Listening { .. } if let Some((_, signal)) = self.signal_for(at) => (
                StepOutcome::Completed,
                StepResult { output: signal.data.as_str().into(), error: None },
            ),
            StepStage::Listening { awaited, is_overdue: true, .. } => (
                StepOutcome::TimedOut,
                failing(format!("the signal {} has not come in time", awaited.name)),
            ),
            _ => return None,
        };
        Some(Move::Close(at.clone(), outcome, result))
    }
}
