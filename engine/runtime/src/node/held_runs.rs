//! Which runs this process has in hand. A lease that the log says is ours, and that no task here
//! accounts for, was left behind by a failure, and is to be given up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use kiroku_schemas::StreamId;
use tokio::sync::Notify;

use super::lock;

#[derive(Default)]
pub(super) struct HeldRuns(Mutex<HashMap<StreamId, Weak<Notify>>>);

/// Taken before a lease is, and kept until after it is given up. It is signalled when the run has inbox items.
pub(super) type InboxSignal = Arc<Notify>;

impl HeldRuns {
    pub(super) fn take(&self, stream: StreamId) -> InboxSignal {
        let mut held = lock(&self.0);
        // Tidying only when the map is about to grow keeps this cheap.
        if held.len() == held.capacity() {
            held.retain(|_, inbox_signal| inbox_signal.strong_count() > 0);
        }
        let slot = held.entry(stream).or_default();
        let inbox_signal = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&inbox_signal);
        inbox_signal
    }

    pub(super) fn has(&self, stream: &StreamId) -> bool {
        lock(&self.0).get(stream).is_some_and(|inbox_signal| inbox_signal.strong_count() > 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).values().all(|inbox_signal| inbox_signal.strong_count() == 0)
    }

    pub(super) fn signal(&self, stream: &StreamId) {
        lock(&self.0)
            .get(stream)
            .and_then(Weak::upgrade)
            .inspect(|inbox_signal| inbox_signal.notify_one());
    }
}
