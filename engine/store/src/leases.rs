//! Who may append to a stream. A lease's epoch rises with each takeover, and every append checks
//! it, so a node that wakes from a stall cannot write.

use kiroku_schemas::{Digest, NodeId, StreamId, Timestamp, Version};

use crate::sql::sql;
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub head: Head,
    pub holder: Option<Holder>,
    epoch: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    pub node: NodeId,
    pub pid: u32,
    /// Long past for a node that has left.
    pub expires_at: Timestamp,
}

impl Tenure {
    pub(crate) fn lease(&self) -> Option<Lease> {
        self.holder.map(|holder| Lease { node: holder.node, epoch: self.epoch })
    }
}

impl Store {
    pub async fn tenure(&self, stream: &StreamId) -> Result<Option<Tenure>, StoreError> {
        let select = sql!(
            "SELECT version, hash, epoch, holder, pid, expires_at
             FROM streams LEFT JOIN nodes ON nodes.id = holder WHERE stream = $1",
            stream,
        );
        let Some(mut row) = self.database.fetch(&select).await?.pop() else { return Ok(None) };
        let version = Version(u32::try_from(row.integer()).unwrap_or(0));
        let head = Head { version, hash: Digest(row.bytes().try_into().unwrap_or_default()) };
        let epoch = row.integer();
        let holder = row.parsed().ok().map(|node| Holder {
            node,
            pid: u32::try_from(row.integer()).unwrap_or(0),
            expires_at: Timestamp(row.optional_integer().unwrap_or(0)),
        });
        Ok(Some(Tenure { head, holder, epoch }))
    }

    /// Takes the lease, unless it has changed hands or the stream has moved since `seen`. Whether
    /// the last holder may be replaced is the caller's to judge.
    pub async fn acquire(
        &self,
        stream: &StreamId,
        seen: Tenure,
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

    /// Announces a node, or extends all of its leases.
    pub async fn renew(&self, node: NodeId, pid: u32, until: Timestamp) -> Result<(), StoreError> {
        let upsert = sql!(
            "INSERT INTO nodes (id, pid, expires_at) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
            node,
            pid,
            until,
        );
        self.writer.execute(vec![upsert]).await
    }

    /// Ends all leases of these nodes.
    pub async fn retire(&self, nodes: &[NodeId]) -> Result<(), StoreError> {
        let delete = |node: &NodeId| sql!("DELETE FROM nodes WHERE id = $1", *node);
        self.writer.execute(nodes.iter().map(delete).collect()).await
    }
}
