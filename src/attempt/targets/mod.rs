//! Where a request may be sent: its own route, the fallbacks that can take it, and the keys of each.
//!
//! The planner chooses among routes and models. A route's other keys wait in reserve, since a failure of the
//! provider is no reason to leave a key whose cache is warm.

mod detours;
mod rests;
mod seals;
mod succession;

use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

pub use detours::note_stored_answer;
pub use rests::{KeyStatus, key_statuses};

use self::detours::Detours;
use self::rests::{Rest, Rests};
use self::seals::Seals;
use super::backoff::Wait;
use super::planner::{self, TargetRules};
use super::{Settings, State, policy_wait};
use crate::call::{Call, Request};
use crate::core::{fingerprint, fingerprint_after};
use crate::dialect::Kind;
use crate::route::Route;

/// What a route remembers of its keys, and of the conversations that have left its first one.
#[derive(Default)]
pub struct Memory {
    rests: Rests,
    detours: Detours,
    seals: Seals,
}

/// A route, with one of its keys and one model.
pub struct Target {
    pub route: Arc<Route>,
    /// Tells apart the keys that reach the provider.
    pub key: u64,
    /// Tells apart the models, by this route's names for them.
    pub model: u64,
    /// It is the route and the model that the client named.
    pub is_own: bool,
    /// Its key was resting when the request came.
    was_resting: bool,
    /// It cannot read something that this request depends on.
    has_refused: AtomicBool,
}

pub struct Targets {
    /// Those in play, in order of preference, and then the reserve.
    list: Vec<Target>,
    in_play: usize,
    /// The request names something that one account has stored.
    is_bound: bool,
}

impl Target {
    fn new(route: &Arc<Route>, request: &Request) -> Self {
        Self {
            key: route.config.key.as_ref().map_or(request.credential, |key| key.digest),
            model: route.model_key(&request.model),
            is_own: Arc::ptr_eq(&route.name, &request.head.route.name) && route.stand_in.is_none(),
            route: route.clone(),
            was_resting: false,
            has_refused: AtomicBool::new(false),
        }
    }

    pub fn settings(&self) -> &Settings {
        self.route.settings()
    }

    pub fn state(&self) -> &State {
        self.route.state()
    }

    /// The same for targets that differ only in their key.
    fn service(&self) -> u64 {
        fingerprint_after(self.model, self.route.name.as_bytes())
    }

    /// What a provider's caches and seals belong to.
    fn account(&self) -> u64 {
        fingerprint([self.service().to_le_bytes(), self.key.to_le_bytes()].as_flattened())
    }

    fn rest(&self, now: Instant) -> Option<Rest> {
        memory(&self.route).rests.of(self, now)
    }
}

fn memory(route: &Route) -> &Memory {
    &route.state::<State>().targets
}

