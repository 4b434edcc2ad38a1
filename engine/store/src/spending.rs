//! What runs have spent on models: a projection, for sums over many of them.

use kiroku_schemas::api::{Grouping, Tally, UsageObject};
use kiroku_schemas::events::Usage;
use kiroku_schemas::{Day, Money, RunId};

use crate::sql::{Row, Statement, sql};
use crate::{Store, StoreError};

/// So that no count that a provider reports can overflow a sum.
const MAX_FIGURE: u64 = 1 << 48;

/// All of one run's calls of one model on one day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spending {
    pub run: RunId,
    pub day: Day,
    pub model: String,
    pub schedule: Option<String>,
    pub tally: Tally,
}

impl Spending {
    pub(crate) fn statement(&self) -> Statement {
        let Tally { calls, unpriced_calls, usage, reserved, forfeited } = self.tally;
        let figure = |number: u64| number.min(MAX_FIGURE).cast_signed();
        sql!(
            "INSERT INTO spending (day, run, model, schedule, calls, unpriced_calls, input_tokens, output_tokens,
                 cached_tokens, cache_write_tokens, estimated, cost, reserved, forfeited)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
             ON CONFLICT (day, run, model) DO UPDATE SET schedule = $4, calls = $5, unpriced_calls = $6,
                 input_tokens = $7, output_tokens = $8, cached_tokens = $9, cache_write_tokens = $10,
                 estimated = $11, cost = $12, reserved = $13, forfeited = $14",
            self.day.0, self.run, self.model.clone(), self.schedule.clone(), figure(calls), figure(unpriced_calls),
            figure(usage.input_tokens), figure(usage.output_tokens), figure(usage.cached_tokens),
            figure(usage.cache_write_tokens), usage.estimated, usage.cost.map(|cost| figure(cost.0)),
            figure(reserved.0), figure(forfeited.0),
        )
    }
}

impl Store {
    /// The sums from the first of these days to the last, in the order of their keys.
    pub async fn usage(
        &self,
        by: &[Grouping],
        days: (Day, Day),
    ) -> Result<Vec<UsageObject>, StoreError> {
        let columns =
            [(Grouping::Day, "day"), (Grouping::Model, "model"), (Grouping::Schedule, "schedule")];
        let keys: Vec<_> = columns
            .into_iter()
            .filter(|(it, _)| by.contains(it))
            .map(|(_, column)| column)
            .collect();
        let sums = "calls unpriced_calls input_tokens output_tokens cached_tokens cache_write_tokens estimated cost reserved forfeited"
            .split(' ')
            .map(|column| format!("CAST(sum({column}) AS BIGINT)"));
        let selected: Vec<_> = keys.iter().map(ToString::to_string).chain(sums).collect();
        let grouped = if keys.is_empty() {
            String::new()
        } else {
            format!("GROUP BY {0} ORDER BY {0}", keys.join(", "))
        };
        let select = format!(
            "SELECT {} FROM spending WHERE day >= $1 AND day <= $2 {grouped}",
            selected.join(", ")
        );
        let line = |mut row: Row| UsageObject {
            day: by.contains(&Grouping::Day).then(|| Day(row.integer()).to_string()),
            model: by.contains(&Grouping::Model).then(|| row.text()),
            schedule: by.contains(&Grouping::Schedule).then(|| row.optional_text()).flatten(),
            tally: tally(row),
        };
        Ok(self
            .database
            .fetch(&sql!(select, days.0.0, days.1.0))
            .await?
            .into_iter()
            .map(line)
            .collect())
    }
}

fn tally(mut row: Row) -> Tally {
    let figures: [_; 10] =
        std::array::from_fn(|_| row.optional_integer().and_then(|it| u64::try_from(it).ok()));
    let [
        calls,
        unpriced_calls,
        input_tokens,
        output_tokens,
        cached_tokens,
        cache_write_tokens,
        estimated,
        _,
        reserved,
        forfeited,
    ] = figures.map(Option::unwrap_or_default);
    let [.., cost, _, _] = figures;
    Tally {
        calls,
        unpriced_calls,
        usage: Usage {
            input_tokens,
            output_tokens,
            cached_tokens,
            cache_write_tokens,
            cost: cost.map(Money),
            estimated: estimated > 0,
        },
        reserved: Money(reserved),
        forfeited: Money(forfeited),
    }
}
