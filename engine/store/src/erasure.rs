//! Removing content for good.

use kiroku_schemas::envelope::{ERASURE_KIND, StoredEvent};
use kiroku_schemas::{StreamId, Timestamp};

use crate::chain::{COLUMNS, Record};
use crate::sql::{Statement, sql};
use crate::{Store, StoreError, passages};

impl Store {
    /// What goes with an append that records an erasure: the content, and its copies in the search
    /// index and the inbox. A summary is the caller's to replace.
    pub(crate) async fn erasures(&self, stream: &StreamId) -> Result<Vec<Statement>, StoreError> {
        let erase = |record: Record| {
            Some(sql!(
                "UPDATE events SET content = NULL, salt = NULL, commitment = $3
                 WHERE stream = $1 AND version = $2",
                stream,
                record.version,
                record.commitment()?,
            ))
        };
        let rows = self.records(stream, i64::MIN).await?.into_iter().filter_map(erase);
        let inbox = sql!("DELETE FROM inbox WHERE stream = $1", stream);
        Ok(rows.chain(passages::forget(stream)).chain([inbox]).collect())
    }

    /// Leaves nothing of erased content in free space. On SQLite it writes the whole file again.
    pub async fn vacuum(&self) -> Result<(), StoreError> {
        for statement in self.database.dialect().vacuum {
            self.database.maintain(statement, &self.writer).await?;
        }
        self.checkpoint().await
    }

    /// Leaves nothing of it in SQLite's write-ahead log.
    pub(crate) async fn checkpoint(&self) -> Result<(), StoreError> {
        self.database.checkpoint(&self.writer).await
    }

    /// The first event of up to `limit` streams after this one, where that is of this kind.
    pub async fn beginnings(
        &self,
        kind: &str,
        after: &StreamId,
        limit: u32,
    ) -> Result<Vec<(StreamId, StoredEvent)>, StoreError> {
        let select = format!(
            "SELECT {COLUMNS} FROM events WHERE version = 1 AND kind = $1 AND stream > $2 ORDER BY stream LIMIT $3"
        );
        let rows = self.database.fetch(&sql!(select, kind, after, limit)).await?;
        Ok(rows
            .into_iter()
            .map(Record::from_row)
            .map(|it| (it.stream.clone(), it.into_event()))
            .collect())
    }

    /// The finished top-level runs that still have their content, and no event from this time on.
    pub async fn runs_idle_since(&self, time: Timestamp) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT runs.id FROM runs JOIN streams ON streams.stream = runs.id
             JOIN events ON events.stream = runs.id AND events.version = streams.version
             WHERE parent IS NULL AND status IN ('completed', 'failed', 'cancelled') AND time < $1 AND kind <> $2
             ORDER BY runs.id",
            time,
            ERASURE_KIND
        );
        self.stream_ids(&select).await
    }
}
