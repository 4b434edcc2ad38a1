//! What a run needs next. After a crash this is the whole of recovery's plan.

use kiroku_schemas::events::Purpose;
use kiroku_schemas::{CallId, Timestamp, Version};

use crate::state::{Phase, Run, Turn};
use crate::{Occasion, limits};

#[derive(Clone, Debug, PartialEq)]
pub enum Pending {
    /// Nothing, until someone acts.
    Idle,
    /// A message waits, and its turn can begin once the run is due.
    Begin,
    /// Run the hooks for this, once all events so far are committed.
    Hooks(Occasion),
    /// Work that touches nothing outside. It needs no commit first, so a step's result and the
    /// next step's intent can share one.
    Prepare(Preparation),
    /// Exactly these are to be under way, once all events so far are committed.
    Perform(Vec<Effect>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Preparation {
    /// The rules have a move of their own to make.
    Advance,
    /// Render the next request.
    Render(Purpose),
    /// Hold these calls against the registry.
    Check(Vec<CallId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Make the sandbox of the turn that began with this event, or find it again.
    OpenSandbox(Version),
    /// Send the request that this event announced.
    CallModel(Version),
    /// Get the call's result. With `stop`, cut it short first.
    RunTool {
        call: CallId,
        stop: bool,
    },
    Sleep(Timestamp),
}

pub fn pending(run: &Run) -> Pending {
    let is_stopped = run.erased || run.open_turn().is_some_and(|turn| turn.parked);
    if let Some(due) = run.hooks_due.front().filter(|_| !is_stopped) {
        return Pending::Hooks(*due);
    }
    let turn = match run.open_turn() {
        _ if run.erased || run.is_held_up() => return Pending::Idle,
        Some(turn) if !turn.parked => turn,
        None if !run.queue.is_empty() => return Pending::Begin,
        _ => return Pending::Idle,
    };
    match &turn.phase {
        Phase::Calling(batch) if batch.dispatched().next().is_some() => Pending::Perform(
            batch
                .dispatched()
                .map(|(call, _)| Effect::RunTool { call, stop: turn.cancelling })
                .collect(),
        ),
        _ if turn.cancelling => Pending::Prepare(Preparation::Advance),
        Phase::Calling(batch) if turn.wrapping_up.is_none() => {
            Pending::Prepare(Preparation::Check(batch.waiting().collect()))
        }
        Phase::Opening => Pending::Perform(vec![Effect::OpenSandbox(turn.began.version)]),
        Phase::Asking { request, .. } => Pending::Perform(vec![Effect::CallModel(request.version)]),
        Phase::BackingOff { until } => Pending::Perform(vec![Effect::Sleep(*until)]),
        Phase::Ready => Pending::Prepare(
            next_request(run, turn).map_or(Preparation::Advance, Preparation::Render),
        ),
        Phase::Calling(_) | Phase::Replied(_) | Phase::GaveUp { .. } | Phase::Ended(_) => {
            Pending::Prepare(Preparation::Advance)
        }
    }
}

/// A message steers only between two steps, and only a turn that has a step left for it.
pub(crate) fn can_steer(run: &Run, turn: &Turn) -> bool {
    run.steering_message().is_some()
        && run.last_step().is_some()
        && turn.steps < turn.setup.limits.steps
}

fn next_request(run: &Run, turn: &Turn) -> Option<Purpose> {
    match turn.wrapping_up {
        None if can_steer(run, turn) => None,
        None => limits::reached(run, turn).is_none().then_some(Purpose::Work),
        // The note that asks for a summary stays the last entry until the model has replied.
        Some(_) => run.last_step().is_none().then_some(Purpose::Summary),
    }
}
