//! The SQLite driver. Processes share the file through SQLite alone: opening and closing it in any
//! other way would drop this process's POSIX locks on it.

use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::time::Duration;

use sqlx::error::DatabaseError as _;
use sqlx::query::Query;
use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqliteError, SqlitePoolOptions, SqliteRow,
    SqliteSynchronous,
};
use sqlx::{
    AssertSqlSafe, ConnectOptions as _, Connection as _, Row as _, SqliteConnection, SqlitePool,
    TypeInfo as _, ValueRef as _,
};

use super::Dialect;
use crate::StoreError;
use crate::sql::{Row, Statement, Value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const READERS: u32 = 4;

pub(super) const DIALECT: Dialect = Dialect {
    // The write lock is taken at once: a reader that is upgraded later fails without waiting.
    begin: "BEGIN IMMEDIATE",
    now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    skip_locked: "",
    notify: None,
    // One writer at a time, so positions are committed in order.
    feed: "SELECT 0, position, {columns} FROM events WHERE $1 = $1 AND position > $2 {kinds} ORDER BY position LIMIT $3",
    beyond: "SELECT 1 FROM events WHERE $1 = $1 AND position > $2 {kinds} LIMIT 1",
    has_text: "instr(folded, ?) > 0",
    has_grams: "id IN (SELECT rowid FROM passage_grams WHERE passage_grams MATCH ?)",
    // The index only marks what is deleted, and `secure_delete` misses the copies that page splits leave.
    vacuum: &["INSERT INTO passage_grams (passage_grams) VALUES ('optimize')", "VACUUM"],
    checkpoint: Some("PRAGMA wal_checkpoint(TRUNCATE)"),
};

/// The read-only connections.
#[derive(Clone)]
pub(crate) struct Sqlite(SqlitePool);

/// The one connection that writes.
pub(crate) struct Connection(SqliteConnection);

impl Sqlite {
    pub(super) async fn open(path: &Path) -> Result<(Self, Connection), StoreError> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(BUSY_TIMEOUT);
        let mut writer = options
            .clone()
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "ON")
            .connect()
            .await?;
        if needs_migration(&mut writer).await? {
            // The WAL and its index take the same mode. A log of another's stays as it is.
            let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600));
            migrate(&mut writer, path).await?;
        }
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .test_before_acquire(false)
            .connect_lazy_with(options.read_only(true));
        Ok((Self(readers), Connection(writer)))
    }

    pub(super) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        bind(statement).fetch_all(&self.0).await?.iter().map(read_row).collect()
    }

    pub(super) async fn close(&self) {
        self.0.close().await;
    }
}

impl Connection {
    pub(super) async fn fetch(&mut self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        bind(statement).fetch_all(&mut self.0).await?.iter().map(read_row).collect()
    }

    /// Returns the number of rows changed.
    pub(super) async fn execute(&mut self, statement: &Statement) -> Result<u64, StoreError> {
        Ok(bind(statement).execute(&mut self.0).await?.rows_affected())
    }

    pub(super) async fn close(self) {
        // All is committed by now. A failed checkpoint only leaves the WAL for the next process.
        let _ = self.0.close().await;
    }
}

fn bind(statement: &Statement) -> Query<'_, sqlx::Sqlite, SqliteArguments> {
    let query = sqlx::query(AssertSqlSafe(&*statement.sql));
    statement.values.iter().fold(query, |query, value| match value {
        Value::Integer(number) => query.bind(number),
        Value::Text(text) => query.bind(text.as_deref()),
        Value::Bytes(bytes) => query.bind(bytes.as_deref()),
    })
}

fn read_row(row: &SqliteRow) -> Result<Row, StoreError> {
    let values = (0..row.len()).map(|column| {
        let raw = row.try_get_raw(column)?;
        Ok(if raw.is_null() {
            Value::Bytes(None)
        } else if raw.type_info().name() == "INTEGER" {
            Value::Integer(Some(row.try_get_unchecked(column)?))
        } else {
            Value::Bytes(Some(row.try_get_unchecked(column)?))
        })
    });
    values.collect::<Result<_, StoreError>>().map(Row::new)
}

async fn needs_migration(connection: &mut SqliteConnection) -> Result<bool, StoreError> {
    let table = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'");
    let found = match table.fetch_optional(&mut *connection).await? {
        Some(_) => sqlx::query_scalar(super::NEWEST_MIGRATION).fetch_one(connection).await?,
        None => 0,
    };
    super::is_behind(found, kiroku_migrations::SQLITE)
}

/// Neither sqlx's migrator nor the switch to WAL waits for another process, so a lock file does.
async fn migrate(connection: &mut SqliteConnection, path: &Path) -> Result<(), StoreError> {
    let lock = std::fs::File::create(path.with_extension("migration-lock"))?;
    let deadline = tokio::time::Instant::now() + BUSY_TIMEOUT;
    let switch_to_wal = || sqlx::query("PRAGMA journal_mode = WAL");
    loop {
        match lock.try_lock() {
            Ok(()) => match switch_to_wal().execute(&mut *connection).await.map_err(Into::into) {
                Err(StoreError::Locked(_)) => lock.unlock()?,
                switched => break switched.map(drop)?,
            },
            Err(std::fs::TryLockError::WouldBlock) => {}
            Err(std::fs::TryLockError::Error(error)) => return Err(error.into()),
        }
        if tokio::time::Instant::now() > deadline {
            return Err(StoreError::Locked(BUSY_TIMEOUT.as_secs()));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    super::migrate(connection, kiroku_migrations::SQLITE).await
}

pub(super) fn classify(error: &SqliteError) -> Option<StoreError> {
    const BUSY: u32 = 5;
    const CORRUPT: u32 = 11;
    const FULL: u32 = 13;
    const NOT_A_DATABASE: u32 = 26;
    const CANNOT_GROW_WAL_INDEX: u32 = 4874;

    let code: u32 = error.code()?.parse().ok()?;
    match (code & 0xff, code) {
        (FULL, _) | (_, CANNOT_GROW_WAL_INDEX) => Some(StoreError::Full),
        (BUSY, _) => Some(StoreError::Locked(BUSY_TIMEOUT.as_secs())),
        (CORRUPT | NOT_A_DATABASE, _) => Some(StoreError::Corrupt(error.message().to_owned())),
        _ => None,
    }
}
