//! Reading the log. Whoever reads a whole stream also learns whether its chain holds.

use kiroku_schemas::events::Gap;
use std::sync::Arc;

use kiroku_schemas::api::Damage;
use kiroku_schemas::envelope::{Content, ERASURE_KIND, StoredEvent};
use kiroku_schemas::{Digest, StreamId, Version};

use crate::chain::{COLUMNS, Record};
use crate::sql::{Statement, lossy, sql};
use crate::{Head, Store, StoreError, StreamState};

/// All that the log holds of one stream.
#[derive(Clone, Debug)]
pub struct Stream {
    pub events: Vec<StoredEvent>,
    /// `None` for a stream that was never written.
    pub stream_state: Option<StreamState>,
    /// The first place where the stream is not what was appended.
    pub damage: Option<Damage>,
}

impl Stream {
    fn of(
        id: &StreamId,
        known: Head,
        records: Vec<Record>,
        stream_state: Option<StreamState>,
    ) -> Self {
        let head = stream_state.as_ref().map(|stream_state| stream_state.head).unwrap_or_default();
        let gaps = records.iter().flat_map(Record::gaps).collect();
        let mut chain = Chain { reached: known, gaps, ..Chain::default() };
        let events = records.into_iter().map(|record| chain.link(record, head)).collect();
        let damage = chain.finish(head).map(|(version, reason)| Damage {
            stream: id.clone(),
            version,
            reason: reason.to_owned(),
        });
        Self { events, stream_state, damage }
    }
}

impl Store {
    pub async fn read(&self, id: &StreamId) -> Result<Stream, StoreError> {
        self.read_since(id, Head::default()).await
    }

    /// The events after one that the caller has read before, checked against that one's hash.
    pub async fn read_since(&self, id: &StreamId, known: Head) -> Result<Stream, StoreError> {
        let (records, stream_state) = self.whole(id, known.version).await?;
        Ok(Stream::of(id, known, records, stream_state))
    }

    /// The stream, and the very rows that it was read from.
    pub async fn read_with_rows(&self, id: &StreamId) -> Result<(Stream, Vec<Record>), StoreError> {
        let (records, stream_state) = self.whole(id, Version(0)).await?;
        Ok((Stream::of(id, Head::default(), records.clone(), stream_state), records))
    }

    async fn whole(
        &self,
        id: &StreamId,
        after: Version,
    ) -> Result<(Vec<Record>, Option<StreamState>), StoreError> {
        // The head can only be at or past the rows read before it, and at or short of those read
        // after it. So appends under way are never mistaken for damage.
        // From the start, a row whose version has been changed to less than 1 is read too.
        let from = if after == Version(0) { i64::MIN } else { after.0.into() };
        let mut records = self.records(id, from).await?;
        let stream_state = self.stream_state(id).await?;
        let head = stream_state.as_ref().map(|stream_state| stream_state.head).unwrap_or_default();
        let (newest, recorded) =
            (records.last().map_or(after.0.into(), |it| it.version), head.version.0.into());
        if newest < recorded {
            let later = self.records(id, newest).await?;
            records.extend(later.into_iter().filter(|record| record.version <= recorded));
        }
        Ok((records, stream_state))
    }

    /// The events after `version`, unchecked, for following a stream.
    pub async fn read_after(
        &self,
        id: &StreamId,
        version: Version,
        limit: u32,
    ) -> Result<Vec<StoredEvent>, StoreError> {
        Ok(self
            .some_records(id, version.0.into(), limit)
            .await?
            .into_iter()
            .map(Record::into_event)
            .collect())
    }

    /// The events up to `version`, unchecked and newest first.
    pub async fn read_back(
        &self,
        id: &StreamId,
        version: Version,
        limit: u32,
    ) -> Result<Vec<StoredEvent>, StoreError> {
        let select = format!(
            "SELECT {COLUMNS} FROM events WHERE stream = $1 AND version <= $2 ORDER BY version DESC LIMIT $3"
        );
        let rows = self.database.fetch(&sql!(select, id, version, limit)).await?;
        Ok(rows.into_iter().map(|row| Record::from_row(row).into_event()).collect())
    }

