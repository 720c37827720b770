//! Which target takes the place of one that has failed for a reason of its own.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Target, Targets, memory};
use crate::attempt::planner::Successor;
use crate::call::Request;
use crate::core::{Blame, Cause, Failure};
use crate::dialect::{Complaint, Kind};

impl Targets {
    /// Learns from a failure, and names the target that can cure it, if there is one.
    pub fn successor(
        &self,
        failed: usize,
        failure: &mut Failure,
        request: &Request,
        now: Instant,
    ) -> Option<Successor> {
        let (target, own) = (&self[failed], &request.head.route);
        match failure.blame {
            _ if !own.has_alternatives() => None,
            Blame::Key if target.route.config.keys.len() > 1 => {
                memory(&target.route).rests.begin(target, failure, now);
                let next = self.may_change_key(request).then(|| self.next_key(failed, now))??;
                // A limit costs no attempt, so each round of the keys ends with a backoff even if the rests are over.
                let ends_round = failure.cause == Cause::RateLimit && next.target < failed;
                Some(Successor { wait: next.wait.or(ends_round.then_some(Duration::ZERO)), ..next })
            }
            Blame::SealedReasoning if memory(own).seals.note_refusal(target, request, now) => {
                Some(Successor { target: failed, wait: None })
            }
            // What is left is a compacted history, which only its own account can read.
            Blame::SealedReasoning if !self.is_bound => {
                target.has_refused.store(true, Relaxed);
                self.next_key(failed, now)
            }
            _ if self.is_bound && is_stored_elsewhere(target, failure) => {
                target.has_refused.store(true, Relaxed);
                failure.may_have_run &= !failure.status.is_client_error() || failure.billed;
                let may_have_it = |other: &Target| other.is_own || memory(own).detours.has_used(other, now);
                let next = self.untried().find(|(_, other)| may_have_it(other));
                next.map(|(target, _)| Successor { target, wait: None })
            }
            _ => None,
        }
    }

    /// Another key that is ready, if this one has begun to rest since the request chose it.
    pub fn ready_sibling(&self, queued: usize, request: &Request, now: Instant) -> Option<usize> {
        self[queued].rest(now).filter(|_| self.may_change_key(request))?;
        self.next_key(queued, now).filter(|next| next.wait.is_none()).map(|next| next.target)
    }

    /// Whether the request may use another key of this target's route.
    pub fn has_spare_key(&self, target: usize, request: &Request) -> bool {
        self.list.len() > 1 && self[target].route.config.keys.len() > 1 && self.may_change_key(request)
    }

    fn may_change_key(&self, request: &Request) -> bool {
        !self.is_bound || request.head.endpoint.kind == Kind::Read
    }

    /// The first key that is ready, or else the limited one that should work soonest. `None` if that is `current`.
    fn next_key(&self, current: usize, now: Instant) -> Option<Successor> {
        let service = self[current].service();
        let keys = self.untried().filter(|(_, other)| other.service() == service);
        let waits = keys.filter_map(|(target, other)| match other.rest(now) {
            None => Some((None, target)),
            Some(rest) if rest.cause == Cause::RateLimit => {
                let least = if rest.is_certain { rest.until - now } else { Duration::ZERO };
                Some((Some((least, rest.until)), target))
            }
            Some(_) => None,
        });
        let (wait, target) = waits.min_by_key(|(wait, target)| (*wait, *target == current))?;
        (target != current).then(|| Successor { target, wait: wait.map(|(least, _)| least) })
    }

    fn untried(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.list.iter().enumerate().filter(|(_, target)| !target.has_refused.load(Relaxed))
    }
}

/// A fallback may not even know the field that names what is stored, so any refusal of its counts.
fn is_stored_elsewhere(target: &Target, failure: &Failure) -> bool {
    failure.cause == Cause::Rejected && (!target.is_own || Complaint::of(failure).is_not_found())
}
