//! How the steps of a workflow stand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use kiroku_schemas::events::{
    ChildSummary, Share, SignalReceived, StepRef, StepResult, StopReason,
};
use kiroku_schemas::workflow::{
    Awaited, ItemObject, Launch, Signal, Step, StepKind, StepObject, StepOutcome, StepState,
    StepStatus, Value, WorkflowObject,
};
use kiroku_schemas::{CallId, Digest, RunId, Timestamp};

use super::{Ask, Run};
use crate::state::Phase;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flow {
    pub launch: Arc<Launch>,
    /// For the steps that name none.
    pub model: Option<String>,
    /// The lists of the steps with `for_each`.
    pub(crate) items: BTreeMap<String, Vec<Value>>,
    /// One that is not here is due, once its time comes.
    pub(crate) units: BTreeMap<StepRef, Unit>,
    /// When the turn reaches the workflow's `timeout`.
    pub(crate) times_out_at: Option<Timestamp>,
    pub(crate) stopping: Option<Stopping>,
    pub(crate) key: KeyState,
    /// Those that no step has taken, oldest first.
    pub(crate) signals: VecDeque<(SignalReceived, Arc<Signal>)>,
    pub taken_signals: Vec<Digest>,
}

/// How far a turn has got with its concurrency key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyState {
    #[default]
    Wanted,
    Awaited,
    Held,
}

/// The turn is to end before its work is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stopping {
    pub(crate) reason: StopReason,
    /// Without it, no step goes on.
    pub(crate) cleanup_until: Option<Timestamp>,
}

/// A step, or an item of one. A step with items is itself only closed, when they have all ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Unit {
    pub(crate) stage: StepStage,
    pub(crate) attempts: u32,
    pub(crate) started_at: Option<Timestamp>,
    /// Of the newest attempt that has ended.
    pub(crate) child: Option<ChildSummary>,
    pub(crate) result: StepResult,
    pub(crate) result_bytes: usize,
    /// The rounds that have not met its `until`, with the attempts that they took, and the newest of them.
    pub(crate) repeats: u32,
    pub(crate) earlier_attempts: u32,
    pub(crate) last_round: Option<Box<StepState>>,
}

