//! What was written while the clock was ahead, and would otherwise wait until that time.

use kiroku_schemas::{RunId, StreamId, Timestamp};

use crate::sql::sql;
use crate::{Store, StoreError};

impl Store {
    /// The runs that wait until after `time`, and have an event from after it.
    pub async fn runs_ahead_of(&self, time: Timestamp) -> Result<Vec<RunId>, StoreError> {
        let select = "SELECT id FROM runs WHERE due_at IS NOT NULL AND held_up = 0 AND due_at > $1
                      AND EXISTS (SELECT 1 FROM events WHERE stream = runs.id AND time > $1)";
        self.database
            .fetch(&sql!(select, time))
            .await?
            .into_iter()
            .map(|mut row| row.parsed())
            .collect()
    }

    /// The streams below `prefix` whose timer is set for after `time`.
    pub async fn timers_after(
        &self,
        prefix: &str,
        time: Timestamp,
    ) -> Result<Vec<StreamId>, StoreError> {
        let select = "SELECT stream FROM timers
                      WHERE substr(stream, 1, 4) = substr($1, 1, 4) AND due_at > $2 ORDER BY due_at";
        self.stream_ids(&sql!(select, prefix, time)).await
    }

    /// No wait for a rate limit and no lease lasts beyond `latest` any more.
    pub async fn rewind(&self, latest: Timestamp) -> Result<(), StoreError> {
        let statements = vec![
            sql!("UPDATE pauses SET ends_at = $1 WHERE ends_at > $1", latest),
            sql!("UPDATE nodes SET expires_at = $1 WHERE expires_at > $1", latest),
        ];
        self.writer.execute(statements).await
    }

    /// When the newest run was made.
    pub async fn newest_run_time(&self) -> Result<Option<Timestamp>, StoreError> {
        self.time(sql!("SELECT created_at FROM runs ORDER BY id DESC LIMIT 1")).await
    }
}
