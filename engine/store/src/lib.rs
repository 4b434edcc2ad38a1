//! The log: hash-chained streams of events, with leases, an inbox and an index of runs.
//!
//! It knows streams, not agents. Payloads are bytes to it, but for the one that accounts for deleted events.

mod activity;
mod aliases;
mod append;
mod archive;
mod blobs;
mod chain;
mod codec;
mod connections;
mod database;
mod deletion;
mod erasure;
mod error;
mod feed;
mod hints;
mod inbox;
mod keys;
mod leases;
mod listing;
mod machines;
mod outages;
mod passages;
mod pauses;
mod queue;
mod read;
mod rewind;
mod shrink;
mod spending;
mod sql;
mod summaries;
mod terms;
mod timers;
mod transfer;
mod waits;
mod writer;

#[cfg(test)]
mod tests;

pub use activity::{RunGroup, WorkflowCost};
pub use append::{Append, Head};
pub use blobs::{BlobStore, BlobTotals, NewRoots};
pub use chain::Record;
pub use connections::Connection;
pub use database::Location;
#[cfg(feature = "simulation")]
pub use database::simulated;
pub use deletion::{Deletion, gaps_after};
pub use error::StoreError;
pub use feed::{Cursor, EventFilter};
pub use hints::Hints;
pub use inbox::{InboxItem, InboxItemId};
pub use keys::KeyEntry;
pub use leases::{Holder, Lease, NodeRecord, StreamState};
pub use listing::{Listing, RunDetails, RunFilter, RunPlaces, RunProgress};
pub use outages::{Outage, OutageWait};
pub use passages::{IndexChange, Passage, PassageFilter};
pub use pauses::Pause;
pub use queue::{Claimable, Claimant};
pub use read::Stream;
pub use spending::Spending;
pub use summaries::Summary;
pub use terms::TermPattern;
pub use timers::{Timer, Timers, Watched};
pub use transfer::MOVE_BOOKMARK;

use crate::database::Database;
use crate::hints::Notifier;
use crate::sql::sql;
use crate::writer::Writer;

/// A handle to the log. Clones share one writer.
#[derive(Clone)]
pub struct Store {
    database: Database,
    notifier: Notifier,
    writer: Writer,
    location: Location,
    blobs: std::sync::Arc<tokio::sync::OnceCell<BlobStore>>,
}

impl Store {
    /// Opens the database, making or upgrading it as needed.
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let (database, connection) = Database::open(location).await?;
        let notifier = Notifier::new();
        let writer = Writer::spawn(connection, notifier.clone())?;
        Ok(Self {
            database,
            writer,
            notifier,
            location: location.clone(),
            blobs: Default::default(),
        })
    }

    /// They are only hints, and on SQLite only of this process's writes, so poll as well.
    pub fn hints(&self) -> Hints {
        self.database.relay_notifications(&self.notifier);
        self.notifier.hints()
    }

    /// Tries the database once, where every other call would wait for it to come back.
    pub async fn ping(&self) -> Result<(), StoreError> {
        self.database.fetch_once(&sql!("SELECT pid FROM nodes LIMIT 1")).await.map(drop)
    }

    /// Finishes the writes under way and closes every connection, for all clones.
    pub async fn close(&self) {
        if let Some(blobs) = self.blobs.get() {
            blobs.close().await;
        }
        self.database.close().await;
        self.writer.close().await;
    }
}
