//! A turn's model calls. Its steps and its side jobs all go the same way: they are held against the
//! budgets, tried again, and passed down a chain of models.

mod fold;
mod outages;
mod remedies;
mod replies;
mod requests;

use kiroku_schemas::events::Purpose;

use crate::state::{Run, Turn};

pub(crate) use self::fold::{failed, fell_back, replied, requested, timer_fired};
pub(crate) use self::outages::unavailable;
pub(crate) use self::remedies::{fail, interrupt, remedy};
pub(crate) use self::replies::{nudge, withheld};
pub(crate) use self::requests::{receive, request};

/// What is to be asked now, on the way to a step with this purpose.
pub(crate) fn calls_due(run: &Run, turn: &Turn, step: Purpose) -> Vec<Purpose> {
    let Some(model_set) = &run.model_set else { return vec![step] };
    let is_blind = || run.model_for(step).is_some_and(|model| !model.vision);
    if turn.compressing.is_some() {
        return vec![Purpose::Compression];
    } else if !model_set.describers.is_empty()
        && turn.is_open(Purpose::Vision)
        && is_blind()
        && run.view.undescribed(&run.transcript).is_some()
    {
        return vec![Purpose::Vision];
    }
    let advisers = (0..=u8::MAX).take(model_set.advisers.len()).map(Purpose::Advice);
    let unheard: Vec<_> =
        advisers.filter(|it| step == Purpose::Work && turn.is_open(*it)).collect();
    if unheard.is_empty() { vec![step] } else { unheard }
}
