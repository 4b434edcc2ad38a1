//! The two databases behind one small face: run a statement, and fetch rows. All that differs in
//! their SQL is in [`Dialect`].

mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::time::Duration;

use sqlx::SqlSafeStr as _;
use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::StoreError;
use crate::sql::{Row, Statement};

const NEWEST_MIGRATION: &str = "SELECT coalesce(max(version), 0) FROM _sqlx_migrations";

/// How long a database that has gone away is waited for.
const OUTAGE: Duration = Duration::from_secs(60);

/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

pub(crate) struct Dialect {
    pub(crate) begin: &'static str,
    /// The database's own time, in milliseconds, so that nodes need not agree on theirs.
    pub(crate) now: &'static str,
    /// Ends a query that picks rows of `streams` to claim.
    pub(crate) skip_locked: &'static str,
    pub(crate) notify: Option<&'static str>,
    /// The two parts of a cursor, and then `{columns}`, of the events after a cursor that `{kinds}` lets through.
    pub(crate) feed: &'static str,
    /// Finds a row if there are events after a cursor, though the feed may not give them out yet.
    pub(crate) beyond: &'static str,
    /// Conditions on a row of `passages`, in which `?` stands for a value.
    pub(crate) has_text: &'static str,
    pub(crate) has_grams: &'static str,
    /// These clear what deleted rows have left in the files, outside any transaction.
    pub(crate) vacuum: &'static [&'static str],
    /// Empties the write-ahead log, and gives 0 if no reader has kept it from that.
    pub(crate) checkpoint: Option<&'static str>,
}

/// The connections that read.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(sqlite::Sqlite),
    Postgres(postgres::Postgres),
}

/// The one connection that writes.
pub(crate) enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
}

/// Evaluates the same expression for either driver.
macro_rules! either {
    ($value:expr, $driver:ident => $body:expr) => {
        match $value {
            Self::Sqlite($driver) => $body,
            Self::Postgres($driver) => $body,
        }
    };
}

impl Database {
    pub(crate) async fn open(location: &Location) -> Result<(Self, Connection), StoreError> {
        Ok(match location {
            Location::Sqlite(path) => {
                let (readers, writer) = sqlite::Sqlite::open(path).await?;
                (Self::Sqlite(readers), Connection::Sqlite(writer))
            }
            Location::Postgres(url) => {
                let (readers, writer) = postgres::Postgres::open(url).await?;
                (Self::Postgres(readers), Connection::Postgres(Box::new(writer)))
            }
        })
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        if matches!(self, Self::Sqlite(_)) { &sqlite::DIALECT } else { &postgres::DIALECT }
    }

    pub(crate) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        let mut patience = Patience::new();
        loop {
            match self.fetch_once(statement).await {
                Err(error) => patience.wait_out(error).await?,
                rows => return rows,
            }
        }
    }

    pub(crate) async fn fetch_once(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        either!(self, driver => driver.fetch(statement).await)
    }

    pub(crate) fn relay_notifications(&self, changes: &watch::Sender<()>) {
        if let Self::Postgres(driver) = self {
            driver.relay_notifications(changes);
        }
    }

    pub(crate) async fn close(&self) {
        either!(self, driver => driver.close().await);
    }
}

impl Connection {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        if matches!(self, Self::Sqlite(_)) { &sqlite::DIALECT } else { &postgres::DIALECT }
    }

    /// Returns the number of rows changed.
    pub(crate) async fn execute(&mut self, statement: &Statement) -> Result<u64, StoreError> {
        either!(self, driver => driver.execute(statement).await)
    }

    pub(crate) async fn fetch(&mut self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        either!(self, driver => driver.fetch(statement).await)
    }

    pub(crate) async fn close(self) {
        either!(self, driver => driver.close().await);
    }
}

/// Backs off while a database is unavailable.
pub(crate) struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    pub(crate) fn new() -> Self {
        Self { deadline: Instant::now() + OUTAGE, pause: Duration::from_millis(10) }
    }

    /// Returns once it is worth trying again, or gives the error back.
    pub(crate) async fn wait_out(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !matches!(error, StoreError::Unavailable(_)) || Instant::now() > self.deadline {
            return Err(error);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(500));
        Ok(())
    }
}

fn is_behind(found: i64, migrations: &[kiroku_migrations::Migration]) -> Result<bool, StoreError> {
    let known = migrations.last().map_or(0, |migration| migration.version);
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found < known) }
}

async fn migrate(
    connection: &mut impl Migrate,
    migrations: &[kiroku_migrations::Migration],
) -> Result<(), StoreError> {
    let migrations = migrations.iter().map(|migration| {
        Migration::new(
            migration.version,
            migration.name.into(),
            MigrationType::Simple,
            migration.sql.into_sql_str(),
            false,
        )
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
        other => StoreError::other(other),
    })
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let known = match &error {
            sqlx::Error::Database(cause) => cause
                .try_downcast_ref()
                .map_or_else(|| postgres::classify(cause.try_downcast_ref()?), sqlite::classify),
            sqlx::Error::PoolClosed => Some(Self::Closed),
            sqlx::Error::Io(cause) => Some(Self::Unavailable(cause.to_string())),
            sqlx::Error::PoolTimedOut | sqlx::Error::Protocol(_) => {
                Some(Self::Unavailable(error.to_string()))
            }
            _ => None,
        };
        known.unwrap_or_else(|| Self::other(error))
    }
}
