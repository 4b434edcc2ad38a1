//! The folds of long runs, kept so that reading one again costs only its newest events.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kiroku_core::Run;
use kiroku_schemas::envelope::{Content, ERASURE_KIND, StoredEvent};
use kiroku_schemas::{RunId, Timestamp};
use kiroku_store::Head;

use super::{Folded, Recorded};
use crate::{Error, Log};

/// A shorter run is folded as quickly as it is copied.
const LEAST_EVENTS: u32 = 100;
/// Of the events of all runs that are kept.
const MAX_BYTES: usize = 64 << 20;
const MAX_RUNS: usize = 64;

/// The one that was last kept comes last.
#[derive(Default)]
pub(super) struct FoldCache(Mutex<VecDeque<Kept>>);

#[derive(Clone)]
struct Kept {
    id: RunId,
    run: Run,
    head: Head,
    bytes: usize,
}

pub(super) fn size_of(events: &[StoredEvent]) -> usize {
    let size = |it: &StoredEvent| {
        if let Content::Present(bytes) = &it.payload.content { bytes.len() } else { 0 }
    };
    events.iter().map(size).sum()
}

impl FoldCache {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, folded: &Folded) {
        let bytes = folded.bytes;
        let head = folded.stream_state.as_ref().map(|it| it.head).unwrap_or_default();
        let is_sound = folded.problem().is_none() && head.version == folded.run.version;
        let kept = (is_sound && head.version.0 >= LEAST_EVENTS && bytes <= MAX_BYTES)
            .then(|| Kept { id: folded.id, run: folded.run.clone(), head, bytes });
        let mut all = self.lock();
        all.retain(|it| it.id != folded.id);
        all.extend(kept);
        while all.len() > MAX_RUNS || all.iter().map(|it| it.bytes).sum::<usize>() > MAX_BYTES {
            all.pop_front();
        }
    }
}

impl Log {
    pub async fn fold(&self, id: RunId) -> Result<Folded, Error> {
        let kept = self.folds.lock().iter().find(|it| it.id == id).cloned();
        if let Some(Kept { run, head, bytes, .. }) = kept {
            let tail = self.store.read_since(&id.into(), head).await?;
            let (bytes, is_erased) = (
                bytes + size_of(&tail.events),
                tail.events.iter().any(|it| it.payload.kind == ERASURE_KIND),
            );
            let events: Vec<_> = tail.events.into_iter().map(Recorded::from).collect();
            // Anything unusual is for a whole fold to make sense of.
            if tail.damage.is_none() && !is_erased && events.iter().all(|it| it.event.is_ok()) {
                let (mut folded, has_grown) = (
                    Folded { id, run, stream_state: tail.stream_state, fault: None, bytes },
                    !events.is_empty(),
                );
                events.into_iter().for_each(|event| folded.take(event));
                if has_grown {
                    self.folds.keep(&folded);
                }
                return Ok(folded);
            }
        }
        let folded = self.fold_until(id, Timestamp(i64::MAX)).await?;
        self.folds.keep(&folded);
        Ok(folded)
    }
}
