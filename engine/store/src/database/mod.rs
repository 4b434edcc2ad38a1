//! The two databases behind one small face: run a statement, and fetch rows. All that differs in
//! their SQL is in [`Dialect`].

pub(crate) mod batch;
mod file_copy;
mod postgres;
mod readers;
#[cfg(feature = "simulation")]
pub mod simulated;
mod sqlite;

use std::path::PathBuf;
use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::StoreError;
use crate::hints::Notifier;
use crate::sql::{Row, Statement, Value, sql};
use crate::writer::Writer;

/// How long a database that has gone away is waited for.
const OUTAGE: Duration = Duration::from_secs(60);

/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
    #[cfg(feature = "simulation")]
    Simulated(simulated::Simulated),
}

pub(crate) struct Dialect {
    pub(crate) begin: &'static str,
    /// The database's own time, in milliseconds, so that nodes need not agree on theirs.
    pub(crate) now: &'static str,
    /// Ends a query that picks rows of `streams` to claim.
    pub(crate) skip_locked: &'static str,
    /// Each keeps other nodes from doing the same until the transaction ends.
    pub(crate) lock_totals: Option<&'static str>,
    pub(crate) lock_team_claims: Option<&'static str>,
    pub(crate) notify: Option<&'static str>,
    /// The two parts of a cursor, and then `{columns}`, of the events after a cursor that `{kinds}` lets through.
    pub(crate) feed: &'static str,
    /// Finds a row if there are events after a cursor, though the feed may not give them out yet.
    pub(crate) beyond: &'static str,
    /// A condition on a row of `passage_grams`, in which `?` stands for a value.
    pub(crate) has_grams: &'static str,
    /// These clear what deleted rows have left in the files, outside any transaction.
    pub(crate) vacuum: &'static [&'static str],
    pub(crate) vacuum_blobs: &'static str,
    /// Empties the write-ahead log, and gives 0 if no reader has kept it from that.
    pub(crate) checkpoint: Option<&'static str>,
}

/// The connections that read.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(sqlite::Sqlite),
    Postgres(postgres::Postgres),
    #[cfg(feature = "simulation")]
    Simulated(simulated::Simulated),
}

/// A connection that writes.
pub(crate) enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
    #[cfg(feature = "simulation")]
    Simulated(simulated::Simulated),
}

impl Database {
    pub(crate) async fn open(location: &Location) -> Result<(Self, Connection), StoreError> {
        Ok(match location {
            Location::Sqlite(path) => {
                let (readers, writer) = sqlite::Sqlite::open(path.clone(), sqlite::LOG).await?;
                (Self::Sqlite(readers), Connection::Sqlite(writer))
            }
            Location::Postgres(url) => {
                let (readers, writer) = postgres::Postgres::open(url).await?;
                (Self::Postgres(readers), Connection::Postgres(Box::new(writer)))
            }
            #[cfg(feature = "simulation")]
            Location::Simulated(shared) => {
                (Self::Simulated(shared.clone()), Connection::Simulated(shared.clone()))
            }
        })
    }

    /// The file that has a SQLite log's blobs.
    pub(crate) async fn open_files(path: PathBuf) -> Result<(Self, Connection), StoreError> {
        let (readers, writer) = sqlite::Sqlite::open(path, sqlite::FILES).await?;
        Ok((Self::Sqlite(readers), Connection::Sqlite(writer)))
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        if matches!(self, Self::Postgres(_)) { &postgres::DIALECT } else { &sqlite::DIALECT }
    }

