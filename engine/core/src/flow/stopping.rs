//! Ending a workflow early. Its steps are stopped, but for those that clean up, which have a while longer.

use kiroku_schemas::events::{Cleanup, RunEvent, StepRef, StopReason};
use kiroku_schemas::workflow::{Definition, StepOutcome, When};
use kiroku_schemas::{Period, RunId, Timestamp};

use crate::endings::end;
use crate::state::{Flow, Run, StepStage, Stopping, whole};

const DEFAULT_CLEANUP: Period = Period::seconds(300);

/// `None` if there is nothing to clean up, so that it is cancelled as any turn is.
pub(crate) fn cancel(run: &Run, now: Timestamp) -> Option<Vec<RunEvent>> {
    let turn = run.open_turn().filter(|it| !it.parked)?;
    let flow =
        run.open_flow().filter(|it| !turn.cancelling && it.launch.definition.has_cleanup())?;
    let until = match flow.stopping {
        Some(Stopping { reason: StopReason::Cancelled, .. }) => return Some(vec![]),
        Some(timed_out) => timed_out.cleanup_until?,
        None => flow.end_of_cleanup(now),
    };
    Some(vec![RunEvent::WorkflowCancelled { facts: Cleanup { until } }])
}

pub(crate) fn time_out(flow: &Flow, now: Timestamp) -> Option<RunEvent> {
    let is_overdue = flow.stopping.is_none() && flow.times_out_at.is_some_and(|it| it <= now);
    is_overdue
        .then(|| RunEvent::WorkflowTimedOut { facts: Cleanup { until: flow.end_of_cleanup(now) } })
}

pub(super) fn ending(flow: &Flow, reason: StopReason) -> RunEvent {
    let limit = flow.launch.definition.workflow.timeout.filter(|_| reason == StopReason::TimedOut);
    let late = limit.map(|it| format!("the workflow was stopped after its `timeout` of {it}"));
    // What was not cleaned up is still out there.
    let cleanup = flow.steps().filter(|(name, step)| {
        step.when.has(When::Always)
            && !step.may_fail
            && flow.outcome(name).is_some_and(StepOutcome::is_failure)
    });
    let undone =
        cleanup.map(|(name, _)| format!("its cleanup is not done: {}", flow.blame(&whole(name))));
    end(reason, late.into_iter().chain(undone).reduce(|all, more| format!("{all}\n{more}")))
}

pub(crate) fn stopped(run: &mut Run, reason: StopReason, cleanup_until: Option<Timestamp>) {
    run.flow.iter_mut().for_each(|it| it.stopping = Some(Stopping { reason, cleanup_until }));
}

impl Flow {
    pub(super) fn end_of_cleanup(&self, now: Timestamp) -> Timestamp {
        now.plus(self.launch.definition.workflow.cleanup_timeout.unwrap_or(DEFAULT_CLEANUP).0)
    }

    /// Whether another cancel would cut its cleanup short.
    pub fn cleans_up_after_a_cancel(&self) -> bool {
        self.stopping
            .is_some_and(|it| it.reason == StopReason::Cancelled && it.cleanup_until.is_some())
    }

    /// Whether this step may neither start nor go on.
    pub(super) fn halts(&self, step: &str) -> bool {
        self.stopping.zip(self.step(step)).is_some_and(|(stopping, step)| {
            let is_due = step.when.has(When::Always)
                || (stopping.reason == StopReason::TimedOut && step.when.has(When::Failure));
            !is_due || stopping.cleanup_until.is_none()
        })
    }

    /// The children that are to stop, each with whether it may clean up first.
    fn stopping_children(&self) -> impl Iterator<Item = (RunId, bool)> {
        let has_cleanup = |at: &StepRef| {
            let nested = self.step(&at.step).and_then(|it| self.launch.definition.nested_for(it));
            nested.is_some_and(Definition::has_cleanup)
                && self.stopping.is_none_or(|it| it.cleanup_until.is_some())
        };
        self.units.iter().filter_map(move |(at, unit)| match unit.stage {
            StepStage::Working { run, is_overdue, .. } if is_overdue || self.halts(&at.step) => {
                Some((run, has_cleanup(at)))
            }
            _ => None,
        })
    }

    /// They are sent a cancel, and then waited for as before.
    pub fn children_to_cancel(&self) -> Vec<RunId> {
        self.stopping_children().filter(|(_, cleans_up)| *cleans_up).map(|(run, _)| run).collect()
    }

    pub(super) fn children_to_abort(&self) -> Vec<RunId> {
        self.stopping_children().filter(|(_, cleans_up)| !cleans_up).map(|(run, _)| run).collect()
    }
}
