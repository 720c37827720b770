//! A route's breakers: one for the link, and one for each model that has been failing.
//!
//! An open breaker holds back only the callers that its failures speak for. One request, or one key, that keeps
//! failing says nothing about the others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::backoff::RouteSummary;
use super::breaker::{Breaker, Phase, Signal, Stamp, Thresholds};
use super::trend::{History, Trend};

const MAX_MODELS: usize = 256;
const MODEL_MEMORY: Duration = Duration::from_secs(300);
/// So many different requests failing in a row speak for everyone.
const MAX_WITNESSES: usize = 256;

#[derive(Default)]
pub struct Health {
    breakers: Mutex<Breakers>,
    /// Wakes the waiting requests when one of them may be able to leave.
    pub changed: Notify,
}

#[derive(Default)]
struct Breakers {
    link: Scoped,
    /// With the time of the last report.
    models: HashMap<u64, (Scoped, Instant)>,
    history: History,
    has_answered: bool,
    /// The last connection failed because this machine has no network.
    is_offline: bool,
}

/// A breaker, and whose failures it rests on.
#[derive(Default)]
struct Scoped {
    breaker: Breaker,
    /// The key and the request of each different caller that has failed since the last success.
    witnesses: Vec<(u64, u64)>,
    /// No connection could be made, which no caller can be to blame for.
    holds_everyone: bool,
    /// Once in each cooldown, a request that has never been sent goes ahead of those that keep failing.
    last_newcomer: Option<Instant>,
    /// When the newest attempt that was served had left.
    last_served: Option<Instant>,
}

/// Who asks to make an attempt.
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub key: u64,
    pub request: u64,
    pub model: u64,
    pub thresholds: Thresholds,
    /// It has nowhere else to go, and would be parked.
    pub would_wait: bool,
    /// It has not been sent yet, so nothing says that it would fail.
    pub is_new: bool,
    /// The route's address is known to be right, though it may never have answered.
    pub trusts_address: bool,
}

/// What an attempt showed.
#[derive(Debug, Clone, Copy)]
pub struct Evidence {
    pub link: Signal,
    pub model: Signal,
    /// For the trend and the success rate.
    pub attempt: Signal,
    pub never_connected: bool,
    pub is_offline: bool,
}

impl Evidence {
    pub const fn of(link: Signal, model: Signal, attempt: Signal) -> Self {
        Self { link, model, attempt, never_connected: false, is_offline: false }
    }
}

/// Leave to make one attempt. Dropped without a report, a probe passes its turn on.
pub struct Permit<'a> {
    health: &'a Health,
    caller: Caller,
    given_at: Instant,
    stamps: Option<(Stamp, Stamp)>,
}

/// What the breakers make of a report.
#[derive(Default)]
pub struct Finding {
    /// The new phase, if a breaker opened or closed.
    pub change: Option<Phase>,
    /// A failure here is more likely an outage than a mistyped address.
    pub is_route_known: bool,
    /// When the newest attempt that was served had left, among those that the failure is compared with.
    pub last_served: Option<Instant>,
}

impl Scoped {
    fn blocked_until(&self, caller: &Caller, now: Instant) -> Option<Instant> {
        let until = self.breaker.blocked_until(now)?;
        if self.holds_everyone {
            return Some(until);
        }
        let on_same_key = self.witnesses.iter().filter(|(key, _)| *key == caller.key).count();
        let is_spoken_for = self.witnesses.contains(&(caller.key, caller.request))
            || on_same_key >= caller.thresholds.failures as usize
            || self.witnesses.len() >= MAX_WITNESSES;
        let may_try_first = caller.is_new
            && caller.would_wait
            && self.last_newcomer.is_none_or(|last| now >= last + caller.thresholds.cooldown);
        (is_spoken_for && !may_try_first).then_some(until)
    }

    fn admit(&mut self, caller: &Caller, now: Instant) -> Stamp {
        if caller.is_new && self.breaker.phase(now) != Phase::Closed {
            self.last_newcomer = Some(now);
        }
        self.breaker.admit(now, caller.thresholds)
    }

    fn record(
        &mut self,
        stamp: Stamp,
        signal: Signal,
        caller: &Caller,
        trend: Trend,
        now: Instant,
    ) -> Option<Phase> {
        let change = self.breaker.record(stamp, signal, trend, now, caller.thresholds);
        if change == Some(Phase::Open) {
            self.last_newcomer = Some(now);
        }
        let witness = (caller.key, caller.request);
        if self.breaker.is_at_rest() {
            self.witnesses.clear();
            (self.holds_everyone, self.last_newcomer) = (false, None);
        } else if signal == Signal::Failure
            && self.witnesses.len() < MAX_WITNESSES
            && !self.witnesses.contains(&witness)
        {
            self.witnesses.push(witness);
        }
        change
    }
}

