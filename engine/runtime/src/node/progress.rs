//! How a caller follows and stops the run that it asked for.

use std::sync::Arc;

use kiroku_schemas::events::RunEvent;
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, RunId, Timestamp};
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

#[derive(Clone, Debug)]
pub enum Progress {
    /// Another process holds the run, and may have stalled.
    AwaitingLease {
        pid: u32,
        until: Timestamp,
    },
    /// This node holds the run from here on, with these calls still open from before.
    Began {
        run: RunId,
        open_calls: Vec<(CallId, ToolCall)>,
    },
    /// The model is not asked again before this time.
    Sleeping(Timestamp),
    Warning(String),
    /// A line about slow work, such as pulling an image.
    Status(String),
    /// A piece of a running command's output. Where that comes fast, some is left out.
    Output(CallId, String),
    /// A piece of a reply. It is not in the log yet, and the attempt may still fail.
    Text(String),
    Reasoning(String),
    Committed(Box<RunEvent>),
}

impl Control {
    pub(super) fn tell(&self, progress: impl FnOnce() -> Progress) {
        if let Some(observer) = &self.observer {
            observer(progress());
        }
    }
}
