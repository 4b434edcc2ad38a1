//! Replies that have come whole and are no answer: empty, withheld or cut short.

use kiroku_schemas::events::{FailureClass, Finish, NoFacts, Purpose, RunEvent};
use kiroku_schemas::outcomes::Completion;
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Entry, Reply};

use super::remedies::has_alternative;
use crate::input::Failure;
use crate::state::{Run, Turn};

/// A summary that has reached the limit on output before this cannot stand for a conversation.
const MIN_CUT_SUMMARY_BYTES: usize = 4000;
const MAX_REFUSAL_BYTES: usize = 2000;

const NUDGE: &str =
    "[Your reply was empty. If the task is not done, go on with it. If it is, give your answer.]";

const CALL_AGAIN: &str = "[Your reply was empty. If it had a tool call, that could not be read: make a simpler one, \
    with valid JSON.]";

/// The failure that a reply counts as, if it is not to enter the history.
pub(super) fn unusable(
    run: &Run,
    turn: &Turn,
    purpose: Purpose,
    Completion { reply, finish, usage }: &Completion,
) -> Option<Failure> {
    let is_fragment = *finish == Finish::Filtered
        || (*finish == Finish::Length && reply.text.len() < MIN_CUT_SUMMARY_BYTES);
    let broken = |why: &str, retryable| (FailureClass::Broken, why.to_owned(), retryable);
    let (class, message, retryable) = match purpose {
        Purpose::Compression if is_fragment => broken("the summary was cut off", false),
        _ if !purpose.is_step() && reply.text.trim().is_empty() => {
            broken("the reply had no text", !is_fragment)
        }
        _ if !purpose.is_step() => return None,
        _ if *finish == Finish::Filtered && has_alternative(run, purpose) => {
            (FailureClass::Rejected, withheld(Some(reply)), false)
        }
        _ if *finish == Finish::Complete && reply.is_empty() && !may_be_empty(run, turn) => {
            broken("the reply was empty", true)
        }
        _ => return None,
    };
    let usage = Some(*usage);
    Some(Failure { class, message, retryable, had_begun: true, retry_after: None, usage })
}

fn entries<'a>(run: &'a Run, turn: &Turn) -> &'a [Entry] {
    run.transcript.get(turn.first_entry..).unwrap_or_default()
}

/// Whether an empty reply enters the history, where the same request would only bring another.
fn may_be_empty(run: &Run, turn: &Turn) -> bool {
    match entries(run, turn) {
        // After tool results a model may hold that all is said.
        [.., Entry::Step(step)] => !step.results.is_empty(),
        [.., Entry::Step(step), Entry::User(said)] if step.reply.is_empty() => said.text == NUDGE,
        // Some servers drop a call that they cannot read. The first time, it may be chance.
        _ => {
            turn.model_call(Purpose::Work).failures_so_far.attempts > 0
                && turn.steps.saturating_add(1) < turn.setup.limits.steps
        }
    }
}

/// Asks the model to go on, once, if its reply is empty.
pub(crate) fn nudge(run: &Run, turn: &Turn) -> Option<RunEvent> {
    let [.., before, Entry::Step(last)] = run.transcript.as_slice() else { return None };
    let note = match before {
        Entry::Step(_) => NUDGE,
        Entry::User(said) if said.text == NUDGE => return None,
        Entry::User(_) => CALL_AGAIN,
    };
    (last.reply.is_empty() && turn.steps < turn.setup.limits.steps)
        .then(|| RunEvent::AnswerRefused { facts: NoFacts {}, content: Some(note.into()) })
}

pub(crate) fn withheld(reply: Option<&Reply>) -> String {
    let what = "the provider's content filter withheld the rest of the answer";
    match reply.filter(|it| !it.refusal.is_empty()) {
        Some(reply) => format!("{what} ({})", clip(&reply.refusal, MAX_REFUSAL_BYTES)),
        None => what.to_owned(),
    }
}
