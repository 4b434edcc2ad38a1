//! Turns an input into events. A run's policy is here, and in the modules that this calls.

use kiroku_schemas::Version;
use kiroku_schemas::events::{
    ContextSet, Ending, Finish, HooksRan, MessageMode, MessageQueued, MessagesDropped, ModelFailed,
    ModelReplied, ModelRequested, ModelSelected, NoFacts, Prompt, Reasons, RequestDigest, RunEvent,
    RunPlaced, Stop, StopReason, ToolFinished,
};
use kiroku_schemas::text::count;

use crate::calls;
use crate::input::{Completion, Input, Moment, Selection, ToolReport};
use crate::pending::can_steer;
use crate::recovery::{self, interrupted};
use crate::sandbox::Upheaval;
use crate::state::{CallState, Gist, Phase, Run, Turn};
use crate::{Occasion, limits, retry, sandbox};

/// Messages that may wait for one run.
const MAX_QUEUED_MESSAGES: usize = 100;

/// Why an input does not fit the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its content has been erased")]
    Erased,
    #[error("it already has {MAX_QUEUED_MESSAGES} messages waiting")]
    QueueFull,
    #[error("that idempotency key has been used for a different request; use a new key")]
    KeyReused,
    #[error("that call is not waiting for an answer; it may have been answered, or have expired")]
    NotAsked,
    #[error("that is a question, so the answer needs its text")]
    NoText,
    #[error("it was not waiting for that")]
    Unexpected,
}

pub fn decide(run: &Run, input: Input, moment: Moment) -> Result<Vec<RunEvent>, Refusal> {
    if run.erased {
        return Err(Refusal::Erased);
    }
    let none = NoFacts {};
    Ok(match (input, run.open_turn()) {
        (Input::Create(facts), _) if run.version == Version(0) => {
            vec![RunEvent::RunCreated { facts }]
        }
        (Input::Place(_, placement), _) if run.placement.as_ref() == Some(&placement) => vec![],
        (Input::Place(machine, placement), _) => {
            vec![RunEvent::RunPlaced { facts: RunPlaced { machine }, content: Some(placement) }]
        }
        (Input::Brief { .. }, _) if run.template.is_some() => vec![],
        (Input::Brief { template, context }, _) => {
            vec![RunEvent::ContextSet { facts: ContextSet { template }, content: Some(context) }]
        }
        (Input::Equip(selection), _) => equip(run, selection).into_iter().collect(),
        (Input::Offer(offer), _)
            if (run.tools, &run.missing_toolsets) == (Some(offer.tools), &offer.missing) =>
        {
            vec![]
        }
        (Input::Offer(facts), _) => vec![RunEvent::ToolsOffered { facts }],
        (Input::HooksRan(Occasion { point, call }, judgements), _) => {
            let (verdicts, reasons) = judgements.into_iter().unzip();
            vec![RunEvent::HooksRan {
                facts: HooksRan { point, call, verdicts },
                content: Some(Reasons { reasons }),
            }]
        }

        (Input::Message(facts, prompt), _) => receive(run, facts, prompt)?,
        (Input::Answer(call, answer), _) => calls::answer(run, call, answer, moment)?,
        (Input::Cancel, _) => {
            let dropped =
                (!run.queue.is_empty()).then(|| drop_messages(run, StopReason::Cancelled, None));
            dropped.into_iter().chain(cancel_turn(run)).collect()
        }
        (Input::Unpark, Some(turn)) if turn.parked => vec![RunEvent::Unparked { facts: none }],

        (Input::Recover(successor), Some(turn)) if !turn.parked => {
            recovery::recover(run, turn, successor, moment)
        }
        (Input::HandOver, Some(turn)) => recovery::hand_over(turn),
        (Input::Park(why), Some(turn)) if !turn.parked => vec![recovery::park(why)],
        (Input::Unpark | Input::Recover(_) | Input::HandOver | Input::Park(_), _) => vec![],

        (Input::Begin(facts), None) if !run.queue.is_empty() && run.model.is_some() => {
            vec![RunEvent::TurnStarted { facts }]
        }
        (Input::SandboxClosed, None) => vec![RunEvent::SandboxClosed { facts: none }],
        (Input::Drop { reason, error }, None) => vec![drop_messages(run, reason, Some(error))],
        (input, Some(turn)) => within_turn(run, turn, input, moment)?,
        (_, None) => return Err(Refusal::Unexpected),
    })
}