impl Targets {
    /// `served_account` is the account whose response this call follows up, if there is one.
    pub fn of(call: &Call, served_account: Option<u64>, now: Instant) -> Self {
        let (request, head) = (&*call.request, &call.request.head);
        let single = || Self { list: vec![Target::new(&call.route, request)], in_play: 1, is_bound: false };
        if !call.route.has_alternatives() {
            return single();
        }
        let dialect = head.endpoint.dialect;
        let is_bound = matches!(head.endpoint.kind, Kind::Read | Kind::Other)
            || request.document.as_ref().is_some_and(|document| dialect.is_bound_to_provider(document));
        let first_choice = match head.snapshot.route(&call.route.name) {
            _ if !call.is_pinned => (&head.route, None),
            // A call with no document fetches or cancels a stored response.
            Some(route) if !is_bound && request.document.is_some() => (route, call.route.stand_in.as_deref()),
            _ => return single(),
        };
        let fallbacks = head.snapshot.fallbacks(&head.route).filter(|(route, model)| {
            let is_same = Arc::ptr_eq(route, &head.route) && *model == Some(route.model(&request.model));
            !call.is_pinned
                && request.generation().is_some()
                && route.config.provider.speaks(dialect)
                && !is_same
        });
        let detour = memory(&head.route).detours.of(request, now);
        let warm_account = match call.is_pinned {
            true => Some(Target::new(&call.route, request).account()),
            false => served_account.or(detour.map(|detour| detour.account)),
        };
        let (mut list, mut reserve) = (Vec::new(), Vec::new());
        for (route, model) in std::iter::once(first_choice).chain(fallbacks) {
            let first = reserve.len();
            reserve.extend(route.with_each_key(model).map(|route| Target::new(route, request)));
            let wakes_at = |target: &Target| target.rest(now).filter(|_| !is_bound).map(|rest| rest.until);
            let is_warm = |target: &Target| warm_account.is_some_and(|account| account == target.account());
            let best =
                (first..reserve.len()).min_by_key(|&at| (wakes_at(&reserve[at]), !is_warm(&reserve[at])));
            let best = best.map(|at| reserve.remove(at));
            list.extend(best.map(|best| Target { was_resting: best.rest(now).is_some(), ..best }));
        }
        if let Some(detour) = detour.filter(|detour| is_bound || detour.is_fresh(now)) {
            list.sort_by_key(|target| target.service() != detour.service);
        }
        let in_play = if is_bound { 1 } else { list.len() };
        list.append(&mut reserve);
        Self { list, in_play, is_bound }
    }

    /// How many targets the planner begins with.
    pub fn in_play(&self) -> usize {
        self.in_play
    }

    /// The target that has `account`, and the one in play for its route and model. They differ if its key rests.
    pub fn find_account(&self, account: u64) -> Option<(usize, usize)> {
        let found = self.list.iter().position(|target| target.account() == account)?;
        let mut in_play = self.list[..self.in_play].iter();
        Some((found, in_play.position(|target| target.service() == self[found].service())?))
    }

    /// Points an attempt at its target.
    pub fn aim(&self, target: usize, call: &mut Call, now: Instant) {
        let target = &self[target];
        if !Arc::ptr_eq(&call.route, &target.route) {
            call.route = target.route.clone();
        }
        let own = &call.request.head.route;
        if own.has_alternatives()
            && let Some(refused) = memory(own).seals.refused_by(target, &call.request, now)
        {
            seals::leave_out(&refused, call);
        }
    }

    /// Remembers where the request's conversation was served, so that its next turn finds a warm cache.
    /// Returns the account, if the request had a choice.
    pub fn note_served(&self, target: usize, request: &Request, now: Instant) -> Option<u64> {
        let target = &self[target];
        if self.list.len() > 1 {
            memory(&request.head.route).detours.note(target, request, now);
        }
        if target.was_resting {
            memory(&target.route).rests.end(target);
        }
        (self.list.len() > 1).then(|| target.account())
    }
}

impl Index<usize> for Targets {
    type Output = Target;

    fn index(&self, target: usize) -> &Target {
        &self.list[target]
    }
}

impl planner::Targets for Targets {
    fn rules(&self, target: usize) -> TargetRules<'_> {
        let Settings { retry, backoff, breaker, .. } = self[target].settings();
        TargetRules {
            retry_on: &retry.on,
            longest_stay: backoff.max.0,
            waits_for_breaker: breaker.wait,
            failures_to_open: breaker.failures,
        }
    }

    fn backoff(&self, target: usize, attempt: u32, now: Instant) -> Wait {
        policy_wait(&self[target].route, self[target].model, attempt, now)
    }

    fn get_account(&self, target: usize) -> u64 {
        self[target].account()
    }

    fn is_breaker_open(&self, target: usize, now: Instant) -> bool {
        let target = &self[target];
        target.state().health.summary(target.model, now).breaker_pause.is_some()
    }

    fn is_own(&self, target: usize) -> bool {
        self[target].is_own
    }
}
