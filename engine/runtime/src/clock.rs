//! The one place where the engine reads the time, makes an id or draws a random number for the core.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use kiroku_core::Moment;
use kiroku_schemas::Timestamp;
use uuid::ContextV7;

/// Timers stand still while a machine sleeps, so a long wait keeps checking the clock.
const LONGEST_NAP: Duration = Duration::from_secs(30);
const STEP_BACK: Duration = Duration::from_secs(60);

#[cfg(test)]
type Source<T> = Box<dyn Fn() -> T>;

#[cfg(test)]
thread_local! {
    /// The time and the ids of the simulation that this thread runs.
    pub(crate) static SIMULATED: std::cell::RefCell<Option<(Source<Timestamp>, Source<uuid::Uuid>)>> = const { std::cell::RefCell::new(None) };
}

pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(now) = SIMULATED.with_borrow(|it| it.as_ref().map(|(now, _)| now())) {
        return now;
    }
    jiff::Timestamp::now().into()
}

/// Ids sort by age.
pub fn new_id() -> uuid::Uuid {
    #[cfg(test)]
    if let Some(id) = SIMULATED.with_borrow(|it| it.as_ref().map(|(_, new_id)| new_id())) {
        return id;
    }
    // Its counter never goes back, so it would keep the time of a clock that was ahead.
    static COUNTER: Mutex<(ContextV7, Timestamp)> = Mutex::new((ContextV7::new(), Timestamp(0)));
    let (mut counter, now) = (COUNTER.lock().unwrap_or_else(PoisonError::into_inner), now());
    if counter.1.since(now) > STEP_BACK {
        counter.0 = ContextV7::new();
    }
    counter.1 = now;
    uuid::Uuid::new_v7(uuid::Timestamp::now(&counter.0))
}

pub(crate) fn moment() -> Moment {
    Moment { now: now(), jitter: fastrand::f64() }
}

pub(crate) async fn sleep_until(time: Timestamp) {
    while now() < time {
        tokio::time::sleep(time.since(now()).min(LONGEST_NAP)).await;
    }
}
