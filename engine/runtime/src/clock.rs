//! The one place where the engine reads the time or draws a random number for the core.

use std::time::Duration;

use kiroku_core::Moment;
use kiroku_schemas::Timestamp;

/// Timers stand still while a machine sleeps, so a long wait keeps checking the clock.
const LONGEST_NAP: Duration = Duration::from_secs(30);

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}

pub(crate) fn moment() -> Moment {
    Moment { now: now(), jitter: fastrand::f64() }
}

pub(crate) async fn sleep_until(time: Timestamp) {
    while now() < time {
        tokio::time::sleep(time.since(now()).min(LONGEST_NAP)).await;
    }
}
