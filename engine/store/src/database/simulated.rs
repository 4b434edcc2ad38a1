//! SQLite in memory, behind a network and a clock that a simulation controls. The nodes that share
//! it take turns on one thread, and nothing waits inside a transaction, so each is whole.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kiroku_schemas::Timestamp;
use rusqlite::functions::FunctionFlags;

use super::sqlite;
use crate::StoreError;
use crate::sql::{Row, Statement, Value, lossy};

/// What befalls the database.
pub trait Weather: Send + Sync {
    fn now(&self) -> Timestamp;

    /// How long this takes, and whether it then fails.
    fn pass(&self, passage: Passage) -> (Duration, Result<(), StoreError>);

    /// Other SQL to run in place of this, to plant a bug.
    fn sabotage(&self, sql: &str) -> Option<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// A read, on its way to the database.
    Read,
    /// Its rows, on their way back.
    Rows,
    /// A transaction, on its way to the database.
    Write,
    /// Word that a transaction has been committed.
    Acknowledgement,
}

#[derive(Clone)]
pub struct Simulated {
    connection: Arc<Mutex<sqlite::Connection>>,
    weather: Arc<dyn Weather>,
}

impl Simulated {
    pub fn new(weather: Arc<dyn Weather>) -> Result<Self, StoreError> {
        sqlite::configure();
        let mut connection = sqlite::Connection::of(rusqlite::Connection::open_in_memory()?)?;
        let clock = weather.clone();
        // Half a millisecond more, since the seconds are multiplied and cut short again.
        connection.0.create_scalar_function(
            "unixepoch",
            1,
            FunctionFlags::SQLITE_UTF8,
            move |_| Ok((clock.now().0 as f64 + 0.5) / 1000.0),
        )?;
        connection.0.execute_batch(sqlite::LOG.settings)?;
        connection.migrate(sqlite::LOG)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), weather })
    }

    /// Goes behind the store's back, in no time and with no fault. Each row comes as one line.
    pub fn query(&self, sql: &str) -> Result<Vec<String>, StoreError> {
        let rows = self.connection().fetch(&crate::sql::sql!(sql.to_owned()))?;
        let line = |row: Row| row.into_texts().map(lossy).collect::<Vec<_>>().join(" ");
        Ok(rows.into_iter().map(line).collect())
    }

    pub(super) async fn fetch(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        self.pass(Passage::Read).await?;
        let rows = self.fetch_within(statement)?;
        self.pass(Passage::Rows).await.map(|()| rows)
    }

    pub(super) fn fetch_within(&self, statement: &Statement) -> Result<Vec<Row>, StoreError> {
        self.connection().fetch(self.sabotaged(statement).as_ref().unwrap_or(statement))
    }

    pub(super) async fn execute(&self, statement: &Statement) -> Result<u64, StoreError> {
        if statement.sql == sqlite::DIALECT.begin {
            self.pass(Passage::Write).await?;
        }
        let changed =
            self.connection().execute(self.sabotaged(statement).as_ref().unwrap_or(statement))?;
        if statement.sql == "COMMIT" {
            self.pass(Passage::Acknowledgement).await?;
        }
        Ok(changed)
    }

    pub(super) fn insert(&self, into: &str, rows: &[&[Value]]) -> Result<(), StoreError> {
        self.connection().insert(into, rows)
    }

    fn sabotaged(&self, statement: &Statement) -> Option<Statement> {
        let sql = self.weather.sabotage(&statement.sql)?.into();
        Some(Statement { sql, values: statement.values.clone() })
    }

    async fn pass(&self, passage: Passage) -> Result<(), StoreError> {
        let (delay, outcome) = self.weather.pass(passage);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        outcome
    }

    fn connection(&self) -> MutexGuard<'_, sqlite::Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
