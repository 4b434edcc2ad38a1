//! Deleting events, and whole streams. Either is on record before it happens.

use kiroku_schemas::envelope::{ERASURE_KIND, StoredEvent, TRIM_KIND};
use kiroku_schemas::events::{Gap, HistoryTrimmed};
use kiroku_schemas::{StreamId, Timestamp, Version};

use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{Head, Store, StoreError, append, passages, spending, terms};

/// A stream that is to go, unless it has moved on from `head`.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub stream: StreamId,
    pub head: Version,
    /// Its terms, which the index cannot look up by stream.
    pub terms: Vec<String>,
}

/// Each table that has rows of a stream, with the column that names it.
const ROWS: [(&str, &str); 10] = [
    ("events", "stream"),
    ("streams", "stream"),
    ("inbox", "stream"),
    ("cards", "stream"),
    ("timers", "stream"),
    ("runs", "id"),
    ("labels", "run"),
    ("dependencies", "run"),
    ("listeners", "run"),
    ("outage_waits", "run"),
];

/// The only facts that the store reads, since a chain cannot be checked without them.
pub(crate) fn gaps_in(kind: &str, facts: &[u8]) -> Vec<Gap> {
    let trimmed = (kind == TRIM_KIND).then(|| serde_json::from_slice::<HistoryTrimmed>(facts).ok());
    trimmed.flatten().unwrap_or_default().gaps
}

pub(crate) fn empty(stream: &StreamId, gap: Gap) -> Statement {
    let delete = "DELETE FROM events WHERE stream = $1 AND version >= $2 AND version <= $3";
    sql!(delete, stream, gap.first, gap.last)
}

/// The gaps that a whole, sound stream has once only some of its events are left.
pub fn gaps_after(events: &[StoredEvent], stays: impl Fn(&StoredEvent) -> bool) -> Vec<Gap> {
    let earlier = events.iter().flat_map(|it| gaps_in(&it.payload.kind, &it.payload.facts));
    let earlier: Vec<_> = earlier.collect();
    let (mut gaps, mut kept, mut reached) = (vec![], Head::default(), Head::default());
    let mut close = |kept: Head, reached: Head| {
        let (first, last) = (kept.version.next(), reached.version);
        let gap = Gap { first, last, hash_before: kept.hash, last_hash: reached.hash };
        gaps.extend((first <= last).then_some(gap));
    };
    for event in events {
        if let Some(gap) = earlier.iter().find(|it| it.last.next() == event.version) {
            reached = Head { version: gap.last, hash: gap.last_hash };
        }
        let own = Head { version: event.version, hash: event.hash };
        if stays(event) {
            close(kept, reached);
            kept = own;
        }
        reached = own;
    }
    close(kept, reached);
    gaps
}

impl Store {
    /// Where retention has deleted events of a stream.
    pub async fn gaps(&self, stream: &StreamId) -> Result<Vec<Gap>, StoreError> {
        let select = "SELECT facts FROM events WHERE stream = $1 AND kind = $2 ORDER BY version DESC LIMIT 1";
        let newest = self.database.fetch(&sql!(select, stream, TRIM_KIND)).await?.pop();
        Ok(newest.map(|mut row| gaps_in(TRIM_KIND, &row.bytes())).unwrap_or_default())
    }

    /// All or none. What runs have spent stays in the sums. Returns `false` if one has moved on.
    pub async fn delete(&self, mut all: Vec<Deletion>) -> Result<bool, StoreError> {
        let mut write = Write::default();
        all.sort_by(|one, other| one.stream.cmp(&other.stream));
        for Deletion { stream, head, terms } in all {
            write.guards.push(append::unmoved(&stream, head));
            write.statements.extend(spending::merge_with_deleted(&stream));
            write.statements.extend(passages::forget(&stream));
            write.statements.extend(terms.into_iter().map(|it| terms::remove(&stream, it)));
            write.statements.extend(ROWS.map(|(table, column)| {
                sql!(format!("DELETE FROM {table} WHERE {column} = $1"), &stream)
            }));
        }
        Ok(matches!(self.writer.write(write).await?, Written::Done(_)))
    }

    /// The erased top-level runs in which nothing else has happened from this time on.
    pub async fn erased_runs_idle_since(
        &self,
        time: Timestamp,
    ) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT runs.id FROM runs JOIN streams ON streams.stream = runs.id
             JOIN events AS newest ON newest.stream = runs.id AND newest.version = streams.version
             JOIN events AS prior ON prior.stream = runs.id AND prior.version = streams.version - 1
             WHERE parent IS NULL AND newest.kind = $2 AND prior.time < $1 ORDER BY runs.id",
            time,
            ERASURE_KIND
        );
        self.stream_ids(&select).await
    }

    /// The streams of this kind, as `delivery:`, that began before this time, and have no timer and nothing in their inbox.
    pub async fn settled_streams(
        &self,
        prefix: &str,
        time: Timestamp,
    ) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT stream FROM streams WHERE stream >= $1 AND stream < $2
             AND (SELECT time FROM events WHERE events.stream = streams.stream ORDER BY version LIMIT 1) < $3
             AND NOT EXISTS (SELECT 1 FROM timers WHERE timers.stream = streams.stream)
             AND NOT EXISTS (SELECT 1 FROM inbox WHERE inbox.stream = streams.stream) ORDER BY stream",
            prefix,
            format!("{prefix}{}", char::MAX),
            time
        );
        self.stream_ids(&select).await
    }

    /// The runs that unfinished ones depend on.
    pub async fn awaited_runs(&self) -> Result<Vec<StreamId>, StoreError> {
        let select = sql!(
            "SELECT awaited FROM dependencies JOIN runs ON id = run
             WHERE status NOT IN ('completed', 'failed', 'cancelled')"
        );
        self.stream_ids(&select).await
    }
}
