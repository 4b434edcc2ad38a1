//! Replies that have come whole and are no answer: empty, withheld or cut short.

use kiroku_schemas::events::{FailureClass, Finish, NoFacts, Purpose, RunEvent};
use kiroku_schemas::text::clip;
use kiroku_schemas::transcript::{Entry, Reply};

use super::remedies::has_alternative;
use crate::Completion;
use crate::input::Failure;
use crate::state::{Run, Turn};

/// A summary that has reached the limit on output before this cannot stand for a conversation.
const MIN_CUT_SUMMARY_BYTES: usize = 4000;
const MAX_REFUSAL_BYTES: usize = 2000;

const NUDGE: &str =
    "[Your reply was empty. If the task is not done, go on with it. If it is, give your answer.]";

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

/// After tool results a model may hold that all is said, and would hold so again if asked again.
fn may_be_empty(run: &Run, turn: &Turn) -> bool {
    run.last_step().is_some_and(|step| !step.results.is_empty())
        || matches!(entries(run, turn), [.., Entry::Step(step), Entry::User(_)] if step.reply.is_empty())
}

/// Asks the model to go on, if it has met tool results with an empty reply.
pub(crate) fn nudge(run: &Run, turn: &Turn) -> Option<RunEvent> {
    let [.., Entry::Step(_), Entry::Step(last)] = run.transcript.as_slice() else { return None };
    (last.reply.is_empty() && turn.steps < turn.setup.limits.steps)
        .then(|| RunEvent::AnswerRefused { facts: NoFacts {}, content: Some(NUDGE.into()) })
}

pub(crate) fn withheld(reply: Option<&Reply>) -> String {
    let what = "the provider's content filter withheld the rest of the answer";
    match reply.filter(|it| !it.refusal.is_empty()) {
        Some(reply) => format!("{what} ({})", clip(&reply.refusal, MAX_REFUSAL_BYTES)),
        None => what.to_owned(),
    }
}
