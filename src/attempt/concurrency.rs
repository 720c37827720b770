//! Learns from a refusal how many requests the provider accepts at once.
//!
//! The limit is the number of other requests that were in flight at the refusal. Other clients may share the
//! account, so one request above the limit leaves from time to time as a probe, and raises the limit by one.

use std::time::{Duration, Instant};

use super::backoff::Bounds;
use crate::core::Failure;

/// A limit is forgotten after this long without a refusal.
const LIMIT_TTL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Concurrency {
    in_flight: u32,
    limit: Option<Limit>,
}

#[derive(Debug, Clone, Copy)]
struct Limit {
    /// How many other requests were in flight at the last refusal.
    accepted_count: u32,
    refused_at: Instant,
    /// From the last refusal to the first probe. Each further probe halves it.
    probe_delay: Duration,
    probe_count: u32,
    next_probe_at: Instant,
    /// The provider names concurrency, or has accepted a request into a slot that another had released. Until then
    /// it may be a rate limit, which lifts with no response ending.
    is_confirmed: bool,
    /// The end of the pause that a rate limit would have caused.
    pause_ends_at: Instant,
}

impl Concurrency {
    /// The time of the next probe, if no request may leave before that unless another ends.
    pub fn get_blocked_until(&self, now: Instant) -> Option<Instant> {
        let limit = self.get_limit(now).filter(|limit| self.is_at_limit(limit))?;
        Some(limit.next_probe_at).filter(|&probe_at| now < probe_at)
    }

    /// Whether a request that has not been sent yet may leave above the limit, as it would with no proxy.
    pub fn allows_new_probe(&self, now: Instant) -> bool {
        self.get_limit(now).is_some_and(|limit| !limit.is_confirmed && now >= limit.pause_ends_at)
    }

    pub fn acquire_slot(&mut self, now: Instant) {
        self.limit = self.get_limit(now);
        if let Some(mut limit) = self.limit.filter(|limit| self.is_at_limit(limit)) {
            limit.probe_count += 1;
            limit.next_probe_at = now + limit.probe_delay / 2u32.saturating_pow(limit.probe_count);
            self.limit = Some(limit);
        } else if let Some(limit) = &mut self.limit {
            // A refusal below the limit takes this back.
            limit.is_confirmed = true;
        }
        self.in_flight += 1;
    }

    pub fn release_slot(&mut self) {
        self.in_flight -= 1;
    }

    /// Whether the known limit explains the refusal of a request that still has its slot.
    pub fn explains_refusal(&self, now: Instant) -> bool {
        self.get_limit(now).is_some_and(|limit| self.in_flight <= limit.accepted_count + 1)
    }

    /// Records the refusal of a request that still has its slot. Returns false if no other request is in flight,
    /// so that there is no slot to wait for.
    pub fn record_refusal(&mut self, failure: &Failure, bounds: Bounds, now: Instant) -> bool {
        let other_count = self.in_flight - 1;
        // A response may have ended while a probe was on its way, which does not make the limit any lower.
        let probed = self.get_limit(now).filter(|limit| limit.probe_count > 0);
        let accepted_count =
            other_count.max(probed.map_or(0, |limit| limit.accepted_count + limit.probe_count - 1));
        let probe_delay = match self.get_limit(now) {
            Some(limit) if accepted_count > limit.accepted_count => bounds.initial,
            Some(limit) if limit.probe_count > 0 => limit.probe_delay.saturating_mul(2).min(bounds.max),
            Some(limit) => limit.probe_delay,
            None => bounds.initial,
        };
        let retry_after = failure.wait.unwrap_or_default();
        let is_confirmed = failure.is_concurrency_limit
            || self
                .get_limit(now)
                .is_some_and(|limit| limit.is_confirmed && other_count >= limit.accepted_count);
        let limit = Limit {
            accepted_count,
            refused_at: now,
            probe_delay,
            probe_count: 0,
            next_probe_at: now + probe_delay.max(retry_after),
            is_confirmed,
            pause_ends_at: now + bounds.initial.max(retry_after),
        };
        self.limit = (other_count > 0).then_some(limit);
        self.limit.is_some()
    }

    pub fn clear_limit(&mut self) {
        self.limit = None;
    }

    fn get_limit(&self, now: Instant) -> Option<Limit> {
        self.limit.filter(|limit| now < limit.refused_at + LIMIT_TTL)
    }

    fn is_at_limit(&self, limit: &Limit) -> bool {
        self.in_flight >= limit.accepted_count + limit.probe_count
    }
}
