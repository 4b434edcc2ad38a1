//! Folds the events of model calls.

use kiroku_schemas::events::{
    FailureClass, ModelFailed, ModelFellBack, ModelReplied, ModelRequested, Purpose,
};
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Advice, Entry, Reply, Step};

use crate::spending::{self, Settlement};
use crate::state::{Batch, Failures, Mark, Phase, Run, Stage, Turn};

/// Of one piece of advice, or one description.
const MAX_ASIDE_BYTES: usize = 8000;

pub(crate) fn requested(run: &mut Run, at: Mark, facts: ModelRequested) {
    spending::reserve(run, at, &facts);
    if let Some(turn) = &mut run.turn {
        let model_call = turn.model_call_mut(facts.purpose);
        model_call.outage.is_probe = facts.is_probe;
        model_call.stage = Stage::Sent(at, facts);
    }
}

/// Returns the request, if one was under way.
fn settle(run: &mut Run, purpose: Purpose, settlement: Settlement) -> Option<ModelRequested> {
    let Stage::Sent(at, request) =
        std::mem::take(&mut run.turn.as_mut()?.model_call_mut(purpose).stage)
    else {
        return None;
    };
    spending::settle(run, at, &request, settlement);
    Some(request)
}

pub(crate) fn replied(run: &mut Run, facts: ModelReplied, reply: Option<Reply>) {
    let (purpose, model) = (facts.purpose, run.model_for(facts.purpose).cloned());
    let request = settle(run, purpose, Settlement::Used(facts.usage));
    let Some(turn) = &mut run.turn else { return };
    turn.recoveries = 0;
    let model_call = turn.model_call_mut(purpose);
    (model_call.failures_so_far, model_call.outage) = Default::default();
    let aside =
        || clip(reply.as_ref().map_or("", |it| it.text.trim()), MAX_ASIDE_BYTES).into_owned();
    match purpose {
        Purpose::Work | Purpose::WrapUp => {}
        Purpose::Compression => {
            let summary = reply.map(|it| it.text).unwrap_or_default();
            return turn.compressing.iter_mut().for_each(|it| it.summary = Some(summary.clone()));
        }
        Purpose::Vision => return describe(run, aside()),
        Purpose::Advice(adviser) => {
            turn.model_call_mut(purpose).stage = Stage::Done;
            let advice = Advice { adviser, text: aside() };
            return match run.transcript.last_mut() {
                Some(Entry::User(said)) => said.advice.push(advice),
                Some(Entry::Step(step)) => step.advice.push(advice),
                None => {}
            };
        }
    }
    run.steps = run.steps.saturating_add(1);
    run.last_call = run.last_call.plus(facts.calls);
    run.token_calibration = request.map(|it| (it.reserved_tokens, facts.usage.input_tokens));
    turn.steps = turn.steps.saturating_add(1);
    turn.first_call = facts.first_call;
    turn.outdate_advice();
    turn.phase = match facts.calls {
        0 => Phase::Replied(facts.finish),
        _ => Phase::Calling(Batch::of(run.version, facts.finish, facts.first_call, facts.calls)),
    };

    let (Some(reply), Some(model)) = (reply, model) else { return };
    if (facts.calls == 0 || turn.wrapping_up.is_some()) && !reply.text.is_empty() {
        turn.answer = Some(reply.text.clone());
    }
    let results = vec![None; reply.calls.len()];
    run.transcript.push(Entry::Step(Step { model, reply, results, advice: vec![] }));
}

fn describe(run: &mut Run, description: String) {
    let Some((entry, place, ..)) = run.view.undescribed(&run.transcript) else { return };
    if let Some(picture) = run.transcript.get_mut(entry).and_then(|it| it.picture_mut(place)) {
        picture.description = Some(description);
    }
    run.revise(entry + 1 < run.transcript.len());
}

pub(crate) fn failed(run: &mut Run, facts: ModelFailed, message: String) {
    use FailureClass::{Broken, Interrupted, Overflow, Timeout};
    // After these the provider may well have done the work, so the reservation stands.
    let may_be_billed = facts.had_begun || matches!(facts.class, Timeout | Broken | Interrupted);
    let settlement = match facts.usage {
        Some(usage) if usage.estimated && may_be_billed => Settlement::AtLeast(usage),
        Some(usage) => Settlement::Used(usage),
        None if may_be_billed => Settlement::Unknown,
        None => Settlement::Free,
    };
    let request = settle(run, facts.purpose, settlement);
    let Some(turn) = run.turn.as_mut().filter(|_| facts.class != Interrupted) else { return };
    turn.recoveries = 0;
    let model_call = turn.model_call_mut(facts.purpose);
    let failures_so_far = &mut model_call.failures_so_far;
    if facts.class == FailureClass::OverBudget {
        failures_so_far.waits = failures_so_far.waits.saturating_add(1);
    } else {
        failures_so_far.attempts =
            failures_so_far.attempts.saturating_add(request.is_some().into());
        failures_so_far.failures = failures_so_far.failures.saturating_add(1);
    }
    if facts.class == Overflow {
        failures_so_far.overflows = failures_so_far.overflows.saturating_add(1);
        failures_so_far.refused_tokens = request.map(|it| it.reserved_tokens);
    }
    model_call.outage.of_this_model = facts.outage_until.map(|until| (facts.class, until));
    model_call.stage = facts.retry_at.map_or(Stage::Failed(facts.class, message), Stage::Waiting);
    if let (None, Some(until)) = (facts.retry_at, facts.throttled_until) {
        model_call.passed_over =
            model_call.passed_over.into_iter().chain([(until, model_call.rung)]).min();
    }
}

pub(crate) fn fell_back(turn: &mut Turn, facts: &ModelFellBack) {
    let model_call = turn.model_call_mut(facts.purpose);
    let Failures { attempts, switches, .. } = model_call.failures_so_far;
    model_call.failures_so_far =
        Failures { attempts, switches: switches.saturating_add(1), ..Failures::default() };
    model_call.passed_over = model_call.passed_over.filter(|(_, rung)| *rung < facts.rung);
    let outage = &mut model_call.outage;
    outage.of_earlier_models = outage.of_earlier_models.or(outage.of_this_model.take());
    (model_call.stage, model_call.rung) = (Stage::Due, facts.rung);
}

pub(crate) fn timer_fired(turn: &mut Turn) {
    let over = turn.timer().map(Stage::Waiting);
    let woken = turn.model_calls.values_mut().filter(|it| Some(&it.stage) == over.as_ref());
    woken.for_each(|it| it.stage = Stage::Due);
}
