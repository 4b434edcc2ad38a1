//! What a run has met of skills and memories.

use kiroku_schemas::events::{LessonUse, Rating, Root, UseKind};
use kiroku_schemas::{CallId, LessonId, RunId, Timestamp};

use super::Run;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Experience {
    /// Each with when it was first so met.
    pub lesson_uses: Vec<(LessonUse, Timestamp)>,
    pub reviews: Vec<RunId>,
    pub rating: Option<Rating>,
    /// How far the run had come at its last review.
    pub reviewed_entries: usize,
    pub(crate) reviewed_calls: CallId,
    pub(crate) reviewed_turns: u32,
}

impl Experience {
    pub(crate) fn meet(&mut self, lesson_uses: Vec<LessonUse>, time: Timestamp) {
        for lesson_use in lesson_uses {
            if self.lesson_uses.iter().all(|(known, _)| *known != lesson_use) {
                self.lesson_uses.push((lesson_use, time));
            }
        }
    }

    /// The newest revision of it that the run knows of.
    pub fn revision_seen(&self, lesson: &LessonId) -> Option<u32> {
        let seen = self
            .lesson_uses
            .iter()
            .filter(|(it, _)| it.lesson == *lesson && it.root == Root::Profile);
        seen.map(|(it, _)| it.revision).max()
    }

    /// What a fork has of it. Its parent's changes are not its own, and nor is the review of them.
    pub(crate) fn inherited(parent: &Run, reviewed_entries: usize) -> Self {
        let mut own =
            Self { reviewed_entries, reviewed_calls: parent.last_call, ..Self::default() };
        for (lesson_use, time) in parent.experience.lesson_uses.clone() {
            let how = if lesson_use.how == UseKind::Used { lesson_use.how } else { UseKind::Seen };
            own.meet(vec![LessonUse { how, ..lesson_use }], time);
        }
        own
    }

    /// All but those that it has merely seen.
    pub fn used_or_changed(&self) -> impl Iterator<Item = &(LessonUse, Timestamp)> {
        self.lesson_uses.iter().filter(|(it, _)| it.how != UseKind::Seen)
    }
}
