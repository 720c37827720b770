//! Asks a target's breaker and pacer before an attempt, and tells them afterwards how it went.

use std::sync::Arc;
use std::time::Instant;

use super::breaker::Signal::{self, Neutral, Success};
use super::breaker::{Phase, Thresholds};
use super::delegation::Alternatives;
use super::health::{Caller, Evidence, Permit};
use super::pacer::{History, Pacer, Slot};
use super::planner::{Event, Outage};
use super::targets::Target;
use crate::call::Call;
use crate::core::{Cause, Class, Failure};
use crate::upstream::Connection;

/// What one request has met so far, which decides how much its next failure says about the provider.
#[derive(Default)]
pub struct Witness {
    has_been_sent: bool,
    has_dropped: bool,
    has_blamed_model: bool,
    /// A rate or concurrency limit refused its last attempt.
    was_limited: bool,
    failing_since: Option<Instant>,
}

/// Leave from the breaker and the pacer to make one attempt.
pub struct Ticket<'a> {
    permit: Permit<'a>,
    pub slot: Arc<Slot>,
}

impl Ticket<'_> {
    /// Tells the pacer if `failure` is a limit. Returns true if the retry should queue for a slot with no backoff.
    pub fn report_limit(&self, target: &Target, failure: &Failure, now: Instant) -> bool {
        let settings = target.settings();
        // A wait that no request would sit out teaches nothing: each is better off with its own 429.
        failure.cause == Cause::RateLimit
            && failure.wait.is_none_or(|wait| wait <= settings.retry.deadline.0)
            && settings.retry.on.contains(&Class::RateLimit)
            && self.slot.record_refusal(failure, settings.bounds(), now)
    }
}

pub fn pacer(target: &Target, now: Instant) -> Arc<Pacer> {
    target.state().pacers.update(
        (target.key, target.model),
        now,
        || Arc::new(Pacer::new(now)),
        |pacer| pacer.clone(),
    )
}

impl Witness {
    /// `turn` is given to a request that has been through the pacer's queue.
    pub fn admit<'a>(
        &mut self,
        call: &Call,
        target: &'a Target,
        alternatives: Alternatives,
        turn: Option<Slot>,
        now: Instant,
    ) -> Result<Ticket<'a>, Box<Event>> {
        let settings = &target.settings().breaker;
        let caller = Caller {
            key: target.key,
            request: call.stats().id.number(),
            model: target.model,
            thresholds: Thresholds { failures: settings.failures, cooldown: settings.cooldown.0 },
            would_wait: settings.wait && alternatives.fallback_count == 0,
            is_new: !self.has_been_sent,
            trusts_address: target.route.has_built_in_address || alternatives.is_address_trusted,
        };
        let permit = target.state().health.admit(caller, now).map_err(Event::Barred)?;
        let history = match (self.has_been_sent, self.was_limited) {
            (false, _) => History::Unsent,
            (true, true) => History::Limited,
            (true, false) => History::Sent,
        };
        let slot = turn.map_or_else(|| pacer(target, now).try_depart(history, now), Ok);
        let slot = slot.map_err(|(pause, wait)| Event::Queued { pause, wait })?;
        self.has_been_sent = true;
        Ok(Ticket { permit, slot: Arc::new(slot) })
    }

    pub fn report_success(&mut self, ticket: Ticket, target: &Target, now: Instant) {
        (self.failing_since, self.was_limited) = (None, false);
        let Ticket { mut permit, .. } = ticket;
        log_change(target, permit.report(Evidence::of(Success, Success, Success), now).change);
    }

    pub fn report_failure(
        &mut self,
        ticket: Ticket,
        target: &Target,
        failure: &Failure,
        connection: Connection,
        now: Instant,
    ) -> Outage {
        let Ticket { mut permit, .. } = ticket;
        self.was_limited = failure.cause == Cause::RateLimit;
        let was_probe = permit.is_probe();
        let finding = permit.report(self.evidence(failure, connection), now);
        log_change(target, finding.change);
        if !failure.cause.is_unreachable() && failure.cause != Cause::Overloaded {
            return Outage::No;
        }
        let since = *self.failing_since.get_or_insert(now);
        match () {
            () if failure.may_have_run && finding.last_served.is_some_and(|served| served > since) => {
                Outage::Disproved
            }
            () if !finding.is_route_known => Outage::No,
            () if was_probe => Outage::Confirmed,
            () => Outage::Suspected,
        }
    }

    fn evidence(&mut self, failure: &Failure, connection: Connection) -> Evidence {
        use Signal::Failure as Failed;
        let is_first_drop = failure.cause.is_drop() && !std::mem::replace(&mut self.has_dropped, true);
        // What one request can cause by itself counts once for that request.
        let mut once = || if std::mem::replace(&mut self.has_blamed_model, true) { Neutral } else { Failed };
        match failure.cause {
            // The connection may simply have gone stale in the pool.
            Cause::Reset if is_first_drop && connection == Connection::Pooled => {
                Evidence::of(Neutral, Neutral, Failed)
            }
            Cause::Reset => Evidence::of(Failed, Neutral, Failed),
            Cause::Connect | Cause::Dns | Cause::Tls => Evidence {
                never_connected: true,
                is_offline: failure.is_offline,
                ..Evidence::of(Failed, Neutral, Failed)
            },
            Cause::Timeout if failure.response.is_none() => Evidence::of(Neutral, once(), Failed),
            Cause::Overloaded => Evidence::of(Success, Failed, Failed),
            Cause::Server | Cause::Garbage | Cause::Cut | Cause::Timeout => {
                Evidence::of(Success, once(), Failed)
            }
            Cause::RateLimit => Evidence::of(Success, Neutral, Failed),
            _ if failure.response.is_some() => Evidence::of(Success, Neutral, Neutral),
            _ => Evidence::of(Neutral, Neutral, Neutral),
        }
    }
}

fn log_change(target: &Target, change: Option<Phase>) {
    let route = &target.route;
    match change {
        Some(Phase::Open) => {
            route.metrics.breaker_trips.inc();
            tracing::warn!(route = &*route.name, "the breaker opened");
        }
        Some(_) => tracing::info!(route = &*route.name, "the breaker closed"),
        None => {}
    }
}
