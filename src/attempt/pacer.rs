//! The queue of requests that share one rate or concurrency limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::backoff::Bounds;
use super::concurrency::Concurrency;
use super::pace::{Pace, Round};
use crate::core::Failure;

pub struct Pacer {
    limits: Mutex<Limits>,
}

struct Limits {
    pace: Pace,
    concurrency: Concurrency,
    /// Each entry wakes a waiting request. The oldest is first, so a refused request keeps its position.
    queue: BTreeMap<QueueKey, Arc<Notify>>,
    /// How many entries the queue has ever had.
    entry_count: u64,
}

/// When the request started, and a sequence number that makes the key unique.
type QueueKey = (Instant, u64);

/// What has happened to a request before this attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum History {
    Unsent,
    /// A limit refused its last attempt.
    Limited,
    Sent,
}

/// Counts one attempt as in flight until it is dropped.
pub struct Slot {
    pacer: Arc<Pacer>,
    round: Round,
}

/// Removes a request from the queue when it is dropped.
struct QueueEntry<'a> {
    pacer: &'a Pacer,
    key: QueueKey,
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut limits = self.pacer.limits.lock();
        limits.queue.remove(&self.key);
        limits.wake_first_request();
    }
}

impl Limits {
    fn wake_first_request(&self) {
        if let Some((_, wakeup)) = self.queue.first_key_value() {
            wakeup.notify_one();
        }
    }
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        let (pace, concurrency) = (Pace::new(now), Concurrency::default());
        Self { limits: Mutex::new(Limits { pace, concurrency, queue: BTreeMap::new(), entry_count: 0 }) }
    }

    /// Only a backlog is paced: with no pause, no queue and a free slot a request leaves at once. Otherwise returns
    /// what is left of the pause, and the likely wait, which is unbounded if a response has to end first.
    ///
    /// A request that a limit has refused is part of a backlog even with no queue, since the backoffs of all that were
    /// refused together end together.
    pub fn try_depart(
        self: &Arc<Self>,
        history: History,
        now: Instant,
    ) -> Result<Slot, (Duration, Duration)> {
        let mut limits = self.limits.lock();
        let pause = limits.pace.paused_until(now).map_or(Duration::ZERO, |until| until - now);
        let is_due =
            pause.is_zero() && !(history == History::Limited && limits.pace.next_departure(now) > now);
        let is_blocked = limits.concurrency.get_blocked_until(now).is_some();
        let may_probe = history == History::Unsent && is_due && limits.concurrency.allows_new_probe(now);
        match limits.queue.len() as u32 {
            _ if is_blocked && may_probe => Ok(self.acquire_slot(&mut limits, now)),
            _ if is_blocked => Err((pause, Duration::MAX)),
            0 if is_due => Ok(self.acquire_slot(&mut limits, now)),
            queued => Err((pause, pause + limits.pace.interval(now) * queued)),
        }
    }

    /// For a request that cannot wait any longer.
    pub fn skip_queue(self: &Arc<Self>, now: Instant) -> Slot {
        self.acquire_slot(&mut self.limits.lock(), now)
    }

    /// `started` is when the request reached the proxy.
    pub async fn wait_for_turn(self: &Arc<Self>, started: Instant) -> Slot {
        let wakeup = Arc::new(Notify::new());
        let entry = {
            let mut limits = self.limits.lock();
            limits.entry_count += 1;
            let key = (started, limits.entry_count);
            limits.queue.insert(key, wakeup.clone());
            QueueEntry { pacer: self, key }
        };
        loop {
            let now = crate::core::now();
            let due_at = {
                let mut limits = self.limits.lock();
                let is_first = limits.queue.keys().next() == Some(&entry.key);
                let (at, blocked_until) =
                    (limits.pace.next_departure(now), limits.concurrency.get_blocked_until(now));
                // Timers tick in milliseconds, which must not cap the rate.
                let is_due = at <= now
                    || at - now < Duration::from_millis(1) && limits.pace.paused_until(now).is_none();
                if is_first && is_due && blocked_until.is_none() {
                    return self.acquire_slot(&mut limits, now);
                }
                is_first.then(|| blocked_until.unwrap_or(at))
            };
            match due_at {
                Some(due_at) => _ = tokio::time::timeout_at(due_at.into(), wakeup.notified()).await,
                None => wakeup.notified().await,
            }
        }
    }

    fn acquire_slot(self: &Arc<Self>, limits: &mut Limits, now: Instant) -> Slot {
        limits.concurrency.acquire_slot(now);
        Slot { pacer: self.clone(), round: limits.pace.depart(now) }
    }
}

impl Slot {
    /// Records that a limit refused this attempt. Returns true for a concurrency limit whose slots our own
    /// requests occupy, so that the queue, not a backoff, times the retry.
    pub fn record_refusal(&self, failure: &Failure, bounds: Bounds, now: Instant) -> bool {
        let Limits { pace, concurrency, .. } = &mut *self.pacer.limits.lock();
        // Many servers word both kinds of limit alike. One that names no wait and outlasts a pause is not a rate.
        let is_concurrency_limit = failure.is_concurrency_limit
            || failure.wait.is_none()
                && (pace.is_first_after_pause(self.round) || concurrency.explains_refusal(now));
        if is_concurrency_limit && concurrency.record_refusal(failure, bounds, now) {
            return true;
        }
        concurrency.clear_limit();
        pace.refused(self.round, failure.wait, bounds.initial, now);
        false
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut limits = self.pacer.limits.lock();
        limits.concurrency.release_slot();
        limits.wake_first_request();
    }
}
