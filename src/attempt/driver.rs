//! The layer that does what the planner says. It is the only code that sends a request more than once.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::admission::{Ticket, Witness};
use super::client_retries::is_within_retry_window;
use super::delegation::{Alternatives, Delegation};
use super::pacer::Slot;
use super::planner::{Allowance, Event, Failed, Outage, Planner, Running, Step};
use super::targets::Targets;
use super::waiting::{self, Waiting};
use super::{State, allowance, report};
use crate::call::{Below, Call, Head, Outcome, Reply, Resend};
use crate::core::{Alarm, Attempts, Blame, Cause, Failure, now};
use crate::upstream::Connection;

/// How often a request with side effects checks whether its client proxy has reconnected.
const RECONNECT_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What is kept of a request between its visits to this layer.
struct Memory {
    planner: Planner,
    witness: Witness,
    sent: u32,
    has_left_own_route: bool,
    /// The account of the last response that went up, if the request had a choice.
    served_account: Option<u64>,
    /// What could replace the target of the newest attempt.
    alternatives: Alternatives,
    /// Set at a remote server.
    delegation: Option<Delegation>,
    /// The failure with which the last search ended, if it is for the client proxy to act on.
    handoff: Option<Box<Failure>>,
}

fn memory(head: &Head) -> &Mutex<Memory> {
    head.stats.plan(|| {
        let planner = Planner::new(allowance(&head.route, Duration::MAX));
        Mutex::new(Memory {
            planner,
            witness: Witness::default(),
            sent: 0,
            has_left_own_route: false,
            served_account: None,
            alternatives: Alternatives::default(),
            delegation: None,
            handoff: None,
        })
    })
}

/// Gives a request another allowance than its route's, or a fresh one.
pub fn grant(head: &Head, allowance: Allowance) {
    memory(head).lock().planner = Planner::new(allowance);
}

/// What is left of a request's attempts and of its deadline.
pub fn left(head: &Head) -> (Attempts, Duration) {
    memory(head).lock().planner.allowance().left()
}

/// Whether a second attempt would be allowed to race one that fell silent now.
pub fn may_race(call: &Call) -> bool {
    let retry_on = &call.route.settings::<super::Settings>().retry.on;
    memory(&call.request.head).lock().planner.may_race(retry_on)
}

pub fn spend(head: &Head, attempts: Attempts) {
    memory(head).lock().planner.spend(attempts);
}

/// Shortens what is left of the request's deadline to at most `wait_left`.
pub fn limit_deadline(head: &Head, wait_left: Duration) {
    memory(head).lock().planner.limit_deadline(wait_left);
}

pub fn get_alternatives(head: &Head) -> Alternatives {
    memory(head).lock().alternatives
}

pub fn set_delegation(head: &Head, delegation: Delegation) {
    memory(head).lock().delegation = Some(delegation);
}

/// A failed recovery ends its stream with the interruption, so the cause that the client proxy can cure is kept here.
pub fn take_handoff(head: &Head) -> Option<Failure> {
    memory(head).lock().handoff.take().map(|failure| *failure)
}

/// Has a new request back off before it is sent, as it follows this many whose answers were rejected.
pub fn follow_rejections(head: &Head, rejections: u32) {
    memory(head).lock().planner.rejections = rejections;
}

