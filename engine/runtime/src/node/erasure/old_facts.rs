//! Deletes what erasure has left, once that is older than `retention.facts_days`.

use std::collections::BTreeSet;

use kiroku_schemas::envelope::{ERASURE_KIND, StoredEvent};
use kiroku_schemas::{RunId, StreamId, Timestamp};
use kiroku_store::Deletion;

use crate::Error;
use crate::log::deletion::{self, deletion_of};
use crate::log::{deliveries, schedules};
use crate::node::Engine;

/// Streams that one event lists as deleted.
const BATCH: usize = 500;
/// The streams that are over once they have been idle, by how their names begin.
const SHORT_LIVED: [&str; 5] =
    [deliveries::PREFIX, deliveries::CHAT_PREFIX, "key:", "message:", "signal:"];
/// Those that go on for ever, and in which nothing rests on an old event.
const ENDLESS: [&str; 3] = ["concurrency:", "mcp", deletion::RECORD];

/// Of a key or a delivery.
#[derive(serde::Deserialize)]
struct OfRun {
    run: RunId,
}

impl Engine {
    pub(super) async fn delete_facts_before(&self, time: Timestamp) -> Result<(), Error> {
        let log = &self.log;
        // The terms of what is deleted must be there to be deleted with it.
        if !log.update_index().await? {
            return Ok(());
        }
        for stream in log.store.streams_beginning(schedules::PREFIX).await? {
            let name = stream.0.strip_prefix(schedules::PREFIX).unwrap_or_default();
            if let Err(error) = log.trim_schedule(name, time).await {
                tracing::error!(%error, "the old firings of a schedule could not be deleted");
            }
        }
        let (needed, mut runs) = (self.runs_still_named().await?, 0);
        for roots in log.store.erased_runs_idle_since(time).await?.chunks(BATCH) {
            let mut families = vec![];
            for root in roots.iter().filter_map(|it| it.0.parse().ok()) {
                families.extend(self.family_to_delete(root, &needed).await?);
            }
            runs += log.delete(families).await?;
        }
        for prefix in SHORT_LIVED.into_iter().chain(ENDLESS) {
            for streams in log.store.settled_streams(prefix, time).await?.chunks(BATCH) {
                let mut over = vec![];
                for id in streams {
                    let read = log.store.read(id).await?;
                    let is_idle = read.events.iter().all(|it| it.time < time || is_erasure(it));
                    if is_idle && read.damage.is_none() && id.0 != deletion::RECORD {
                        if !self.is_of_a_kept_run(&read.events).await? {
                            over.push(vec![deletion_of(id.clone(), &read.events)]);
                        }
                    } else if ENDLESS.contains(&prefix) {
                        log.trim((id, &read), |it| it.time >= time, None).await?;
                    }
                }
                log.delete(over).await?;
            }
        }
        if runs > 0 {
            tracing::info!(runs, "deleted runs that were older than `retention.facts_days`");
        }
        Ok(log.store.shrink(&[]).await?)
    }

    /// Those that a schedule, a chat or an unfinished run will look at again.
    async fn runs_still_named(&self) -> Result<BTreeSet<StreamId>, Error> {
        let log = &self.log;
        let schedules = log.schedule_states().await?.into_iter();
        let of_schedules = schedules.flat_map(|it| it.open.into_iter().chain(it.previous));
        let of_chats = log.chats().await?.into_iter().filter_map(|it| it.run);
        let named = of_schedules.chain(of_chats).map(StreamId::from);
        Ok(named.chain(log.store.awaited_runs().await?).collect())
    }

    /// The run and its offspring, if all are erased and none is needed. A lesson needs its source, to be traced to it.
    async fn family_to_delete(
        &self,
        root: RunId,
        needed: &BTreeSet<StreamId>,
    ) -> Result<Option<Vec<Deletion>>, Error> {
        let mut family = vec![];
        for id in self.with_offspring(root).await?.into_iter().map(StreamId::from) {
            let read = self.log.store.read(&id).await?;
            let is_erased = read.damage.is_none() && read.events.last().is_some_and(is_erasure);
            if !is_erased || needed.contains(&id) || self.log.has_taught(&id).await? {
                return Ok(None);
            }
            family.push(deletion_of(id, &read.events));
        }
        Ok(Some(family))
    }

    async fn is_of_a_kept_run(&self, events: &[StoredEvent]) -> Result<bool, Error> {
        let facts = events.last().into_iter().chain(events.first()).map(|it| &it.payload.facts);
        for OfRun { run } in
            facts.filter_map(|it| serde_json::from_slice(it).ok()).collect::<Vec<_>>()
        {
            if self.log.store.stream_state(&run.into()).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_erasure(event: &StoredEvent) -> bool {
    event.payload.kind == ERASURE_KIND
}
