//! Which runs this process has in hand. A lease that the log says is ours, and that no task here
//! accounts for, was left behind by a failure, and is to be given up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use kiroku_schemas::StreamId;
use tokio::sync::Notify;

use super::lock;

#[derive(Default)]
pub(super) struct Holdings(Mutex<HashMap<StreamId, Weak<Notify>>>);

/// Taken before a lease is, and kept until after it is given up. It rings when the run has letters.
pub(super) type Doorbell = Arc<Notify>;

impl Holdings {
    pub(super) fn take(&self, stream: StreamId) -> Doorbell {
        let mut held = lock(&self.0);
        // Tidying only when the map is about to grow keeps this cheap.
        if held.len() == held.capacity() {
            held.retain(|_, doorbell| doorbell.strong_count() > 0);
        }
        let slot = held.entry(stream).or_default();
        let doorbell = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&doorbell);
        doorbell
    }

    pub(super) fn has(&self, stream: &StreamId) -> bool {
        lock(&self.0).get(stream).is_some_and(|doorbell| doorbell.strong_count() > 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).values().all(|doorbell| doorbell.strong_count() == 0)
    }

    pub(super) fn ring(&self, stream: &StreamId) {
        lock(&self.0).get(stream).and_then(Weak::upgrade).inspect(|doorbell| doorbell.notify_one());
    }
}
