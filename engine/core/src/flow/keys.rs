//! Concurrency keys. A run has its key for as long as its own state says so, so no end can leave one taken.

use kiroku_schemas::events::{Ending, KeyAwaited, MessagesDropped, NoFacts, RunEvent, StopReason};
use kiroku_schemas::workflow::{Concurrency, KeyOverlap};
use kiroku_schemas::{RunId, Timestamp};

use crate::input::Line;
use crate::state::{KeyState, Run};

impl Run {
    /// Of a run that has not finished.
    pub fn concurrency_key(&self) -> Option<(&str, &Concurrency, KeyState)> {
        let flow = self.flow.as_ref().filter(|_| !self.erased && !self.status().is_finished())?;
        Some((
            flow.launch.concurrency_key.as_deref()?,
            flow.launch.definition.workflow.concurrency.as_ref()?,
            flow.key,
        ))
    }

    pub fn lacks_its_key(&self) -> bool {
        self.concurrency_key().is_some_and(|(.., state)| state != KeyState::Held)
    }

    pub(crate) fn end_of_debounce(&self) -> Option<Timestamp> {
        let (_, rules, _) =
            self.concurrency_key().filter(|(.., state)| *state == KeyState::Wanted)?;
        Some(self.created_at.plus(rules.debounce?.0))
    }

    /// Those that it takes the key from, now that it waits.
    pub fn runs_to_replace<'a>(&self, Line { holders, .. }: &'a Line) -> &'a [RunId] {
        let rules = self
            .concurrency_key()
            .map(|(_, rules, _)| rules)
            .filter(|it| it.overlap == KeyOverlap::Replace);
        let surplus =
            rules.map_or(0, |it| (holders.len() + 1).saturating_sub(it.limit.get() as usize));
        holders.get(..surplus).unwrap_or_default()
    }
}

/// `None` while it can only go on waiting.
pub(crate) fn ask_for_key(run: &Run, Line { holders, earlier, later }: Line) -> Option<RunEvent> {
    let (_, rules, state) = run.concurrency_key().filter(|_| run.lacks_its_key())?;
    let (limit, behind) =
        (rules.limit.get() as usize, holders.iter().chain(&earlier).next().copied());
    let skip = |why: String| RunEvent::MessagesDropped {
        facts: MessagesDropped { reason: StopReason::Skipped, count: run.queue.len() },
        content: Some(Ending { error: Some(why), answer: None }),
    };
    let successor = match rules.overlap {
        _ if rules.debounce.is_some() => later.first(),
        KeyOverlap::Replace => later.get(limit - 1),
        KeyOverlap::Queue | KeyOverlap::Skip => None,
    };
    if let Some(newer) = successor {
        Some(skip(format!(
            "it was skipped for the newer run {}, which has the same concurrency key",
            newer.short()
        )))
    } else if holders.len() + earlier.len() < limit {
        Some(RunEvent::KeyTaken { facts: NoFacts {} })
    } else if rules.overlap == KeyOverlap::Skip {
        Some(skip(format!("it was skipped, since run {} has its concurrency key", behind?.short())))
    } else {
        (state == KeyState::Wanted).then_some(RunEvent::KeyAwaited { facts: KeyAwaited { behind } })
    }
}

pub(crate) fn set_key(run: &mut Run, state: KeyState) {
    run.flow.iter_mut().for_each(|flow| flow.key = state);
}
