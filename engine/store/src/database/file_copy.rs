//! Copying a SQLite log that is only read, and so stays that of the release which has written it.

use std::path::{Path, PathBuf};

use rusqlite::{OpenFlags, OptionalExtension as _};

use super::sqlite::Connection;
use crate::{MOVE_BOOKMARK, Store, StoreError, blobs};

impl Store {
    /// Writes a consistent copy, with the blobs and that bookmark, into an empty file, while others
    /// go on writing. Returns `false`, and copies nothing, if the log has been moved or is being.
    pub async fn copy_file(
        log: PathBuf,
        to: PathBuf,
        bookmark: [&'static str; 2],
    ) -> Result<bool, StoreError> {
        let copy = tokio::task::spawn_blocking(move || copy(&log, &to, bookmark));
        copy.await.map_err(StoreError::other)?
    }
}

fn copy(log: &Path, to: &Path, bookmark: [&str; 2]) -> Result<bool, StoreError> {
    let Connection(source) = Connection::open(log, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // A later release may keep its blobs elsewhere.
    let format = source.pragma_query_value(None, "user_version", |row| row.get(0))?;
    super::is_behind(format, kiroku_migrations::SQLITE)?;
    let select = "SELECT 1 FROM bookmarks WHERE name = ?1";
    if source.query_row(select, [MOVE_BOOKMARK], |_| Ok(())).optional()?.is_some() {
        return Ok(false);
    }
    source.execute("VACUUM INTO ?1", [to.to_string_lossy()])?;

    let Connection(mut copy) = Connection::open(to, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    copy.execute("INSERT OR REPLACE INTO bookmarks (name, value) VALUES (?1, ?2)", bookmark)?;
    // After the log, so that the copy has every tree that its events name.
    let files = blobs::file_beside(log);
    if files.exists() {
        copy.execute("ATTACH ?1 AS files", [files.to_string_lossy()])?;
        let transaction = copy.transaction()?;
        for table in blobs::backup::TABLES {
            // A log that is itself a backup may have them already.
            transaction.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS main.{table} AS SELECT * FROM files.{table} LIMIT 0;
                 INSERT INTO main.{table} SELECT * FROM files.{table}"
            ))?;
        }
        transaction.commit()?;
    }
    Ok(true)
}
