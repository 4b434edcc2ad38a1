//! Signals. A run keeps those that it may come to wait for, and each is taken by one of its steps. A nested
//! workflow hears of them through its parent, and says at its end which it has taken.

use std::collections::BTreeSet;

use kiroku_schemas::events::{RunEvent, SignalReceived, StepRef, StepResult, StepWaiting};
use kiroku_schemas::workflow::{Awaited, Signal};
use kiroku_schemas::{Digest, RunId};

use crate::state::{Flow, KeyState, Run, StepStage, whole};

/// Of the signals that a run keeps. Beyond either, the oldest go.
const MAX_KEPT: usize = 1000;
const MAX_KEPT_BYTES: usize = 32 << 20;

impl Run {
    /// The signals that it waits for, or may come to.
    pub fn listens_for(&self) -> BTreeSet<&Awaited> {
        let flow = self.flow.as_ref().filter(|it| !it.launch.signals.is_empty());
        let Some(flow) = flow.filter(|_| !self.erased && !self.status().is_finished()) else {
            return BTreeSet::new();
        };
        let mut all = BTreeSet::new();
        for (name, expected) in &flow.launch.signals {
            let is_once = flow.step(name).is_some_and(|it| it.until.is_none());
            match flow.stage(&whole(name)) {
                // A retry that waits may undo its end.
                _ if self.open_turn().is_none() => all.extend(expected),
                StepStage::Ended(..) => {}
                _ if flow.halts(name) => {}
                StepStage::Listening { awaited, .. } if is_once => _ = all.insert(awaited),
                _ => all.extend(expected),
            }
        }
        all
    }
}

pub(crate) fn receive(run: &Run, facts: SignalReceived, signal: Signal) -> Option<RunEvent> {
    let is_queued_child =
        run.origin.lineage.is_some() && run.flow.as_ref()?.key == KeyState::Awaited;
    let is_wanted = !is_queued_child && run.listens_for().iter().any(|it| it.fits(&signal));
    is_wanted.then_some(RunEvent::SignalReceived { facts, content: Some(signal) })
}

pub(crate) fn received(run: &mut Run, facts: SignalReceived, signal: Signal) {
    let Some(Flow { signals, .. }) = &mut run.flow else { return };
    signals.push_back((facts, signal.into()));
    while signals.len() > MAX_KEPT
        || signals.iter().map(|(_, it)| it.data.len()).sum::<usize>() > MAX_KEPT_BYTES
    {
        signals.pop_front();
    }
}

pub(crate) fn waiting(
    run: &mut Run,
    StepWaiting { at, attempt, deadline }: StepWaiting,
    awaited: Awaited,
) {
    let Some(flow) = &mut run.flow else { return };
    let unit = flow.units.entry(at).or_default();
    unit.started_at.get_or_insert(run.updated_at);
    (unit.attempts, unit.result, unit.result_bytes) = (attempt, StepResult::default(), 0);
    unit.stage = StepStage::Listening { awaited, deadline, is_overdue: false };
}

pub(super) fn taken(run: &mut Run, ids: Vec<Digest>) {
    let Some(flow) = &mut run.flow else { return };
    run.has_read_untrusted |=
        flow.signals.iter().any(|(it, _)| it.untrusted && ids.contains(&it.id));
    flow.signals.retain(|(it, _)| !ids.contains(&it.id));
    flow.taken_signals.extend(ids);
}

impl Flow {
    /// The one that this step would take now.
    pub(super) fn signal_for(&self, at: &StepRef) -> Option<(Digest, &Signal)> {
        let StepStage::Listening { awaited, deadline, .. } = self.stage(at) else { return None };
        self.signals
            .iter()
            .find(|(facts, it)| awaited.fits(it) && facts.sent_at <= *deadline)
            .map(|(facts, it)| (facts.id, &**it))
    }

    pub fn is_listening(&self) -> bool {
        self.stages().any(|it| matches!(it, StepStage::Listening { .. }))
    }

    fn expects(&self, step: &str, signal: &Signal) -> bool {
        self.launch.signals.get(step).is_some_and(|all| all.iter().any(|it| it.fits(signal)))
    }

    /// What a nested workflow is given as it is made.
    pub fn signals_kept_for(&self, step: &str) -> impl Iterator<Item = (SignalReceived, Signal)> {
        self.signals
            .iter()
            .filter(move |(_, it)| self.expects(step, it))
            .map(|(facts, it)| (*facts, (**it).clone()))
    }

    /// The nested workflows that one which has just come is passed on to.
    pub fn children_to_signal(&self, signal: &Signal) -> impl Iterator<Item = RunId> {
        self.units
            .keys()
            .filter(|at| self.expects(&at.step, signal))
            .filter_map(|at| Some(self.child_of(at)?.0))
    }
}
