//! What a run has met of skills and memories, and what of it has been reviewed.

use kiroku_schemas::RunId;
use kiroku_schemas::events::StopReason;
use kiroku_schemas::settings::Learning;

use crate::state::{Experience, Run};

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
            && self.origin.trial.is_none()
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