impl Health {
    /// Gives a permit, or the time to ask again. Nobody is parked for a route whose address is more likely wrong
    /// than down.
    pub fn admit(&self, caller: Caller, now: Instant) -> Result<Permit<'_>, Instant> {
        let breakers = &mut *self.breakers.lock();
        let may_hold = breakers.is_route_known(&caller) || !caller.would_wait;
        let by_model = breakers.models.get_mut(&caller.model).map(|(scoped, _)| scoped);
        let model_blocked = by_model.as_ref().and_then(|scoped| scoped.blocked_until(&caller, now));
        if let Some(until) = breakers.link.blocked_until(&caller, now).max(model_blocked).filter(|_| may_hold)
        {
            return Err(until);
        }
        let stamps = (
            breakers.link.admit(&caller, now),
            by_model.map(|it| it.admit(&caller, now)).unwrap_or_default(),
        );
        Ok(Permit { health: self, caller, given_at: now, stamps: Some(stamps) })
    }

    pub fn has_answered(&self) -> bool {
        self.breakers.lock().has_answered
    }

    /// The worst phase of any of the route's breakers.
    pub fn phase(&self, now: Instant) -> Phase {
        let mut breakers = self.breakers.lock();
        breakers.forget_idle_models(now);
        let models = breakers.models.values().map(|(scoped, _)| scoped.breaker.phase(now));
        models.fold(breakers.link.breaker.phase(now), Phase::max)
    }

    /// Whether a call to this model meets no open breaker.
    pub fn is_closed(&self, model: u64, now: Instant) -> bool {
        self.breakers.lock().concerning(model).all(|breaker| breaker.phase(now) == Phase::Closed)
    }

    pub fn summary(&self, model: u64, now: Instant) -> RouteSummary {
        let breakers = self.breakers.lock();
        let open = breakers.concerning(model).filter(|breaker| breaker.phase(now) == Phase::Open);
        RouteSummary {
            success_rate: breakers.history.success_rate(),
            trend: breakers.history.trend(),
            breaker_pause: open
                .filter_map(|breaker| breaker.blocked_until(now))
                .max()
                .map(|until| until - now),
        }
    }
}

impl Breakers {
    fn concerning(&self, model: u64) -> impl Iterator<Item = &Breaker> {
        std::iter::once(&self.link)
            .chain(self.models.get(&model).map(|(scoped, _)| scoped))
            .map(|it| &it.breaker)
    }

    fn is_route_known(&self, caller: &Caller) -> bool {
        self.has_answered || self.is_offline || caller.trusts_address
    }

    fn forget_idle_models(&mut self, now: Instant) {
        self.models.retain(|_, (_, used)| now.saturating_duration_since(*used) < MODEL_MEMORY);
    }
}

impl Permit<'_> {
    pub fn is_probe(&self) -> bool {
        self.stamps.is_some_and(|(link, model)| link.is_probe || model.is_probe)
    }

    pub fn report(&mut self, evidence: Evidence, now: Instant) -> Finding {
        let (was_probe, caller) = (self.is_probe(), &self.caller);
        let Some((link_stamp, model_stamp)) = self.stamps.take() else { return Finding::default() };
        let breakers = &mut *self.health.breakers.lock();
        breakers.has_answered |= evidence.link == Signal::Success;
        if evidence.attempt != Signal::Neutral {
            breakers.history.record(evidence.attempt == Signal::Failure);
            breakers.is_offline = evidence.is_offline;
        }
        let served = Some(self.given_at).filter(|_| evidence.attempt == Signal::Success);
        let (trend, link) = (breakers.history.trend(), &mut breakers.link);
        let mut change = link.record(link_stamp, evidence.link, caller, trend, now);
        if evidence.link == Signal::Failure {
            link.holds_everyone = evidence.never_connected;
        }
        link.last_served = link.last_served.max(served);
        let mut last_served = link.last_served.filter(|_| evidence.link != Signal::Success);
        if evidence.model == Signal::Failure {
            breakers.forget_idle_models(now);
            if breakers.models.len() < MAX_MODELS {
                breakers.models.entry(caller.model).or_insert_with(|| (Scoped::default(), now));
            }
        }
        if let Some((scoped, used)) = breakers.models.get_mut(&caller.model) {
            (*used, scoped.last_served) = (now, scoped.last_served.max(served));
            change = change.max(scoped.record(model_stamp, evidence.model, caller, trend, now));
            last_served = last_served.max(scoped.last_served);
        }
        if was_probe {
            self.health.changed.notify_waiters();
        }
        Finding { change, is_route_known: breakers.is_route_known(caller), last_served }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.is_probe() {
            self.report(Evidence::of(Signal::Neutral, Signal::Neutral, Signal::Neutral), crate::core::now());
        }
    }
}
