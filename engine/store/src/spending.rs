//! What runs have spent on models: a projection, for sums over many of them.

use kiroku_schemas::StreamId;
use std::sync::LazyLock;

use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::api::{Grouping, Tally, UsageObject};
use kiroku_schemas::events::Usage;
use kiroku_schemas::model::Currency;
use kiroku_schemas::{Day, Money, RunId, TeamId, Timestamp, UserId};

use crate::sql::{Conditions, Row, Statement, sql, user_id};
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
    pub owner: Owner,
    pub is_review: bool,
    pub tally: Tally,
}

/// The key of `spending_totals`.
const KEYS: &str = "day, currency, model, schedule, team, user_id, review";

/// Adds to the totals what a row has gained, and then writes the row. Both take the same values.
static UPSERTS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let each = |part: &dyn Fn(u32, &str) -> String| {
        (9..).zip(SUMS).map(|(slot, column)| part(slot, column)).collect::<Vec<_>>().join(", ")
    };
    let (sums, keys) = (SUMS.join(", "), "$1, $2, $3, $4, $5, $6, $7");
    let gains = each(&|slot, it| format!("${slot} - coalesce(earlier.{it}, 0)"));
    // A cost stays null for as long as no call has had a price.
    let added = each(&|_, it| {
        format!(
            "{it} = coalesce(spending_totals.{it} + excluded.{it}, spending_totals.{it}, excluded.{it})"
        )
    });
    let (values, set) =
        (each(&|slot, _| format!("${slot}")), each(&|slot, it| format!("{it} = ${slot}")));
    [
        format!(
            "INSERT INTO spending_totals ({KEYS}, {sums}) SELECT {keys}, {gains} FROM (SELECT 1) AS one
             LEFT JOIN spending AS earlier ON earlier.day = $1 AND earlier.currency = $2 AND earlier.model = $3 AND earlier.run = $8
             WHERE 1 = 1 ON CONFLICT ({KEYS}) DO UPDATE SET {added}"
        ),
        format!(
            "INSERT INTO spending ({KEYS}, run, {sums}) VALUES ({keys}, $8, {values})
             ON CONFLICT (day, currency, run, model) DO UPDATE SET schedule = $4, team = $5, user_id = $6, review = $7, {set}"
        ),
    ]
});

impl Spending {
    /// The row of the totals that it counts to.
    pub(crate) fn total(&self) -> impl Ord + use<'_> {
        (self.day, self.currency, &self.model, &self.schedule, &self.owner, self.is_review)
    }

    pub(crate) fn statements(&self) -> [Statement; 2] {
        let Tally { calls, unpriced_calls, usage, reserved, forfeited } = self.tally;
        let figure = |number: u64| number.min(MAX_FIGURE).cast_signed();
        UPSERTS.each_ref().map(|upsert| {
            sql!(
                upsert.as_str(),
                self.day.0,
                code(self.currency),
                self.model.clone(),
                self.schedule.as_deref().unwrap_or_default(),
                self.owner.team.as_ref().map_or("", |it| &it.0),
                user_id(&self.owner.user),
                self.is_review,
                self.run,
                figure(calls),
                figure(unpriced_calls),
                figure(usage.input_tokens),
                figure(usage.output_tokens),
                figure(usage.cached_tokens),
                figure(usage.cache_write_tokens),
                usage.estimated,
                usage.cost.map(|cost| figure(cost.0)),
                figure(reserved.0),
                figure(forfeited.0),
            )
        })
    }
}

/// Moves a run's rows into those that all deleted runs of the same owner and schedule share.
pub(crate) fn merge_with_deleted(run: &StreamId) -> [Statement; 2] {
    let sums = SUMS.join(", ");
    // The days lead to the rows, which have no index by run.
    let own = "(day, currency) IN (SELECT day, currency FROM spending_totals) AND run = $1";
    let add = |it| {
        format!("{it} = coalesce(spending.{it} + excluded.{it}, spending.{it}, excluded.{it})")
    };
    let merge = format!(
        "INSERT INTO spending ({KEYS}, run, {sums})
         SELECT {KEYS}, 'deleted ' || CAST(review AS TEXT) || ' ' || schedule || ' ' || team || ' ' || user_id, {sums}
         FROM spending WHERE {own} ON CONFLICT (day, currency, run, model) DO UPDATE SET {}",
        SUMS.map(add).join(", ")
    );
    [sql!(merge, run), sql!(format!("DELETE FROM spending WHERE {own}"), run)]
}

