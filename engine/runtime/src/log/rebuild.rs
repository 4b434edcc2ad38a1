//! Making the projections again.

use super::{deliveries, schedules};
use crate::{Error, Log};
use futures::future::try_join_all;
use kiroku_core::Ledger;
use kiroku_schemas::{LessonId, RunId, StreamId};

/// The bookmark that a migration leaves.
const REBUILD_IS_DUE: &str = "rebuild";
/// Their writes share a commit.
const RUNS_AT_ONCE: usize = 64;

impl Log {
    /// Makes the projections again from the events, and returns the number of runs. It is safe
    /// beside live nodes.
    pub(crate) async fn rebuild(&self) -> Result<u64, Error> {
        self.store.prune_listings().await?;
        self.store.rewind_index().await?;
        let streams = self.store.streams().await?;
        for id in streams.iter().filter_map(LessonId::of) {
            self.replace_summary(&id).await?;
        }
        for StreamId(id) in &streams {
            let done = match (
                id.strip_prefix(schedules::PREFIX),
                id.strip_prefix(deliveries::PREFIX).or(id.strip_prefix(deliveries::CHAT_PREFIX)),
            ) {
                (Some(name), _) => self.rebuild_schedule(name).await,
                (_, Some(id)) => self.rebuild_delivery(id).await,
                _ => continue,
            };
            // One that cannot be read is for `verify` to name, and must not hold up the others.
            done.or_else(
                |error| if matches!(error, Error::Store(_)) { Err(error) } else { Ok(()) },
            )?;
        }
        let runs: Vec<RunId> = streams.iter().filter_map(|stream| stream.0.parse().ok()).collect();
        for some in runs.chunks(RUNS_AT_ONCE) {
            try_join_all(some.iter().map(|run| self.rebuild_run(*run))).await?;
        }
        self.store.rebuild_totals().await?;
        Ok(runs.len() as u64)
    }

    /// After a migration that has added to the projections. Until one process has finished, each does it.
    pub(super) async fn rebuild_if_due(&self) -> Result<(), Error> {
        if self.store.bookmark(REBUILD_IS_DUE).await?.is_some() {
            self.rebuild().await?;
            self.store.set_bookmark(REBUILD_IS_DUE, None).await?;
        }
        Ok(())
    }

    async fn rebuild_run(&self, id: RunId) -> Result<(), Error> {
        // A run that moves on meanwhile is folded again. One that keeps moving is at work, and
        // writes its own entry when it stops.
        for _ in 0..5 {
            let folded = self.fold(id).await?;
            let Some(stream_state) = &folded.stream_state else { break };
            if let Some(summary) = folded.summary()? {
                self.store.replace_summary(&id.into(), &summary, stream_state.head.version).await?;
            }
            let spending = folded.spending_since(&Ledger::new());
            if self.store.relist(&folded.listing(), &spending, stream_state.head.version).await? {
                break;
            }
        }
        Ok(())
    }
}
