//! What a run has spent. A call is reserved before it is sent, and settled by its outcome.

use kiroku_schemas::api::Tally;
use kiroku_schemas::events::{ModelRequested, Purpose, Usage};
use kiroku_schemas::model::{Currency, ModelSpec};
use kiroku_schemas::{Day, Money};

use crate::state::{Mark, Run};

#[derive(Clone, Copy)]
pub(crate) enum Settlement {
    Used(Usage),
    /// It has used this and perhaps more, so the rest of its reservation stands.
    AtLeast(Usage),
    /// The provider has refused it.
    Free,
    Unknown,
}

impl Run {
    /// Of its cap, if it has one.
    pub fn money_left(&self) -> Option<Money> {
        Some(self.turn.as_ref()?.setup.limits.cost?.minus(self.spent))
    }

    /// What counts against its cap for a call of this model.
    pub(crate) fn spent_in(&self, model: &ModelSpec) -> Money {
        if model.costs_money() && model.currency != self.currency { Money(0) } else { self.spent }
    }

    /// The request under way, and the day that it is counted to.
    pub fn reservation(&self, purpose: Purpose) -> Option<(Day, &ModelRequested)> {
        let (at, request) = self.turn.as_ref()?.sent_for(purpose)?;
        Some((at.time.into(), request))
    }
}

fn tally<'a>(run: &'a mut Run, at: Mark, request: &ModelRequested) -> &'a mut Tally {
    let model = request.model_id.as_ref().unwrap_or(&request.model).clone();
    run.ledger.entry((at.time.into(), model, request.currency)).or_default()
}

/// What has been spent in another currency no longer counts against the run's cap.
pub(crate) fn count_in(run: &mut Run, currency: Option<Currency>) {
    if std::mem::replace(&mut run.currency, currency) != currency {
        run.spent = Money(0);
    }
}

pub(crate) fn reserve(run: &mut Run, at: Mark, request: &ModelRequested) {
    let cost = request.reserved_cost.unwrap_or_default();
    if cost > Money(0) || request.currency.is_some() {
        count_in(run, request.currency);
        run.usage.count_in(request.currency);
    }
    if let Some(turn) = run.turn.as_mut().filter(|_| request.purpose.is_step()) {
        turn.reply_limit = request.reply_limit;
    }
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
        Settlement::Used(usage) | Settlement::AtLeast(usage) => {
            tally.calls += 1;
            tally.unpriced_calls += u64::from(usage.cost.is_none());
            tally.usage += usage;
            usage
        }
    };
    let forfeited = match settlement {
        Settlement::AtLeast(_) => reserved.minus(used.cost.unwrap_or_default()),
        _ => Money::default(),
    };
    tally.forfeited = tally.forfeited.plus(forfeited);
    run.usage += used;
    run.spent = run.spent.minus(reserved).plus(forfeited);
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
