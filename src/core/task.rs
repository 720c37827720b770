//! Starts tasks. Their work is boxed, since each type that tokio is given costs the build a copy of its machinery.

use std::any::Any;

use futures_util::FutureExt;
use tokio::task::JoinHandle;

type Anything = Box<dyn Any + Send>;

/// Runs `work` on this thread's runtime, and drops its result.
pub fn spawn(work: impl Future + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(work.map(drop).boxed())
}

/// Runs parsing and checking where it cannot stall the connections that share this thread.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let result = in_blocking_pool(Box::new(|| Box::new(work()))).await;
    *result.downcast().expect("it is what `work` returned")
}

/// Like [`off_thread`], but small work stays here, where it costs less than the change of thread would.
pub async fn off_thread_if<T: Send + 'static>(
    is_large: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_large { Box::pin(off_thread(work)).await } else { work() }
}

async fn in_blocking_pool(work: Box<dyn FnOnce() -> Anything + Send>) -> Anything {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this future too.
        Err(_) => std::future::pending().await,
    }
}