fn column(key: Grouping) -> &'static str {
    match key {
        Grouping::Day => "day",
        Grouping::Model => "model",
        Grouping::Schedule => "schedule",
        Grouping::Team => "team",
        Grouping::User => "user_id",
        Grouping::Project => "project",
        Grouping::Run => "run",
        Grouping::Review => "review",
    }
}

fn sums() -> String {
    SUMS.map(|column| format!("CAST(sum({column}) AS BIGINT)")).join(", ")
}

impl Store {
    /// The sums from a day on, in the order of their keys. Each currency has a line of its own.
    pub async fn usage(
        &self,
        by: &[Grouping],
        first: Day,
        scope: &Scope,
    ) -> Result<Vec<UsageObject>, StoreError> {
        let by = Grouping::complete(by);
        let keys: Vec<_> = by.iter().copied().map(column).chain(["currency"]).collect();
        let table = match (by.contains(&Grouping::Project), by.contains(&Grouping::Run)) {
            // A project's name is content, and so is only where an erasure clears it.
            (true, _) => {
                "(SELECT spending.*, coalesce(project, '') AS project FROM spending LEFT JOIN runs ON runs.id = run) AS spent"
            }
            (_, true) => "spending",
            _ => "spending_totals",
        };
        let (keys, mut all) = (keys.join(", "), Conditions::default());
        all.add("day >= ?", [first.0.into()]);
        all.add_scope(scope);
        let select = all.into_statement(|all| {
            format!(
                "SELECT {keys}, {} FROM {table} WHERE {all} GROUP BY {keys} ORDER BY {keys}",
                sums()
            )
        });
        let mut lines: Vec<UsageObject> = vec![];
        for mut row in self.database.fetch(&select).await? {
            let mut text = |key| by.contains(&key).then(|| row.text()).filter(|it| !it.is_empty());
            let mut line = UsageObject {
                day: text(Grouping::Day).and_then(|it| Some(Day(it.parse().ok()?).to_string())),
                model: text(Grouping::Model),
                schedule: text(Grouping::Schedule),
                team: text(Grouping::Team).map(TeamId),
                user: text(Grouping::User).map(UserId),
                project: text(Grouping::Project),
                run: text(Grouping::Run).and_then(|it| it.parse().ok()),
                review: text(Grouping::Review).map(|it| it == "1"),
                tally: tally(row.text().try_into().ok(), row),
            };
            // Calls that have cost nothing have no currency, and come first. They need no line.
            let joins = |last: &mut UsageObject| {
                UsageObject { tally: line.tally, ..last.clone() } == line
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

    /// What runs have spent on one day in one currency, and what they have reserved beyond that.
    pub async fn spent_on(
        &self,
        day: Day,
        currency: Option<Currency>,
        scope: &Scope,
    ) -> Result<(Money, Money), StoreError> {
        let mut all = Conditions::default();
        all.add("day = ? AND currency = ?", [day.0.into(), code(currency).into()]);
        all.add_scope(scope);
        let select = all.into_statement(|all| {
            format!(
                "SELECT CAST(sum(coalesce(cost, 0) + forfeited) AS BIGINT), CAST(sum(reserved) AS BIGINT)
                 FROM spending_totals WHERE {all}"
            )
        });
        let row = self.database.fetch(&select).await?.pop();
        let money = |row: &mut Row| Money(figure(row).unwrap_or_default());
        Ok(row.map(|mut row| (money(&mut row), money(&mut row))).unwrap_or_default())
    }

    /// Makes the totals again from each run's own rows.
    pub async fn rebuild_totals(&self) -> Result<(), StoreError> {
        let insert = format!(
            "INSERT INTO spending_totals ({KEYS}, {}) SELECT {KEYS}, {} FROM spending GROUP BY {KEYS}",
            SUMS.join(", "),
            sums()
        );
        let lock = self.database.dialect().lock_totals.map(|it| sql!(it));
        let statements =
            lock.into_iter().chain([sql!("DELETE FROM spending_totals"), sql!(insert)]);
        self.writer.execute(statements.collect()).await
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
