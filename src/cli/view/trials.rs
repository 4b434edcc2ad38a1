//! Trials in words.

use kiroku_schemas::text::{count, grouped};
use kiroku_schemas::trials::{Difference, DraftObject, Totals, TrialObject, TrialVerdict};

use super::lessons;
use crate::cli::output::{BAD, DIM, GOOD, NOTICE, paint};

fn difference(what: &str, Difference { mean, likely }: Difference, scale: f64) -> String {
    let [mean, low, high] = [mean, likely.map_or(0.0, |it| it[0]), likely.map_or(0.0, |it| it[1])]
        .map(|it| (it * scale * 10.0).round() / 10.0);
    format!(
        "{mean:+} {what}{}",
        likely.map(|_| format!(" ({low:+} to {high:+})")).unwrap_or_default()
    )
}

/// On one line.
pub(super) fn verdict(trial: &TrialObject) -> String {
    let (style, words) = match trial.verdict {
        TrialVerdict::Helps => (GOOD, "it helps"),
        TrialVerdict::Harms => (BAD, "it does harm"),
        TrialVerdict::Unclear => (NOTICE, "no clear difference"),
    };
    let other = if trial.facts.against == 0 {
        "without it".to_owned()
    } else {
        format!("with revision {}", trial.facts.against)
    };
    format!(
        "{}: {} of {} succeeded, and {} {other}",
        paint(style, words),
        trial.with.succeeded,
        count(trial.with.runs, "task"),
        trial.without.succeeded
    )
}

pub(in crate::cli) fn trial(trial: &TrialObject) -> String {
    let row = |name: &str, Totals { runs, succeeded, steps, tokens }| {
        [name.to_owned(), format!("{succeeded} of {runs}"), grouped(steps), grouped(tokens)]
            .map(|it| (anstyle::Style::new(), it))
    };
    let rows = [row("with", trial.with), row("without", trial.without)];
    let each = trial.difference;
    let lines = [
        format!("revision {} of {}: {}", trial.facts.revision, trial.skill, verdict(trial)),
        super::table(["", "SUCCEEDED", "STEPS", "TOKENS"], rows, &["STEPS", "TOKENS"]),
        format!(
            "for each task: {}, {}, {}",
            difference("points of success", each.success, 100.0),
            difference("steps", each.steps, 1.0),
            difference("tokens", each.tokens, 1.0)
        ),
        paint(DIM, "In brackets is where each lies, at 95%. A verdict takes at least 4 tasks."),
    ];
    let short = trial
        .facts
        .cut_short
        .then(|| paint(NOTICE, "The budget has not reached for all tasks; --tokens raises it."));
    lines.into_iter().chain(short).collect::<Vec<_>>().join("\n")
}

pub(in crate::cli) fn draft(draft: &DraftObject) -> String {
    let Some(tried) = &draft.trial else { return "the model has written nothing new".to_owned() };
    let fate = match &draft.proposal {
        Some(id) => {
            paint(NOTICE, format!("it has won, and waits for you: `kiroku proposals show {id}`"))
        }
        None if draft.kept => {
            paint(GOOD, format!("it is kept; `kiroku skills revert {}` takes it back", tried.skill))
        }
        None => "it has not won, and is dropped".to_owned(),
    };
    format!("{}{}\n{fate}\n", lessons::diff(&draft.diff), trial(tried))
}
