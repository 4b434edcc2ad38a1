//! The bytes of snapshots: in a file beside a SQLite log, or in a PostgreSQL log's own database. They
//! have a writer of their own, and so never hold up the log's.
//!
//! A blob is kept while some root leads to it. Only the caller knows where roots lead, so a sweep and a
//! writer each check, as they commit, that the other has not got in between.

pub(crate) mod backup;
mod sweep;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use kiroku_schemas::{Digest, Timestamp};

use crate::database::Database;
use crate::hints::Notifier;
use crate::sql::{Conditions, Row, Statement, Value, sql};
use crate::writer::{Write, Writer, Written};
use crate::{Location, Store, StoreError, codec};

/// Rows in one statement.
const BATCH: usize = 64;

#[derive(Clone)]
pub struct BlobStore {
    pub(crate) database: Database,
    pub(crate) writer: Writer,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BlobTotals {
    /// It rises whenever blobs are deleted.
    pub sweeps: i64,
    /// It rises with each commit of roots.
    pub roots: i64,
    pub bytes: u64,
    pub swept_at: Timestamp,
}

/// The end of a writer's work.
pub struct NewRoots<'a> {
    pub roots: &'a [Digest],
    /// [`BlobTotals::sweeps`], from before the writer relied on any blob.
    pub sweeps: i64,
    /// A name, and what is known of the first root.
    pub cache: Option<(Digest, Vec<u8>)>,
}

pub(crate) fn file_beside(log: &Path) -> PathBuf {
    let mut path = log.canonicalize().unwrap_or_else(|_| log.to_owned()).into_os_string();
    path.push("-files");
    path.into()
}

fn digest_in(row: &mut Row) -> Digest {
    Digest(row.bytes().try_into().unwrap_or_default())
}

/// `{}` stands for the digests. They are padded to one length, so that one prepared statement serves.
fn with_digests(template: &str, digests: &[Digest]) -> Statement {
    let (mut all, length) = (Conditions::default(), if digests.len() == 1 { 1 } else { BATCH });
    let slots: Vec<_> = digests.iter().cycle().take(length).map(|it| all.slot(*it)).collect();
    all.into_statement(|_| template.replace("{}", &slots.join(",")))
}

impl Store {
    /// Opens it when it is first asked for.
    pub async fn blobs(&self) -> Result<&BlobStore, StoreError> {
        let open = async || {
            let (database, connection) = match &self.location {
                Location::Sqlite(log) => Database::open_files(file_beside(log)).await?,
                other => Database::open(other).await?,
            };
            let blobs = BlobStore { database, writer: Writer::spawn(connection, Notifier::new())? };
            self.take_blobs_from_backup(&blobs).await.map(|()| blobs)
        };
        self.blobs.get_or_try_init(|| Box::pin(open())).await
    }

    /// `None` if no snapshot has ever been taken.
    pub async fn blobs_if_any(&self) -> Result<Option<&BlobStore>, StoreError> {
        let has_any = match &self.location {
            Location::Sqlite(log) => {
                file_beside(log).exists() || self.is_a_backup_with_blobs().await?
            }
            Location::Postgres(_) => !self
                .database
                .fetch(&sql!("SELECT bytes FROM blob_totals WHERE bytes > 0 OR roots > 0"))
                .await?
                .is_empty(),
            #[cfg(feature = "simulation")]
            Location::Simulated(_) => false,
        };
        if has_any { self.blobs().await.map(Some) } else { Ok(None) }
    }
}

impl BlobStore {
    pub async fn totals(&self) -> Result<BlobTotals, StoreError> {
        let row = self
            .database
            .fetch(&sql!("SELECT sweeps, roots, bytes, swept_at FROM blob_totals"))
            .await?
            .pop();
        let totals = row.map(|mut row| BlobTotals {
            sweeps: row.integer(),
            roots: row.integer(),
            bytes: row.integer().try_into().unwrap_or(0),
            swept_at: Timestamp(row.integer()),
        });
        totals.ok_or_else(|| StoreError::Corrupt("the table `blob_totals` is empty".to_owned()))
    }

    /// One that is missing or damaged is left out.
    pub async fn get(&self, digests: &[Digest]) -> Result<HashMap<Digest, Vec<u8>>, StoreError> {
        let mut found = HashMap::new();
        for some in digests.chunks(BATCH) {
            let select =
                with_digests("SELECT digest, codec, body FROM blobs WHERE digest IN ({})", some);
            let rows = self.database.fetch(&select).await?.into_iter();
            let blobs = rows
                .map(|mut row| (digest_in(&mut row), codec::unpack(row.integer(), row.bytes())));
            found.extend(blobs.filter(|(digest, bytes)| *digest == Digest::of(bytes)));
        }
        Ok(found)
    }

