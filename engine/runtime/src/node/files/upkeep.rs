//! Keeps the snapshots within their age and their quota.

use std::sync::atomic::Ordering;
use std::time::Duration;

use kiroku_schemas::{RunId, Timestamp};

use super::Recorder;
use crate::log::snapshots::UPLOADS;
use crate::node::Engine;
use crate::{Error, clock};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
/// No run makes room before anyone has had time to undo it.
const SHORTEST_LIFE: Duration = Duration::from_secs(3600);
/// In percent of the quota: when room is made, and how much may then stay.
const CROWDED: u64 = 80;
const ROOMY: u64 = 60;
/// The runs that can go do so in this many parts, oldest first.
const PARTS: usize = 8;

impl Recorder {
    /// With no server, nothing else would. A run that has taken no snapshot pays nothing.
    pub(in crate::node) async fn tidy_up(&self, engine: &Engine) {
        if self.has_been_used.load(Ordering::Relaxed) {
            engine.tend_snapshots().await;
        }
    }
}

impl Engine {
    pub(super) fn quota(&self) -> u64 {
        u64::from(self.config.settings.snapshots.quota_mib.get()) << 20
    }

    /// It costs one read, unless something is due.
    pub(in crate::node) async fn tend_snapshots(&self) {
        if let Err(error) = Box::pin(self.expire_snapshots()).await {
            tracing::warn!(%error, "old snapshots could not be removed, and will be tried again");
        }
    }

    async fn expire_snapshots(&self) -> Result<(), Error> {
        let Some(blobs) = self.log.store.blobs_if_any().await? else { return Ok(()) };
        let life = Duration::try_from_secs_f64(self.config.settings.snapshots.keep_days * 86_400.0)
            .unwrap_or(Duration::MAX);
        let (totals, now) = (blobs.totals().await?, clock::now());
        let is_crowded = totals.bytes > self.quota() / 100 * CROWDED;
        let pause = life.min(if is_crowded { SHORTEST_PAUSE } else { DAY });
        if (totals.swept_at..totals.swept_at.plus(pause)).contains(&now) {
            return Ok(());
        }
        let oldest_kept = self.time_before(life).await?;
        let (mut expired, mut spare) = (vec![], vec![]);
        for (owner, time) in blobs.owners().await? {
            let (is_old, age) = (time <= oldest_kept, now.since(time));
            if owner.starts_with(UPLOADS) {
                expired.push((owner, now.minus(DAY)));
            } else if (is_old || (is_crowded && age >= SHORTEST_LIFE))
                && self.is_over(owner.parse().ok()).await?
            {
                // What a new turn adds meanwhile stays.
                if is_old { &mut expired } else { &mut spare }.push((owner, Timestamp(time.0 + 1)));
            }
        }
        for part in
            [expired.as_slice()].into_iter().chain(spare.chunks(spare.len().div_ceil(PARTS).max(1)))
        {
            blobs.release(part).await?;
            self.log.sweep_blobs().await?;
            if blobs.totals().await?.bytes <= self.quota() / 100 * ROOMY {
                break;
            }
        }
        Ok(())
    }

    /// A parent may yet bring its child's files back.
    pub(super) async fn is_over(&self, run: Option<RunId>) -> Result<bool, Error> {
        let Some(run) = run else { return Ok(true) };
        let top = self.log.fold(run).await?.run.origin.lineage.map_or(run, |it| it.root);
        Ok(self.log.is_finished(run).await? && self.log.is_finished(top).await?)
    }
}
