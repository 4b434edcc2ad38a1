//! How those who do not hold a stream's lease get a word in. A letter stays until the append that
//! answers it removes it.

use kiroku_schemas::{NodeId, StreamId};

use crate::sql::{Statement, sql};
use crate::writer::Write;
use crate::{Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LetterId(i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    pub id: LetterId,
    pub body: Vec<u8>,
}

impl LetterId {
    pub(crate) fn delete(self) -> Statement {
        sql!("DELETE FROM inbox WHERE id = $1", self.0)
    }
}

pub(crate) fn insert(stream: &StreamId, body: Vec<u8>) -> Statement {
    sql!("INSERT INTO inbox (stream, body) VALUES ($1, $2)", stream, body)
}

impl Store {
    /// A letter may arrive twice, so it must be one that can be told from its copy.
    pub async fn post(&self, stream: &StreamId, body: Vec<u8>) -> Result<(), StoreError> {
        let statements = vec![insert(stream, body)];
        self.writer.write(Write { statements, wakes: true, ..Write::default() }).await.map(drop)
    }

    /// Oldest first.
    pub async fn letters(&self, stream: &StreamId) -> Result<Vec<Letter>, StoreError> {
        let select = sql!("SELECT id, body FROM inbox WHERE stream = $1 ORDER BY id", stream);
        let rows = self.database.fetch(&select).await?;
        Ok(rows
            .into_iter()
            .map(|mut row| Letter { id: LetterId(row.integer()), body: row.bytes() })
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

    /// The streams that `node` holds and that have letters waiting.
    pub async fn streams_with_letters(&self, node: NodeId) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT DISTINCT inbox.stream FROM inbox
             WHERE (SELECT holder FROM streams WHERE streams.stream = inbox.stream) = $1",
            node,
        );
        self.stream_ids(&select).await
    }
}
