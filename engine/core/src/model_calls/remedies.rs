//! What follows a failed model call: another try, a changed request, or another model.

use std::time::Duration;

use kiroku_schemas::events::{
    FailureClass, ModelDeferred, ModelFailed, ModelFellBack, NoFacts, Purpose, RunEvent,
};

use super::outages;
use super::requests::priced;
use crate::compression;
use crate::input::{Failure, Moment};
use crate::state::{ModelCall, Run, Stage, Turn};

const MAX_BACK_OFF: Duration = Duration::from_secs(60);

/// A provider that asks for a longer wait than this has, in effect, refused.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Where another model could answer, a longer wait is not sat out, nor are more attempts made.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(10);
const ATTEMPTS_BEFORE_FALLBACK: u32 = 3;

/// About half an hour, which is as long as a call may take by default.
const MAX_WAITS_FOR_MONEY: u32 = 150;

/// Of one call, each of which is met with a shorter request.
const MAX_OVERFLOWS: u32 = 4;

/// A step can do without any one adviser.
pub(super) fn has_alternative(run: &Run, purpose: Purpose) -> bool {
    let next = run
        .model_set
        .as_ref()
        .and_then(|model_set| model_set.chain(purpose).nth(run.rung(purpose) + 1));
    next.is_some() || matches!(purpose, Purpose::Advice(_))
}

pub(crate) fn fail(
    run: &Run,
    turn: &Turn,
    purpose: Purpose,
    failure: Failure,
    moment: Moment,
) -> RunEvent {
    let outage_until = outages::may_pass(turn, purpose, &failure, moment);
    let Failure { class, message, retryable, had_begun, retry_after, usage } = failure;
    let usage = usage.map(|usage| priced(run, purpose, usage));
    let (limits, failures_so_far) = (turn.setup.limits, turn.model_call(purpose).failures_so_far);
    let requested = retry_after.filter(|wait| !wait.is_zero());
    let back_off = |times: u32, longest: Duration| {
        let wait = Duration::from_millis(limits.first_delay_ms)
            .saturating_mul(2_u32.saturating_pow(times));
        wait.min(longest).mul_f64(1.0 + moment.jitter.clamp(0.0, 1.0) / 2.0)
    };
    let wait = requested.unwrap_or_else(|| back_off(failures_so_far.failures, MAX_BACK_OFF));
    let (attempts, longest) = match has_alternative(run, purpose) {
        _ if turn.model_call(purpose).outage.is_probe => (1, Duration::ZERO),
        true => (limits.attempts.min(ATTEMPTS_BEFORE_FALLBACK), LONG_WAIT),
        false => (limits.attempts, MAX_REQUESTED_WAIT),
    };
    let until = Some(moment.now.plus(wait)).filter(|_| retryable && wait <= MAX_REQUESTED_WAIT);
    let retry_at = match class {
        FailureClass::OverBudget => (retryable && failures_so_far.waits < MAX_WAITS_FOR_MONEY)
            .then(|| moment.now.plus(back_off(failures_so_far.waits, LONG_WAIT))),
        // Such a request retells the conversation, and next time does so more briefly.
        FailureClass::Overflow if run.room_for(purpose) > 0 => {
            (failures_so_far.overflows < MAX_OVERFLOWS).then_some(moment.now)
        }
        _ => until
            .filter(|_| wait <= longest && failures_so_far.failures.saturating_add(1) < attempts),
    };
    let throttled_until = until.filter(|_| class == FailureClass::Throttled);
    RunEvent::ModelFailed {
        facts: ModelFailed {
            purpose,
            class,
            retry_at,
            had_begun,
            throttled_until,
            outage_until,
            usage,
        },
        content: Some(message.into()),
    }
}

