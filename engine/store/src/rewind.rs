//! What was written while the clock was ahead, and would otherwise wait until that time.

use kiroku_schemas::{RunId, Timestamp};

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

    /// No wait for a rate limit and no lease lasts beyond `latest` any more.
    /// The timers below `prefix` fall due if their newest event is from after then.
    pub async fn rewind(&self, prefix: &str, latest: Timestamp) -> Result<(), StoreError> {
        let now = self.database.dialect().now;
        let timers = format!(
            "UPDATE timers SET due_at = {now} WHERE substr(stream, 1, 4) = substr($1, 1, 4) AND watches IS NULL
             AND EXISTS (SELECT 1 FROM streams JOIN events ON events.stream = streams.stream AND events.version = streams.version
                         WHERE streams.stream = timers.stream AND time > $2)"
        );
        let statements = vec![
            sql!("UPDATE pauses SET ends_at = $1 WHERE ends_at > $1", latest),
            sql!("UPDATE nodes SET expires_at = $1 WHERE expires_at > $1", latest),
            sql!(timers, prefix, latest),
        ];
        self.writer.execute(statements).await
    }

    /// When the newest run was made.
    pub async fn newest_run_time(&self) -> Result<Option<Timestamp>, StoreError> {
        self.time(sql!("SELECT created_at FROM runs ORDER BY id DESC LIMIT 1")).await
    }
}