impl Unit {
    pub(crate) fn attempts_in_round(&self) -> u32 {
        self.attempts.saturating_sub(self.earlier_attempts)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum StepStage {
    #[default]
    Due,
    Working {
        run: RunId,
        share: Share,
        deadline: Option<Timestamp>,
        is_overdue: bool,
    },
    Sleeping(Timestamp),
    Rested,
    Listening {
        awaited: Awaited,
        deadline: Timestamp,
        is_overdue: bool,
    },
    /// The request follows in the same commit.
    Asking(CallId, Option<Box<Ask>>),
    BackingOff(Timestamp),
    /// A round has ended so, and has yet to be held against `until`.
    Judging(StepOutcome),
    Ended(StepOutcome, Timestamp),
}

pub(crate) fn whole(step: &str) -> StepRef {
    StepRef { step: step.to_owned(), item: None }
}

impl Flow {
    pub fn new(launch: Launch) -> Self {
        Self { launch: launch.into(), ..Self::default() }
    }

    pub fn step(&self, name: &str) -> Option<&Step> {
        self.launch.definition.workflow.steps.get(name)
    }

    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = (&String, &Step)> {
        self.launch.definition.workflow.steps.iter()
    }

    pub fn item(&self, at: &StepRef) -> Option<&Value> {
        self.items.get(&at.step)?.get(usize::try_from(at.item?).ok()?)
    }

    pub(crate) fn items_of(&self, step: &str) -> impl Iterator<Item = StepRef> {
        let count = self.items.get(step).map_or(0, Vec::len);
        (0..).take(count).map(move |item| StepRef { step: step.to_owned(), item: Some(item) })
    }

    /// Those of its items that have been begun or closed.
    pub(crate) fn begun_items(&self, step: &str) -> impl Iterator<Item = (&StepRef, &Unit)> {
        let at = |item| StepRef { step: step.to_owned(), item: Some(item) };
        self.units.range(at(0)..=at(u32::MAX))
    }

    pub(crate) fn stage(&self, at: &StepRef) -> &StepStage {
        self.units.get(at).map_or(&StepStage::Due, |unit| &unit.stage)
    }

    pub(crate) fn outcome(&self, step: &str) -> Option<StepOutcome> {
        if let StepStage::Ended(outcome, _) = self.stage(&whole(step)) {
            Some(*outcome)
        } else {
            None
        }
    }

    /// Whether it has failed, and that counts.
    pub(crate) fn has_failed(&self, step: &str) -> bool {
        match self.outcome(step) {
            Some(StepOutcome::Cancelled) => true,
            outcome => {
                outcome.is_some_and(StepOutcome::is_failure)
                    && self.step(step).is_some_and(|it| !it.may_fail)
            }
        }
    }

    /// Whether a person has said no to it, or to a gate within it. That is no fault of anything's.
    pub(crate) fn is_denied(&self, step: &str) -> bool {
        self.outcome(step) == Some(StepOutcome::Denied)
            && self
                .step(step)
                .is_some_and(|it| matches!(it.kind(), StepKind::Approve | StepKind::Workflow))
    }

    /// The steps that have failed or were denied, and that this one needs or is blocked by.
    pub(crate) fn setbacks_before<'a>(&'a self, step: &'a Step) -> BTreeSet<&'a str> {
        let (mut seen, mut unseen) = (BTreeSet::new(), Vec::from_iter(&step.needs));
        while let Some(name) = unseen.pop() {
            if seen.insert(name.as_str()) && self.outcome(name) == Some(StepOutcome::Blocked) {
                unseen.extend(self.step(name).into_iter().flat_map(|it| &it.needs));
            }
        }
        seen.retain(|name| self.has_failed(name));
        seen
    }

    /// Of a step that has failed, or of an item of one.
    pub(crate) fn output_of_failure(&self) -> Option<&str> {
        let is_failure = |unit: &Unit| matches!(unit.stage, StepStage::Ended(outcome, _) if outcome.is_failure());
        let mut failed =
            self.units.iter().filter(|(at, unit)| self.has_failed(&at.step) && is_failure(unit));
        failed.find_map(|(_, unit)| unit.result.output.as_str())
    }

    /// What the verify commands make of its agents' work. All of that must pass for it to succeed.
    pub(crate) fn verified(&self) -> Option<bool> {
        let counts = |name: &str| self.step(name).is_some_and(|it| it.kind().may_cost());
        let mut verdicts = (self.units.iter().filter(|(at, _)| counts(&at.step)))
            .filter_map(|(at, unit)| Some((self.has_failed(&at.step), unit.child?.verified)))
            .peekable();
        if verdicts.clone().any(|it| it == (true, Some(false))) {
            return Some(false);
        }
        (verdicts.peek().is_some() && verdicts.all(|(_, it)| it == Some(true))).then_some(true)
    }

    /// The child of the last attempt that has ended, also in an earlier turn.
    pub fn last_child(&self, at: &StepRef) -> Option<RunId> {
        Some(self.units.get(at)?.child?.run)
    }

    pub fn last_round(&self, at: &StepRef) -> Option<&StepState> {
        self.units.get(at)?.last_round.as_deref()
    }

    /// The child that is at work for it, and what that may use.
    pub fn child_of(&self, at: &StepRef) -> Option<(RunId, Share)> {
        if let StepStage::Working { run, share, .. } = self.stage(at) {
            Some((*run, *share))
        } else {
            None
        }
    }

    pub fn step_of(&self, child: RunId) -> Option<&StepRef> {
        self.units.keys().find(|at| self.child_of(at).is_some_and(|(run, _)| run == child))
    }

    pub(crate) fn stages(&self) -> impl Iterator<Item = &StepStage> {
        self.units.values().map(|unit| &unit.stage)
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = RunId> {
        self.stages().filter_map(|it| {
            if let StepStage::Working { run, .. } = it { Some(*run) } else { None }
        })
    }

    pub(crate) fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.stages()
            .filter_map(|it| if let StepStage::Asking(_, ask) = it { ask.as_deref() } else { None })
    }

    pub(crate) fn slot_for_ask(&mut self, call: CallId) -> Option<&mut Option<Box<Ask>>> {
        self.units.values_mut().find_map(|unit| match &mut unit.stage {
            StepStage::Asking(asked, slot) if *asked == call => Some(slot),
            _ => None,
        })
    }

    /// When the first sleep or back-off ends.
    pub fn timer(&self) -> Option<Timestamp> {
        let ends = self.stages().filter_map(|stage| match stage {
            StepStage::Sleeping(until) | StepStage::BackingOff(until) => Some(*until),
            _ => None,
        });
        ends.min()
    }

    /// When the first child or request runs out of time, or the whole does.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let of_children = self.stages().filter_map(|stage| match stage {
            StepStage::Working { deadline, is_overdue: false, .. } => *deadline,
            StepStage::Listening { deadline, is_overdue: false, .. } => Some(*deadline),
            _ => None,
        });
        let own = self.stopping.map_or(self.times_out_at, |it| it.cleanup_until);
        of_children.chain(self.asks().map(|ask| ask.facts.expires_at)).chain(own).min()
    }

    pub(crate) fn has_unknown_outcome(&self) -> bool {
        self.stages().any(|stage| matches!(stage, StepStage::Ended(StepOutcome::Unknown, _)))
    }

    /// A step with items has theirs as its output.
    pub fn state(&self, at: &StepRef) -> StepState {
        let Unit { stage, attempts, started_at, child, result, repeats, earlier_attempts, .. } =
            self.units.get(at).cloned().unwrap_or_default();
        let mut state = StepState {
            attempts,
            repeats,
            started_at,
            run: child.map(|it| it.run),
            exit_status: child.and_then(|it| it.exit_status),
            output: result.output,
            error: result.error,
            ..StepState::default()
        };
        let has_items = at.item.is_none() && self.items.contains_key(&at.step);
        match stage {
            StepStage::Due if has_items => state.status = StepStatus::Running,
            StepStage::Due => {}
            StepStage::Working { run, .. } => {
                (state.status, state.run) = (StepStatus::Running, Some(run))
            }
            StepStage::Sleeping(until) => {
                (state.status, state.until) = (StepStatus::Sleeping, Some(until))
            }
            StepStage::Rested => state.status = StepStatus::Running,
            StepStage::Asking(..) => state.status = StepStatus::Asking,
            StepStage::Listening { awaited, deadline, .. } => {
                (state.status, state.until, state.signal) =
                    (StepStatus::Waiting, Some(deadline), Some(awaited))
            }
            StepStage::Judging(outcome) => state.status = StepStatus::Ended(outcome),
            StepStage::BackingOff(until) if attempts == earlier_attempts => {
                (state.status, state.until) = (StepStatus::Sleeping, Some(until))
            }
            StepStage::BackingOff(until) => {
                (state.status, state.until) = (StepStatus::Retrying, Some(until))
            }
            StepStage::Ended(outcome, at) => {
                (state.status, state.ended_at) = (StepStatus::Ended(outcome), Some(at))
            }
        }
        if has_items && state.ended_at.is_some() {
            state.output = self.items_of(&at.step).map(|item| self.state(&item).output).collect();
        }
        state
    }

    pub fn state_of(&self, step: &str) -> StepState {
        self.state(&whole(step))
    }

    /// Each item of a step, and how it stands.
    pub fn item_states(&self, step: &str) -> impl Iterator<Item = (&Value, StepState)> {
        self.items
            .get(step)
            .into_iter()
            .flatten()
            .zip(self.items_of(step).map(|at| self.state(&at)))
    }

    pub fn describe(&self) -> WorkflowObject {
        let describe = |(name, step): (&String, &Step)| StepObject {
            name: name.clone(),
            kind: step.kind(),
            needs: step.needs.clone(),
            state: self.state_of(name),
            items: (self.item_states(name))
                .map(|(item, state)| ItemObject { item: item.clone(), state })
                .collect(),
        };
        WorkflowObject {
            name: self.launch.definition.workflow.name.clone(),
            revision: self.launch.definition.stored.as_ref().map(|it| it.revision),
            inputs: self.launch.inputs.clone(),
            steps: self.steps().map(describe).collect(),
            cleanup_until: self.stopping.and_then(|it| it.cleanup_until),
            concurrency_key: self.launch.concurrency_key.clone(),
            waits_for_key: self.key == KeyState::Awaited,
        }
    }
}

impl Run {
    /// Its workflow, while a turn works that.
    pub fn open_flow(&self) -> Option<&Flow> {
        self.flow
            .as_ref()
            .filter(|_| self.turn.as_ref().is_some_and(|it| it.phase == Phase::Flowing))
    }
}
