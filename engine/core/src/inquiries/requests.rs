//! Whether a request that has been rendered is sent, and what is made of its reply.

use kiroku_schemas::events::{
    FailureClass, Finish, ModelDeferred, ModelFailed, ModelReplied, ModelRequested, Purpose,
    RequestDigest, RunEvent, StopReason,
};

use super::remedies::{LONG_WAIT, fail, has_alternative};
use crate::Completion;
use crate::decide::end;
use crate::input::{Draft, Failure, Moment};
use crate::state::{Run, Turn};
use crate::{Refusal, compression, limits};

/// A summary that has reached the limit on output before this cannot stand for a conversation.
const MIN_CUT_SUMMARY_BYTES: usize = 4000;

pub(crate) fn request(
    run: &Run,
    turn: &Turn,
    draft: Draft,
    moment: Moment,
) -> Result<RunEvent, Refusal> {
    let Draft { purpose, digest, tokens, room, throttled_until } = draft;
    let model = run.model_for(purpose).ok_or(Refusal::Unexpected)?;
    let unsent = |class, throttled_until, why: String| RunEvent::ModelFailed {
        facts: ModelFailed { purpose, class, retry_at: None, had_begun: false, throttled_until },
        content: Some(why.into()),
    };
    if purpose.is_step() {
        if turn.inquiry(purpose).trouble.refused_tokens.is_some_and(|refused| tokens >= refused) {
            let why = "the conversation is too long for the model, and no summary that makes it shorter could be had";
            return Ok(unsent(FailureClass::Overflow, None, why.to_owned()));
        } else if let Some(event) = compression::if_crowded(run, turn, model, tokens) {
            return Ok(event);
        }
    }

    let output = model.output_limit().unwrap_or_default();
    let cost = model.price.as_ref().map(|price| price.at_most(run.calibrated(tokens), output));
    if let Some((reason, why)) = limits::overdrawn(run, turn, tokens, cost.unwrap_or_default()) {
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
        Some(until) => RunEvent::ModelDeferred { facts: ModelDeferred { purpose, until } },
        None => RunEvent::ModelRequested {
            facts: ModelRequested {
                purpose,
                model: model.name.clone(),
                reserved_tokens: tokens,
                reserved_cost: cost,
                room,
            },
            content: Some(RequestDigest { digest }),
        },
    })
}

pub(crate) fn receive(
    run: &Run,
    turn: &Turn,
    purpose: Purpose,
    Completion { mut reply, finish, mut usage }: Completion,
    moment: Moment,
) -> Result<RunEvent, Refusal> {
    if !purpose.is_step() {
        let is_fragment = finish == Finish::Filtered
            || (finish == Finish::Length && reply.text.len() < MIN_CUT_SUMMARY_BYTES);
        let is_no_summary = purpose == Purpose::Compression && is_fragment;
        if is_no_summary || reply.text.trim().is_empty() {
            let message =
                if is_no_summary { "the summary was cut off" } else { "the reply had no text" }
                    .to_owned();
            let failure = Failure {
                class: FailureClass::Broken,
                message,
                retryable: !is_fragment,
                had_begun: true,
                retry_after: None,
            };
            return Ok(fail(run, turn, purpose, failure, moment));
        }
        (reply.calls, reply.opaque) = Default::default();
    }
    usage.cost =
        run.model_for(purpose).and_then(|model| model.price.as_ref()).map(|price| price.of(&usage));
    let calls = u32::try_from(reply.calls.len()).map_err(|_| Refusal::Unexpected)?;
    let facts = ModelReplied { purpose, finish, usage, first_call: run.last_call.plus(1), calls };
    Ok(RunEvent::ModelReplied { facts, content: Some(reply) })
}