fn within_turn(
    run: &Run,
    turn: &Turn,
    input: Input,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    Ok(match (input, &turn.phase) {
        (Input::Advance, _) => advance(run, turn).ok_or(Refusal::Unexpected)?,
        (Input::SandboxOpened(opened, stake), Phase::Opening | Phase::Calling(_)) => {
            sandbox::open(run, turn, opened, stake)
        }
        (Input::SetupFailed(why), Phase::Opening | Phase::Ready) => {
            vec![end(StopReason::SetupFailed, Some(why))]
        }
        (Input::Rendered { tokens, .. }, Phase::Ready)
            if turn.tokens.saturating_add(tokens) > turn.setup.limits.tokens =>
        {
            vec![end_at_limit(turn.wrapping_up.unwrap_or(StopReason::OutOfTokens), turn)]
        }
        (Input::Rendered { purpose, digest, tokens }, Phase::Ready) => {
            vec![RunEvent::ModelRequested {
                facts: ModelRequested { purpose, reserved_tokens: tokens },
                content: Some(RequestDigest { digest }),
            }]
        }
        (Input::ModelReplied(Completion { reply, finish, usage }), Phase::Asking { .. }) => {
            let calls = u32::try_from(reply.calls.len()).map_err(|_| Refusal::Unexpected)?;
            let facts = ModelReplied { finish, usage, first_call: run.last_call.plus(1), calls };
            vec![RunEvent::ModelReplied { facts, content: Some(reply) }]
        }
        (Input::ModelFailed(failure), Phase::Asking { .. }) => {
            let retry_at = retry::retry_at(turn, &failure, moment);
            let facts = ModelFailed { class: failure.class, retry_at };
            vec![RunEvent::ModelFailed { facts, content: Some(failure.message.into()) }]
        }
        (Input::Abandon, Phase::Calling(batch)) if turn.cancelling => recovery::abandon(batch),
        (Input::TimerFired, Phase::BackingOff { .. }) => {
            vec![RunEvent::TimerFired { facts: NoFacts {} }]
        }
        (Input::Checked(verdicts, rules), Phase::Calling(batch)) => {
            calls::dispatch(run, batch, verdicts, &rules, moment)?
        }
        (Input::ToolAsked(call, question, continuation, rules), Phase::Calling(_)) => {
            calls::suspend(run, call, (question, continuation), &rules, moment)?
        }
        (Input::ToolFinished(call, report), Phase::Calling(batch))
            if matches!(batch.state_of(call), Some(CallState::Dispatched { .. })) =>
        {
            let ToolReport { outcome, exit_status, mut output } = report;
            output.shell = output.shell.filter(|shell| *shell != run.shell);
            output.text.insert_str(0, &run.untold.map(Upheaval::notice).unwrap_or_default());
            let facts = ToolFinished { call, outcome, exit_status };
            vec![RunEvent::ToolFinished { facts, content: Some(output) }]
        }
        _ => return Err(Refusal::Unexpected),
    })
}

fn receive(run: &Run, facts: MessageQueued, prompt: Prompt) -> Result<Vec<RunEvent>, Refusal> {
    if let Some(earlier) = facts.key.and_then(|key| run.message_keys.get(&key)) {
        let is_same = *earlier == Gist::of(&facts, &prompt);
        return if is_same { Ok(vec![]) } else { Err(Refusal::KeyReused) };
    } else if run.queue.len() >= MAX_QUEUED_MESSAGES {
        return Err(Refusal::QueueFull);
    }
    let cancelling = cancel_turn(run).filter(|_| facts.mode == MessageMode::Interrupt);
    Ok([RunEvent::MessageQueued { facts, content: Some(prompt) }]
        .into_iter()
        .chain(cancelling)
        .collect())
}

fn cancel_turn(run: &Run) -> Option<RunEvent> {
    run.open_turn()
        .filter(|turn| !turn.cancelling)
        .map(|_| RunEvent::Cancelling { facts: NoFacts {} })
}

fn drop_messages(run: &Run, reason: StopReason, error: Option<String>) -> RunEvent {
    // The messages behind one that cannot be set up may name another model or executor.
    let count = if reason == StopReason::SetupFailed { 1 } else { run.queue.len() };
    RunEvent::MessagesDropped {
        facts: MessagesDropped { reason, count },
        content: Some(Ending { error }),
    }
}

fn equip(run: &Run, Selection { model, renderer }: Selection) -> Option<RunEvent> {
    let facts = ModelSelected { api: model.api, renderer };
    (run.model.as_deref() != Some(&model) || run.renderer != renderer)
        .then_some(RunEvent::ModelSelected { facts, content: Some(model) })
}

/// The moves that need nothing from outside: closing what is open, wrapping up, and ending.
fn advance(run: &Run, turn: &Turn) -> Option<Vec<RunEvent>> {
    let event = match (&turn.phase, turn.wrapping_up) {
        (Phase::Calling(batch), _) if turn.cancelling || turn.wrapping_up.is_some() => {
            let why = if turn.cancelling { "the turn was cancelled" } else { "the tools are off" };
            return Some(batch.waiting().map(|call| calls::skip(batch, call, why)).collect());
        }
        (Phase::Asking { .. }, _) if turn.cancelling => interrupted("the turn was cancelled"),
        _ if turn.cancelling => end(StopReason::Cancelled, None),
        (Phase::Ready | Phase::Replied(_) | Phase::GaveUp { .. }, Some(reason)) => {
            end_at_limit(reason, turn)
        }
        (Phase::Ready | Phase::Replied(_), None) if can_steer(run, turn) => {
            RunEvent::TurnSteered { facts: NoFacts {} }
        }
        (Phase::Ready, None) => {
            let reason = limits::reached(run, turn)?;
            let note = limits::wrap_up_note(reason);
            RunEvent::WrappingUp { facts: Stop { reason }, content: Some(note.into()) }
        }
        (Phase::Replied(Finish::Complete), None) => end(StopReason::Answered, None),
        (Phase::Replied(finish), None) => {
            let why = match finish {
                Finish::Filtered => "the provider's content filter withheld the rest of the answer",
                _ => {
                    "the answer was cut off at the model's output limit; ask it to go on, or raise \
                      `max_tokens` in the model's `params`"
                }
            };
            end(StopReason::Incomplete, Some(why.to_owned()))
        }
        (Phase::GaveUp { message }, None) if turn.failures > 1 => {
            let error = format!("gave up after {}: {message}", count(turn.failures, "attempt"));
            end(StopReason::ModelFailed, Some(error))
        }
        (Phase::GaveUp { message }, None) => end(StopReason::ModelFailed, Some(message.clone())),
        _ => return None,
    };
    Some(vec![event])
}

fn end(reason: StopReason, error: Option<String>) -> RunEvent {
    RunEvent::TurnEnded { facts: Stop { reason }, content: Some(Ending { error }) }
}

fn end_at_limit(reason: StopReason, turn: &Turn) -> RunEvent {
    end(reason, Some(limits::explain(reason, turn)))
}