pub async fn attempt<B: 'static>(mut call: Call, next: Below<B>) -> Outcome<B> {
    let resend = if call.resend.is_some() { call.resend.take() } else { None };
    let (head, memory) = (&call.request.head, memory(&call.request.head));
    let served_account = resend.as_ref().and_then(|_| memory.lock().served_account);
    let targets = Targets::of(&call, served_account, now());
    let mut driver = Driver {
        memory,
        call: &call,
        next: &next,
        targets: &targets,
        attempts: Vec::new(),
        waiting: None,
        stall_alarm: Alarm::default(),
        turn: None,
        last_failure: None,
        reason_to_move: "warm_cache",
        is_raced_above: matches!(resend.as_deref(), Some(Resend::BesideStall)),
    };
    driver.begin_search();
    let mut event = driver.first_event(resend, served_account);
    loop {
        let refusal = match driver.plan(event) {
            Step::Send(target) | Step::Race(target) => driver.send(target).err(),
            Step::Wait { target, until, why } => {
                driver.waiting = Some(waiting::wait(&targets[target], call.stats(), until, why));
                None
            }
            Step::Listen if driver.attempts.is_empty() => return Err(silence()),
            Step::Listen => None,
            Step::Stop(failure) => return Err(driver.end_search(failure)),
            Step::GiveUp(mut failure) => {
                let may_pass = failure.cause.class().is_some() || failure.cause == Cause::BreakerOpen;
                let may_bill_more = left(head).0.billed > 0;
                failure.is_final |= !(may_pass && may_bill_more && is_within_retry_window(head, now()));
                return Err(driver.end_search(failure));
            }
        };
        event = match refusal {
            Some(refusal) => *refusal,
            None => match poll_fn(|cx| driver.poll(cx)).await {
                News::Answered(reply) => return Ok(reply),
                News::Happened(event) => event,
            },
        };
    }
}

struct Driver<'a, B> {
    call: &'a Call,
    next: &'a Below<B>,
    memory: &'a Mutex<Memory>,
    targets: &'a Targets,
    /// Oldest first. There are several only in a race.
    attempts: Vec<Attempt<'a, B>>,
    waiting: Option<Waiting<'a>>,
    stall_alarm: Alarm,
    /// From the pacer's queue, for the next attempt.
    turn: Option<Slot>,
    last_failure: Option<Arc<Failure>>,
    reason_to_move: &'static str,
    /// The silent attempt is a stream that a layer above is still reading.
    is_raced_above: bool,
}

struct Attempt<'a, B> {
    outcome: BoxFuture<'static, Outcome<B>>,
    number: u32,
    target: usize,
    ticket: Ticket<'a>,
    connection: Connection,
    sent_at: Instant,
    is_silent: bool,
    /// The planner has paid for it already, to race it.
    is_raced: bool,
}

enum News<B> {
    Answered(Reply<B>),
    Happened(Event),
}

fn silence() -> Failure {
    Failure { billed: true, ..Failure::new(Cause::Timeout, "the provider has been silent for too long") }
}

impl<B: 'static> Driver<'_, B> {
    fn begin_search(&self) {
        let Memory { planner, delegation, handoff, .. } = &mut *self.memory.lock();
        planner.begin(self.targets.in_play(), self.call.request.is_repeatable, now());
        if let Some(delegation) = delegation {
            (planner.client_alternatives, *handoff) = (delegation.get_alternatives(self.call), None);
        }
    }

    fn end_search(&self, mut failure: Failure) -> Failure {
        // Whether a request of unknown effect is sent again is for its client to judge.
        let request = &self.call.request;
        failure.is_final &=
            self.call.endpoint().has_known_effects(&request.head.path, request.document.as_ref());
        if failure.handoff.is_some() {
            self.memory.lock().handoff = Some(Box::new(failure.clone()));
        }
        failure
    }

    fn first_event(&mut self, resend: Option<Arc<Resend>>, served_account: Option<u64>) -> Event {
        let (served, target) =
            served_account.and_then(|account| self.targets.find_account(account)).unwrap_or_default();
        match resend.map(Arc::unwrap_or_clone) {
            None => Event::Start,
            Some(Resend::Amended(refusal)) => Event::Amended(refusal),
            Some(Resend::Poll(pause)) => Event::Poll(pause),
            Some(Resend::BesideStall) => Event::Silent(target),
            Some(Resend::After(mut failure)) => Event::Failed(Failed {
                successor: (failure.blame == Blame::Key)
                    .then(|| self.targets.successor(served, &mut failure, &self.call.request, now()))
                    .flatten(),
                target,
                failure,
                took: Duration::ZERO,
                was_raced: false,
                awaits_slot: false,
                outage: Outage::No,
            }),
        }
    }

