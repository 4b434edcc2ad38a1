//! Turns an input into events. All of a run's policy is here, in `limits` and in `retry`.

use kiroku_schemas::events::{
    ContextSet, EffectClass, Ending, FailureClass, Finish, ModelFailed, ModelReplied,
    ModelRequested, ModelSelected, NoFacts, Recovered, RequestDigest, RunCreated, RunEvent, Stop,
    StopReason, ToolDispatched, ToolFinished, ToolOutcome, ToolOutput, ToolsOffered, Workspace,
};
use kiroku_schemas::text::count;
use kiroku_schemas::{CallId, NodeId, Version};

use crate::input::{Completion, Input, Moment, Opening, Selection, ToolReport, Verdict};
use crate::state::{Batch, CallState, Phase, Run, Turn};
use crate::{limits, retry};

/// Takeovers without progress after which the run itself is suspected of killing its nodes.
const MAX_RECOVERIES: u32 = 5;

const OUTCOME_UNKNOWN: &str = "Outcome unknown: Kiroku was restarted during this call, which may or \
    may not have taken effect. Check before you repeat it.";
const CUT_OFF: &str = "Not run: your reply reached its output limit before this call's arguments \
    were complete. Send the call again, in smaller parts if it is large.";

/// Why an input does not fit the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its content has been erased")]
    Erased,
    #[error("its last turn has not ended")]
    TurnOpen,
    #[error("it was not waiting for that")]
    Unexpected,
}

pub fn decide(run: &Run, input: Input, moment: Moment) -> Result<Vec<RunEvent>, Refusal> {
    if run.erased {
        return Err(Refusal::Erased);
    }
    match (input, run.open_turn()) {
        (Input::Create(opening), _) if run.version == Version(0) => Ok(create(opening)),
        (Input::Equip(selection), _) => Ok(equip(run, selection)),
        (Input::Prompt { .. }, Some(_)) => Err(Refusal::TurnOpen),
        (Input::Prompt { text, turn }, None) if run.model.is_some() => {
            Ok(vec![RunEvent::TurnStarted { facts: turn, content: Some(text.into()) }])
        }
        (Input::Cancel, Some(turn)) if !turn.cancelling => {
            Ok(vec![RunEvent::Cancelling { facts: NoFacts {} }])
        }
        (Input::Unpark, Some(turn)) if turn.parked => {
            Ok(vec![RunEvent::Unparked { facts: NoFacts {} }])
        }
        (Input::Recover(node), Some(turn)) if !turn.parked => Ok(recover(turn, node)),
        (Input::Cancel | Input::Unpark | Input::Recover(_), _) => Ok(vec![]),
        (input, Some(turn)) => within_turn(run, turn, input, moment),
        (_, None) => Err(Refusal::Unexpected),
    }
}

fn within_turn(
    run: &Run,
    turn: &Turn,
    input: Input,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    Ok(match (input, &turn.phase) {
        (Input::Advance, _) => advance(run, turn).ok_or(Refusal::Unexpected)?,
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
        (Input::TimerFired, Phase::BackingOff { .. }) => {
            vec![RunEvent::TimerFired { facts: NoFacts {} }]
        }
        (Input::Checked(verdicts), Phase::Calling(batch)) => dispatch(run, batch, verdicts)?,
        (Input::ToolFinished(call, report), Phase::Calling(batch))
            if matches!(batch.state_of(call), Some(CallState::Dispatched { .. })) =>
        {
            let ToolReport { outcome, exit_status, mut output } = report;
            output.shell = output.shell.filter(|shell| *shell != run.shell);
            let facts = ToolFinished { call, outcome, exit_status };
            vec![RunEvent::ToolFinished { facts, content: Some(output) }]
        }
        _ => return Err(Refusal::Unexpected),
    })
}

fn create(Opening { parent, workspace, template, context }: Opening) -> Vec<RunEvent> {
    vec![
        RunEvent::RunCreated {
            facts: RunCreated { parent },
            content: Some(Workspace { workspace }),
        },
        RunEvent::ContextSet { facts: ContextSet { template }, content: Some(context) },
    ]
}

