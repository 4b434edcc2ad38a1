//! Word that there may be a run to claim, an inbox item to read or a timer to set.

use tokio::sync::broadcast;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

/// Unlike a `watch` channel, it wakes its listeners in a fixed order, which a simulation needs.
#[derive(Clone)]
pub(crate) struct Notifier(broadcast::Sender<()>);

pub struct Hints(broadcast::Receiver<()>);

impl Notifier {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(1))
    }

    pub(crate) fn announce(&self) {
        let _ = self.0.send(());
    }

    pub(crate) fn hints(&self) -> Hints {
        Hints(self.0.subscribe())
    }
}

impl Hints {
    /// All that have come since the last call count as one.
    pub async fn next(&mut self) {
        if self.0.recv().await == Err(RecvError::Closed) {
            return std::future::pending().await;
        }
        self.clear();
    }

    pub fn clear(&mut self) {
        while let Ok(()) | Err(TryRecvError::Lagged(_)) = self.0.try_recv() {}
    }
}
