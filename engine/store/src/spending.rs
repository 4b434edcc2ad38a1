//! What runs have spent on models: a projection, for sums over many of them.

use kiroku_schemas::api::{Grouping, Tally, UsageObject};
use kiroku_schemas::events::Usage;
use kiroku_schemas::model::Currency;
use kiroku_schemas::{Day, Money, RunId, Timestamp};

use crate::sql::{Row, Statement, sql};
use crate::{Store, StoreError};

/// So that no count that a provider reports can overflow a sum.
const MAX_FIGURE: u64 = 1 << 48;

const SUMS: [&str; 10] = [
    "calls",
    "unpriced_calls",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "estimated",
    "cost",
    "reserved",
    "forfeited",
];

/// All of one run's calls of one model on one day, in one currency.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spending {
    pub run: RunId,
    pub day: Day,
    pub model: String,
    pub currency: Option<Currency>,
    pub schedule: Option<String>,
    pub tally: Tally,
}

impl Spending {
    pub(crate) fn statement(&self) -> Statement {
        let Tally { calls, unpriced_calls, usage, reserved, forfeited } = self.tally;
        let figure = |number: u64| number.min(MAX_FIGURE).cast_signed();
        sql!(
            "INSERT INTO spending (day, run, model, schedule, calls, unpriced_calls, input_tokens, output_tokens,
                 cached_tokens, cache_write_tokens, estimated, cost, reserved, forfeited, currency)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
             ON CONFLICT (day, currency, run, model) DO UPDATE SET schedule = $4, calls = $5, unpriced_calls = $6,
                 input_tokens = $7, output_tokens = $8, cached_tokens = $9, cache_write_tokens = $10,
                 estimated = $11, cost = $12, reserved = $13, forfeited = $14",
            self.day.0, self.run, self.model.clone(), self.schedule.clone(), figure(calls), figure(unpriced_calls),
            figure(usage.input_tokens), figure(usage.output_tokens), figure(usage.cached_tokens),
            figure(usage.cache_write_tokens), usage.estimated, usage.cost.map(|cost| figure(cost.0)),
            figure(reserved.0), figure(forfeited.0), code(self.currency),
        )
    }
}

impl Store {
    /// The sums from the first of these days to the last, in the order of their keys. Each currency has
    /// a line of its own.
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
            .chain(["currency"])
            .collect();
        let select = format!(
            "SELECT {0}, {1} FROM spending WHERE day >= $1 AND day <= $2 GROUP BY {0} ORDER BY {0}",
            keys.join(", "),
            SUMS.map(|column| format!("CAST(sum({column}) AS BIGINT)")).join(", "),
        );
        let mut lines: Vec<UsageObject> = vec![];
        for mut row in self.database.fetch(&sql!(select, days.0.0, days.1.0)).await? {
            let mut line = UsageObject {
                day: by.contains(&Grouping::Day).then(|| Day(row.integer()).to_string()),
                model: by.contains(&Grouping::Model).then(|| row.text()),
                schedule: by.contains(&Grouping::Schedule).then(|| row.optional_text()).flatten(),
                tally: tally(row.text().try_into().ok(), row),
            };
            // Calls that have cost nothing have no currency, and come first. They need no line.
            let joins = |last: &mut UsageObject| {
                (&last.day, &last.model, &last.schedule) == (&line.day, &line.model, &line.schedule)
                    && !last.tally.usage.has_currency()
                    && last.tally.reserved.plus(last.tally.forfeited) == Money(0)
            };
            if let Some(UsageObject { tally: free, .. }) = lines.pop_if(joins) {
                line.tally.calls += free.calls;
                line.tally.unpriced_calls += free.unpriced_calls;
                line.tally.usage += free.usage;
            }
            lines.push(line);
        }
        Ok(lines)
    }

    /// What all runs have spent on one day in one currency, and what they have reserved beyond that.
    pub async fn spent_on(
        &self,
        day: Day,
        currency: Option<Currency>,
    ) -> Result<(Money, Money), StoreError> {
        let select = "SELECT CAST(sum(coalesce(cost, 0) + forfeited) AS BIGINT), CAST(sum(reserved) AS BIGINT)
             FROM spending WHERE day = $1 AND currency = $2";
        let row = self.database.fetch(&sql!(select, day.0, code(currency))).await?.pop();
        let money = |row: &mut Row| Money(figure(row).unwrap_or_default());
        Ok(row.map(|mut row| (money(&mut row), money(&mut row))).unwrap_or_default())
    }

    /// The runs that are due at just this time, as those are that wait for the next day.
    pub async fn due_exactly_at(&self, time: Timestamp) -> Result<Vec<RunId>, StoreError> {
        let select = sql!("SELECT id FROM runs WHERE due_at = $1 AND held_up = 0", time);
        let rows = self.database.fetch(&select).await?;
        Ok(rows.into_iter().filter_map(|mut row| row.text().parse().ok()).collect())
    }
}

fn code(currency: Option<Currency>) -> String {
    currency.map(String::from).unwrap_or_default()
}

fn figure(row: &mut Row) -> Option<u64> {
    row.optional_integer().and_then(|it| u64::try_from(it).ok())
}

fn tally(currency: Option<Currency>, mut row: Row) -> Tally {
    let figures = SUMS.map(|_| figure(&mut row));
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
            currency,
            estimated: estimated > 0,
        },
        reserved: Money(reserved),
        forfeited: Money(forfeited),
    }
}
