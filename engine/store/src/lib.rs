//! The log: hash-chained streams of events, with leases, an inbox and an index of runs.
//!
//! It knows streams, not agents. Payloads are bytes to it, and it never looks inside one.

mod append;
mod chain;
mod error;
mod inbox;
mod leases;
mod listing;
mod read;
mod sql;
mod sqlite;
mod writer;

#[cfg(test)]
mod tests;

use std::path::Path;

pub use append::{Append, Commit, Head};
pub use error::StoreError;
pub use inbox::{Letter, LetterId};
pub use leases::{Holder, Lease, Tenure};
pub use listing::{Listing, RunFilter};
pub use read::Stream;

use crate::sqlite::Sqlite;
use crate::writer::Writer;

/// A handle to the log. Clones share one writer.
#[derive(Clone)]
pub struct Store {
    database: Sqlite,
    writer: Writer,
}

impl Store {
    /// Opens the database at `path`, making or upgrading it as needed.
    pub async fn open(path: &Path) -> Result<Self, StoreError> {
        let (database, connection) = Sqlite::open(path).await?;
        Ok(Self { database, writer: Writer::spawn(connection) })
    }

    /// Finishes the writes under way and closes every connection, for all clones.
    pub async fn close(&self) {
        self.database.close().await;
        self.writer.close().await;
    }
}
