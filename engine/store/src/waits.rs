//! The runs that have been left waiting.

use kiroku_schemas::{RunId, Timestamp};

use crate::sql::{Statement, sql};
use crate::{Store, StoreError};

/// How many, and the oldest.
type Waiting = Option<(i64, RunId)>;

impl Store {
    /// Those that have waited for a person since before then.
    pub async fn asking_since(&self, time: Timestamp) -> Result<Waiting, StoreError> {
        let select =
            "SELECT count(*), min(runs.id) FROM runs JOIN streams ON streams.stream = runs.id
                      JOIN events ON events.stream = runs.id AND events.version = streams.version
                      WHERE held_up = 1 AND due_at IS NOT NULL AND events.time < $1";
        self.count_waiting(sql!(select, time)).await
    }

    pub async fn parked(&self) -> Result<Waiting, StoreError> {
        self.count_waiting(sql!(
            "SELECT count(*), min(id) FROM runs WHERE status = 'waiting' AND due_at IS NULL"
        ))
        .await
    }

    async fn count_waiting(&self, select: Statement) -> Result<Waiting, StoreError> {
        let row = self.database.fetch(&select).await?.pop();
        Ok(row.and_then(|mut row| Some((row.integer(), row.optional_text()?.parse().ok()?))))
    }
}
