use std::time::Duration;

use crate::core::Attempts;

/// What one request may spend on retries, failover, races and recovery together. Only the planner spends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub max_attempts: u32,
    /// Attempts that failed and counted.
    pub failed: u32,
    /// Failed attempts that cost time instead, because they met an outage.
    probes: u32,
    /// Failures that cost time instead, because a limit refused them or a remote server has charged for them.
    uncharged_count: u32,
    billed_left: u32,
    wait_left: Duration,
}

impl Allowance {
    pub fn new(max_attempts: u32, max_billed_attempts: u32, deadline: Duration) -> Self {
        Self {
            max_attempts,
            failed: 0,
            probes: 0,
            uncharged_count: 0,
            billed_left: max_billed_attempts,
            wait_left: deadline,
        }
    }

    pub(super) fn spend_attempt(&mut self, is_billed: bool) {
        self.failed += 1;
        self.billed_left = self.billed_left.saturating_sub(is_billed.into());
    }

    pub(super) fn spend(&mut self, attempts: Attempts) {
        self.failed = self.failed.saturating_add(attempts.all);
        self.billed_left = self.billed_left.saturating_sub(attempts.billed);
    }

    pub fn left(&self) -> (Attempts, Duration) {
        (
            Attempts { all: self.max_attempts.saturating_sub(self.failed), billed: self.billed_left },
            self.wait_left,
        )
    }

    pub(super) fn spend_probe(&mut self, took: Duration) {
        self.probes = self.probes.saturating_add(1);
        self.spend_time(took);
    }

    pub(super) fn record_uncharged_failure(&mut self, took: Duration) {
        self.uncharged_count = self.uncharged_count.saturating_add(1);
        self.spend_time(took);
    }

    /// The attempt number that the backoff policy is given.
    pub(super) fn get_backoff_attempt(&self) -> u32 {
        self.failed.saturating_add(self.uncharged_count).max(1)
    }

    pub(super) fn limit_deadline(&mut self, wait_left: Duration) {
        self.wait_left = self.wait_left.min(wait_left);
    }

    pub(super) fn spend_time(&mut self, time: Duration) {
        self.wait_left = self.wait_left.saturating_sub(time);
    }

    /// What looked like an outage was this request's own trouble, so its probes were attempts after all. Two
    /// attempts are spared, in case an outage did end and the request was only unlucky since.
    pub(super) fn count_probes(&mut self) {
        let room = self.max_attempts.saturating_sub(self.failed).saturating_sub(2);
        self.failed += std::mem::take(&mut self.probes).min(room);
    }

    pub(super) fn has_retried(&self) -> bool {
        self.failed.saturating_add(self.probes).saturating_add(self.uncharged_count) > 1
    }

    pub(super) fn attempts_left(&self) -> u32 {
        if self.billed_left == 0 { 0 } else { self.max_attempts.saturating_sub(self.failed) }
    }

    /// Any attempt may turn out billed, so only this many are certain.
    pub(super) fn certain_attempts_left(&self) -> u32 {
        self.attempts_left().min(self.billed_left)
    }

    pub(super) fn wait_left(&self) -> Duration {
        self.wait_left
    }
}
