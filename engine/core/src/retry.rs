//! Whether and when a failed model call is tried again.

use std::time::Duration;

use kiroku_schemas::Timestamp;

use crate::input::{Failure, Moment};
use crate::state::Turn;

const MAX_BACK_OFF: Duration = Duration::from_secs(60);

/// A provider that asks for a longer wait than this has, in effect, refused.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) fn retry_at(turn: &Turn, failure: &Failure, moment: Moment) -> Option<Timestamp> {
    let limits = turn.setup.limits;
    if !failure.retryable || turn.failures.saturating_add(1) >= limits.attempts {
        return None;
    }
    let wait = match failure.retry_after {
        Some(requested) if requested > MAX_REQUESTED_WAIT => return None,
        Some(requested) if !requested.is_zero() => requested,
        _ => Duration::from_millis(limits.first_delay_ms)
            .saturating_mul(2_u32.saturating_pow(turn.failures))
            .min(MAX_BACK_OFF)
            .mul_f64(1.0 + moment.jitter.clamp(0.0, 1.0) / 2.0),
    };
    Some(moment.now.plus(wait))
}