    /// One event, if it matches its hash, for a stream too long to be read whole each time.
    pub async fn read_checked(
        &self,
        id: &StreamId,
        version: Version,
    ) -> Result<Option<StoredEvent>, StoreError> {
        let wanted = i64::from(version.0);
        let mut records = self.some_records(id, wanted - 2, 2).await?;
        records.retain(|record| record.version <= wanted);
        let record = records.pop();
        let previous = match records.pop() {
            Some(previous) => previous.into_event().hash,
            None if wanted == 1 => Digest::default(),
            None => {
                let gap = self.gaps(id).await?.into_iter().find(|it| it.last.next() == version);
                gap.map(|it| it.last_hash).unwrap_or_default()
            }
        };
        Ok(record.filter(|it| it.version == wanted && it.follows(previous)).map(Record::into_event))
    }

    /// Every stream that has a head, an event or an entry in the index, in order.
    pub async fn streams(&self) -> Result<Vec<StreamId>, StoreError> {
        let all = sql!(
            "SELECT stream FROM streams UNION SELECT stream FROM events UNION SELECT id FROM runs ORDER BY 1"
        );
        self.stream_ids(&all).await
    }

    /// Those whose ids are of this kind, as `schedule:`.
    pub async fn streams_beginning(&self, prefix: &str) -> Result<Vec<StreamId>, StoreError> {
        let select =
            "SELECT stream FROM streams WHERE stream >= $1 AND stream < $2 ORDER BY stream";
        self.stream_ids(&sql!(select, prefix, format!("{prefix}{}", char::MAX))).await
    }

    pub(crate) async fn stream_ids(&self, select: &Statement) -> Result<Vec<StreamId>, StoreError> {
        Ok(self
            .database
            .fetch(select)
            .await?
            .into_iter()
            .map(|mut row| StreamId(row.text()))
            .collect())
    }

    pub async fn shared(&self, digest: Digest) -> Result<Arc<str>, StoreError> {
        let mut rows =
            self.database.fetch(&sql!("SELECT body FROM shared WHERE digest = $1", digest)).await?;
        let body = rows.pop().map(|mut row| row.bytes()).filter(|body| Digest::of(body) == digest);
        body.map(|body| lossy(body).into()).ok_or(StoreError::Shared(digest))
    }

    pub(crate) async fn records(
        &self,
        id: &StreamId,
        after: i64,
    ) -> Result<Vec<Record>, StoreError> {
        self.some_records(id, after, u32::MAX).await
    }

    async fn some_records(
        &self,
        id: &StreamId,
        after: i64,
        limit: u32,
    ) -> Result<Vec<Record>, StoreError> {
        let select = format!(
            "SELECT {COLUMNS} FROM events WHERE stream = $1 AND version > $2 ORDER BY version LIMIT $3"
        );
        let rows = self.database.fetch(&sql!(select, id, after, limit)).await?;
        Ok(rows.into_iter().map(Record::from_row).collect())
    }
}

/// Walks a stream from its start, and keeps the first thing wrong with it.
#[derive(Default)]
struct Chain {
    reached: Head,
    gaps: Vec<Gap>,
    broken: Option<(Version, &'static str)>,
    /// The first erased event that no later one has yet accounted for.
    unaccounted: Option<Version>,
}

impl Chain {
    fn link(&mut self, record: Record, head: Head) -> StoredEvent {
        let leads_here = |gap: &&Gap| {
            (gap.first, gap.hash_before) == (self.reached.version.next(), self.reached.hash)
                && i64::from(gap.last.0) + 1 == record.version
        };
        if let Some(gap) = self.gaps.iter().find(leads_here) {
            self.reached = Head { version: gap.last, hash: gap.last_hash };
        }
        let version = self.reached.version.next();
        let fault = if record.version != i64::from(version.0) {
            Some("the event is missing")
        } else if !record.follows(self.reached.hash) {
            Some("the event does not match its hash")
        } else if version > head.version {
            Some("the event lies beyond its stream's recorded head")
        } else {
            None
        };
        self.broken = self.broken.or(fault.map(|reason| (version, reason)));

        let event = record.into_event();
        if event.payload.kind == ERASURE_KIND {
            self.unaccounted = None;
        } else if event.payload.content == Content::Erased {
            self.unaccounted.get_or_insert(version);
        }
        self.reached = Head { version, hash: event.hash };
        event
    }

    fn finish(self, head: Head) -> Option<(Version, &'static str)> {
        if self.broken.is_some() {
            self.broken
        } else if self.reached.version < head.version {
            Some((self.reached.version.next(), "the event is missing"))
        } else if self.reached.hash != head.hash {
            Some((head.version, "the event does not match its stream's recorded head"))
        } else {
            self.unaccounted
                .map(|version| (version, "its content was removed, and no erasure is recorded"))
        }
    }
}
