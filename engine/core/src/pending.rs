//! What a run needs next. After a crash this is the whole of recovery's plan.

use kiroku_schemas::events::Purpose;
use kiroku_schemas::{CallId, Timestamp, Version};

use crate::limits;
use crate::state::{Phase, Run, Turn};

/// How many read-only calls run side by side.
const MAX_PARALLEL_CALLS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Pending {
    /// Nothing, until someone acts.
    Idle,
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
    let Some(turn) = run.open_turn().filter(|turn| !turn.parked && !run.erased) else {
        return Pending::Idle;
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
            Pending::Prepare(Preparation::Check(batch.waiting().take(MAX_PARALLEL_CALLS).collect()))
        }
        Phase::Asking { request, .. } => Pending::Perform(vec![Effect::CallModel(*request)]),
        Phase::BackingOff { until } => Pending::Perform(vec![Effect::Sleep(*until)]),
        Phase::Ready => Pending::Prepare(
            next_request(run, turn).map_or(Preparation::Advance, Preparation::Render),
        ),
        Phase::Calling(_) | Phase::Replied(_) | Phase::GaveUp { .. } | Phase::Ended(_) => {
            Pending::Prepare(Preparation::Advance)
        }
    }
}

fn next_request(run: &Run, turn: &Turn) -> Option<Purpose> {
    match turn.wrapping_up {
        None => limits::reached(run, turn).is_none().then_some(Purpose::Work),
        // The note that asks for a summary stays the last entry until the model has replied.
        Some(_) => run.last_step().is_none().then_some(Purpose::Summary),
    }
}
