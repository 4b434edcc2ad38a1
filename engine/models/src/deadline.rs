//! How long a call may take, and how long it may be silent.

use std::time::Duration;

use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::Timeouts;
use tokio::time::{Instant, timeout_at};

use crate::ModelError;
use crate::assemble::Assembler;

/// How long a finished reply waits for its usage and end marker.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(5);

/// The nearest of a call's three time limits.
pub(crate) struct Deadline {
    limits: Timeouts,
    total: Instant,
    next: Instant,
    reached: Stage,
}

/// How far a reply has got.
#[derive(Clone, Copy, Default, PartialEq)]
struct Stage {
    bytes: usize,
    may_be_silent: bool,
    is_finished: bool,
}

impl Deadline {
    pub(crate) fn new(limits: Timeouts) -> Self {
        Self {
            limits,
            total: after(limits.total),
            next: after(limits.first_token),
            reached: Stage::default(),
        }
    }

    /// Moves on if the reply has.
    pub(crate) fn follow(&mut self, reply: &Assembler<'_>) {
        let now = Stage {
            bytes: reply.progress(),
            may_be_silent: reply.may_be_silent(),
            is_finished: reply.is_finished(),
        };
        if std::mem::replace(&mut self.reached, now) != now {
            self.next = match now {
                Stage { is_finished: true, .. } => Instant::now() + TRAILER_TIMEOUT,
                Stage { may_be_silent: true, .. } => self.total,
                Stage { bytes: 0, .. } => after(self.limits.first_token),
                Stage { .. } => after(self.limits.idle),
            };
        }
    }

    pub(crate) async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, ModelError> {
        let due = self.next.min(self.total);
        // A timeout alone would let a stream that is always ready run past its deadline.
        if Instant::now() < due
            && let Ok(done) = timeout_at(due, work).await
        {
            return Ok(done);
        }
        let (what, seconds, setting) = match self.reached.bytes > 0 {
            _ if self.total <= self.next => ("did not finish in", self.limits.total, "total"),
            true => ("wrote nothing more for", self.limits.idle, "idle"),
            false => ("wrote nothing for", self.limits.first_token, "first_token"),
        };
        let message =
            format!("the model {what} {seconds} s; its `timeouts.{setting}` sets the limit");
        Err(ModelError::new(FailureClass::Timeout, message))
    }
}

fn after(seconds: u32) -> Instant {
    Instant::now() + Duration::from_secs(seconds.into())
}