/// Closes the requests that are under way. They are due again.
pub(crate) fn interrupt(turn: &Turn, why: &str) -> Vec<RunEvent> {
    let close = |purpose| RunEvent::ModelFailed {
        facts: ModelFailed {
            purpose,
            class: FailureClass::Interrupted,
            retry_at: None,
            had_begun: false,
            throttled_until: None,
            outage_until: None,
            usage: None,
        },
        content: Some(why.into()),
    };
    turn.sent().map(|(_, request)| close(request.purpose)).collect()
}

/// The way on for a call that has failed for good as it is, if there is one.
pub(crate) fn remedy(run: &Run, turn: &Turn) -> Option<Vec<RunEvent>> {
    turn.model_calls.iter().find_map(|(purpose, model_call)| {
        let Stage::Failed(class, _) = model_call.stage else { return None };
        let changed = || change_request(run, turn, model_call, class).filter(|_| purpose.is_step());
        let passed_on = || {
            change_model(run, turn, *purpose, model_call)
                .filter(|_| class != FailureClass::OverBudget)
        };
        let abandoned = (*purpose == Purpose::Compression)
            .then(|| vec![RunEvent::CompressionAbandoned { facts: NoFacts {} }]);
        let waited_out = || outages::wait(model_call).map(|event| vec![event]);
        changed().map(|event| vec![event]).or_else(passed_on).or_else(waited_out).or(abandoned)
    })
}

fn change_request(
    run: &Run,
    turn: &Turn,
    model_call: &ModelCall,
    class: FailureClass,
) -> Option<RunEvent> {
    let (failures_so_far, model) = (&model_call.failures_so_far, run.model_for(Purpose::Work)?);
    let without_images =
        || run.sends_images(model).then_some(RunEvent::ImagesDropped { facts: NoFacts {} });
    match class {
        FailureClass::Rejected if matches!(&model_call.stage, Stage::Failed(_, why) if why.to_lowercase().contains("image")) => {
            without_images()
        }
        FailureClass::Signature if !failures_so_far.has_dropped_signatures => {
            Some(RunEvent::SignaturesDropped { facts: NoFacts {} })
        }
        FailureClass::Overflow if failures_so_far.overflows <= MAX_OVERFLOWS => {
            compression::after_overflow(run, turn, model, failures_so_far.refused_tokens?)
                .or_else(without_images)
        }
        _ => None,
    }
}

/// The next of the chain; at its end, one that was only throttled, once that is over.
fn change_model(
    run: &Run,
    turn: &Turn,
    purpose: Purpose,
    model_call: &ModelCall,
) -> Option<Vec<RunEvent>> {
    let chain: Vec<_> = run.model_set.as_ref()?.chain(purpose).collect();
    let switch = |rung: usize| {
        let facts = ModelFellBack { purpose, rung, model: chain.get(rung)?.name.clone() };
        Some(RunEvent::ModelFellBack { facts })
    };
    if let Some(next) = switch(model_call.rung + 1) {
        return Some(vec![next]);
    }
    let rounds = usize::try_from(model_call.failures_so_far.switches).ok()? / chain.len().max(1);
    let has_tries =
        chain.len() > 1 && rounds + 1 < usize::try_from(turn.setup.limits.attempts).ok()?;
    let (until, rung) = model_call.passed_over.filter(|_| has_tries)?;
    Some(vec![
        switch(rung)?,
        RunEvent::ModelDeferred { facts: ModelDeferred { purpose, until, daily_cap: None } },
    ])
}

impl Run {
    /// How many bytes a request for this purpose may spend on retelling the conversation.
    pub fn room_for(&self, purpose: Purpose) -> usize {
        let retells = matches!(purpose, Purpose::Compression | Purpose::Advice(_));
        let (Some(turn), Some(model), true) = (&self.turn, self.model_for(purpose), retells) else {
            return 0;
        };
        let room = compression::room_to_retell(self, model);
        room.checked_shr(turn.model_call(purpose).failures_so_far.overflows)
            .unwrap_or_default()
            .max(1)
    }
}
