//! Caps on cost: how long a reply may be under them, and what the user is told on reaching one.

use kiroku_schemas::events::{Cap, ModelRequested, Purpose, ReplyLimit};
use kiroku_schemas::model::{Api, ModelSpec};
use kiroku_schemas::text::grouped;
use kiroku_schemas::{Money, Timestamp};

use crate::state::Run;

/// Beyond any thinking budget. A call that cannot have a reply this long is not worth its input.
const SHORTEST_REPLY: u64 = 1024;

/// Beyond any thinking budget too. No reply is made shorter than this for the sake of other calls, which will mostly give
/// back what they have reserved. It is also what is reserved for a reply that has no limit.
const MODEST_REPLY: u64 = 8192;

/// Advisers are asked side by side. Each leaves so many times its share to the others and to the step.
const ADVISER_MARGIN: u64 = 4;

/// How a daily cap stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DailyBudget {
    pub cap: Money,
    /// It is over the runs of one team, and not over all.
    pub is_teams: bool,
    pub spent: Money,
    /// For the calls under way.
    pub reserved: Money,
    /// Whether a call that does not fit is to wait for the next day, rather than end its turn.
    pub waits: bool,
}

impl DailyBudget {
    pub fn left(&self) -> Money {
        self.cap.minus(self.spent)
    }

    /// Whose runs it is over, and the setting that moves it.
    pub fn terms(&self) -> (&'static str, &'static str) {
        match self.is_teams {
            true => ("the team's runs", "teams.NAME.daily_cost"),
            false => ("all runs", "budget.daily_cost"),
        }
    }

    pub(crate) fn refusal(&self, model: &ModelSpec, cost: Money) -> String {
        let (runs, setting) = self.terms();
        format!(
            "out of money: {runs} have used {} of the daily cap of {}, and the next call may cost {cost}; \
             `{setting}` sets the cap (\"none\" lifts it), and a day ends at midnight UTC",
            self.spent,
            self.cap.in_currency(model.currency),
        )
    }
}

fn longest_reply(model: &ModelSpec) -> u64 {
    let unlimited = if model.api == Api::Scripted {
        0
    } else {
        modest_reply(model).min(model.max_output.unwrap_or(u64::MAX))
    };
    model.output_limit().filter(|limit| *limit > 0).unwrap_or(unlimited)
}

fn modest_reply(model: &ModelSpec) -> u64 {
    model.thinking_budget().saturating_add(MODEST_REPLY)
}

fn shortest_reply(model: &ModelSpec) -> u64 {
    model.thinking_budget().saturating_add(SHORTEST_REPLY).min(longest_reply(model))
}

impl Run {
    /// The limit on the reply to a request of this size, if the model's own does not fit the caps. It
    /// is never below the shortest that is of use, so it may still not fit.
    pub fn reply_limit(
        &self,
        purpose: Purpose,
        tokens: u64,
        day: Option<DailyBudget>,
    ) -> Option<ReplyLimit> {
        let model = self.model_for(purpose)?;
        let (price, input) = (model.price.as_ref()?, self.calibrated(tokens));
        let within = |cap, left, spare| {
            let fair = price.reply_within(input, spare).max(modest_reply(model));
            let tokens = price.reply_within(input, left).min(fair).max(shortest_reply(model));
            ReplyLimit { tokens, cap }
        };
        let shares = match purpose {
            Purpose::Advice(_) => self.model_set.as_ref()?.advisers.len() as u64 * ADVISER_MARGIN,
            _ => 1,
        };
        let own = self.turn.as_ref()?.setup.limits.cost.map(|cap| cap.minus(self.spent_in(model)));
        let of_run = own.map(|left| within(Cap::Run, left, Money(left.0 / shares.max(1))));
        let of_day = day.map(|day| {
            let cap = if day.is_teams { Cap::Team } else { Cap::Day };
            within(cap, day.left(), day.left().minus(day.reserved))
        });
        let lowest = of_run.into_iter().chain(of_day).min_by_key(|limit| limit.tokens);
        // A model with no limit of its own gets one once its longest reply would not fit.
        let unlimited = model.max_output.filter(|_| model.output_limit().is_none());
        lowest.filter(|limit| limit.tokens < unlimited.unwrap_or(longest_reply(model)))
    }

    /// The most that a request of this size should cost, if its model has a price.
    pub(crate) fn most_cost(
        &self,
        model: &ModelSpec,
        tokens: u64,
        limit: Option<ReplyLimit>,
    ) -> Option<Money> {
        let reply = limit.map_or_else(|| longest_reply(model), |limit| limit.tokens);
        Some(model.price.as_ref()?.at_most(self.calibrated(tokens), reply))
    }

    /// What a cap must have had left for this request to be sent at all.
    pub fn least_needed(&self, request: &ModelRequested) -> Money {
        let shortest = self.model_for(request.purpose).and_then(|model| {
            let limit = ReplyLimit { tokens: shortest_reply(model), cap: Cap::Run };
            self.most_cost(model, request.reserved_tokens, Some(limit))
        });
        shortest.or(request.reserved_cost).unwrap_or_default()
    }

    /// Until when, and at what cap, if the run waits for the next day's money.
    pub fn wait_at_daily_cap(&self) -> Option<(Timestamp, Money)> {
        self.open_turn()?.daily_wait.filter(|(until, _)| self.retry_at() == Some(*until))
    }
}

/// Why an answer has ended too soon.
pub(crate) fn cut_short(ReplyLimit { tokens, cap }: ReplyLimit) -> String {
    let (cap, setting) = match cap {
        Cap::Run => ("this run's cap", "budget.cost"),
        Cap::Day => ("the daily cap", "budget.daily_cost"),
        Cap::Team => ("the team's daily cap", "teams.NAME.daily_cost"),
    };
    format!(
        "out of money: the answer was cut off at {} tokens, which is all that {cap} left room for; \
         `{setting}` sets the cap",
        grouped(tokens),
    )
}