    /// Asks the planner, and reports what happened and what it decided.
    fn plan(&mut self, event: Event) -> Step {
        let stats = self.call.stats();
        let failed = match &event {
            Event::Failed(Failed { target, failure, .. }) => Some((*target, Arc::new(failure.clone()))),
            Event::Silent(target) => Some((*target, Arc::new(silence()))),
            _ => None,
        };
        self.reason_to_move = match (&event, &failed) {
            (_, Some((_, failure))) => failure.cause.name(),
            (Event::Barred(_), _) => Cause::BreakerOpen.name(),
            (Event::Queued { .. }, _) => Cause::RateLimit.name(),
            _ => self.reason_to_move,
        };
        let is_silence = matches!(event, Event::Silent(_));
        let (running, planner) = (self.running(), &mut self.memory.lock().planner);
        let (before, rejections) = (planner.allowance(), planner.rejections);
        let step = planner.next(event, running, self.targets, now());
        let is_stuck = matches!(step, Step::Listen) && running == Running::OnlySilent;
        if running != Running::Nothing || failed.is_some() {
            stats.pulse.set_stuck(is_stuck);
        }
        self.waiting = None;
        if rejections > 0
            && let Some(wait) = planner.take_retry()
        {
            report::rejection(&self.call.route, stats, rejections, &wait);
        }
        let Some((target, failure)) = failed.filter(|_| !(is_silence && is_stuck)) else { return step };
        let route = &self.targets[target].route;
        if failure.cause.is_upstream() {
            report::failure(route, stats, &failure);
        }
        if let Some(wait) = planner.take_retry() {
            report::retry(route, stats, &failure, &wait, before, planner.allowance());
        }
        if let Some(silent) = self.attempts.last_mut().filter(|_| is_silence) {
            silent.is_raced = true;
        }
        self.last_failure = Some(failure);
        step
    }

    fn running(&self) -> Running {
        match self.attempts.iter().any(|attempt| !attempt.is_silent) {
            true => Running::Promising,
            false if self.attempts.is_empty() && !self.is_raced_above => Running::Nothing,
            false => Running::OnlySilent,
        }
    }

