//! What a model is told of where it is. The system prompt has it first. That never changes, so that the
//! provider's cache holds, and later turns bring their news after their prompt.

use kiroku_schemas::events::{NoFacts, RunEvent};
use kiroku_schemas::transcript::Entry;

use crate::state::{Run, Turn};

pub(crate) fn tell(run: &Run, turn: &Turn, environment: &str) -> Option<RunEvent> {
    let is_known = match &run.environment {
        Some(note) => note.contains(environment),
        None => run.context.sections.iter().any(|it| it.text.contains(environment)),
    };
    (!is_known && turn.has_prompt).then(|| RunEvent::EnvironmentChanged {
        facts: NoFacts {},
        content: Some(format!("[The environment from here on:\n{environment}]").into()),
    })
}

/// It follows the newest prompt.
pub(crate) fn add_note(run: &mut Run, note: &str) {
    if let Some(Entry::User(prompt)) = run.transcript.last_mut() {
        prompt.note =
            Some(prompt.note.take().map_or(note.to_owned(), |it| format!("{it}\n{note}")));
    }
}

pub(crate) fn changed(run: &mut Run, note: String) {
    add_note(run, &note);
    run.environment = Some(note);
}