    pub(crate) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        let mut retry = Retry::new();
        loop {
            match self.fetch_once(statement).await {
                Err(error) => retry.wait_out(error).await?,
                rows => return rows,
            }
        }
    }

    pub(crate) async fn fetch_once(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(driver) => driver.fetch(statement).await,
            Self::Postgres(driver) => driver.fetch(statement).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(driver) => driver.fetch(statement).await,
        }
    }

    /// Runs one of [`Dialect::vacuum`].
    pub(crate) async fn maintain(
        &self,
        sql: &'static str,
        writer: &Writer,
    ) -> Result<(), StoreError> {
        match self {
            // It can take long, and the writer has leases to renew.
            Self::Postgres(driver) => driver.maintain(sql).await,
            _ => writer.alone(sql!(sql)).await.map(drop),
        }
    }

    pub(crate) async fn checkpoint(&self, writer: &Writer) -> Result<(), StoreError> {
        let Some(statement) = self.dialect().checkpoint else { return Ok(()) };
        match writer.alone(sql!(statement)).await?.pop().map(|mut row| row.integer()) {
            Some(0) => Ok(()),
            _ => Err(StoreError::StillRead),
        }
    }

    pub(crate) fn relay_notifications(&self, notifier: &Notifier) {
        if let Self::Postgres(driver) = self {
            driver.relay_notifications(notifier);
        }
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite(driver) => driver.close().await,
            Self::Postgres(driver) => driver.close().await,
            #[cfg(feature = "simulation")]
            Self::Simulated(_) => {}
        }
    }
}

impl Connection {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        if matches!(self, Self::Postgres(_)) { &postgres::DIALECT } else { &sqlite::DIALECT }
    }

    /// Whether its calls hold up their thread.
    pub(crate) fn blocks(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// Returns the number of rows changed.
    pub(crate) async fn execute(&mut self, statement: &Statement) -> Result<u64, StoreError> {
        match self {
            Self::Sqlite(driver) => driver.execute(statement),
            Self::Postgres(driver) => driver.execute(statement).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(driver) => driver.execute(statement).await,
        }
    }

    pub(crate) async fn fetch(&mut self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(driver) => driver.fetch(statement),
            Self::Postgres(driver) => driver.fetch(statement).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(driver) => driver.fetch_within(statement),
        }
    }

    /// Runs a whole transaction in one round trip, and returns the writes whose first guard has failed.
    /// With `None` nothing has been done, and it must be run statement by statement.
    pub(crate) async fn batch(
        &mut self,
        items: &[batch::Item<'_>],
    ) -> Result<Option<Vec<usize>>, StoreError> {
        match self {
            Self::Postgres(driver) => driver.batch(items).await,
            _ => Ok(None),
        }
    }

    /// One more, where a database has round trips and takes several writers.
    pub(crate) fn another(&self) -> Option<Self> {
        let Self::Postgres(driver) = self else { return None };
        Some(Self::Postgres(driver.another().into()))
    }

    pub(crate) fn is_far(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// `into` is a table with its columns.
    pub(crate) async fn insert(&mut self, into: &str, rows: &[&[Value]]) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(driver) => driver.insert(into, rows),
            Self::Postgres(driver) => driver.insert(into, rows).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(driver) => driver.insert(into, rows),
        }
    }

    /// All is committed by now. If SQLite's checkpoint fails, the WAL is left for the next process.
    pub(crate) async fn close(self) {
        if let Self::Postgres(driver) = self {
            driver.close().await;
        }
    }
}

/// Backs off while a database is unavailable.
pub(crate) struct Retry {
    deadline: Instant,
    pauses: ExponentialBackoff,
}

impl Retry {
    pub(crate) fn new() -> Self {
        Self {
            deadline: Instant::now() + OUTAGE,
            pauses: ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(10))
                .with_max_delay(Duration::from_millis(500))
                .without_max_times()
                .build(),
        }
    }

    /// Returns once it is worth trying again, or gives the error back.
    pub(crate) async fn wait_out(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !matches!(error, StoreError::Unavailable(_)) || Instant::now() > self.deadline {
            return Err(error);
        }
        tokio::time::sleep(self.pauses.next().unwrap_or_default()).await;
        Ok(())
    }
}

fn is_behind(found: i64, migrations: &[kiroku_migrations::Migration]) -> Result<bool, StoreError> {
    let known = migrations.last().map_or(0, |migration| migration.version);
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found < known) }
}
