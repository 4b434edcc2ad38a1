//! Which streams have which terms, so that a search of the log reads only those that can matter.

use std::collections::BTreeSet;

use kiroku_schemas::StreamId;

use crate::sql::{Statement, sql};
use crate::{Store, StoreError};

/// The terms from `first` on, and short of `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TermPattern {
    pub first: String,
    pub end: String,
}

impl TermPattern {
    pub fn exactly(term: &str) -> Self {
        Self { first: term.to_owned(), end: format!("{term}\u{1}") }
    }

    pub fn beginning(start: &str) -> Self {
        Self { first: start.to_owned(), end: format!("{start}{}", char::MAX) }
    }
}

pub(crate) fn add(stream: &StreamId, term: String) -> Statement {
    sql!("INSERT INTO terms (term, stream) VALUES ($1, $2) ON CONFLICT DO NOTHING", term, stream)
}

pub(crate) fn remove(stream: &StreamId, term: String) -> Statement {
    sql!("DELETE FROM terms WHERE term = $1 AND stream = $2", term, stream)
}

/// The terms that have come of its content.
pub(crate) fn forget(stream: &StreamId) -> Statement {
    sql!("DELETE FROM terms WHERE stream = $1 AND term >= 'said:' AND term < 'said;'", stream)
}

impl Store {
    pub async fn remove_terms(
        &self,
        stream: &StreamId,
        terms: Vec<String>,
    ) -> Result<(), StoreError> {
        self.writer.execute(terms.into_iter().map(|it| remove(stream, it)).collect()).await
    }

    /// The streams with a term that fits any of these; or `None` if there are more than `limit` such terms.
    pub async fn streams_with(
        &self,
        any: &[TermPattern],
        limit: u32,
    ) -> Result<Option<BTreeSet<StreamId>>, StoreError> {
        let (mut streams, mut room) = (BTreeSet::new(), i64::from(limit) + 1);
        for TermPattern { first, end } in any {
            let select = "SELECT stream FROM terms WHERE term >= $1 AND term < $2 LIMIT $3";
            let found = self.stream_ids(&sql!(select, first.as_str(), end.as_str(), room)).await?;
            room -= i64::try_from(found.len()).unwrap_or(room);
            if room == 0 {
                return Ok(None);
            }
            streams.extend(found);
        }
        Ok(Some(streams))
    }
}
