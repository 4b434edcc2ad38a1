//! What a run has met of skills and memories.

use kiroku_schemas::events::{Encounter, Rating, Root, Sighting};
use kiroku_schemas::{CallId, LessonId, RunId, Timestamp};

use super::Run;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Experience {
    /// Each with when it was first so met.
    pub sightings: Vec<(Sighting, Timestamp)>,
    pub reviews: Vec<RunId>,
    pub rating: Option<Rating>,
    /// How far the run had come at its last review.
    pub reviewed_entries: usize,
    pub(crate) reviewed_calls: CallId,
    pub(crate) reviewed_turns: u32,
}

impl Experience {
    pub(crate) fn meet(&mut self, sightings: Vec<Sighting>, time: Timestamp) {
        for sighting in sightings {
            if self.sightings.iter().all(|(known, _)| *known != sighting) {
                self.sightings.push((sighting, time));
            }
        }
    }

    /// The newest revision of it that the run knows of.
    pub fn revision_seen(&self, lesson: &LessonId) -> Option<u32> {
        let seen = self
            .sightings
            .iter()
            .filter(|(it, _)| it.lesson == *lesson && it.root == Root::Profile);
        seen.map(|(it, _)| it.revision).max()
    }

    /// What a fork has of it. Its parent's changes are not its own, and nor is the review of them.
    pub(crate) fn inherited(parent: &Run, reviewed_entries: usize) -> Self {
        let mut own =
            Self { reviewed_entries, reviewed_calls: parent.last_call, ..Self::default() };
        for (sighting, time) in parent.experience.sightings.clone() {
            let how = if sighting.how == Encounter::Used { sighting.how } else { Encounter::Seen };
            own.meet(vec![Sighting { how, ..sighting }], time);
        }
        own
    }

    /// All but those that it has merely seen.
    pub fn dealings(&self) -> impl Iterator<Item = &(Sighting, Timestamp)> {
        self.sightings.iter().filter(|(it, _)| it.how != Encounter::Seen)
    }
}
