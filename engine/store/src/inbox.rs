//! How those who do not hold a stream's lease get a word in. An inbox item stays until the append that
//! answers it removes it.

use kiroku_schemas::{NodeId, StreamId};

use crate::sql::{Statement, sql};
use crate::writer::Write;
use crate::{Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InboxItemId(i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboxItem {
    pub id: InboxItemId,
    pub body: Vec<u8>,
}

impl InboxItemId {
    pub(crate) fn delete(self) -> Statement {
        sql!("DELETE FROM inbox WHERE id = $1", self.0)
    }
}

pub(crate) fn insert(stream: &StreamId, body: Vec<u8>) -> Statement {
    sql!("INSERT INTO inbox (stream, body) VALUES ($1, $2)", stream, body)
}

impl Store {
    /// An inbox item may arrive twice, so it must be one that can be told from its copy.
    pub async fn post(&self, stream: &StreamId, body: Vec<u8>) -> Result<(), StoreError> {
        let statements = vec![insert(stream, body)];
        self.writer.write(Write { statements, wakes: true, ..Write::default() }).await.map(drop)
    }

    /// Oldest first.
    pub async fn inbox(&self, stream: &StreamId) -> Result<Vec<InboxItem>, StoreError> {
        let select = sql!("SELECT id, body FROM inbox WHERE stream = $1 ORDER BY id", stream);
        let rows = self.database.fetch(&select).await?;
        Ok(rows
            .into_iter()
            .map(|mut row| InboxItem { id: InboxItemId(row.integer()), body: row.bytes() })
            .collect())
    }

    /// Those whose ids begin with `prefix`.
    pub async fn addressees(&self, prefix: &str) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT DISTINCT stream FROM inbox WHERE substr(stream, 1, length($1)) = $1",
            prefix
        );
        self.stream_ids(&select).await
    }

    /// The streams that `node` holds and that have inbox items waiting.
    pub async fn streams_with_inbox_items(
        &self,
        node: NodeId,
    ) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT DISTINCT inbox.stream FROM inbox
             WHERE (SELECT holder FROM streams WHERE streams.stream = inbox.stream) = $1",
            node,
        );
        self.stream_ids(&select).await
    }
}
