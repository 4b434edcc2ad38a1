//! How a turn's model calls stand, for each purpose.

use std::sync::Arc;

use kiroku_schemas::Timestamp;
use kiroku_schemas::events::{FailureClass, ModelRequested, ModelUnavailable, Purpose};
use kiroku_schemas::model::ModelSpec;

use super::{Mark, Run, Turn};

/// How the calls for one purpose stand in a turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ModelCall {
    pub(crate) stage: Stage,
    /// The place in the chain of the model that is asked.
    pub(crate) rung: usize,
    /// Of the models that were left while throttled, the one that is free first.
    pub(crate) passed_over: Option<(Timestamp, usize)>,
    pub(crate) failures_so_far: Failures,
    pub(crate) outage: Outage,
}

/// What a step has met of outages since the last reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Outage {
    /// Its newest wait.
    pub(crate) waited: Option<ModelUnavailable>,
    /// The failures since then that may pass, with how long they may be waited out.
    pub(crate) of_this_model: Option<(FailureClass, Timestamp)>,
    pub(crate) of_earlier_models: Option<(FailureClass, Timestamp)>,
    /// Of its newest request.
    pub(crate) is_probe: bool,
    /// The outages that this step has been the first to report.
    pub(crate) own: u32,
}

/// What has gone wrong since the last reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Failures {
    pub(crate) attempts: u32,
    /// Of those, the ones with the model that is asked now.
    pub(crate) failures: u32,
    /// Waits for other calls to give back what they have reserved. They are no attempts.
    pub(crate) waits: u32,
    pub(crate) switches: u32,
    pub(crate) overflows: u32,
    /// The size of the request that this model has found too long.
    pub(crate) refused_tokens: Option<u64>,
    pub(crate) has_dropped_signatures: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Due,
    Sent(Mark, ModelRequested),
    Waiting(Timestamp),
    /// Trying again as it is would not help.
    Failed(FailureClass, String),
    /// An adviser has had its say on this step.
    Done,
}

/// A turn's last call goes to the model that has taken its steps.
fn lane(purpose: Purpose) -> Purpose {
    if purpose.is_step() { Purpose::Work } else { purpose }
}

impl Turn {
    pub(crate) fn model_call(&self, purpose: Purpose) -> ModelCall {
        self.model_calls.get(&lane(purpose)).cloned().unwrap_or_default()
    }

    pub(crate) fn model_call_mut(&mut self, purpose: Purpose) -> &mut ModelCall {
        self.model_calls.entry(lane(purpose)).or_default()
    }

    /// The requests that are under way.
    pub(crate) fn sent(&self) -> impl Iterator<Item = (Mark, &ModelRequested)> {
        self.model_calls.values().filter_map(|it| match &it.stage {
            Stage::Sent(at, facts) => Some((*at, facts)),
            _ => None,
        })
    }

    pub(crate) fn sent_for(&self, purpose: Purpose) -> Option<(Mark, &ModelRequested)> {
        self.sent().find(|(_, facts)| facts.purpose == purpose)
    }

    /// When the first of its waits ends.
    pub(crate) fn timer(&self) -> Option<Timestamp> {
        let until =
            |it: &ModelCall| if let Stage::Waiting(until) = it.stage { Some(until) } else { None };
        self.model_calls.values().filter_map(until).min()
    }

    /// Advice is for one step. An adviser that has failed is left out for the rest of the turn.
    pub(crate) fn outdate_advice(&mut self) {
        let done = self.model_calls.values_mut().filter(|it| it.stage == Stage::Done);
        done.for_each(|it| it.stage = Stage::Due);
    }

    pub(crate) fn is_open(&self, purpose: Purpose) -> bool {
        !matches!(self.model_call(purpose).stage, Stage::Failed(..) | Stage::Done)
    }
}

impl Run {
    /// The model that a call for this purpose goes to now.
    pub fn model_for(&self, purpose: Purpose) -> Option<&Arc<ModelSpec>> {
        self.model_set.as_ref()?.chain(purpose).nth(self.rung(purpose))
    }

    /// Whether that is a fallback.
    pub fn has_fallen_back(&self, purpose: Purpose) -> bool {
        self.rung(purpose) > 0
    }

    pub(crate) fn rung(&self, purpose: Purpose) -> usize {
        let model_call = self.turn.as_ref().and_then(|turn| turn.model_calls.get(&lane(purpose)));
        model_call.map_or(0, |it| it.rung)
    }
}
