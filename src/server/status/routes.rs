//! A route as the status shows it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use prometheus::IntCounter;
use serde::{Deserialize, Serialize};

use crate::attempt::breaker::Phase;
use crate::core::Usage;
use crate::dialect::Dialect;
use crate::route::Route;
use crate::telemetry::millis;
use crate::telemetry::timeline::Timeline;
use crate::{attempt, remote, session};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RouteStatus {
    pub name: String,
    /// What follows the proxy's address in a client's base URL.
    pub base_path: String,
    /// The origin alone, since a path or query may hold a key.
    pub upstream: String,
    pub is_configured: bool,
    /// Whether the provider serves OpenAI's chat API, and Anthropic's Messages API.
    #[serde(default)]
    pub serves_chat: bool,
    #[serde(default)]
    pub serves_messages: bool,
    pub breaker: Phase,
    pub in_flight: i64,
    pub parked: i64,
    pub requests: Requests,
    /// Of `requests.cancelled`, those whose client left during a failure or a long silence.
    pub given_up: u64,
    pub attempts: u64,
    pub retries: u64,
    pub failovers: u64,
    pub cache_breaks: u64,
    /// With the waits that are going on.
    pub waited_ms: u64,
    pub tokens: Usage,
    /// The keys that the route holds.
    pub keys: Vec<attempt::KeyStatus>,
    pub link: Option<remote::Summary>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Requests {
    pub ok: u64,
    pub recovered: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl RouteStatus {
    pub(super) fn of(route: &Route, now: Instant) -> Self {
        let (metrics, timeline) = (&route.metrics, route.state::<Timeline>());
        let sum = |counters: &[IntCounter]| counters.iter().map(IntCounter::get).sum();
        let [ok, recovered, failed, cancelled] = metrics.requests.each_ref().map(IntCounter::get);
        let waiting: Duration = timeline.open().iter().map(|trace| trace.waited(now)).sum();
        let is_bare = route.config.provider.facts().sdk_adds_version;
        let version = if is_bare || route.config.mcp_name().is_some() { "" } else { "/v1" };
        Self {
            name: route.name.to_string(),
            base_path: format!("/{}{version}", route.name),
            upstream: route.config.url.origin().ascii_serialization(),
            is_configured: route.config.is_configured,
            serves_chat: route.config.provider.speaks(Dialect::Chat),
            serves_messages: route.config.provider.speaks(Dialect::Messages),
            breaker: route.state::<attempt::State>().health.phase(now),
            in_flight: metrics.in_flight.get(),
            parked: metrics.parked.get(),
            requests: Requests { ok, recovered, failed, cancelled },
            given_up: timeline.given_up.load(Relaxed),
            attempts: metrics.attempts.get(),
            retries: sum(&metrics.retries),
            failovers: metrics.failovers.get(),
            cache_breaks: sum(&route.state::<session::State>().cache_breaks),
            waited_ms: (metrics.waited.get() * 1000.0) as u64 + millis(waiting),
            tokens: metrics.tokens(),
            keys: attempt::key_statuses(route),
            link: remote::summary(route),
        }
    }

    pub fn is_in_use(&self) -> bool {
        let Requests { ok, recovered, failed, cancelled } = self.requests;
        self.in_flight > 0 || ok + recovered + failed + cancelled + self.attempts > 0
    }
}
