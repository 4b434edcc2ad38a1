//! A summary of a stream is kept beside it, so that many can be read at once.

use kiroku_schemas::{StreamId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// A path, with `/` after each of its parts.
    pub group: String,
    pub body: Vec<u8>,
    /// What its group is in order of, if anything.
    pub time: Timestamp,
}

impl Summary {
    pub(crate) fn statement(&self, stream: &StreamId) -> Statement {
        sql!(
            "INSERT INTO cards (stream, shelf, body, time) VALUES ($1, $2, $3, $4)
             ON CONFLICT (stream) DO UPDATE SET shelf = $2, body = $3, time = $4",
            stream,
            self.group.clone(),
            self.body.clone(),
            self.time,
        )
    }
}

impl Store {
    /// The bodies in this group and those below it, each with its stream.
    pub async fn summaries(&self, group: &str) -> Result<Vec<(StreamId, Vec<u8>)>, StoreError> {
        // `0` comes right after `/`.
        let end = format!("{}0", group.strip_suffix('/').unwrap_or(group));
        let select = sql!(
            "SELECT stream, body FROM cards WHERE shelf >= $1 AND shelf < $2 ORDER BY shelf, stream",
            group,
            end
        );
        let rows = self.database.fetch(&select).await?.into_iter();
        Ok(rows.map(|mut row| (StreamId(row.text()), row.bytes())).collect())
    }

    /// Each group below this one, with the number of its summaries and the time of its newest.
    pub async fn summary_groups(
        &self,
        above: &str,
    ) -> Result<Vec<(String, usize, Timestamp)>, StoreError> {
        let select = "SELECT shelf, count(*), max(time) FROM cards WHERE shelf >= $1 AND shelf < $2 GROUP BY shelf";
        let rows = self
            .database
            .fetch(&sql!(select, above, format!("{above}{}", char::MAX)))
            .await?
            .into_iter();
        Ok(rows
            .map(|mut row| {
                (row.text(), row.integer().try_into().unwrap_or_default(), Timestamp(row.integer()))
            })
            .collect())
    }

    /// The bodies in this very group from a time on.
    pub async fn summaries_since(
        &self,
        group: &str,
        time: Timestamp,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let select = sql!("SELECT body FROM cards WHERE shelf = $1 AND time >= $2", group, time);
        Ok(self.database.fetch(&select).await?.into_iter().map(|mut row| row.bytes()).collect())
    }

    pub async fn summary(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError> {
        let mut rows =
            self.database.fetch(&sql!("SELECT body FROM cards WHERE stream = $1", stream)).await?;
        Ok(rows.pop().map(|mut row| row.bytes()))
    }

    /// The streams that have a summary in this very group, in order.
    pub async fn shelved(&self, group: &str) -> Result<Vec<StreamId>, StoreError> {
        self.stream_ids(&sql!("SELECT stream FROM cards WHERE shelf = $1 ORDER BY stream", group))
            .await
    }

    /// Writes a summary that was made when the stream's head was at `head`. If it has moved on since,
    /// `false` is returned.
    pub async fn replace_summary(
        &self,
        stream: &StreamId,
        summary: &Summary,
        head: Version,
    ) -> Result<bool, StoreError> {
        let write = Write {
            guards: vec![crate::append::unmoved(stream, head)],
            statements: vec![summary.statement(stream)],
            ..Write::default()
        };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }
}
