//! Letting go of roots, and deleting the blobs that none leads to.

use kiroku_schemas::{Digest, Timestamp};

use super::{BATCH, BlobStore, digest_in, with_digests};
use crate::StoreError;
use crate::sql::sql;
use crate::writer::{Write, Written};

/// A writer that has added nothing for so long has died.
const LONGEST_PAUSE_MS: i64 = 3_600_000;

impl BlobStore {
    /// Each with the time of its newest root, oldest first.
    pub async fn owners(&self) -> Result<Vec<(String, Timestamp)>, StoreError> {
        let select =
            sql!("SELECT owner, max(time) FROM blob_roots GROUP BY owner ORDER BY max(time)");
        let rows = self.database.fetch(&select).await?;
        Ok(rows.into_iter().map(|mut row| (row.text(), Timestamp(row.integer()))).collect())
    }

    /// Each owner's roots from before a time. Their blobs stay until a sweep.
    pub async fn release(&self, owners: &[(String, Timestamp)]) -> Result<(), StoreError> {
        let each = owners.iter().flat_map(|(owner, before)| {
            ["blob_roots", "blob_writers"].map(|table| {
                sql!(
                    format!("DELETE FROM {table} WHERE owner = $1 AND time < $2"),
                    owner.as_str(),
                    *before
                )
            })
        });
        self.writer.execute(each.collect()).await
    }

    /// What `owner` has, others whose names begin so no longer do.
    pub async fn release_copies(&self, owner: &str, others: &str) -> Result<(), StoreError> {
        let delete = "DELETE FROM blob_roots WHERE owner >= $2 AND owner < $3 AND root IN (SELECT root FROM blob_roots WHERE owner = $1)";
        self.writer
            .execute(vec![sql!(delete, owner, others, format!("{others}{}", char::MAX))])
            .await
    }

    /// Those that were added after [`BlobTotals::roots`](super::BlobTotals::roots) had this value.
    pub async fn roots_after(&self, number: i64) -> Result<Vec<Digest>, StoreError> {
        let rows = self
            .database
            .fetch(&sql!("SELECT DISTINCT root FROM blob_roots WHERE number > $1", number))
            .await?;
        Ok(rows.into_iter().map(|mut row| digest_in(&mut row)).collect())
    }

    /// The next blobs after a digest, with their sizes, but for those of writers at work.
    pub async fn settled_after(
        &self,
        after: Option<Digest>,
        limit: u32,
    ) -> Result<Vec<(Digest, u64)>, StoreError> {
        let select = format!(
            "SELECT digest, size FROM blobs WHERE digest > $1
             AND added_by NOT IN (SELECT owner FROM blob_writers WHERE time > {} - $2) ORDER BY digest LIMIT $3",
            self.database.dialect().now
        );
        let after = after.map_or(vec![], |it| it.0.to_vec());
        let rows = self.database.fetch(&sql!(select, after, LONGEST_PAUSE_MS, limit)).await?;
        Ok(rows
            .into_iter()
            .map(|mut row| (digest_in(&mut row), row.integer().unsigned_abs()))
            .collect())
    }

    /// Returns `false`, and deletes nothing, if roots have been added since their count was `roots`.
    pub async fn delete(&self, digests: &[Digest], roots: i64) -> Result<bool, StoreError> {
        let guards =
            vec![sql!("UPDATE blob_totals SET sweeps = sweeps + 1 WHERE roots = $1", roots)];
        let statements = digests
            .chunks(BATCH)
            .map(|it| with_digests("DELETE FROM blobs WHERE digest IN ({})", it));
        let write = Write { guards, statements: statements.collect(), ..Write::default() };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }

    pub async fn finish_sweep(&self) -> Result<(), StoreError> {
        let now = self.database.dialect().now;
        self.writer
            .execute(vec![
                sql!(format!("UPDATE blob_totals SET swept_at = {now}")),
                sql!("UPDATE blob_totals SET bytes = (SELECT coalesce(sum(size), 0) FROM blobs)"),
                sql!("DELETE FROM blob_caches WHERE root NOT IN (SELECT root FROM blob_roots)"),
                sql!(format!("DELETE FROM blob_writers WHERE time < {now} - $1"), LONGEST_PAUSE_MS),
            ])
            .await
    }

    /// Leaves nothing of deleted blobs in the write-ahead log; or, if `thoroughly`, in free space.
    pub async fn scrub(&self, thoroughly: bool) -> Result<(), StoreError> {
        if thoroughly {
            self.database.maintain(self.database.dialect().vacuum_blobs, &self.writer).await?;
        }
        self.database.checkpoint(&self.writer).await
    }
}
