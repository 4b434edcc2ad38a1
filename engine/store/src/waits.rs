//! The runs that have been left waiting.

use kiroku_schemas::{RunId, Timestamp};

use crate::sql::{Statement, sql};
use crate::{Store, StoreError};

/// How many, and the oldest.
type Waiting = Option<(i64, RunId)>;

/// The runs that wait for a person, each with the time of its newest request.
const ASKING: &str = "(SELECT id, (SELECT max(time) FROM events WHERE stream = runs.id AND kind = 'approval.requested') AS since
                       FROM runs WHERE asking = 1) AS asked";

impl Store {
    /// Those that have waited for a person since before then.
    pub async fn asking_since(&self, time: Timestamp) -> Result<Waiting, StoreError> {
        self.count_waiting(sql!(
            format!("SELECT count(*), min(id) FROM {ASKING} WHERE since < $1"),
            time
        ))
        .await
    }

    pub async fn oldest_request(&self) -> Result<Option<Timestamp>, StoreError> {
        self.time(sql!(format!("SELECT min(since) FROM {ASKING}"))).await
    }

    /// Since when a run has lacked nothing but a worker.
    pub async fn oldest_queued(&self) -> Result<Option<Timestamp>, StoreError> {
        let select = format!(
        "SELECT min(CASE WHEN due_at > time THEN due_at ELSE time END) FROM runs JOIN streams ON streams.stream = runs.id
         JOIN events ON events.stream = runs.id AND events.version = streams.version
         WHERE status = 'queued' AND gated = 0 AND key_gated = 0 AND due_at <= {}",
        self.database.dialect().now
    );
        self.time(sql!(select)).await
    }

    pub(crate) async fn time(&self, select: Statement) -> Result<Option<Timestamp>, StoreError> {
        let row = self.database.fetch(&select).await?.pop();
        Ok(row.and_then(|mut row| row.optional_integer()).map(Timestamp))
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
