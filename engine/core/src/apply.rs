//! Folds one event into a run. It is total: an event that does not fit changes nothing, so that a
//! damaged or partly unknown stream stays readable.

use std::collections::BTreeMap;
use std::sync::Arc;

use kiroku_schemas::events::{
    Decision, FailureClass, HookPoint, MessageMode, ModelFailed, ModelReplied, RunEvent, Text,
    ToolFinished, ToolOutput,
};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Entry, Reply, Step, ToolResult};
use kiroku_schemas::{CallId, Timestamp, Version};

use crate::state::{Ask, Batch, CallState, Gist, Mark, Message, Phase, Response, Run, Turn};
use crate::{hooks, sandbox};

/// More calls than any reply can hold. It keeps a damaged count from exhausting memory.
const MAX_CALLS: u32 = 4096;

/// Those that were loaded longest ago make room for new ones.
const MAX_LOADED_TOOLS: usize = 40;

const TITLE_BYTES: usize = 1000;

pub fn apply(run: &mut Run, version: Version, time: Timestamp, event: RunEvent) {
    if run.version == Version(0) {
        run.created_at = time;
    }
    run.version = version;
    run.updated_at = time;
    run.erased |= event.is_erased();
    with_turn(run, |turn| turn.handed_over = false);
    let at = Mark { version, time };

    match event {
        RunEvent::RunCreated { facts } => run.origin = facts,
        RunEvent::RunPlaced { facts, content } => {
            run.machine = Some(facts.machine);
            run.placement = content;
        }
        RunEvent::MessageQueued { facts, content } => {
            queued(run, Message { at, facts, prompt: content.unwrap_or_default() })
        }
        RunEvent::MessagesDropped { facts, content } => {
            run.queue.drain(..facts.count.min(run.queue.len()));
            if run.open_turn().is_none() {
                run.dropped = Some((facts.reason, content.and_then(|ending| ending.error)));
            }
        }
        RunEvent::ContextSet { facts, content } => {
            run.template = Some(facts.template);
            run.context = content.unwrap_or_default();
        }
        RunEvent::ToolsOffered { facts } => {
            (run.tools, run.missing_toolsets) = (Some(facts.tools), facts.missing)
        }
        RunEvent::ModelSelected { facts, content } => {
            run.renderer = facts.renderer;
            run.model = content.map(Arc::new);
        }
        RunEvent::TurnStarted { facts } => {
            run.turns = run.turns.saturating_add(1);
            run.dropped = None;
            sandbox::turn_started(run, &facts);
            run.turn = Some(Turn::new(at, facts, run.transcript.len()));
            if let Some(Message { facts, prompt, .. }) = run.queue.pop_front() {
                run.toolsets = facts.toolsets.or(run.toolsets.take());
                run.transcript.push(Entry::User(prompt.text));
            }
            // Any that a crash has left of the last turn would be told of this one instead.
            run.hooks_due.clear();
            hooks::fall_due(run, HookPoint::RunStart, None);
        }
        RunEvent::SandboxOpened { facts, content } => sandbox::opened(run, facts, content),
        RunEvent::SandboxClosed { .. } => sandbox::closed(run),
        RunEvent::TurnSteered { .. } => {
            let message = run.steering_message().and_then(|index| run.queue.remove(index));
            run.transcript.extend(message.map(|message| Entry::User(message.prompt.text)));
            with_turn(run, |turn| (turn.phase, turn.answer) = (Phase::Ready, None));
        }
        RunEvent::ApprovalRequested { facts, content } => {
            if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
                batch.asks.insert(
                    facts.call,
                    Ask { at, facts, request: content.unwrap_or_default(), response: None },
                );
            }
        }
        RunEvent::ApprovalAnswered { facts, content } => {
            let answer = Answer {
                decision: facts.decision,
                text: content.map(|it| it.text).unwrap_or_default(),
            };
            responded(run, facts.call, Response::Answered(answer));
        }
        RunEvent::ApprovalExpired { facts } => responded(run, facts.call, Response::Expired),
        RunEvent::HandedOver { .. } => with_turn(run, |turn| turn.handed_over = true),
        RunEvent::ModelRequested { facts, .. } => with_turn(run, |turn| {
            turn.tokens = turn.tokens.saturating_add(facts.reserved_tokens);
            turn.phase = Phase::Asking { request: at, reserved_tokens: facts.reserved_tokens };
        }),
        RunEvent::ModelReplied { facts, content } => replied(run, facts, content),
        RunEvent::ModelFailed { facts, content } => {
            with_turn(run, |turn| failed(turn, facts, content));
        }
        RunEvent::TimerFired { .. } => with_turn(run, |turn| turn.phase = Phase::Ready),
        RunEvent::ToolDispatched { facts } => {
            set_call(run, facts.call, CallState::Dispatched { at, effect: facts.effect });
        }
        RunEvent::ToolSuspended { facts, content } => {
            set_call(run, facts.call, CallState::Waiting);
            if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
                batch
                    .suspensions
                    .insert(facts.call, (content.map(|it| it.text).unwrap_or_default(), None));
            }
        }
        RunEvent::HooksRan { facts, content } => {
            hooks::ran(run, facts, content.unwrap_or_default().reasons)
        }
        RunEvent::ToolFinished { facts, content } => finished(run, facts, content),
        RunEvent::WrappingUp { facts, content } => {
            with_turn(run, |turn| turn.wrapping_up = Some(facts.reason));
            run.transcript.extend(content.map(|note| Entry::User(note.text)));
        }
        RunEvent::Cancelling { .. } => with_turn(run, |turn| {
            turn.cancelling = true;
            (turn.parked, turn.error) = (false, None);
        }),
        RunEvent::TurnEnded { facts, content } => {
            with_turn(run, |turn| {
                turn.phase = Phase::Ended(facts.reason);
                turn.error = content.and_then(|ending| ending.error);
            });
            hooks::fall_due(run, HookPoint::RunEnd, None);
        }
        RunEvent::Recovered { facts } => {
            with_turn(run, |turn| {
                turn.recoveries = turn.recoveries.saturating_add(facts.crashed.into())
            });
        }
        RunEvent::Parked { content, .. } => with_turn(run, |turn| {
            turn.parked = true;
            turn.error = content.map(|why| why.text);
        }),
        RunEvent::Unparked { .. } => with_turn(run, |turn| {
            (turn.parked, turn.error) = (false, None);
            (turn.recoveries, turn.reopenings) = (0, 0);
        }),
        RunEvent::ContentErased { .. } => run.erased = true,
    }
}

