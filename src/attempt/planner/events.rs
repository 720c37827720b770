//! What the planner is told, and what it answers.

use std::time::{Duration, Instant};

use crate::attempt::backoff::Wait;
use crate::core::{Class, Failure};

/// What has just happened. A target is named by its place in the request's list.
pub enum Event {
    /// The request is to be sent, for the first time or after an answer.
    Start,
    /// A layer above has changed the request so as to cure this refusal, which has been counted already.
    Amended(Failure),
    /// The server wants to be asked again after this long. That is no failure, and costs nothing.
    Poll(Duration),
    Failed(Failed),
    /// The newest attempt, on this target, has been silent for too long. It is still running.
    Silent(usize),
    /// A running attempt has produced a token, and any others have been dropped.
    Spoke,
    /// The chosen target's breaker lets nothing through before this time.
    Barred(Instant),
    /// The chosen target's rate limit has a queue. Nothing leaves for `pause`, and a turn is due after `wait`.
    Queued {
        pause: Duration,
        wait: Duration,
    },
    /// The chosen target's key has begun to rest, and this target has one that is ready.
    Relieved(usize),
    /// A wait is over, or what it waited for may have changed.
    Woke,
}

pub struct Failed {
    pub target: usize,
    pub failure: Failure,
    pub took: Duration,
    /// It was paid for when it fell silent.
    pub was_raced: bool,
    /// A concurrency limit refused it, and the pacer's queue will time its retry.
    pub awaits_slot: bool,
    pub outage: Outage,
    pub successor: Option<Successor>,
}

/// Takes a failed target's place, since it lacks the cause: another key, say. A target that has been mended
/// succeeds itself.
#[derive(Debug, Clone, Copy)]
pub struct Successor {
    pub target: usize,
    /// Set if it has lately failed too, to the least wait that it needs.
    pub wait: Option<Duration>,
}

/// What the target's other traffic says about a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    /// The failure is not one that waiting cures, or the route may be mistyped.
    No,
    /// The provider seems to be down, though its breaker is still closed.
    Suspected,
    /// The attempt was a probe of an open breaker.
    Confirmed,
    /// Other requests are being served while this one fails.
    Disproved,
}

/// The attempts that are in flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Running {
    Nothing,
    OnlySilent,
    /// One of them may still answer in good time.
    Promising,
}

#[derive(Debug)]
pub enum Step {
    Send(usize),
    /// Send beside an attempt that is still running, and keep whichever speaks first.
    Race(usize),
    Wait {
        target: usize,
        until: Instant,
        why: WaitFor,
    },
    /// Wait for the running attempts, and start no other.
    Listen,
    Stop(Failure),
    /// Stop because the retries have used up the allowance, so that the client's own are probably wasted.
    GiveUp(Failure),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitFor {
    Backoff,
    /// Ends early if the breaker changes.
    Breaker,
    /// Ends when the request's turn in the queue comes.
    Turn,
}

/// A target's settings, as far as they bear on the plan.
#[derive(Clone, Copy)]
pub struct TargetRules<'a> {
    pub retry_on: &'a [Class],
    /// A longer wait is worth a move to another target.
    pub longest_stay: Duration,
    pub waits_for_breaker: bool,
    pub failures_to_open: u32,
}

/// What the planner may ask about the request's targets. Chance comes in here too, as the backoff's jitter.
pub trait Targets {
    fn rules(&self, target: usize) -> TargetRules<'_>;

    /// The wait after the failure of attempt number `attempt`.
    fn backoff(&self, target: usize, attempt: u32, now: Instant) -> Wait;

    /// Identifies the target's route, model and key across the searches of one request.
    fn get_account(&self, target: usize) -> u64;

    fn is_breaker_open(&self, target: usize, now: Instant) -> bool;

    /// Whether this is the route that the client named, whose refusal is the client's own mistake.
    fn is_own(&self, target: usize) -> bool;
}
