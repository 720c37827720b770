//! Keeps the number of clients within what the process's file descriptors can serve.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::core::now;

/// Descriptors for the listeners, the runtimes, files, look-ups and idle upstream connections.
const MOST_RESERVED: u64 = 128;
/// A connection that does nothing from one call to the next is closed.
const CALL_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub struct Crowd {
    seats: Arc<Semaphore>,
    is_full: AtomicBool,
    /// How many times idle connections have been asked to leave.
    calls: AtomicU64,
    called: Notify,
    last_call: Mutex<Option<Instant>>,
}

/// One client's right to a descriptor of its own and one towards a provider.
pub type Seat = OwnedSemaphorePermit;

impl Crowd {
    pub fn new(descriptors: u64) -> Self {
        let seats = (descriptors - MOST_RESERVED.min(descriptors / 2)) / 2;
        Self {
            seats: Arc::new(Semaphore::new(seats.clamp(1, 1 << 20) as usize)),
            is_full: false.into(),
            calls: 0.into(),
            called: Notify::new(),
            last_call: Mutex::new(None),
        }
    }

    /// While this waits, new clients wait in the kernel's queue.
    pub async fn seat(&self) -> Seat {
        let seat = loop {
            if let Ok(seat) = self.seats.clone().try_acquire_owned() {
                break seat;
            }
            self.is_full.store(true, SeqCst);
            self.call_out_the_idle();
            if let Ok(Ok(seat)) = tokio::time::timeout(CALL_EVERY, self.seats.clone().acquire_owned()).await {
                break seat;
            }
        };
        self.is_full.store(false, SeqCst);
        seat
    }

    /// A client is waiting for a seat, so no connection is to be kept after its response.
    pub fn is_full(&self) -> bool {
        self.is_full.load(SeqCst)
    }

    pub fn call_out_the_idle(&self) {
        let mut last_call = self.last_call.lock();
        let since = last_call.map_or(Duration::MAX, |last| now() - last);
        if since >= WARN_EVERY {
            tracing::warn!("out of file descriptors: new clients wait for their turn; raise `ulimit -n`");
        }
        if since >= CALL_EVERY {
            *last_call = Some(now());
            self.calls.fetch_add(1, SeqCst);
            self.called.notify_waiters();
        }
    }

    pub fn idle_watch(&self) -> IdleWatch<'_> {
        IdleWatch { crowd: self, call: None, calls_seen: 0, was_active: true }
    }
}

/// Tells one connection when to make way. It has no timer, and takes no lock unless there has been a call.
pub struct IdleWatch<'a> {
    crowd: &'a Crowd,
    call: Option<std::pin::Pin<Box<Notified<'a>>>>,
    calls_seen: u64,
    was_active: bool,
}

impl IdleWatch<'_> {
    /// To be called each time that the connection's task is woken. A wake-up that is not a call is activity.
    pub fn must_leave(&mut self, cx: &mut std::task::Context) -> bool {
        if self.call.is_some() && self.crowd.calls.load(SeqCst) == self.calls_seen {
            self.was_active = true;
            return false;
        }
        // No call can be half made while this is held.
        let _between_calls = self.crowd.last_call.lock();
        let is_new = self.call.is_none();
        let _ = self.call.insert(Box::pin(self.crowd.called.notified())).poll_unpin(cx);
        self.calls_seen = self.crowd.calls.load(SeqCst);
        !std::mem::replace(&mut self.was_active, is_new)
    }
}
