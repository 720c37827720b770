//! Which of a route's keys are limited or spent, and until when.

use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

use super::{Target, memory};
use crate::core::setting::Span;
use crate::core::{Cause, Failure};
use crate::route::Route;

/// How long a key rests when the provider does not say. Limits are mostly by the minute; credit takes a person.
const AFTER_LIMIT: Duration = Duration::from_secs(20);
const AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// A longer wait that a provider names is checked daily, in case the plan has changed.
const LONGEST: Duration = Duration::from_secs(24 * 3600);
/// With no rest at all, keys that are all limited would be tried in turn without a backoff.
const SHORTEST: Duration = Duration::from_millis(100);
const MAX_RESTS: usize = 256;

#[derive(Clone, Copy)]
pub struct Rest {
    key: u64,
    /// Limits and caps are for one model. A key that is refused outright is refused for all.
    model: Option<u64>,
    pub cause: Cause,
    pub until: Instant,
    /// The provider named the time.
    pub is_certain: bool,
}

/// Read by every request without a lock, and nearly always empty.
#[derive(Default)]
pub struct Rests(ArcSwap<Vec<Rest>>);

impl Rest {
    fn holds_back(&self, target: &Target) -> bool {
        self.key == target.key && self.model.is_none_or(|model| model == target.model)
    }
}

impl Rests {
    pub fn of(&self, target: &Target, now: Instant) -> Option<Rest> {
        self.0.load().iter().find(|rest| rest.holds_back(target) && rest.until > now).copied()
    }

    pub fn begin(&self, target: &Target, failure: &Failure, now: Instant) {
        let usual = if failure.cause == Cause::RateLimit { AFTER_LIMIT } else { AFTER_REFUSAL };
        let length = failure.wait.unwrap_or(usual).clamp(SHORTEST, LONGEST);
        let rest = Rest {
            key: target.key,
            model: (failure.cause != Cause::Rejected).then_some(target.model),
            cause: failure.cause,
            until: now + length,
            is_certain: failure.wait.is_some(),
        };
        let before = self.0.rcu(|rests| {
            let others = rests.iter().filter(|other| other.until > now && !other.holds_back(target));
            std::iter::once(rest).chain(others.copied()).take(MAX_RESTS).collect::<Vec<_>>()
        });
        if !before.iter().any(|other| other.holds_back(target) && other.until > now) {
            let (route, reason) = (&*target.route.name, failure.cause.name());
            let variable = target.route.config.api_key_env.as_deref().unwrap_or_default();
            tracing::warn!(route, reason, "the key in {variable} rests for {}", Span::secs(length.as_secs()));
        }
    }

    pub fn end(&self, target: &Target) {
        self.0.rcu(|rests| rests.iter().filter(|rest| !rest.holds_back(target)).copied().collect::<Vec<_>>());
    }
}

/// One of a route's own keys, as the status shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyStatus {
    pub variable: String,
    /// Why it rests, if it does: `rate_limit`, `quota` or `rejected`.
    pub resting: Option<Cause>,
    /// What is left of its longest rest.
    pub rest_seconds: f64,
}

pub fn key_statuses(route: &Route) -> Vec<KeyStatus> {
    let (rests, now) = (memory(route).rests.0.load(), crate::core::now());
    let statuses = route.config.keys.iter().map(|(variable, key)| {
        let own = rests.iter().filter(|rest| rest.key == key.digest && rest.until > now);
        let longest = own.max_by_key(|rest| rest.until);
        KeyStatus {
            variable: variable.clone(),
            resting: longest.map(|rest| rest.cause),
            rest_seconds: longest.map_or(0.0, |rest| (rest.until - now).as_secs_f64()),
        }
    });
    statuses.collect()
}
