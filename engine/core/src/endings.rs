//! The events with which any rule may end a call or a turn.

use kiroku_schemas::CallId;
use kiroku_schemas::events::{
    Ending, NoFacts, RunEvent, Stop, StopReason, ToolFinished, ToolOutcome, ToolOutput,
};

pub(crate) fn end(reason: StopReason, error: Option<String>) -> RunEvent {
    RunEvent::TurnEnded { facts: Stop { reason }, content: Some(Ending { error, answer: None }) }
}

/// A result for a call that has none of its own.
pub(crate) fn close(call: CallId, outcome: ToolOutcome, text: impl Into<String>) -> RunEvent {
    RunEvent::ToolFinished {
        facts: ToolFinished {
            call,
            outcome,
            exit_status: None,
            untrusted: false,
            lessons: vec![],
            quotes: vec![],
        },
        content: Some(ToolOutput { text: text.into(), ..ToolOutput::default() }),
    }
}

pub(crate) fn park(why: String) -> RunEvent {
    RunEvent::Parked { facts: NoFacts {}, content: Some(why.into()) }
}
