//! The one place where the engine reads the time, makes an id or draws a random number for the core.

use std::time::Duration;

use kiroku_core::Moment;
use kiroku_schemas::Timestamp;

/// Timers stand still while a machine sleeps, so a long wait keeps checking the clock.
const LONGEST_NAP: Duration = Duration::from_secs(30);

pub(crate) fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(world) = crate::node::simulation::world() {
        return world.local_time();
    }
    jiff::Timestamp::now().into()
}

/// Ids sort by age.
pub(crate) fn new_id() -> uuid::Uuid {
    #[cfg(test)]
    if let Some(world) = crate::node::simulation::world() {
        return world.new_id();
    }
    uuid::Uuid::now_v7()
}

pub(crate) fn moment() -> Moment {
    Moment { now: now(), jitter: fastrand::f64() }
}

pub(crate) async fn sleep_until(time: Timestamp) {
    while now() < time {
        tokio::time::sleep(time.since(now()).min(LONGEST_NAP)).await;
    }
}
