//! What a workflow makes of a child run's end.

use kiroku_core::{CallEnd, Run, StepReport};
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::events::{ChildSummary, Reader, StepResult, StopReason, ToolOutcome};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::StepOutcome;
use serde_json::Value;

use crate::workflow::parse_answer;

pub(super) const MAX_OUTPUT_BYTES: usize = 1 << 20;

const UNKNOWN: &str = "it may or may not have taken effect; see for yourself before you retry it";

pub(super) fn of(id: RunId, run: &Run) -> StepReport {
    let (turn, answer) = (run.turn.as_ref(), run.answer().unwrap_or_default());
    let call = turn.and_then(|turn| turn.call_end.as_ref());
    let exit_status = call.and_then(|it| it.exit_status);
    // A call that has worked stands, though a cancel came before its turn could end.
    let outcome = match (call.map(|CallEnd { outcome, .. }| *outcome), run.status()) {
        (Some(ToolOutcome::Ok), _)
            if run.reader() == Reader::Check
                && (exit_status == Some(1) || says_to_sleep(answer)) =>
        {
            StepOutcome::Skipped
        }
        (Some(ToolOutcome::Ok), _) | (_, RunStatus::Completed) => StepOutcome::Completed,
        (_, status) if !status.is_finished() || run.has_unknown_outcome() => StepOutcome::Unknown,
        (Some(ToolOutcome::TimedOut), _) => StepOutcome::TimedOut,
        (Some(ToolOutcome::Denied), _) => StepOutcome::Denied,
        (Some(ToolOutcome::Expired), _) => StepOutcome::Expired,
        _ if run.stop_reason() == Some(StopReason::Denied) => StepOutcome::Denied,
        _ if run.stop_reason() == Some(StopReason::Skipped) => StepOutcome::Skipped,
        _ if run.stop_reason() == Some(StopReason::TimedOut) => StepOutcome::TimedOut,
        (_, RunStatus::Cancelled) => StepOutcome::Cancelled,
        _ => StepOutcome::Failed,
    };
    let data = turn.and_then(|turn| turn.schema.as_ref()).and_then(|_| parse_answer(answer).ok());
    let output = match outcome {
        StepOutcome::Completed if let Some(data) = data => data,
        _ if outcome == StepOutcome::Completed
            || (exit_status.is_some() && outcome != StepOutcome::Skipped) =>
        {
            clip(answer, MAX_OUTPUT_BYTES).into()
        }
        _ => Value::Null,
    };
    let error = if outcome == StepOutcome::Unknown { Some(UNKNOWN) } else { run.error() };
    let mut usage = run.usage;
    usage += run.children_usage;
    StepReport {
        outcome,
        child: ChildSummary {
            run: id,
            exit_status,
            untrusted: run.has_read_untrusted,
            verified: run.verified(),
            charged: run.charge(),
            usage,
        },
        result: StepResult { output, error: error.map(str::to_owned) },
        signals: run.flow.as_ref().map(|it| it.taken_signals.clone()).unwrap_or_default(),
    }
}

/// As the scripts that were written for Hermes Agent say that there is nothing to do.
fn says_to_sleep(output: &str) -> bool {
    let last = output.lines().last().and_then(|line| serde_json::from_str::<Value>(line).ok());
    last.is_some_and(|it| it.get("wakeAgent") == Some(&Value::Bool(false)))
}
