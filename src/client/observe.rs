//! Records each request once, as its client saw it, when its body ends or is dropped.

use std::convert::Infallible;
use std::sync::Arc;

use super::respond::Response;
use crate::call::{CallStats, Inbound, Next};
use crate::route::Route;
use crate::telemetry::metrics::Outcome;

struct Observation {
    route: Arc<Route>,
    stats: Arc<CallStats>,
}

pub async fn observe(
    inbound: Inbound,
    next: Next<Inbound, Response, Infallible>,
) -> Result<Response, Infallible> {
    inbound.head.route.metrics.in_flight.inc();
    let observation = Observation { route: inbound.head.route.clone(), stats: inbound.head.stats.clone() };
    let mut response = next.run(inbound).await?;
    response.body_mut().keep(observation);
    Ok(response)
}

impl Drop for Observation {
    fn drop(&mut self) {
        let (outcome, attempts, waited, is_traced) = {
            let account = self.stats.account();
            (account.outcome(), account.attempts, account.waited, account.trace.is_some())
        };
        let now = crate::core::now();
        if is_traced || outcome == Outcome::Cancelled {
            self.stats.end_trace(&self.route, outcome, now);
        }
        let (metrics, elapsed) = (&self.route.metrics, now - self.stats.started);
        metrics.duration.observe(elapsed.as_secs_f64());
        metrics.requests[outcome as usize].inc();
        metrics.in_flight.dec();
        if !waited.is_zero() {
            metrics.waited.inc_by(waited.min(elapsed).as_secs_f64());
        }
        let (route, request) = (&*self.route.name, self.stats.id);
        if outcome == Outcome::Recovered {
            tracing::info!(route, %request, "recovered after {attempts} attempts, in {elapsed:.1?}");
        } else {
            tracing::debug!(route, %request, attempts, "{} in {elapsed:.1?}", outcome.name());
        }
    }
}
