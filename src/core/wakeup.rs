//! A waker that stands between a future and its task. hyper's halves wake each other often, and a task that is
//! running can see to that itself, without going to the back of the runtime's queue.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;

const TURN: Duration = Duration::from_millis(1);

pub struct Wakeup {
    bell: Arc<Bell>,
    waker: Waker,
}

/// Notes each wake-up, and passes it on only if the task is waiting.
struct Bell {
    is_due: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_due.swap(true, SeqCst) {
            self.task.wake();
        }
    }
}

/// It begins as due, since a future has to be polled once before anything can wake it.
impl Default for Wakeup {
    fn default() -> Self {
        let bell = Arc::new(Bell { is_due: true.into(), task: AtomicWaker::new() });
        Self { waker: bell.clone().into(), bell }
    }
}

impl Wakeup {
    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Whether it has been woken since this was last asked.
    pub fn take_due(&self) -> bool {
        self.bell.is_due.swap(false, SeqCst)
    }

    /// Whether nothing is due. If so, the next wake-up goes to the task of `cx`.
    pub fn may_sleep(&self, cx: &Context) -> bool {
        !self.bell.is_due.load(SeqCst) && {
            self.bell.task.register(cx.waker());
            !self.bell.is_due.load(SeqCst)
        }
    }

    /// Polls again at once while `poll` wakes itself, until other tasks and sockets should have their turn.
    pub fn poll_promptly<T>(
        &self,
        cx: &mut Context,
        mut poll: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let mut first_woken = None;
        loop {
            self.take_due();
            let polled = poll(&mut self.context());
            if polled.is_ready() || self.may_sleep(cx) {
                return polled;
            }
            let now = super::now();
            if now - *first_woken.get_or_insert(now) >= TURN {
                break;
            }
        }
        // Unlike a plain wake-up, this has the runtime look at its sockets and timers first.
        let _ = pin!(tokio::task::yield_now()).poll(cx);
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn busy_futures_take_turns() {
        let order = Arc::new(Mutex::new(String::new()));
        let busy = |name: char| {
            let (order, wakeup, mut left) = (order.clone(), Wakeup::default(), 7);
            tokio::spawn(poll_fn(move |cx| {
                wakeup.poll_promptly(cx, |cx| {
                    order.lock().push(name);
                    tokio::time::advance(TURN / 2).now_or_never();
                    left -= 1;
                    cx.waker().wake_by_ref();
                    if left == 0 { Poll::Ready(()) } else { Poll::Pending }
                })
            }))
        };
        tokio::try_join!(busy('a'), busy('b')).unwrap();
        let order = order.lock();
        let turns: Vec<_> = [0..6, 6..12, 12..14].map(|round| &order[round]).into();
        assert!(turns[..2].iter().all(|round| ["aaabbb", "bbbaaa"].contains(round)), "{order}");
        assert!(["ab", "ba"].contains(&turns[2]), "{order}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiting_future_is_polled_only_when_it_is_woken() {
        let (wakeup, mut polls) = (Wakeup::default(), 0);
        let mut sleep = pin!(tokio::time::sleep(Duration::from_secs(9)));
        poll_fn(|cx| {
            wakeup.poll_promptly(cx, |cx| {
                polls += 1;
                sleep.as_mut().poll(cx)
            })
        })
        .await;
        assert_eq!(polls, 2);
    }
}
