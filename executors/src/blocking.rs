//! File calls in async code. With either of these, a slow or dead mount holds up only the task that has touched it.

use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Each thread that has worked keeps over half a MiB. So a busy server's jobs take turns, unless they prove slow.
static PLACES: Semaphore = Semaphore::const_new(6);
const BRIEF: Duration = Duration::from_millis(20);

/// A simulation has one thread, on which its seed must decide the order of all.
fn has_threads() -> bool {
    Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Does the work on a thread that may block.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if !has_threads() {
        return work();
    }
    let place = PLACES.acquire().await;
    let mut job = tokio::task::spawn_blocking(work);
    let soon = tokio::time::timeout(BRIEF, &mut job).await;
    drop(place);
    let ended = if let Ok(ended) = soon { ended } else { job.await };
    match ended {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this future too.
        Err(_) => std::future::pending().await,
    }
}

/// Does the work here, after handing this thread's other tasks to another. That spreads tasks over
/// threads which each have a heap, so what every run does goes through [`off_thread`]. Within that, this costs nothing.
pub fn blocking_io<T>(work: impl FnOnce() -> T) -> T {
    if has_threads() { tokio::task::block_in_place(work) } else { work() }
}
