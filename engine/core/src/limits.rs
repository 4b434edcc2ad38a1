//! When a turn has had enough, and the words for it.

use kiroku_schemas::Money;
use kiroku_schemas::events::{Purpose, RunEvent, StopReason, ToolOutcome};
use kiroku_schemas::text::{count, grouped};
use kiroku_schemas::transcript::{Entry, Step};

use crate::endings::end;
use crate::state::{Run, Turn};

/// Replies in a row whose every call was rejected.
const MAX_INVALID_REPLIES: usize = 6;

/// The longest cycle of steps that is noticed.
const MAX_CYCLE: usize = 4;

/// The limit, if any, that keeps the turn from another step with tools.
pub(crate) fn reached(run: &Run, turn: &Turn) -> Option<StopReason> {
    let entries = run.transcript.get(turn.first_entry..).unwrap_or_default();
    let repeats = usize::try_from(turn.setup.limits.repeats).unwrap_or(usize::MAX);
    if turn.steps >= turn.setup.limits.steps {
        Some(StopReason::OutOfSteps)
    } else if keeps_failing(entries) || (repeats > 0 && cycles(entries, repeats.max(2))) {
        Some(StopReason::Stuck)
    } else {
        None
    }
}

fn newest_steps(entries: &[Entry]) -> impl Iterator<Item = &Step> {
    entries.iter().rev().map_while(|entry| match entry {
        Entry::Step(step) => Some(step),
        Entry::User(_) => None,
    })
}

fn keeps_failing(entries: &[Entry]) -> bool {
    let invalid =
        |step: &&Step| step.results.iter().flatten().all(|it| it.outcome == ToolOutcome::Rejected);
    newest_steps(entries).take_while(invalid).nth(MAX_INVALID_REPLIES - 1).is_some()
}

/// Whether the newest steps are one short sequence, `repeats` times over.
fn cycles(entries: &[Entry], repeats: usize) -> bool {
    (1..=MAX_CYCLE).any(|period| {
        let pairs = newest_steps(entries).zip(newest_steps(entries).skip(period));
        let needed = period.saturating_mul(repeats - 1);
        pairs.take_while(|(newer, older)| alike(newer, older)).nth(needed - 1).is_some()
    })
}

fn alike(one: &Step, other: &Step) -> bool {
    fn calls(step: &Step) -> impl Iterator<Item = (&str, &str)> {
        step.reply.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str()))
    }
    calls(one).eq(calls(other)) && one.results == other.results
}

/// What the model is told before its last call.
pub(crate) fn wrap_up_note(reason: StopReason) -> String {
    let cause = match reason {
        StopReason::Stuck => "Your recent tool calls have made no progress",
        _ => "This turn has used all of its steps",
    };
    format!(
        "[{cause}, so the tools are off until the next message. Sum up what is done and what remains.]"
    )
}

/// Ends a turn that has reached a limit on its steps.
pub(crate) fn end_at(reason: StopReason, turn: &Turn) -> RunEvent {
    let why = match reason {
        StopReason::Stuck => "stopped in a loop: the model kept making invalid calls, or the same \
             calls with the same results; `budget.repeats` limits the latter"
            .to_owned(),
        _ => format!(
            "out of steps: this turn has used its {}; `--max-steps` or `budget.steps` sets the limit",
            count(turn.setup.limits.steps, "step"),
        ),
    };
    end(reason, Some(why))
}

/// The budget that a call of this size would overdraw, if any, and what the user is told.
pub(crate) fn overdrawn(
    run: &Run,
    turn: &Turn,
    tokens: u64,
    purpose: Purpose,
    cost: Money,
) -> Option<(StopReason, String)> {
    let limits = turn.setup.limits;
    if turn.tokens.saturating_add(tokens) > limits.tokens {
        let why = format!(
            "out of tokens: this turn has used {} of its {}, and the next call would not fit; \
             `budget.tokens` sets the limit",
            grouped(turn.tokens),
            count(limits.tokens, "token"),
        );
        return Some((StopReason::OutOfTokens, why));
    }
    let model = run.model_for(purpose);
    let spent = model.map_or(run.spent, |model| run.spent_in(model));
    let cap = limits.cost.filter(|cap| spent.plus(cost) > *cap)?;
    let why = format!(
        "out of money: this run has used {spent} of its {}, and the next call may cost {cost}; \
         `budget.cost` sets the limit",
        cap.in_currency(model.and_then(|model| model.currency)),
    );
    Some((StopReason::OutOfMoney, why))
}
