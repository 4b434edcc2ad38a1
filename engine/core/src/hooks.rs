//! When plugins' hooks are due, and what their recorded verdicts mean.

use kiroku_schemas::CallId;
use kiroku_schemas::events::{HookPoint, HookRuling, HooksRan};
use kiroku_schemas::transcript::Entry;

use crate::state::{HookOccasion, Judgement, Phase, Run};

pub(crate) fn fall_due(run: &mut Run, point: HookPoint, call: Option<CallId>) {
    if run.turn.as_ref().is_some_and(|turn| turn.setup.hooks.contains(&point)) {
        run.hooks_due.push_back(HookOccasion { point, call });
    }
}

pub(crate) fn ran(
    run: &mut Run,
    HooksRan { point, call, verdicts }: HooksRan,
    reasons: Vec<String>,
) {
    run.hooks_due.retain(|due| *due != HookOccasion { point, call });
    let reasons = reasons.into_iter().chain(std::iter::repeat(String::new()));
    let judgements = verdicts.into_iter().zip(reasons);
    let Some(call) = call else { return };
    if point == HookPoint::BeforeTool {
        if let Some(Phase::Calling(batch)) = run.turn.as_mut().map(|turn| &mut turn.phase) {
            batch.judgements.insert(call, judgements.collect());
        }
    } else if let Some(index) = run.place_in_last_step(call)
        && let Some(Entry::Step(step)) = run.transcript.last_mut()
        && let Some(Some(result)) = step.results.get_mut(index)
    {
        // No request has held the result yet, since hooks that are due come first.
        for (verdict, note) in judgements {
            if verdict.ruling != HookRuling::Failed && !note.is_empty() {
                result.text.push_str(&format!("\n[The plugin {} notes: {note}]", verdict.plugin));
            }
        }
    }
}

/// What the model is told of a call that a hook refuses.
pub(crate) fn refusal(judgements: &[Judgement]) -> Option<String> {
    let (verdict, reason) = judgements.iter().find(|(it, _)| it.ruling == HookRuling::Deny)?;
    let told = format!("Not run: the user's plugin {} refuses it. {reason}", verdict.plugin);
    Some(told.trim_end().to_owned())
}

/// Each hook that asks, in words that serve as a rule's name.
pub(crate) fn asking(judgements: &[Judgement]) -> impl Iterator<Item = String> {
    let asking = judgements.iter().filter(|(verdict, _)| verdict.ruling == HookRuling::Ask);
    asking.map(|(verdict, reason)| match reason.as_str() {
        "" => format!("plugin {}", verdict.plugin),
        reason => format!("plugin {}: {reason}", verdict.plugin),
    })
}
