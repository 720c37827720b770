//! The log lines and metrics of failed attempts, retries and failovers.

use std::time::Duration;

use super::backoff::Wait;
use super::planner::Allowance;
use crate::call::CallStats;
use crate::core::setting::Span;
use crate::core::{Cause, Failure};
use crate::route::Route;

/// Counts a failed attempt. A layer calls this for a failure that it will not ask the planner about.
pub fn failure(route: &Route, stats: &CallStats, failure: &Failure) {
    route.metrics.errors[failure.cause as usize].inc();
    stats.trace_failure(route, failure);
    stats.account().failures += 1;
}

pub fn retry(
    route: &Route,
    stats: &CallStats,
    failure: &Failure,
    wait: &Wait,
    before: Allowance,
    after: Allowance,
) {
    route.metrics.retries[failure.cause as usize].inc();
    route.metrics.backoff.observe(wait.duration.as_secs_f64());
    let (failed, max_attempts) = (after.failed, after.max_attempts);
    let summary = match failure.cause {
        _ if failed > before.failed || failure.handoff.is_some() => {
            format!("attempt {failed}/{max_attempts} failed")
        }
        Cause::RateLimit => "rate limited".to_owned(),
        _ => format!("probe after attempt {failed}/{max_attempts} failed"),
    };
    tracing::warn!(
        route = &*route.name,
        reason = failure.cause.name(),
        request = %stats.id,
        "{summary}, retrying in {} ({}): {}",
        format_wait(wait.duration),
        wait.reason,
        failure.message,
    );
}

/// Counts the wait of a request that asks again for an answer that its sender rejected.
pub fn rejection(route: &Route, stats: &CallStats, rejections: u32, wait: &Wait) {
    route.metrics.retries[Cause::Invalid as usize].inc();
    route.metrics.backoff.observe(wait.duration.as_secs_f64());
    tracing::warn!(
        route = &*route.name,
        reason = Cause::Invalid.name(),
        request = %stats.id,
        "answer {rejections} was rejected, retrying in {} ({})",
        format_wait(wait.duration),
        wait.reason,
    );
}

pub fn failover(own: &Route, fallback: &Route, stats: &CallStats, reason: &str) {
    own.metrics.failovers.inc();
    let model = fallback.stand_in.as_ref().map(|model| format!("/{model}")).unwrap_or_default();
    tracing::info!(route = &*own.name, reason, request = %stats.id, "failing over to {}{model}", fallback.name);
}

fn format_wait(wait: Duration) -> String {
    match (wait.as_micros() + 500) / 1000 {
        millis @ ..60_000 => format!("{millis}ms"),
        _ => Span::secs(wait.as_secs()).to_string(),
    }
}
