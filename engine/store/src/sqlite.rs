//! The SQLite driver. Processes share the file through SQLite alone: opening and closing it in any
//! other way would drop this process's POSIX locks on it.

use std::path::Path;
use std::time::Duration;

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::query::Query;
use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous,
};
use sqlx::{
    AssertSqlSafe, ConnectOptions as _, Connection as _, Row as _, SqlSafeStr as _,
    SqliteConnection, SqlitePool, TypeInfo as _, ValueRef as _,
};

use crate::StoreError;
use crate::sql::{Row, Statement, Value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const READERS: u32 = 4;

/// The read-only connections.
#[derive(Clone)]
pub(crate) struct Sqlite(SqlitePool);

/// The one connection that writes.
pub(crate) struct Connection(SqliteConnection);

impl Sqlite {
    pub(crate) async fn open(path: &Path) -> Result<(Self, Connection), StoreError> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(BUSY_TIMEOUT);
        let mut writer = options
            .clone()
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "ON")
            .connect()
            .await?;
        if needs_migration(&mut writer).await? {
            migrate(&mut writer, path).await?;
        }
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .test_before_acquire(false)
            .connect_lazy_with(options.read_only(true));
        Ok((Self(readers), Connection(writer)))
    }

    pub(crate) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        bind(statement).fetch_all(&self.0).await?.iter().map(read_row).collect()
    }

    pub(crate) async fn close(&self) {
        self.0.close().await;
    }
}

impl Connection {
    /// Takes the write lock at once: a reader that is upgraded later fails without waiting.
    pub(crate) const BEGIN: &str = "BEGIN IMMEDIATE";

    /// Returns the number of rows changed.
    pub(crate) async fn execute(&mut self, statement: &Statement) -> Result<u64, StoreError> {
        Ok(bind(statement).execute(&mut self.0).await?.rows_affected())
    }

    pub(crate) async fn close(self) {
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
    let known = kiroku_migrations::SQLITE.last().map_or(0, |migration| migration.version);
    let table = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'");
    if table.fetch_optional(&mut *connection).await?.is_none() {
        return Ok(true);
    }
    let found: i64 = sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations")
        .fetch_one(connection)
        .await?;
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found < known) }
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
    let migrations = kiroku_migrations::SQLITE.iter().map(|migration| {
        let (name, sql) = (migration.name.into(), migration.sql.into_sql_str());
        Migration::new(migration.version, name, MigrationType::Simple, sql, false)
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| {
        use sqlx::migrate::MigrateError::{Execute, ExecuteMigration};
        match error {
            Execute(error) | ExecuteMigration(error, _) => error.into(),
            other => StoreError::other(other),
        }
    })
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        const BUSY: u32 = 5;
        const CORRUPT: u32 = 11;
        const FULL: u32 = 13;
        const NOT_A_DATABASE: u32 = 26;
        const CANNOT_GROW_WAL_INDEX: u32 = 4874;

        let Some(database) = error.as_database_error() else {
            return match error {
                sqlx::Error::PoolClosed => Self::Closed,
                other => Self::other(other),
            };
        };
        let code: u32 = database.code().and_then(|code| code.parse().ok()).unwrap_or(0);
        match (code & 0xff, code) {
            (FULL, _) | (_, CANNOT_GROW_WAL_INDEX) => Self::Full,
            (BUSY, _) => Self::Locked(BUSY_TIMEOUT.as_secs()),
            (CORRUPT | NOT_A_DATABASE, _) => Self::Corrupt(database.message().to_owned()),
            _ => Self::other(error),
        }
    }
}
