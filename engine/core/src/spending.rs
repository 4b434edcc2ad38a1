//! What a run has spent. A call is reserved before it is sent, and settled by its outcome.

use std::collections::BTreeMap;

use kiroku_schemas::api::Tally;
use kiroku_schemas::events::{ModelRequested, Purpose, Usage};
use kiroku_schemas::{Day, Money};

use crate::state::{Mark, Run};

/// A run's own calls, by the day of the request and the model's name.
pub type Ledger = BTreeMap<(Day, String), Tally>;

#[derive(Clone, Copy)]
pub(crate) enum Settlement {
    Used(Usage),
    /// The provider has refused it.
    Free,
    Unknown,
}

impl Run {
    /// Of its cap, if it has one.
    pub fn money_left(&self) -> Option<Money> {
        Some(self.turn.as_ref()?.setup.limits.cost?.minus(self.spent))
    }

    /// The day that the request under way is counted to, and the most that it should cost.
    pub fn reservation(&self, purpose: Purpose) -> Option<(Day, Money)> {
        let (at, request) = self.turn.as_ref()?.sent_for(purpose)?;
        Some((at.time.into(), request.reserved_cost?))
    }
}

fn tally<'a>(run: &'a mut Run, at: Mark, request: &ModelRequested) -> &'a mut Tally {
    run.ledger.entry((at.time.into(), request.model.clone())).or_default()
}

pub(crate) fn reserve(run: &mut Run, at: Mark, request: &ModelRequested) {
    let cost = request.reserved_cost.unwrap_or_default();
    let tally = tally(run, at, request);
    tally.reserved = tally.reserved.plus(cost);
    charge(run, request.reserved_tokens, cost);
}

pub(crate) fn settle(run: &mut Run, at: Mark, request: &ModelRequested, settlement: Settlement) {
    let reserved = request.reserved_cost.unwrap_or_default();
    let tally = tally(run, at, request);
    tally.reserved = tally.reserved.minus(reserved);
    let used = match settlement {
        Settlement::Unknown => return tally.forfeited = tally.forfeited.plus(reserved),
        Settlement::Free => Usage::default(),
        Settlement::Used(usage) => {
            tally.calls += 1;
            tally.unpriced_calls += u64::from(usage.cost.is_none());
            tally.usage += usage;
            usage
        }
    };
    run.usage += used;
    run.spent = run.spent.minus(reserved);
    if let Some(turn) = &mut run.turn {
        turn.tokens = turn.tokens.saturating_sub(request.reserved_tokens);
    }
    charge(run, used.total(), used.cost.unwrap_or_default());
}

pub(crate) fn charge(run: &mut Run, tokens: u64, cost: Money) {
    run.spent = run.spent.plus(cost);
    if let Some(turn) = &mut run.turn {
        turn.tokens = turn.tokens.saturating_add(tokens);
    }
}
