//! The SQLite driver. Processes share the file through SQLite alone: opening and closing it in any
//! other way would drop this process's POSIX locks on it.
//!
//! Its calls block, and most take less time than it takes to wake another thread. So the writer
//! has a thread of its own, and leaves it once for a transaction, not for each statement. A read is
//! tried where it is asked for, and goes to another thread only if it proves slow.

use kiroku_migrations::Migration;
use rusqlite::OptionalExtension as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{CachedStatement, ErrorCode, OpenFlags, ToSql, TransactionBehavior, ffi};
use tokio::sync::Semaphore;

use super::Dialect;
use crate::StoreError;
use crate::sql::{Row, Statement, Value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const READERS: u32 = 4;
const PREPARED_STATEMENTS: usize = 64;

/// After this long, a read is taken off the thread that asks. The clock is looked at only between
/// SQLite's instructions, every few rows, so large values can make it late.
const BRIEF_READ: Duration = Duration::from_micros(500);
const INSTRUCTIONS_PER_LOOK: i32 = 100;

pub(super) const DIALECT: Dialect = Dialect {
    // The write lock is taken at once: a reader that is upgraded later fails without waiting.
    begin: "BEGIN IMMEDIATE",
    now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    skip_locked: "",
    lock_totals: None,
    lock_team_claims: None,
    notify: None,
    // One writer at a time, so positions are committed in order.
    feed: "SELECT 0, position, {columns} FROM events WHERE position > $2 {kinds} ORDER BY position LIMIT $3",
    beyond: "SELECT 1 FROM events WHERE position > $2 {kinds} LIMIT 1",
    // The index gives its matches in order, so that a common word costs no more than a rare one.
    has_grams: "passage_grams MATCH ?",
    // The index only marks what is deleted, and `secure_delete` misses the copies that page splits leave.
    vacuum: &[
        "INSERT INTO passage_grams (passage_grams) VALUES ('optimize')",
        LOG.settings,
        "VACUUM",
    ],
    vacuum_blobs: "VACUUM",
    checkpoint: Some("PRAGMA wal_checkpoint(TRUNCATE)"),
};

/// What a file is to hold.
#[derive(Clone, Copy)]
pub(super) struct Format {
    migrations: &'static [Migration],
    /// They hold for a new file, and for any other once that has been written again.
    pub(super) settings: &'static str,
    /// Finds a process that works on the file, if that records them.
    live_node: Option<&'static str>,
}

/// It shrinks when it is told to, a little at a time.
pub(super) const LOG: Format = Format {
    migrations: kiroku_migrations::SQLITE,
    settings: "PRAGMA auto_vacuum = INCREMENTAL",
    live_node: Some("SELECT pid, machine FROM nodes WHERE expires_at > unixepoch('subsec') * 1000"),
};
/// It shrinks as blobs are deleted.
pub(super) const FILES: Format = Format {
    migrations: kiroku_migrations::SQLITE_FILES,
    settings: "PRAGMA auto_vacuum = FULL",
    live_node: None,
};

/// The read-only connections, which are made as they are needed.
#[derive(Clone)]
pub(crate) struct Sqlite {
    path: Arc<Path>,
    idle: Arc<Mutex<Vec<Connection>>>,
    places: Arc<Semaphore>,
}

pub(crate) struct Connection(pub(super) rusqlite::Connection);

impl Sqlite {
    pub(super) async fn open(
        path: PathBuf,
        format: Format,
    ) -> Result<(Self, Connection), StoreError> {
        let places = Arc::new(Semaphore::new(READERS as usize));
        let readers = Self { path: path.as_path().into(), idle: Arc::default(), places };
        Ok((readers, blocking(move || Connection::for_writing(&path, format)).await?))
    }

    pub(super) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        let place = self.places.clone().acquire_owned().await.map_err(|_| StoreError::Closed)?;
        let mut idle = self.idle().pop();
        if let Some(connection) = &mut idle
            && let Some(rows) = connection.fetch_briefly(statement)?
        {
            self.idle().extend(idle);
            return Ok(rows);
        }
        let (readers, statement) = (self.clone(), statement.clone());
        blocking(move || {
            let connect = || Connection::open(&readers.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
            let connection = idle.map_or_else(connect, Ok)?;
            let rows = connection.fetch(&statement);
            readers.idle().push(connection);
            drop(place);
            rows
        })
        .await
    }

    pub(super) async fn close(&self) {
        let _all = self.places.acquire_many(READERS).await;
        self.places.close();
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::other)?
}

impl Connection {
    pub(super) fn open(path: &Path, access: OpenFlags) -> Result<Self, StoreError> {
        configure();
        // SQLite would take a relative path that begins with `file:` for a URI.
        let path = Path::new(".").join(path);
        Self::of(rusqlite::Connection::open_with_flags(
            path,
            access | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?)
    }

    pub(super) fn of(connection: rusqlite::Connection) -> Result<Self, StoreError> {
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
        // Without this, a statement is prepared again whenever a value that could change its plan is bound.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Self(connection))
    }

    fn for_writing(path: &Path, format: Format) -> Result<Self, StoreError> {
        let mut writer =
            Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        writer.0.execute_batch("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")?;
        let found = format_of(&writer.0)?;
        let is_behind = super::is_behind(found, format.migrations)?;
        if is_behind {
            writer.0.execute_batch(format.settings)?;
            // The WAL and its index take the same mode. A log of another's stays as it is.
            let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600));
        }
        // A backup that has been put in the log's place is not in that mode either.
        writer.switch_to_wal()?;
        if is_behind {
            writer.migrate(format)?;
        }
        if is_behind && found > 0 {
            // It needs room for a copy. Without it the file only uses its free pages again, until the next `forget`.
            let _ = writer.0.execute_batch("VACUUM");
        }
        Ok(writer)
    }

    /// The switch does not wait for other processes by itself.
    fn switch_to_wal(&self) -> Result<(), StoreError> {
        let deadline = Instant::now() + BUSY_TIMEOUT;
        loop {
            match self.0.execute_batch("PRAGMA journal_mode = WAL").map_err(StoreError::from) {
                Err(StoreError::Locked(_)) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                switched => return switched,
            }
        }
    }

    /// All steps or none. Of processes that start together, the first does them.
    pub(super) fn migrate(
        &mut self,
        Format { migrations, live_node, .. }: Format,
    ) -> Result<(), StoreError> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = format_of(&transaction)?;
        // It would go on writing rows that lack what this release looks for.
        if super::is_behind(found, migrations)?
            && found > 0
            && let Some(live_node) = live_node
            && let Some((pid, machine)) = transaction
                .query_row(live_node, [], |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?
        {
            return Err(StoreError::OlderNode { pid, machine });
        }
        for migration in migrations.iter().filter(|it| it.version > found) {
            transaction.execute_batch(migration.sql)?;
            transaction.pragma_update(None, "user_version", migration.version)?;
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        let mut prepared = self.prepare(&statement.sql)?;
        bind(&mut prepared, &statement.values)?;
        let width = prepared.column_count();
        Ok(prepared.raw_query().mapped(|row| read_row(row, width)).collect::<Result<_, _>>()?)
    }

    /// `None` if it would take long, has to wait for a lock, or fails in any other way.
    fn fetch_briefly(&mut self, statement: &Statement) -> Result<Option<Vec<Row>>, StoreError> {
        // Anything else might leave something behind when it is cut short.
        if !statement.sql.starts_with("SELECT") {
            return Ok(None);
        }
        let began = Instant::now();
        self.0.busy_timeout(Duration::ZERO)?;
        self.0
            .progress_handler(INSTRUCTIONS_PER_LOOK, Some(move || began.elapsed() > BRIEF_READ))?;
        let rows = self.fetch(statement).ok();
        self.0.progress_handler(0, None::<fn() -> bool>)?;
        self.0.busy_timeout(BUSY_TIMEOUT)?;
        Ok(rows)
    }

    /// Returns the number of rows changed.
    pub(super) fn execute(&self, statement: &Statement) -> Result<u64, StoreError> {
        let mut prepared = self.prepare(&statement.sql)?;
        bind(&mut prepared, &statement.values)?;
        Ok(prepared.raw_execute()? as u64)
    }

    pub(super) fn insert(&self, into: &str, rows: &[&[Value]]) -> Result<(), StoreError> {
        let Some(first) = rows.first() else { return Ok(()) };
        let slots = vec!["?"; first.len()].join(",");
        let mut prepared = self.prepare(&format!("INSERT INTO {into} VALUES ({slots})"))?;
        for row in rows {
            bind(&mut prepared, row)?;
            prepared.raw_execute()?;
        }
        Ok(())
    }

    /// To SQLite `$2` is a name, and `?2` the second value.
    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>, StoreError> {
        Ok(self.0.prepare_cached(&sql.replace('$', "?"))?)
    }
}

/// Each temporary table would fault in 20 fresh pages of cache, and each allocation take one lock for all connections.
pub(super) fn configure() {
    static ONCE: Once = Once::new();
    // SAFETY: the arguments have the types that these options document. They are set before this crate's
    // first connection, and SQLite refuses them without harm if another has been opened before.
    #[allow(unsafe_code)]
    ONCE.call_once(|| unsafe {
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_PAGECACHE, std::ptr::null_mut::<u8>(), 0, 0);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
    });
}