fn equip(run: &Run, Selection { model, renderer, tools }: Selection) -> Vec<RunEvent> {
    let mut events = vec![];
    if run.tools != Some(tools) {
        events.push(RunEvent::ToolsOffered { facts: ToolsOffered { tools } });
    }
    if run.model.as_deref() != Some(&model) || run.renderer != renderer {
        let facts = ModelSelected { api: model.api, renderer };
        events.push(RunEvent::ModelSelected { facts, content: Some(model) });
    }
    events
}

/// Closes the intents that cannot be taken up again. The others stay pending.
fn recover(turn: &Turn, node: NodeId) -> Vec<RunEvent> {
    let mut events = vec![RunEvent::Recovered { facts: Recovered { node } }];
    match &turn.phase {
        Phase::Asking { .. } => events.push(interrupted("Kiroku was restarted during the call")),
        Phase::Calling(batch) => events.extend(
            batch
                .dispatched()
                .filter(|(_, effect)| *effect == EffectClass::Once)
                .map(|(call, _)| close(call, ToolOutcome::Unknown, OUTCOME_UNKNOWN)),
        ),
        // A run that was only sleeping did not kill its node.
        Phase::BackingOff { .. } => return vec![],
        _ => {}
    }
    if turn.recoveries >= MAX_RECOVERIES && !turn.cancelling {
        events.push(RunEvent::Parked { facts: NoFacts {} });
    }
    events
}

/// Starts the next calls in order: a row of read-only ones together, any other alone.
fn dispatch(
    run: &Run,
    batch: &Batch,
    verdicts: Vec<(CallId, Verdict)>,
) -> Result<Vec<RunEvent>, Refusal> {
    let last = batch.waiting().last();
    let mut events = vec![];
    let mut reading = false;
    for ((call, verdict), next) in verdicts.into_iter().zip(batch.waiting()) {
        let wanted = run.call(call).filter(|_| call == next).ok_or(Refusal::Unexpected)?;
        // No arguments mean `{}` only when the model had the room to write some.
        let cut_off = batch.finish != Finish::Complete
            && Some(call) == last
            && (wanted.arguments.trim().is_empty() || matches!(verdict, Verdict::Invalid(_)));
        match verdict {
            _ if cut_off => events.push(close(call, ToolOutcome::Rejected, CUT_OFF)),
            Verdict::Invalid(advice) => events.push(close(call, ToolOutcome::Rejected, advice)),
            Verdict::Valid(effect) if reading && effect != EffectClass::ReadOnly => break,
            Verdict::Valid(effect) => {
                let facts = ToolDispatched { call, tool: wanted.name.clone(), effect };
                events.push(RunEvent::ToolDispatched { facts });
                if effect != EffectClass::ReadOnly {
                    break;
                }
                reading = true;
            }
        }
    }
    Ok(events)
}

/// The moves that need nothing from outside: closing what is open, wrapping up, and ending.
fn advance(run: &Run, turn: &Turn) -> Option<Vec<RunEvent>> {
    let event = match (&turn.phase, turn.wrapping_up) {
        (Phase::Calling(batch), _) if turn.cancelling || turn.wrapping_up.is_some() => {
            let why = if turn.cancelling { "the turn was cancelled" } else { "the tools are off" };
            let skip = |call| close(call, ToolOutcome::Cancelled, format!("Not run: {why}."));
            return Some(batch.waiting().map(skip).collect());
        }
        (Phase::Asking { .. }, _) if turn.cancelling => interrupted("the turn was cancelled"),
        _ if turn.cancelling => end(StopReason::Cancelled, None),
        (Phase::Ready | Phase::Replied(_) | Phase::GaveUp { .. }, Some(reason)) => {
            end_at_limit(reason, turn)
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

fn close(call: CallId, outcome: ToolOutcome, text: impl Into<String>) -> RunEvent {
    RunEvent::ToolFinished {
        facts: ToolFinished { call, outcome, exit_status: None },
        content: Some(ToolOutput { text: text.into(), shell: None }),
    }
}

fn interrupted(why: &str) -> RunEvent {
    let facts = ModelFailed { class: FailureClass::Interrupted, retry_at: None };
    RunEvent::ModelFailed { facts, content: Some(why.into()) }
}

fn end(reason: StopReason, error: Option<String>) -> RunEvent {
    RunEvent::TurnEnded { facts: Stop { reason }, content: Some(Ending { error }) }
}

fn end_at_limit(reason: StopReason, turn: &Turn) -> RunEvent {
    end(reason, Some(limits::explain(reason, turn)))
}
