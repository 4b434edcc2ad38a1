//! Making the projections again.

use super::{deliveries, schedules};
use crate::{Error, Log};
use kiroku_core::Ledger;
use kiroku_schemas::{LessonId, StreamId};

impl Log {
    /// Makes the projections again from the events, and returns the number of runs. It is safe
    /// beside live nodes.
    pub(crate) async fn rebuild(&self) -> Result<u64, Error> {
        self.store.prune_listings().await?;
        let mut runs = 0;
        self.store.rewind_index().await?;
        let streams = self.store.streams().await?;
        for id in streams.iter().filter_map(LessonId::of) {
            self.recard(&id).await?;
        }
        for StreamId(id) in &streams {
            let done = match (
                id.strip_prefix(schedules::PREFIX),
                id.strip_prefix(deliveries::PREFIX).or(id.strip_prefix(deliveries::CHAT_PREFIX)),
            ) {
                (Some(name), _) => self.reshelve_schedule(name).await,
                (_, Some(id)) => self.reshelve_delivery(id).await,
                _ => continue,
            };
            // One that cannot be read is for `verify` to name, and must not hold up the others.
            done.or_else(
                |error| if matches!(error, Error::Store(_)) { Err(error) } else { Ok(()) },
            )?;
        }
        for id in streams.iter().filter_map(|stream| stream.0.parse().ok()) {
            // A run that moves on meanwhile is folded again. One that keeps moving is at work, and
            // writes its own entry when it stops.
            for _ in 0..5 {
                let folded = self.fold(id).await?;
                let Some(tenure) = &folded.tenure else { break };
                if let Some(card) = folded.card()? {
                    self.store.recard(&id.into(), &card, tenure.head.version).await?;
                }
                let spending = folded.spending_since(&Ledger::new());
                if self.store.relist(&folded.listing(), &spending, tenure.head.version).await? {
                    break;
                }
            }
            runs += 1;
        }
        Ok(runs)
    }
}
