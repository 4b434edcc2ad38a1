//! Folds one event into a run. It is total: an event that does not fit changes nothing, so that a
//! damaged or partly unknown stream stays readable.

use std::sync::Arc;

use kiroku_schemas::events::{
    FailureClass, ModelFailed, ModelReplied, RunEvent, Text, ToolFinished, ToolOutput,
};
use kiroku_schemas::transcript::{Entry, Reply, Step, ToolResult};
use kiroku_schemas::{CallId, Timestamp, Version};

use crate::state::{Batch, CallState, Phase, Run, Turn};

/// More calls than any reply can hold. It keeps a damaged count from exhausting memory.
const MAX_CALLS: u32 = 4096;

pub fn apply(run: &mut Run, version: Version, time: Timestamp, event: RunEvent) {
    if run.version == Version(0) {
        run.created_at = time;
    }
    run.version = version;
    run.updated_at = time;
    run.erased |= event.is_erased();

    match event {
        RunEvent::RunCreated { facts, content } => {
            run.parent = facts.parent;
            run.workspace = content.map(|content| content.workspace);
        }
        RunEvent::ContextSet { facts, content } => {
            run.template = Some(facts.template);
            run.context = content.unwrap_or_default();
        }
        RunEvent::ToolsOffered { facts } => run.tools = Some(facts.tools),
        RunEvent::ModelSelected { facts, content } => {
            run.renderer = facts.renderer;
            run.model = content.map(Arc::new);
        }
        RunEvent::TurnStarted { facts, content } => {
            run.turns = run.turns.saturating_add(1);
            run.turn = Some(Turn::new(facts, run.transcript.len()));
            run.transcript.extend(content.map(|prompt| Entry::User(prompt.text)));
        }
        RunEvent::ModelRequested { facts, .. } => with_turn(run, |turn| {
            turn.tokens = turn.tokens.saturating_add(facts.reserved_tokens);
            turn.phase = Phase::Asking { request: version, reserved_tokens: facts.reserved_tokens };
        }),
        RunEvent::ModelReplied { facts, content } => replied(run, facts, content),
        RunEvent::ModelFailed { facts, content } => {
            with_turn(run, |turn| failed(turn, facts, content));
        }
        RunEvent::TimerFired { .. } => with_turn(run, |turn| turn.phase = Phase::Ready),
        RunEvent::ToolDispatched { facts } => {
            set_call(run, facts.call, CallState::Dispatched { at: version, effect: facts.effect });
        }
        RunEvent::ToolFinished { facts, content } => finished(run, facts, content),
        RunEvent::WrappingUp { facts, content } => {
            with_turn(run, |turn| turn.wrapping_up = Some(facts.reason));
            run.transcript.extend(content.map(|note| Entry::User(note.text)));
        }
        RunEvent::Cancelling { .. } => with_turn(run, |turn| {
            turn.cancelling = true;
            turn.parked = false;
        }),
        RunEvent::TurnEnded { facts, content } => with_turn(run, |turn| {
            turn.phase = Phase::Ended(facts.reason);
            turn.error = content.and_then(|ending| ending.error);
        }),
        RunEvent::Recovered { .. } => {
            with_turn(run, |turn| turn.recoveries = turn.recoveries.saturating_add(1));
        }
        RunEvent::Parked { .. } => with_turn(run, |turn| turn.parked = true),
        RunEvent::Unparked { .. } => with_turn(run, |turn| {
            turn.parked = false;
            turn.recoveries = 0;
        }),
        RunEvent::ContentErased { .. } => run.erased = true,
    }
}

fn with_turn(run: &mut Run, change: impl FnOnce(&mut Turn)) {
    if let Some(turn) = &mut run.turn {
        change(turn);
    }
}

fn release_reservation(turn: &mut Turn) {
    if let Phase::Asking { reserved_tokens, .. } = turn.phase {
        turn.tokens = turn.tokens.saturating_sub(reserved_tokens);
    }
}

fn replied(run: &mut Run, facts: ModelReplied, reply: Option<Reply>) {
    let Some(turn) = &mut run.turn else { return };
    run.steps = run.steps.saturating_add(1);
    run.usage += facts.usage;
    run.last_call = run.last_call.plus(facts.calls);

    release_reservation(turn);
    turn.tokens = turn.tokens.saturating_add(facts.usage.total());
    turn.steps = turn.steps.saturating_add(1);
    turn.failures = 0;
    turn.recoveries = 0;
    turn.phase = match facts.calls.min(MAX_CALLS) {
        0 => Phase::Replied(facts.finish),
        calls => Phase::Calling(Batch {
            reply: run.version,
            finish: facts.finish,
            first: facts.first_call,
            calls: (0..calls).map(|_| CallState::Waiting).collect(),
        }),
    };

    let (Some(reply), Some(model)) = (reply, run.model.clone()) else { return };
    if (facts.calls == 0 || turn.wrapping_up.is_some()) && !reply.text.is_empty() {
        turn.answer = Some(reply.text.clone());
    }
    let results = vec![None; reply.calls.len()];
    run.transcript.push(Entry::Step(Step { model, reply, results }));
}

fn failed(turn: &mut Turn, facts: ModelFailed, message: Option<Text>) {
    use FailureClass::{Broken, Interrupted, Timeout};
    // After these the provider may well have done the work, so the reservation stands.
    if !matches!(facts.class, Timeout | Broken | Interrupted) {
        release_reservation(turn);
    }
    if facts.class == Interrupted {
        turn.phase = Phase::Ready;
        return;
    }
    turn.failures = turn.failures.saturating_add(1);
    turn.recoveries = 0;
    turn.phase = match facts.retry_at {
        Some(until) => Phase::BackingOff { until },
        None => Phase::GaveUp { message: message.map(|it| it.text).unwrap_or_default() },
    };
}

/// Returns the call's place in its reply.
fn set_call(run: &mut Run, call: CallId, state: CallState) -> Option<usize> {
    let turn = run.turn.as_mut()?;
    let Phase::Calling(batch) = &mut turn.phase else { return None };
    let index = batch.index_of(call)?;
    *batch.calls.get_mut(index)? = state;
    if batch.calls.iter().all(|state| *state == CallState::Finished) {
        turn.phase = Phase::Ready;
    }
    Some(index)
}

fn finished(run: &mut Run, facts: ToolFinished, output: Option<ToolOutput>) {
    let Some(index) = set_call(run, facts.call, CallState::Finished) else { return };
    with_turn(run, |turn| turn.recoveries = 0);
    let Some(ToolOutput { text, shell }) = output else { return };
    if let Some(shell) = shell {
        run.shell = shell;
    }
    if let Some(Entry::Step(step)) = run.transcript.last_mut()
        && let Some(slot) = step.results.get_mut(index)
    {
        *slot = Some(ToolResult { outcome: facts.outcome, text });
    }
}
