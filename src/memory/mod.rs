//! `max_memory`: one budget for the bodies and held answers of the whole process.

mod expansion;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::sync::Notify;

pub use expansion::Measured;

use crate::core::Failure;
use crate::core::setting::Size;

/// An index or an edit up to this size is part of what any request costs.
pub const UNCOUNTED: usize = 16 << 10;
/// How long new work waits for room before it is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A held answer takes room in steps of this size, so that most of its events touch no shared counter.
const HOLD_STEP: usize = 16 << 10;

/// Clones are the same budget.
#[derive(Clone)]
pub struct Budget(Arc<Counters>);

#[derive(Default)]
struct Counters {
    limit: AtomicUsize,
    used: AtomicUsize,
    waiters: AtomicUsize,
    freed: Notify,
}

/// Room in the budget. It is given back on drop.
pub struct Room {
    budget: Budget,
    size: usize,
}

impl Budget {
    pub fn new(limit: Size) -> Self {
        Self(Arc::new(Counters { limit: limit.0.into(), ..Counters::default() }))
    }

    /// For a reload. Room that is taken stays taken.
    pub fn set_limit(&self, limit: Size) {
        self.0.limit.store(limit.0, SeqCst);
        self.0.freed.notify_waiters();
    }

    pub fn limit(&self) -> Size {
        Size(self.0.limit.load(SeqCst))
    }

    /// Room for nothing yet.
    pub fn room(&self) -> Room {
        Room { budget: self.clone(), size: 0 }
    }

    /// Whether new work is waiting for room, so that whoever can do without some should give it back.
    pub fn is_short(&self) -> bool {
        self.0.waiters.load(SeqCst) > 0
    }

    pub fn refusal(&self) -> Failure {
        let message = format!("the requests in flight fill max_memory ({}); try again shortly", self.limit());
        Failure {
            wait: Some(Duration::from_secs(1)),
            ..Failure::refusal(StatusCode::SERVICE_UNAVAILABLE, "memory_full", message)
        }
    }
}

impl Room {
    /// Makes this room at least `size` for an answer that is held or kept by choice. It never waits, and it
    /// leaves the last quarter of the budget to requests.
    pub fn try_hold(&mut self, size: usize) -> bool {
        size <= self.size || self.grow_under(size.next_multiple_of(HOLD_STEP), self.budget.limit().0 / 4 * 3)
    }

    /// Makes this room at least `size` for something that a request needs, if the budget has it now.
    pub fn try_grow_to(&mut self, size: usize) -> bool {
        size <= self.size || self.grow_under(size, self.budget.limit().0)
    }

    /// Like [`Self::try_grow_to`], but it waits briefly. The failure is a 503 with `Retry-After`.
    pub async fn grow_to(&mut self, size: usize) -> Result<(), Failure> {
        if self.try_grow_to(size) { Ok(()) } else { Box::pin(self.wait_for(size)).await }
    }

    /// For memory that is in use already, so that only new work need make way. It may pass the limit.
    pub fn count(&mut self, size: usize) {
        self.grow_under(size.max(self.size), usize::MAX);
    }

    pub fn shrink_to(&mut self, size: usize) {
        if size < self.size {
            self.budget.0.used.fetch_sub(std::mem::replace(&mut self.size, size) - size, SeqCst);
            if self.budget.is_short() {
                self.budget.0.freed.notify_waiters();
            }
        }
    }

    /// The same bytes, which keep this room until their last clone or slice is dropped.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Counted { bytes, _room: self })
    }

    fn grow_under(&mut self, size: usize, ceiling: usize) -> bool {
        let grown = |used: usize| used.checked_add(size - self.size).filter(|total| *total <= ceiling);
        let has_grown = self.budget.0.used.fetch_update(SeqCst, SeqCst, grown).is_ok();
        if has_grown {
            self.size = size;
        }
        has_grown
    }

    async fn wait_for(&mut self, size: usize) -> Result<(), Failure> {
        let waiter = Waiter::join(self.budget.clone());
        let mut too_late = pin!(tokio::time::sleep(LONGEST_WAIT));
        loop {
            let freed = waiter.0.0.freed.notified();
            if self.try_grow_to(size) {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = freed => {}
                () = &mut too_late => return Err(self.budget.refusal()),
            }
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

struct Counted<B> {
    bytes: B,
    _room: Room,
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Counted<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Counts as waiting until it is dropped.
struct Waiter(Budget);

impl Waiter {
    fn join(budget: Budget) -> Self {
        budget.0.waiters.fetch_add(1, SeqCst);
        Self(budget)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.0.waiters.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::now;

    const MIB: usize = 1 << 20;

    #[test]
    fn held_answers_leave_a_quarter_to_requests() {
        let budget = Budget::new(Size(4 * MIB));
        let (mut held, mut request) = (budget.room(), budget.room());
        assert!(held.try_hold(3 * MIB) && !held.try_hold(3 * MIB + 1));
        assert!(request.try_grow_to(MIB) && !request.try_grow_to(MIB + 1));
        drop(held);
        assert!(request.try_grow_to(4 * MIB));
    }

    #[test]
    fn attached_room_lasts_as_long_as_any_slice() {
        let budget = Budget::new(Size(10));
        let mut room = budget.room();
        assert!(room.try_grow_to(10));
        let slice = room.attach(vec![0; 10]).slice(..1);
        assert!(!budget.room().try_grow_to(1));
        drop(slice);
        assert!(budget.room().try_grow_to(10));
    }

    #[tokio::test(start_paused = true)]
    async fn new_work_waits_briefly_and_is_then_refused() {
        let (budget, start) = (Budget::new(Size(10)), now());
        let (mut first, mut second) = (budget.room(), budget.room());
        first.grow_to(8).await.unwrap();
        let refusal = second.grow_to(3).await.unwrap_err();
        assert_eq!((refusal.status.as_u16(), now() - start), (503, LONGEST_WAIT));
        assert!(refusal.wait.is_some() && !budget.is_short());

        let release = async {
            tokio::time::sleep(LONGEST_WAIT / 2).await;
            assert!(budget.is_short());
            first.shrink_to(7);
        };
        tokio::join!(second.grow_to(3), release).0.unwrap();
    }
}