fn format_of(connection: &rusqlite::Connection) -> Result<i64, StoreError> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

fn bind(prepared: &mut CachedStatement<'_>, values: &[Value]) -> rusqlite::Result<()> {
    (1..)
        .zip(values)
        .try_for_each(|(slot, value): (usize, _)| prepared.raw_bind_parameter(slot, value))
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Integer(number) => number.to_sql(),
            Self::Text(text) => text.to_sql(),
            Self::Bytes(bytes) => bytes.to_sql(),
        }
    }
}

fn read_row(row: &rusqlite::Row<'_>, width: usize) -> rusqlite::Result<Row> {
    let mut values = Vec::with_capacity(width);
    for column in 0..width {
        values.push(match row.get_ref(column)? {
            ValueRef::Null => Value::Bytes(None),
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => format!("{number:?}").into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.to_vec().into(),
        });
    }
    Ok(Row::new(values))
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let Some(cause) = error.sqlite_error() else { return Self::other(error) };
        match cause.code {
            ErrorCode::DiskFull => Self::Full,
            _ if cause.extended_code == ffi::SQLITE_IOERR_SHMSIZE => Self::Full,
            ErrorCode::DatabaseBusy => Self::Locked(BUSY_TIMEOUT.as_secs()),
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => {
                Self::Corrupt(error.to_string())
            }
            _ => Self::other(error),
        }
    }
}
