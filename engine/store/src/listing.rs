//! The index of runs, which is also their queue and their timers. It is a projection and holds no
//! content; the log can rebuild it.

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::{Machine, RunId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{Spending, Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: RunId,
    pub parent: Option<RunId>,
    pub standing: Standing,
    pub machine: Option<Machine>,
    /// From when it may be claimed: the run's durable timer.
    pub due_at: Option<Timestamp>,
    /// Higher is claimed first.
    pub urgency: i64,
    /// It is not claimed until these have finished.
    pub awaited: Vec<RunId>,
    /// Or rather: it is claimed at its time, or as soon as one of those has.
    pub awaits_any: bool,
    /// Whether it has a request to a person open.
    pub asking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub status: RunStatus,
    /// It is unfinished, and waits for a person.
    pub held_up: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunFilter {
    pub status: Option<RunStatus>,
    /// Leave out runs that other runs started.
    pub top_level: bool,
    /// Only runs with a request to a person open.
    pub asking: bool,
    /// Only runs older than this one.
    pub before: Option<RunId>,
}

impl Listing {
    pub(crate) fn statements(&self) -> Vec<Statement> {
        let gated: u32 = if self.awaited.is_empty() { 0 } else { 1 + u32::from(self.awaits_any) };
        let upsert = sql!(
            "INSERT INTO runs (id, short, parent, status, machine, due_at, urgency, gated, asking, held_up)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT (id) DO UPDATE SET short = $2, parent = $3, status = $4, machine = $5, due_at = $6,
                 urgency = $7, gated = $8, asking = $9, held_up = $10",
            self.id, self.id.short(), self.parent, self.standing.status.as_str(), self.machine.as_ref(),
            self.due_at, self.urgency, gated, self.asking, self.standing.held_up,
        );
        let depend = |awaited: &RunId| {
            sql!(
                "INSERT INTO dependencies (run, awaited) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                self.id,
                *awaited
            )
        };
        let forget =
            self.awaited.first().map(|_| sql!("DELETE FROM dependencies WHERE run = $1", self.id));
        forget.into_iter().chain(self.awaited.iter().map(depend)).chain([upsert]).collect()
    }
}

impl Store {
    /// Newest first.
    pub async fn runs(&self, filter: RunFilter, limit: u32) -> Result<Vec<RunId>, StoreError> {
        let conditions = [
            (filter.top_level, "AND parent IS NULL"),
            (filter.asking, "AND asking = 1"),
            (filter.status.is_some(), "AND status = $3"),
        ];
        let conditions: Vec<_> =
            conditions.iter().filter(|(wanted, _)| *wanted).map(|(_, sql)| *sql).collect();
        let select = format!(
            "SELECT id FROM runs WHERE id < $2 {} ORDER BY id DESC LIMIT $1",
            conditions.join(" ")
        );
        // `z` sorts after every id.
        let mut select =
            sql!(select, limit, filter.before.map_or_else(|| "z".to_owned(), |id| id.to_string()));
        select.values.extend(filter.status.map(|status| status.as_str().into()));
        self.run_ids(&select).await
    }

    /// Up to `limit` runs whose id starts with `part`, or whose short id does.
    pub async fn runs_named(&self, part: &str, limit: u32) -> Result<Vec<RunId>, StoreError> {
        self.run_ids(&sql!(
            "SELECT id FROM runs WHERE id >= $1 AND id < $2
             UNION SELECT id FROM runs WHERE short >= $1 AND short < $2 LIMIT $3",
            part,
            format!("{part}z"),
            limit,
        ))
        .await
    }

    pub async fn standing(&self, run: RunId) -> Result<Option<Standing>, StoreError> {
        let mut rows = self
            .database
            .fetch(&sql!("SELECT status, held_up FROM runs WHERE id = $1", run))
            .await?;
        rows.pop()
            .map(|mut row| Ok(Standing { status: row.parsed()?, held_up: row.integer() == 1 }))
            .transpose()
    }

    /// The children that the run waits for.
    pub async fn brood(&self, run: RunId) -> Result<Vec<RunId>, StoreError> {
        self.run_ids(&sql!(
            "SELECT child.id FROM runs JOIN dependencies ON run = runs.id JOIN runs AS child ON child.id = awaited
             WHERE runs.id = $1 AND runs.gated > 0 AND child.parent = $1 ORDER BY child.id",
            run
        ))
        .await
    }

    pub async fn count(&self, status: RunStatus) -> Result<i64, StoreError> {
        let mut rows = self
            .database
            .fetch(&sql!("SELECT count(*) FROM runs WHERE status = $1", status.as_str()))
            .await?;
        Ok(rows.pop().map_or(0, |mut row| row.integer()))
    }

    /// Writes an entry made from the log when the stream's head was at `head`. A run that has moved
    /// on since is passed over, and `false` is returned.
    pub async fn relist(
        &self,
        listing: &Listing,
        spending: &[Spending],
        head: Version,
    ) -> Result<bool, StoreError> {
        let write = Write {
            guards: vec![crate::append::unmoved(&listing.id.into(), head)],
            statements: listing
                .statements()
                .into_iter()
                .chain(spending.iter().map(Spending::statement))
                .collect(),
            wakes: true,
            ..Write::default()
        };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }

    /// Drops the entries that no stream stands behind.
    pub async fn prune_listings(&self) -> Result<(), StoreError> {
        let prune = sql!(
            "DELETE FROM runs WHERE NOT EXISTS (SELECT 1 FROM streams WHERE stream = runs.id)
             AND NOT EXISTS (SELECT 1 FROM events WHERE stream = runs.id)"
        );
        let cards = sql!(
            "DELETE FROM cards WHERE NOT EXISTS (SELECT 1 FROM streams WHERE streams.stream = cards.stream)"
        );
        let timers = sql!(
            "DELETE FROM timers WHERE NOT EXISTS (SELECT 1 FROM streams WHERE streams.stream = timers.stream)"
        );
        self.writer.execute(vec![prune, cards, timers]).await
    }

    async fn run_ids(&self, select: &Statement) -> Result<Vec<RunId>, StoreError> {
        self.database.fetch(select).await?.into_iter().map(|mut row| row.parsed()).collect()
    }
}
