//! Waiting out an outage: a step whose every model is down, or out of credit, does not fail its turn.

use std::time::Duration;

use kiroku_schemas::Timestamp;
use kiroku_schemas::events::{FailureClass, ModelUnavailable, Purpose, RunEvent};

use crate::input::{Breaker, Failure, Moment};
use crate::state::{Failures, ModelCall, Run, Stage, Turn};

/// A request that fails again each time that the model has answered others is itself at fault.
const MAX_OWN_OUTAGES: u32 = 3;

/// The end of the step's wait, which its first one has set.
fn deadline(turn: &Turn, purpose: Purpose, moment: Moment) -> Option<Timestamp> {
    let patience = Duration::from_secs(turn.setup.limits.outage_seconds.into());
    let earlier = turn.model_call(purpose).outage.waited.map(|it| it.until);
    Some(earlier.unwrap_or(moment.now.plus(patience)))
        .filter(|it| purpose.is_step() && *it > moment.now)
}

/// Until when the step may wait after this failure, if that is of a kind that passes.
pub(super) fn may_pass(
    turn: &Turn,
    purpose: Purpose,
    failure: &Failure,
    moment: Moment,
) -> Option<Timestamp> {
    let is_suspect = turn.model_call(purpose).outage.own >= MAX_OWN_OUTAGES;
    let passes = match failure.class {
        FailureClass::Unreachable | FailureClass::Throttled => failure.retryable,
        FailureClass::Server => failure.retryable && !is_suspect,
        FailureClass::Timeout => !failure.had_begun && !is_suspect,
        FailureClass::Quota => !is_suspect,
        _ => false,
    };
    deadline(turn, purpose, moment).filter(|_| passes)
}

/// In place of a request, while other runs know the model to be unavailable.
pub(super) fn hold_back(
    turn: &Turn,
    purpose: Purpose,
    breaker: Breaker,
    moment: Moment,
) -> Option<RunEvent> {
    let Breaker::Open(class) = breaker else { return None };
    let until = deadline(turn, purpose, moment)?;
    Some(RunEvent::ModelUnavailable { facts: ModelUnavailable { class, until, has_tried: false } })
}

/// Once the whole chain has failed.
pub(super) fn wait(ModelCall { outage, .. }: &ModelCall) -> Option<RunEvent> {
    let (class, until) = outage.of_earlier_models.or(outage.of_this_model)?;
    Some(RunEvent::ModelUnavailable { facts: ModelUnavailable { class, until, has_tried: true } })
}

pub(crate) fn unavailable(turn: &mut Turn, facts: ModelUnavailable) {
    let ModelCall { stage, rung, passed_over, failures_so_far, outage } =
        turn.model_call_mut(Purpose::Work);
    outage.own = outage.own.saturating_add((facts.has_tried && !outage.is_probe).into());
    (outage.waited, outage.of_earlier_models, outage.of_this_model) = (Some(facts), None, None);
    *failures_so_far = Failures { attempts: failures_so_far.attempts, ..Failures::default() };
    (*stage, *rung, *passed_over) = (Stage::Waiting(facts.until), 0, None);
}

impl Run {
    /// If the run waits for its model to answer again.
    pub fn wait_for_model(&self) -> Option<ModelUnavailable> {
        let until = self.retry_at()?;
        self.open_turn()?.model_call(Purpose::Work).outage.waited.filter(|it| it.until == until)
    }

    /// Whether the step that is being taken has had to wait so.
    pub fn has_waited_for_model(&self) -> bool {
        self.open_turn().is_some_and(|turn| turn.model_call(Purpose::Work).outage.waited.is_some())
    }
}
