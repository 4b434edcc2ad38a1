//! Giving back the space that erased content has had, in steps so small that leases are renewed between them.

use kiroku_schemas::StreamId;

use crate::database::Database;
use crate::sql::sql;
use crate::{Store, StoreError};

/// A mebibyte.
const PAGES_AT_ONCE: u32 = 256;

impl Store {
    /// `erased` are the streams that have just lost their content.
    pub async fn shrink(&self, erased: &[StreamId]) -> Result<(), StoreError> {
        if matches!(self.database, Database::Postgres(_)) {
            return self.vacuum().await;
        }
        for stream in erased {
            self.repack(stream).await?;
        }
        // A file that cannot shrink has no row for it.
        let step = sql!(format!("PRAGMA incremental_vacuum({PAGES_AT_ONCE})"));
        while !self.writer.alone(step.clone()).await?.is_empty() {}
        self.checkpoint().await
    }

    /// SQLite joins pages that are nearly empty when a row is deleted, but not when one gets shorter.
    async fn repack(&self, stream: &StreamId) -> Result<(), StoreError> {
        let statements = vec![
            sql!("CREATE TEMP TABLE IF NOT EXISTS repacked AS SELECT * FROM events LIMIT 0"),
            sql!("INSERT INTO repacked SELECT * FROM events WHERE stream = $1", stream),
            sql!("DELETE FROM events WHERE stream = $1", stream),
            sql!("INSERT INTO events SELECT * FROM repacked"),
            sql!("DELETE FROM repacked"),
        ];
        self.writer.execute(statements).await
    }
}
