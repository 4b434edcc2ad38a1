//! How a caller follows and stops the run that it asked for.

use std::sync::Arc;

use kiroku_schemas::live::Progress;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Control {
    /// Cancels the turn and its command.
    pub cancel: CancellationToken,
    /// A person watches, and can answer at once.
    pub is_attended: bool,
    /// It is called in the run's own task, so it must not block.
    pub observer: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Control {
    pub(super) fn tell(&self, progress: impl FnOnce() -> Progress) {
        if let Some(observer) = &self.observer {
            observer(progress());
        }
    }
}