    pub async fn missing(&self, digests: &[Digest]) -> Result<HashSet<Digest>, StoreError> {
        let mut missing: HashSet<_> = digests.iter().copied().collect();
        for some in digests.chunks(BATCH) {
            for mut row in self
                .database
                .fetch(&with_digests("SELECT digest FROM blobs WHERE digest IN ({})", some))
                .await?
            {
                missing.remove(&digest_in(&mut row));
            }
        }
        Ok(missing)
    }

    /// Adds the blobs that it lacks, and the roots. Returns the bytes added; or `None`, with nothing added, if
    /// there has been a sweep since the roots' writer looked. It compresses on the caller's thread.
    pub async fn add(
        &self,
        owner: &str,
        blobs: &HashMap<Digest, Vec<u8>>,
        roots: Option<NewRoots<'_>>,
    ) -> Result<Option<u64>, StoreError> {
        let missing = self.missing(&blobs.keys().copied().collect::<Vec<_>>()).await?;
        let (mut rows, mut bytes) = (vec![], 0);
        for (digest, plain) in blobs.iter().filter(|(digest, _)| missing.contains(digest)) {
            let (codec, body) = codec::pack(plain.clone())?;
            let size = i64::try_from(body.len()).unwrap_or(0);
            bytes += size;
            rows.push([Value::from(*digest), owner.into(), size.into(), codec.into(), body.into()]);
        }
        let (mut statements, now) = (vec![], self.database.dialect().now);
        while !rows.is_empty() {
            let (mut all, length) = (Conditions::default(), BATCH.min(1 << rows.len().ilog2()));
            let tuples =
                rows.drain(rows.len() - length..).map(|row| row.map(|it| all.slot(it)).join(","));
            let tuples = tuples.collect::<Vec<_>>().join("),(");
            statements.push(all.into_statement(|_| {
                format!("INSERT INTO blobs (digest, added_by, size, codec, body) VALUES ({tuples}) ON CONFLICT DO NOTHING")
            }));
        }
        // The row of totals comes first, so that writers take turns and never deadlock.
        let guard = match roots {
            None => {
                let begin = format!(
                    "INSERT INTO blob_writers (owner, time) VALUES ($1, {now}) ON CONFLICT (owner) DO UPDATE SET time = excluded.time"
                );
                statements.push(sql!(begin, owner));
                sql!("UPDATE blob_totals SET bytes = bytes + $1", bytes)
            }
            Some(NewRoots { roots, sweeps, cache }) => {
                let keep = format!(
                    "INSERT INTO blob_roots (owner, root, number, time) SELECT $1, $2, roots, {now} FROM blob_totals
                     WHERE 1 = 1 ON CONFLICT (owner, root) DO UPDATE SET time = excluded.time"
                );
                statements.extend(roots.iter().map(|root| sql!(keep.clone(), owner, *root)));
                statements.push(sql!("DELETE FROM blob_writers WHERE owner = $1", owner));
                statements.extend(cache.zip(roots.first()).map(|((name, body), root)| {
                    let upsert = "INSERT INTO blob_caches (name, root, body) VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET root = $2, body = $3";
                    sql!(upsert, name, *root, body)
                }));
                sql!(
                    "UPDATE blob_totals SET bytes = bytes + $1, roots = roots + 1 WHERE sweeps = $2",
                    bytes,
                    sweeps
                )
            }
        };
        let written = self
            .writer
            .write(Write { guards: vec![guard], statements, ..Write::default() })
            .await?;
        Ok(matches!(written, Written::Done(_)).then_some(bytes.unsigned_abs()))
    }

    pub async fn cache(&self, name: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let select = "SELECT body FROM blob_caches WHERE name = $1 AND root IN (SELECT root FROM blob_roots WHERE root = blob_caches.root)";
        Ok(self.database.fetch(&sql!(select, name)).await?.pop().map(|mut row| row.bytes()))
    }

    pub async fn roots_of(&self, owner: &str) -> Result<Vec<Digest>, StoreError> {
        let rows = self
            .database
            .fetch(&sql!("SELECT root FROM blob_roots WHERE owner = $1", owner))
            .await?;
        Ok(rows.into_iter().map(|mut row| digest_in(&mut row)).collect())
    }

    pub(crate) async fn close(&self) {
        self.database.close().await;
        self.writer.close().await;
    }
}
