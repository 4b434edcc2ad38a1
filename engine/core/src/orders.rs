//! Turns that make one call with no model: a client's own, a workflow's, or a command that a person has typed.

use kiroku_schemas::events::{
    CallOrdered, Finish, RunEvent, StopReason, ToolFinished, ToolOutcome, ToolOutput,
};
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Entry, Reply, Step};

use crate::endings::end;
use crate::state::{Batch, CallEnd, Phase, Run, Turn};

const MAX_ERROR_BYTES: usize = 4000;

/// Makes the call, or else ends the turn as the call has ended.
pub(crate) fn advance(run: &Run, turn: &Turn) -> RunEvent {
    let Some(CallEnd { outcome, exit_status, complaint }) = &turn.call_end else {
        let facts = CallOrdered { call: run.last_call.plus(1) };
        return match turn.order.as_ref().filter(|it| it.is_typed) {
            Some(order) => RunEvent::CommandTyped { facts, content: Some(order.call()) },
            None => RunEvent::CallOrdered { facts },
        };
    };
    let why = match (exit_status, complaint) {
        // Whoever has typed it reads its status, and their conversation has not failed.
        _ if *outcome == ToolOutcome::Ok || turn.order.as_ref().is_some_and(|it| it.is_typed) => {
            return end(StopReason::Answered, None);
        }
        (Some(status), Some(complaint)) => format!("exit status {status}: {complaint}"),
        (Some(status), None) => format!("exit status {status}"),
        (None, Some(complaint)) => complaint.clone(),
        (None, None) => {
            clip(turn.answer.as_deref().unwrap_or_default(), MAX_ERROR_BYTES).into_owned()
        }
    };
    end(StopReason::CallFailed, Some(why))
}

/// It stands in the transcript as a reply would, so that all rules for calls hold for it.
pub(crate) fn ordered(run: &mut Run, CallOrdered { call }: CallOrdered) {
    let Some(turn) = &mut run.turn else { return };
    (run.last_call, turn.phase) =
        (call, Phase::Calling(Batch::of(run.version, Finish::Complete, call, 1)));
    turn.first_call = call;
    let Some(order) = &turn.order else { return };
    run.shell
        .variables
        .extend(order.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
    let reply = Reply { calls: vec![order.call()], ..Reply::default() };
    run.transcript.push(Entry::Step(Step {
        model: Default::default(),
        reply,
        results: vec![None],
        advice: vec![],
    }));
}

pub(crate) fn finished(turn: &mut Turn, facts: &ToolFinished, output: Option<&ToolOutput>) {
    if turn.order.is_some() {
        turn.answer = output.map(|it| it.whole.as_ref().unwrap_or(&it.text).clone());
        let complaint = output.and_then(|it| it.complaint.clone());
        turn.call_end =
            Some(CallEnd { outcome: facts.outcome, exit_status: facts.exit_status, complaint });
    }
}
