//! Carries out the planner's waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::admission::pacer;
use super::pacer::Slot;
use super::planner::WaitFor;
use super::targets::Target;
use crate::call::CallStats;
use crate::core::now;
use crate::telemetry::activity::Pause;
use crate::telemetry::metrics::Raised;
use crate::telemetry::timeline::{StepKind, Trace};

/// When a breaker closes, those that waited leave at random over this much each, up to the cooldown.
const SPREAD_PER_WAITER: Duration = Duration::from_millis(10);

/// Ends with the request's slot, if it waited in the pacer's queue.
pub type Waiting<'a> = BoxFuture<'a, Option<Slot>>;

/// Adds a wait to the request's account, even if its client leaves in the middle.
struct Stopwatch<'a> {
    stats: &'a CallStats,
    trace: Arc<Trace>,
    since: Instant,
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        let now = now();
        self.stats.account().waited += now - self.since;
        self.trace.resume(now);
    }
}

pub fn wait<'a>(target: &'a Target, stats: &'a CallStats, until: Instant, why: WaitFor) -> Waiting<'a> {
    // Made before the first poll, so that no change of the breaker is missed.
    let changed = target.state().health.changed.notified();
    Box::pin(async move {
        let (route, since) = (&target.route, now());
        let kind = match why {
            WaitFor::Backoff => StepKind::Backoff,
            WaitFor::Breaker => StepKind::Parked,
            WaitFor::Turn => StepKind::Paced,
        };
        let _stopwatch =
            Stopwatch { stats, trace: stats.trace_wait(route, Pause { kind, since, until }), since };
        let _parked = (why != WaitFor::Backoff).then(|| Raised::new(&route.metrics.parked));
        match why {
            WaitFor::Backoff => sleep_until(until.into()).await,
            WaitFor::Breaker => {
                let has_changed = timeout_at(until.into(), changed).await.is_ok();
                if has_changed && target.state().health.is_closed(target.model, now()) {
                    let waiters = u32::try_from(route.metrics.parked.get()).unwrap_or(0);
                    let spread = (SPREAD_PER_WAITER * waiters).min(target.settings().breaker.cooldown.0);
                    sleep(spread.mul_f64(fastrand::f64())).await;
                }
            }
            WaitFor::Turn => {
                let pacer = pacer(target, now());
                let turn = timeout_at(until.into(), pacer.wait_for_turn(stats.started)).await;
                return Some(turn.unwrap_or_else(|_| pacer.skip_queue(now())));
            }
        }
        None
    })
}