    /// Starts an attempt, unless the target's breaker or pacer says otherwise.
    fn send(&mut self, index: usize) -> Result<(), Box<Event>> {
        let (target, stats, sent_at) = (&self.targets[index], self.call.stats(), now());
        let mut memory = self.memory.lock();
        let (request, turn) = (&self.call.request, self.turn.take());
        // A client proxy that has exited cannot cancel its request, and its client will send that again.
        if !request.is_repeatable && memory.delegation.as_ref().is_some_and(|it| !it.is_client_connected()) {
            return Err(Box::new(Event::Poll(RECONNECT_POLL_INTERVAL)));
        }
        let alternatives = Alternatives {
            fallback_count: memory.planner.count_fallbacks(),
            has_spare_key: self.targets.has_spare_key(index, request),
            can_continue: false,
            was_passed_over: memory.planner.was_passed_over(index),
            // A fallback may be first used in the outage itself.
            is_address_trusted: memory.planner.client_alternatives.is_address_trusted
                || !target.is_own && request.head.route.state::<State>().health.has_answered(),
        };
        memory.alternatives = alternatives;
        let ticket = memory.witness.admit(self.call, target, alternatives, turn, sent_at);
        let ticket = ticket.map_err(|refusal| {
            match self.targets.ready_sibling(index, &self.call.request, sent_at) {
                Some(sibling) => Box::new(Event::Relieved(sibling)),
                None => refusal,
            }
        })?;
        let mut call = self.call.clone();
        call.slot = Some(ticket.slot.clone());
        self.targets.aim(index, &mut call, sent_at);
        if memory.sent > 0 || !target.is_own {
            (call.attempt, call.earlier) = (memory.sent, self.last_failure.clone());
            call.is_hedge = self.running() != Running::Nothing;
            stats.account().fallback = (!target.is_own).then(|| target.route.clone());
        }
        if call.connection == Connection::Pooled
            && self.last_failure.as_deref().is_some_and(Failure::doubts_connection)
        {
            call.connection = Connection::Fresh;
        }
        if !target.is_own && !std::mem::replace(&mut memory.has_left_own_route, true) {
            report::failover(&call.request.head.route, &target.route, stats, self.reason_to_move);
        }
        memory.sent += 1;
        drop(memory);
        stats.pulse.expect_by(None);
        self.attempts.push(Attempt {
            number: call.attempt,
            connection: call.connection,
            outcome: self.next.run(call),
            target: index,
            ticket,
            sent_at,
            is_silent: false,
            is_raced: false,
        });
        Ok(())
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<News<B>> {
        for index in 0..self.attempts.len() {
            if let Poll::Ready(outcome) = self.attempts[index].outcome.as_mut().poll(cx) {
                return Poll::Ready(self.finish(index, outcome));
            }
        }
        if let Poll::Ready(event) = self.poll_pulse(cx) {
            return Poll::Ready(News::Happened(event));
        }
        let Some(waiting) = &mut self.waiting else { return Poll::Pending };
        self.turn = std::task::ready!(waiting.as_mut().poll(cx));
        Poll::Ready(News::Happened(Event::Woke))
    }

    fn finish(&mut self, index: usize, outcome: Outcome<B>) -> News<B> {
        let Attempt { target, ticket, connection, sent_at, is_raced, .. } = self.attempts.remove(index);
        let (at, now) = (&self.targets[target], now());
        let Memory { witness, served_account, .. } = &mut *self.memory.lock();
        match outcome {
            Ok(reply) => {
                witness.report_success(ticket, at, now);
                *served_account = self.targets.note_served(target, &self.call.request, now);
                if self.targets.in_play() > 1 {
                    self.call.stats().account().fallback = (!at.is_own).then(|| at.route.clone());
                }
                News::Answered(reply)
            }
            Err(mut failure) => {
                let successor = self.targets.successor(target, &mut failure, &self.call.request, now);
                // A certificate that was trusted before has not been misconfigured: this is a captive portal.
                if at.state().health.has_answered() {
                    failure.retry_certificate_error();
                }
                let (awaits_slot, outage) = match failure.relayed.is_some() || failure.handoff.is_some() {
                    // The far end has a breaker and a pacer of its own.
                    true => (false, Outage::No),
                    false => (
                        ticket.report_limit(at, &failure, now),
                        witness.report_failure(ticket, at, &failure, connection, now),
                    ),
                };
                News::Happened(Event::Failed(Failed {
                    target,
                    failure,
                    took: now - sent_at,
                    was_raced: is_raced,
                    awaits_slot,
                    outage,
                    successor,
                }))
            }
        }
    }

    /// Ends a race when one attempt speaks, and notices when the newest has stalled.
    fn poll_pulse(&mut self, cx: &mut Context) -> Poll<Event> {
        if self.attempts.is_empty() {
            return Poll::Pending;
        }
        let pulse = &self.call.stats().pulse;
        let reading = pulse.read(cx.waker());
        let speaker = self.attempts.iter().position(|attempt| Some(attempt.number) == reading.speaker);
        if let Some(speaker) = speaker.filter(|_| self.attempts.iter().any(|attempt| attempt.is_silent)) {
            let winner = self.attempts.swap_remove(speaker);
            self.attempts = vec![Attempt { is_silent: false, is_raced: false, ..winner }];
            return Poll::Ready(Event::Spoke);
        }
        let newest = self.attempts.last_mut().filter(|attempt| !attempt.is_silent);
        let Some((newest, due)) = newest.zip(reading.stalls_at) else { return Poll::Pending };
        std::task::ready!(self.stall_alarm.poll_at(due, cx));
        if let Some(later) = self.targets[newest.target].route.pool.excuses_silence(newest.sent_at, now()) {
            pulse.expect_by(Some(later));
            return self.poll_pulse(cx);
        }
        newest.is_silent = true;
        Poll::Ready(Event::Silent(newest.target))
    }
}
