//! What a run has met of skills and memories, and what of it has been reviewed.

use kiroku_schemas::events::{Encounter, Rating, Root, Sighting, StopReason};
use kiroku_schemas::settings::Learning;
use kiroku_schemas::{CallId, LessonId, RunId, Timestamp};

use crate::state::Run;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Experience {
    /// Each with when it was first so met.
    pub sightings: Vec<(Sighting, Timestamp)>,
    pub reviews: Vec<RunId>,
    pub rating: Option<Rating>,
    /// How far the run had come at its last review.
    pub reviewed_entries: usize,
    reviewed_calls: CallId,
    reviewed_turns: u32,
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

pub(crate) fn review_started(run: &mut Run, review: RunId) {
    let experience = &mut run.experience;
    experience.reviews.push(review);
    (experience.reviewed_entries, experience.reviewed_calls, experience.reviewed_turns) =
        (run.transcript.len(), run.last_call, run.turns);
}

impl Run {
    /// Whether the turn that has just ended leaves enough to learn from. A subagent's work is its parent's.
    pub fn deserves_review(&self, settings: &Learning) -> bool {
        use StopReason::{Answered, OutOfSteps, Stuck, VerifyFailed};
        let Experience { reviewed_calls, reviewed_turns, .. } = self.experience;
        let (calls, turns) = (
            self.last_call.0.saturating_sub(reviewed_calls.0),
            self.turns.saturating_sub(reviewed_turns),
        );
        settings.review
            && matches!(self.stop_reason(), Some(Answered | OutOfSteps | Stuck | VerifyFailed))
            && self.origin.lineage.is_none()
            && self.is_conversation()
            && turns > 0
            && (calls >= settings.review_calls || turns >= settings.review_turns)
    }

    pub fn is_review(&self) -> bool {
        self.origin.review_of.is_some()
    }

    pub fn is_subagent(&self) -> bool {
        self.origin.lineage.is_some() && !self.is_review() && self.origin.step.is_none()
    }

    pub fn is_conversation(&self) -> bool {
        !self.is_direct_call && self.flow.is_none()
    }
}