fn with_turn(run: &mut Run, change: impl FnOnce(&mut Turn)) {
    if let Some(turn) = &mut run.turn {
        change(turn);
    }
}

fn queued(run: &mut Run, message: Message) {
    run.title.get_or_insert_with(|| clip(&message.prompt.text, TITLE_BYTES).into_owned());
    let gist = |key| (key, Gist::of(&message.facts, &message.prompt));
    run.message_keys.extend(message.facts.key.map(gist));
    run.was_granted_network |= message.facts.network;
    run.named_executors.extend(message.facts.executor.clone());
    run.named_toolsets.extend(message.facts.toolsets.iter().flatten().cloned());
    run.is_direct_call |= message.prompt.call.is_some();
    let interrupts = |message: &Message| message.facts.mode == MessageMode::Interrupt;
    let place =
        if interrupts(&message) { run.queue.partition_point(interrupts) } else { run.queue.len() };
    run.queue.insert(place, message);
}

fn responded(run: &mut Run, call: CallId, response: Response) {
    let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) else { return };
    let Some(ask) = batch.asks.get_mut(&call) else { return };
    if matches!(response, Response::Answered(Answer { decision: Decision::Always, .. })) {
        run.waived.extend(ask.request.rules.iter().cloned());
    }
    if let (Some((_, slot)), Response::Answered(answer)) =
        (batch.suspensions.get_mut(&call), &response)
    {
        *slot = Some(answer.clone());
    }
    ask.response = Some(response);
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
            asks: BTreeMap::new(),
            judgements: BTreeMap::new(),
            suspensions: BTreeMap::new(),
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
    batch.asks.remove(&call);
    if batch.calls.iter().all(|state| *state == CallState::Finished) {
        turn.phase = Phase::Ready;
    }
    Some(index)
}

fn finished(run: &mut Run, facts: ToolFinished, output: Option<ToolOutput>) {
    if run.dispatched_at(facts.call).is_some() {
        run.untold = None;
        hooks::fall_due(run, HookPoint::AfterTool, Some(facts.call));
    }
    let Some(index) = set_call(run, facts.call, CallState::Finished) else { return };
    with_turn(run, |turn| (turn.recoveries, turn.reopenings) = (0, 0));
    let Some(ToolOutput { text, shell, images, whole, loads }) = output else { return };
    run.whole_results.extend(whole.map(|whole| (facts.call, whole.into())));
    run.loaded_tools.retain(|name| !loads.contains(name));
    run.loaded_tools.extend(loads);
    run.loaded_tools.drain(..run.loaded_tools.len().saturating_sub(MAX_LOADED_TOOLS));
    if let Some(shell) = shell {
        run.shell = shell;
    }
    if let Some(Entry::Step(step)) = run.transcript.last_mut()
        && let Some(slot) = step.results.get_mut(index)
    {
        *slot = Some(ToolResult { outcome: facts.outcome, text, images });
    }
}
