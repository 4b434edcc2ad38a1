//! A SQLite backup is one file, so it has the blobs in tables of its own. Once it has taken a log's place, they move out again.

use super::BlobStore;
use crate::database::Database;
use crate::sql::sql;
use crate::{Location, Store, StoreError};

pub(crate) const TABLES: [&str; 2] = ["blobs", "blob_roots"];

impl Store {
    pub(super) async fn is_a_backup_with_blobs(&self) -> Result<bool, StoreError> {
        let select = sql!("SELECT 1 FROM sqlite_schema WHERE name = 'blobs'");
        Ok(matches!(self.database, Database::Sqlite(_))
            && !self.database.fetch(&select).await?.is_empty())
    }

    /// It can be done again, if it is cut short.
    pub(super) async fn take_blobs_from_backup(&self, blobs: &BlobStore) -> Result<(), StoreError> {
        let Location::Sqlite(log) = &self.location else { return Ok(()) };
        if !self.is_a_backup_with_blobs().await? {
            return Ok(());
        }
        let copy = TABLES
            .map(|table| format!("INSERT OR IGNORE INTO main.{table} SELECT * FROM other.{table}"));
        let count = "UPDATE main.blob_totals SET bytes = (SELECT coalesce(sum(size), 0) FROM main.blobs),
                     roots = max(roots + 1, (SELECT coalesce(max(number), 0) FROM main.blob_roots))";
        blobs.writer.with_other(log, copy.into_iter().chain([count.to_owned()]).collect()).await?;
        self.writer
            .execute(TABLES.map(|table| sql!(format!("DROP TABLE IF EXISTS {table}"))).into())
            .await
    }
}
