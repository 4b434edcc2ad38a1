//! Whether a request that has been rendered is sent, and what is made of its reply.

use kiroku_schemas::events::{
    FailureClass, ModelDeferred, ModelFailed, ModelReplied, ModelRequested, Purpose, RequestDigest,
    RunEvent, StopReason, Usage,
};
use kiroku_schemas::outcomes::Completion;
use kiroku_schemas::{Day, Money};

use super::outages;
use super::remedies::{LONG_WAIT, fail, has_alternative};
use super::replies::unusable;
use crate::endings::end;
use crate::input::{Breaker, Draft, Moment, Refusal};
use crate::state::{Run, Turn};
use crate::{compression, limits};

pub(crate) fn request(
    run: &Run,
    turn: &Turn,
    draft: Draft,
    moment: Moment,
) -> Result<RunEvent, Refusal> {
    let Draft { purpose, digest, tokens, room, throttled_until, breaker, day, reply_limit } = draft;
    if let Some(wait) = outages::hold_back(turn, purpose, breaker, moment) {
        return Ok(wait);
    }
    let model = run.model_for(purpose).ok_or(Refusal::Unexpected)?;
    let unsent = |class, throttled_until, why: String| RunEvent::ModelFailed {
        facts: ModelFailed {
            purpose,
            class,
            retry_at: None,
            had_begun: false,
            throttled_until,
            outage_until: None,
            usage: None,
        },
        content: Some(why.into()),
    };
    if purpose.is_step() {
        if turn
            .model_call(purpose)
            .failures_so_far
            .refused_tokens
            .is_some_and(|refused| tokens >= refused)
        {
            let why = "the conversation is too long for the model, and no summary that makes it shorter could be had";
            return Ok(unsent(FailureClass::Overflow, None, why.to_owned()));
        } else if let Some(event) = compression::if_crowded(run, turn, model, tokens) {
            return Ok(event);
        }
    }

    let cost = run.most_cost(model, tokens, reply_limit);
    // Where the cost is known only afterwards, something must be left.
    let needed = cost.unwrap_or(Money(model.costs_money().into()));
    let overdrawn = limits::overdrawn(run, turn, tokens, purpose, needed);
    let day = day.filter(|day| overdrawn.is_none() && needed > day.left());
    // No wait helps a call that is too dear for a whole day.
    if let Some(day) = day.filter(|day| day.waits && needed <= day.cap) {
        let (until, daily_cap) = (Day::from(moment.now).end(), Some(day.cap));
        return Ok(RunEvent::ModelDeferred { facts: ModelDeferred { purpose, until, daily_cap } });
    }
    let of_day = day.map(|day| (StopReason::OutOfMoney, day.refusal(model, needed)));
    if let Some((reason, why)) = overdrawn.or(of_day) {
        return Ok(match (purpose, turn.wrapping_up) {
            (Purpose::Work, _) => end(reason, Some(why)),
            (Purpose::WrapUp, first) => {
                limits::end_at(first.unwrap_or(StopReason::OutOfSteps), turn)
            }
            // The step itself may still fit.
            _ => unsent(FailureClass::OverBudget, None, why),
        });
    }

    Ok(match throttled_until.filter(|until| *until > moment.now) {
        Some(until) if until.since(moment.now) > LONG_WAIT && has_alternative(run, purpose) => {
            let why =
                format!("the provider is limiting the rate of requests on this key until {until}");
            unsent(FailureClass::Throttled, Some(until), why)
        }
        Some(until) => {
            RunEvent::ModelDeferred { facts: ModelDeferred { purpose, until, daily_cap: None } }
        }
        None => RunEvent::ModelRequested {
            facts: ModelRequested {
                purpose,
                model: model.name.clone(),
                model_id: Some(model.id.clone()),
                reserved_tokens: tokens,
                reserved_cost: cost,
                currency: model.currency,
                reply_limit,
                room,
                is_probe: purpose.is_step() && breaker != Breaker::Closed,
            },
            content: Some(RequestDigest { digest }),
        },
    })
}

pub(crate) fn receive(
    run: &Run,
    turn: &Turn,
    purpose: Purpose,
    completion: Completion,
    moment: Moment,
) -> Result<RunEvent, Refusal> {
    if let Some(failure) = unusable(run, turn, purpose, &completion) {
        return Ok(fail(run, turn, purpose, failure, moment));
    }
    let Completion { mut reply, finish, usage } = completion;
    if !purpose.is_step() {
        (reply.calls, reply.opaque) = Default::default();
    }
    let usage = priced(run, purpose, usage);
    let calls = u32::try_from(reply.calls.len()).map_err(|_| Refusal::Unexpected)?;
    let facts = ModelReplied { purpose, finish, usage, first_call: run.last_call.plus(1), calls };
    Ok(RunEvent::ModelReplied { facts, content: Some(reply) })
}

/// With the cost that the provider reports, if that is believed, or else the model's price.
pub(super) fn priced(run: &Run, purpose: Purpose, usage: Usage) -> Usage {
    let Some(model) = run.model_for(purpose) else { return usage };
    let reported = usage.cost.filter(|_| model.reports_cost);
    let cost = reported.or_else(|| Some(model.price.as_ref()?.of(&usage)));
    Usage { cost, currency: model.currency, ..usage }
}
