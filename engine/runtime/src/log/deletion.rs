//! Deleting old events and streams, in such a way that the log still verifies.

use std::collections::BTreeSet;

use kiroku_schemas::envelope::{Actor, StoredEvent};
use kiroku_schemas::events::{HistoryTrimmed, ServiceEvent, StreamsDeleted};
use kiroku_schemas::{StreamId, Version};
use kiroku_store::{Append, Deletion, Stream};

use super::schedules::HeldSchedule;
use super::terms::{is_of_one_moment, terms_of};
use super::{Log, chats};
use crate::Error;

/// The stream that lists the deleted ones, for as long as retention keeps facts.
pub(crate) const RECORD: &str = "retention";

fn record_stream() -> StreamId {
    StreamId(RECORD.to_owned())
}

pub(crate) fn deletion_of(stream: StreamId, events: &[StoredEvent]) -> Deletion {
    let terms: BTreeSet<_> = events.iter().flat_map(|it| terms_of(&stream, it)).collect();
    let head = events.last().map_or(Version(0), |it| it.version);
    Deletion { stream, head, terms: terms.into_iter().collect() }
}

impl Log {
    /// Each group goes whole or not at all. Returns how many have gone.
    pub(crate) async fn delete(&self, groups: Vec<Vec<Deletion>>) -> Result<usize, Error> {
        let streams: Vec<_> = groups.iter().flatten().map(|it| it.stream.clone()).collect();
        if streams.is_empty() {
            return Ok(0);
        }
        // First, also so that the newest event is never deleted: SQLite would use its position again.
        let payload =
            ServiceEvent::StreamsDeleted { facts: StreamsDeleted { streams } }.encode()?;
        let head = self.store.head(&record_stream()).await?;
        let record = chats::append(record_stream(), head, vec![payload], &Actor::Engine);
        if !self.commit_unless_overtaken(vec![record]).await? {
            return Ok(0);
        }
        let mut deleted = 0;
        for group in groups {
            deleted += usize::from(self.store.delete(group).await?);
        }
        Ok(deleted)
    }

    /// Deletes the other events of a stream, unless it is damaged or has moved on.
    pub(crate) async fn trim(
        &self,
        (id, stream): (&StreamId, &Stream),
        stays: impl Fn(&StoredEvent) -> bool,
        schedule: Option<&HeldSchedule>,
    ) -> Result<(), Error> {
        let head = stream.stream_state.as_ref().map(|it| it.head);
        let is_due = stream.damage.is_none() && !stream.events.iter().all(&stays);
        let Some(head) = head.filter(|_| is_due) else { return Ok(()) };
        let summary = schedule.map(HeldSchedule::summary).transpose()?.flatten();
        let facts = HistoryTrimmed {
            gaps: kiroku_store::gaps_after(&stream.events, &stays),
            schedule: schedule.and_then(|it| it.state.clone()).map(Box::new),
        };
        let payload = ServiceEvent::Trimmed { facts }.encode()?;
        let append = chats::append(id.clone(), head, vec![payload], &Actor::Engine);
        if self.commit_unless_overtaken(vec![Append { summary, ..append }]).await? {
            let terms = |staying: bool| -> BTreeSet<_> {
                let events = stream.events.iter().filter(|it| stays(it) == staying);
                events.flat_map(|it| terms_of(id, it)).filter(|it| is_of_one_moment(it)).collect()
            };
            let unused = (&terms(false) - &terms(true)).into_iter().collect();
            self.store.remove_terms(id, unused).await?;
        }
        Ok(())
    }

    pub(super) async fn deleted_streams(&self) -> Result<BTreeSet<StreamId>, Error> {
        let events = self.store.read(&record_stream()).await?.events;
        let listed = |event: &StoredEvent| match ServiceEvent::decode(&event.payload) {
            Ok(ServiceEvent::StreamsDeleted { facts }) => facts.streams,
            _ => vec![],
        };
        Ok(events.iter().flat_map(listed).collect())
    }
}
