//! Who may append to a stream. A lease's epoch rises with each takeover, and every append checks
//! it, so a node that wakes from a stall cannot write.

use std::time::Duration;

use kiroku_schemas::{Digest, Machine, NodeId, StreamId, Timestamp, Version};

use crate::sql::{Row, sql};
use crate::writer::Write;
use crate::{Head, Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub node: NodeId,
    pub epoch: i64,
}

impl Lease {
    /// The lease under which a node starts a new stream.
    pub fn first(node: NodeId) -> Self {
        Self { node, epoch: 1 }
    }
}

/// A stream's head, and who holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamState {
    pub head: Head,
    /// The lease on record, which may have run out,
    pub lease: Option<Lease>,
    /// and its holder, if it has not.
    pub holder: Option<Holder>,
    epoch: i64,
}

/// A process that works on the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub id: NodeId,
    pub pid: u32,
    pub machine: Machine,
    /// Where its lock file is.
    pub home: String,
}

/// A node whose leases have not run out, by the database's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub node: NodeRecord,
    pub expires_at: Timestamp,
}

const NODE_COLUMNS: &str = "nodes.id, pid, machine, home, expires_at";

impl Holder {
    fn from_row(row: &mut Row) -> Option<Self> {
        let (id, pid) = (row.parsed().ok()?, u32::try_from(row.integer()).unwrap_or(0));
        let node = NodeRecord { id, pid, machine: Machine(row.text()), home: row.text() };
        Some(Self { node, expires_at: Timestamp(row.integer()) })
    }
}

impl Store {
    pub async fn stream_state(&self, stream: &StreamId) -> Result<Option<StreamState>, StoreError> {
        let select = format!(
            "SELECT version, hash, epoch, holder, {NODE_COLUMNS}
             FROM streams LEFT JOIN nodes ON nodes.id = holder AND expires_at > {} WHERE stream = $1",
            self.database.dialect().now,
        );
        let Some(mut row) = self.database.fetch(&sql!(select, stream)).await?.pop() else {
            return Ok(None);
        };
        let version = Version(u32::try_from(row.integer()).unwrap_or(0));
        let head = Head { version, hash: Digest(row.bytes().try_into().unwrap_or_default()) };
        let epoch = row.integer();
        let lease = row.parsed().ok().map(|node| Lease { node, epoch });
        Ok(Some(StreamState { head, lease, holder: Holder::from_row(&mut row), epoch }))
    }

    pub async fn head(&self, stream: &StreamId) -> Result<Head, StoreError> {
        Ok(self.stream_state(stream).await?.map(|it| it.head).unwrap_or_default())
    }

    /// Takes the lease, unless it has changed hands or the stream has moved since `seen`. Whether
    /// the last holder may be replaced is the caller's to judge.
    pub async fn acquire(
        &self,
        stream: &StreamId,
        seen: &StreamState,
        node: NodeId,
    ) -> Result<Option<Lease>, StoreError> {
        let lease = Lease { node, epoch: seen.epoch.saturating_add(1) };
        let take = sql!(
            "UPDATE streams SET holder = $2, epoch = $3 WHERE stream = $1 AND epoch = $4 AND version = $5",
            stream,
            node,
            lease.epoch,
            seen.epoch,
            seen.head.version,
        );
        Ok(self.writer.attempt(take).await?.then_some(lease))
    }

    /// The streams that a node holds.
    pub async fn held_by(&self, node: NodeId) -> Result<Vec<(StreamId, Lease)>, StoreError> {
        let rows = self
            .database
            .fetch(&sql!("SELECT stream, epoch FROM streams WHERE holder = $1", node))
            .await?;
        Ok(rows
            .into_iter()
            .map(|mut row| (StreamId(row.text()), Lease { node, epoch: row.integer() }))
            .collect())
    }

    /// Gives a lease up without an append.
    pub async fn release(&self, stream: &StreamId, lease: Lease) -> Result<(), StoreError> {
        let release = sql!(
            "UPDATE streams SET holder = NULL WHERE stream = $1 AND holder = $2 AND epoch = $3",
            stream,
            lease.node,
            lease.epoch
        );
        self.writer.execute(vec![release]).await
    }

    /// Announces a node, or extends all of its leases.
    pub async fn renew(
        &self,
        node: &NodeRecord,
        length: Duration,
        serves: bool,
    ) -> Result<(), StoreError> {
        let upsert = format!(
            "INSERT INTO nodes (id, pid, machine, home, expires_at, serves) VALUES ($1, $2, $3, $4, {} + $5, $6)
             ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, serves = $6",
            self.database.dialect().now,
        );
        let milliseconds = Timestamp::default().plus(length);
        self.writer
            .execute(vec![sql!(
                upsert,
                node.id,
                node.pid,
                &node.machine,
                &*node.home,
                milliseconds,
                serves
            )])
            .await
    }

    /// Every node that has not left or been retired, with or without a lease that is still good.
    pub async fn nodes(&self) -> Result<Vec<Holder>, StoreError> {
        let rows = self.database.fetch(&sql!(format!("SELECT {NODE_COLUMNS} FROM nodes"))).await?;
        Ok(rows.into_iter().filter_map(|mut row| Holder::from_row(&mut row)).collect())
    }

    /// The nodes that work the queue and the timers, and whose leases are good.
    pub async fn servers(&self) -> Result<Vec<Holder>, StoreError> {
        let select = format!(
            "SELECT {NODE_COLUMNS} FROM nodes WHERE serves = 1 AND expires_at > {}",
            self.database.dialect().now
        );
        Ok(self
            .database
            .fetch(&sql!(select))
            .await?
            .into_iter()
            .filter_map(|mut row| Holder::from_row(&mut row))
            .collect())
    }

    /// Ends all leases of these nodes.
    pub async fn retire(&self, nodes: &[NodeId]) -> Result<(), StoreError> {
        let delete = |node: &NodeId| sql!("DELETE FROM nodes WHERE id = $1", *node);
        self.writer
            .write(Write {
                statements: nodes.iter().map(delete).collect(),
                wakes: true,
                ..Write::default()
            })
            .await
            .map(drop)
    }
}
