//! Cards: a summary of a stream that is kept beside it, so that many can be read at once.

use kiroku_schemas::{StreamId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexCard {
    /// A path, with `/` after each of its parts.
    pub shelf: String,
    pub body: Vec<u8>,
    /// What its shelf is in order of, if anything.
    pub time: Timestamp,
}

impl IndexCard {
    pub(crate) fn statement(&self, stream: &StreamId) -> Statement {
        sql!(
            "INSERT INTO cards (stream, shelf, body, time) VALUES ($1, $2, $3, $4)
             ON CONFLICT (stream) DO UPDATE SET shelf = $2, body = $3, time = $4",
            stream,
            self.shelf.clone(),
            self.body.clone(),
            self.time,
        )
    }
}

impl Store {
    /// The bodies on this shelf and those below it, each with its stream.
    pub async fn cards(&self, shelf: &str) -> Result<Vec<(StreamId, Vec<u8>)>, StoreError> {
        // `0` comes right after `/`.
        let end = format!("{}0", shelf.strip_suffix('/').unwrap_or(shelf));
        let select = sql!(
            "SELECT stream, body FROM cards WHERE shelf >= $1 AND shelf < $2 ORDER BY shelf, stream",
            shelf,
            end
        );
        let rows = self.database.fetch(&select).await?.into_iter();
        Ok(rows.map(|mut row| (StreamId(row.text()), row.bytes())).collect())
    }

    /// Each shelf below this one, with the number of its cards and the time of its newest.
    pub async fn shelves(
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

    /// The bodies on this very shelf from a time on.
    pub async fn cards_since(
        &self,
        shelf: &str,
        time: Timestamp,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let select = sql!("SELECT body FROM cards WHERE shelf = $1 AND time >= $2", shelf, time);
        Ok(self.database.fetch(&select).await?.into_iter().map(|mut row| row.bytes()).collect())
    }

    pub async fn card(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError> {
        let mut rows =
            self.database.fetch(&sql!("SELECT body FROM cards WHERE stream = $1", stream)).await?;
        Ok(rows.pop().map(|mut row| row.bytes()))
    }

    /// The streams that have a card on this very shelf, in order.
    pub async fn shelved(&self, shelf: &str) -> Result<Vec<StreamId>, StoreError> {
        self.stream_ids(&sql!("SELECT stream FROM cards WHERE shelf = $1 ORDER BY stream", shelf))
            .await
    }

    /// Writes a card that was made when the stream's head was at `head`. If it has moved on since,
    /// `false` is returned.
    pub async fn recard(
        &self,
        stream: &StreamId,
        card: &IndexCard,
        head: Version,
    ) -> Result<bool, StoreError> {
        let write = Write {
            guards: vec![crate::append::unmoved(stream, head)],
            statements: vec![card.statement(stream)],
            ..Write::default()
        };
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }
}
