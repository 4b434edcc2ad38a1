//! The index of runs. It is a projection and holds no content; the log can rebuild it.

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::{RunId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::{Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: RunId,
    pub parent: Option<RunId>,
    pub status: RunStatus,
    /// The run's durable timer.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub struct RunFilter {
    pub status: Option<RunStatus>,
    /// Leave out runs that other runs started.
    pub top_level: bool,
    pub limit: u32,
}

impl Listing {
    pub(crate) fn upsert(self) -> Statement {
        self.upsert_where("true")
    }

    fn upsert_where(self, condition: &'static str) -> Statement {
        let upsert = format!(
            "INSERT INTO runs (id, short, parent, status, wake_at) SELECT $1, $2, $3, $4, $5 WHERE {condition}
             ON CONFLICT (id) DO UPDATE SET short = excluded.short, parent = excluded.parent,
                 status = excluded.status, wake_at = excluded.wake_at"
        );
        sql!(upsert, self.id, self.id.short(), self.parent, self.status.as_str(), self.wake_at)
    }
}

impl Store {
    /// Newest first.
    pub async fn runs(&self, filter: RunFilter) -> Result<Vec<RunId>, StoreError> {
        let parent = if filter.top_level { "parent IS NULL" } else { "true" };
        let select = |status| {
            format!("SELECT id FROM runs WHERE {parent} {status} ORDER BY id DESC LIMIT $1")
        };
        self.run_ids(&match filter.status {
            Some(status) => sql!(select("AND status = $2"), filter.limit, status.as_str()),
            None => sql!(select(""), filter.limit),
        })
        .await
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

    /// Writes an entry made from the log at `version`. A run that has moved on since is
    /// passed over, and `false` is returned.
    pub async fn relist(&self, listing: Listing, version: Version) -> Result<bool, StoreError> {
        let mut upsert = listing
            .upsert_where("NOT EXISTS (SELECT 1 FROM events WHERE stream = $1 AND version > $6)");
        upsert.values.push(version.into());
        self.writer.attempt(upsert).await
    }

    /// Drops the entries that no stream stands behind.
    pub async fn prune_listings(&self) -> Result<(), StoreError> {
        let prune = sql!(
            "DELETE FROM runs WHERE id NOT IN (SELECT stream FROM streams)
             AND NOT EXISTS (SELECT 1 FROM events WHERE stream = runs.id)"
        );
        self.writer.execute(vec![prune]).await
    }

    async fn run_ids(&self, select: &Statement) -> Result<Vec<RunId>, StoreError> {
        self.database.fetch(select).await?.into_iter().map(|mut row| row.parsed()).collect()
    }
}
