//! File calls in async code. With either of these, a slow or dead mount holds up only the task that has touched it.

use tokio::runtime::{Handle, RuntimeFlavor};

/// A simulation has one thread, on which its seed must decide the order of all.
fn has_threads() -> bool {
    Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Does the work on a thread that may block.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if !has_threads() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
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
