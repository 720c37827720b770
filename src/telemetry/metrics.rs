//! Metric families, and each route's handles to them. Labels come from the configuration and from enums.

use std::any::Any;
use std::collections::HashMap;

use parking_lot::Mutex;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

use crate::core::{Cause, Usage};

crate::named_enum! {
    pub enum Outcome {
        Ok = "ok",
        /// Whole, after at least one failure that the client never saw.
        Recovered = "recovered",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

crate::named_enum! {
    pub enum Recovery {
        Restart = "restart",
        Continue = "continue",
        Resume = "resume",
        Rejoin = "rejoin",
    }
}

const TOKEN_KINDS: [&str; 8] =
    ["input", "cached", "cache_write", "output", "estimated_input", "estimated_output", "wasted", "saved"];
const WAIT_BUCKETS: [f64; 10] = [0.01, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
const CALL_BUCKETS: [f64; 12] = [0.05, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

pub struct Metrics {
    registry: Registry,
    /// The families that features have declared, by name.
    declared: Mutex<HashMap<&'static str, Box<dyn Any + Send>>>,
    requests: IntCounterVec,
    attempts: IntCounterVec,
    retries: IntCounterVec,
    errors: IntCounterVec,
    failovers: IntCounterVec,
    breaker_trips: IntCounterVec,
    recoveries: IntCounterVec,
    cuts: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    cache_keys: IntCounterVec,
    waited: CounterVec,
    backoff: HistogramVec,
    duration: HistogramVec,
    first_token: HistogramVec,
    breaker_state: IntGaugeVec,
    in_flight: IntGaugeVec,
    parked: IntGaugeVec,
}

/// Looked up once, since a look-up hashes and locks. Arrays are indexed by their enum.
#[derive(Clone)]
pub struct RouteMetrics {
    pub requests: [IntCounter; Outcome::ALL.len()],
    pub attempts: IntCounter,
    pub retries: [IntCounter; Cause::ALL.len()],
    pub errors: [IntCounter; Cause::ALL.len()],
    pub failovers: IntCounter,
    pub breaker_trips: IntCounter,
    pub recoveries: [IntCounter; Recovery::ALL.len()],
    pub cuts: IntCounter,
    tokens: [IntCounter; TOKEN_KINDS.len()],
    cost: Counter,
    pub cache_keys: IntCounter,
    pub waited: Counter,
    pub backoff: Histogram,
    pub duration: Histogram,
    pub first_token: Histogram,
    pub breaker_state: IntGauge,
    pub in_flight: IntGauge,
    pub parked: IntGauge,
}

/// A family of series that a feature declares for itself.
pub struct Family {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("steadfast")
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, family: prometheus::Result<M>) -> M {
    let family = family.expect("the name and labels are valid");
    registry.register(Box::new(family.clone())).expect("the name is new");
    family
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter =
            |name, labels: &[&str], help| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| register(&registry, IntGaugeVec::new(opts(name, help), &["route"]));
        let histogram = |name, labels: &[&str], buckets: &[f64], help| {
            register(
                &registry,
                HistogramVec::new(HistogramOpts::from(opts(name, help)).buckets(buckets.into()), labels),
            )
        };
        Self {
            requests: counter("requests_total", &["route", "outcome"], "Requests, by what the client saw."),
            attempts: counter("upstream_attempts_total", &["route"], "Attempts made at the provider."),
            retries: counter("retries_total", &["route", "reason"], "Attempts made again after a failure."),
            errors: counter(
                "upstream_errors_total",
                &["route", "reason"],
                "Attempts that failed, hidden or not.",
            ),
            failovers: counter(
                "failovers_total",
                &["route"],
                "Requests that this route passed to a fallback.",
            ),
            breaker_trips: counter("breaker_trips_total", &["route"], "Times that a closed breaker opened."),
            recoveries: counter(
                "stream_recoveries_total",
                &["route", "how"],
                "Streams saved after a failure.",
            ),
            cuts: counter("stream_cuts_total", &["route"], "Cut streams that reached a client as an error."),
            tokens: counter(
                "tokens_total",
                &["route", "kind"],
                "Tokens, as reported by the provider or estimated; input includes cached.",
            ),
            cost: register(
                &registry,
                CounterVec::new(
                    opts("reported_cost_dollars_total", "What the provider says that it charged."),
                    &["route"],
                ),
            ),
            cache_keys: counter(
                "cache_keys_injected_total",
                &["route"],
                "Requests given a cache key or marker.",
            ),
            waited: register(
                &registry,
                CounterVec::new(
                    opts(
                        "waited_seconds_total",
                        "Time that ended requests spent in backoff, parked or paced.",
                    ),
                    &["route"],
                ),
            ),
            backoff: histogram("backoff_seconds", &["route"], &WAIT_BUCKETS, "Waits before a retry."),
            duration: histogram(
                "request_duration_seconds",
                &["route"],
                &CALL_BUCKETS,
                "From a request's head to its last byte.",
            ),
            first_token: histogram(
                "first_token_seconds",
                &["route"],
                &CALL_BUCKETS,
                "From a request's head to its stream's first content.",
            ),
            breaker_state: gauge(
                "breaker_state",
                "The route's worst breaker: 0 closed, 1 half open, 2 open.",
            ),
            in_flight: gauge("in_flight_requests", "Requests being served."),
            parked: gauge("parked_requests", "Requests waiting behind the breaker or a rate limit."),
            registry,
            declared: Mutex::default(),
        }
    }
}

impl Metrics {
    /// Also makes each of the route's series exist, at zero.
    pub fn route(&self, route: &str) -> RouteMetrics {
        fn one<B: MetricVecBuilder>(family: &MetricVec<B>, route: &str) -> B::M {
            family.with_label_values(&[route])
        }
        let by = |family: &IntCounterVec, label: &str| family.with_label_values(&[route, label]);
        RouteMetrics {
            requests: Outcome::ALL.map(|outcome| by(&self.requests, outcome.name())),
            attempts: one(&self.attempts, route),
            retries: Cause::ALL.map(|cause| {
                series_if(cause.class().is_some() || cause == Cause::Invalid, || {
                    by(&self.retries, cause.name())
                })
            }),
            errors: Cause::ALL.map(|cause| series_if(cause.is_upstream(), || by(&self.errors, cause.name()))),
            failovers: one(&self.failovers, route),
            breaker_trips: one(&self.breaker_trips, route),
            recoveries: Recovery::ALL.map(|how| by(&self.recoveries, how.name())),
            cuts: one(&self.cuts, route),
            tokens: TOKEN_KINDS.map(|kind| by(&self.tokens, kind)),
            cost: one(&self.cost, route),
            cache_keys: one(&self.cache_keys, route),
            waited: one(&self.waited, route),
            backoff: one(&self.backoff, route),
            duration: one(&self.duration, route),
            first_token: one(&self.first_token, route),
            breaker_state: one(&self.breaker_state, route),
            in_flight: one(&self.in_flight, route),
            parked: one(&self.parked, route),
        }
    }

    pub fn counter(&self, family: &Family, labels: &[&str]) -> IntCounter {
        self.declare(family, |opts| IntCounterVec::new(opts, family.labels)).with_label_values(labels)
    }

    pub fn histogram(&self, family: &Family, buckets: &[f64], labels: &[&str]) -> Histogram {
        let make = |opts| HistogramVec::new(HistogramOpts::from(opts).buckets(buckets.into()), family.labels);
        self.declare(family, make).with_label_values(labels)
    }

    fn declare<M: Collector + Clone + 'static>(
        &self,
        family: &Family,
        make: impl FnOnce(Opts) -> prometheus::Result<M>,
    ) -> M {
        let mut declared = self.declared.lock();
        let new = || Box::new(register(&self.registry, make(opts(family.name, family.help)))) as _;
        declared
            .entry(family.name)
            .or_insert_with(new)
            .downcast_ref::<M>()
            .expect("a name has one type")
            .clone()
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("the families are well formed")
    }
}

/// A label that can never occur gets a counter that is not exported.
fn series_if(can_occur: bool, series: impl FnOnce() -> IntCounter) -> IntCounter {
    if can_occur { series() } else { IntCounter::new("unused", "unused").expect("the name is valid") }
}

impl RouteMetrics {
    pub fn count_tokens(&self, usage: Usage) {
        if usage.cost_nanos > 0 {
            self.cost.inc_by(usage.cost_nanos as f64 / 1e9);
        }
        self.tokens
            .iter()
            .zip(usage.counts())
            .filter(|(_, count)| *count > 0)
            .for_each(|(counter, count)| counter.inc_by(count));
    }

    pub fn tokens(&self) -> Usage {
        Usage::from_counts(
            self.tokens.each_ref().map(IntCounter::get),
            (self.cost.get() * 1e9).round() as u64,
        )
    }
}

/// Raises a gauge for as long as it lives.
pub struct Raised<'a>(&'a IntGauge);

impl<'a> Raised<'a> {
    pub fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
