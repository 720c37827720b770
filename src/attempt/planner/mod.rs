//! Decides every send, wait, race and stop of one request. It is handed the time, and does no I/O.

mod allowance;
mod events;

use std::time::{Duration, Instant};

pub use allowance::Allowance;
pub use events::{Event, Failed, Outage, Running, Step, Successor, TargetRules, Targets, WaitFor};

use super::backoff::Wait;
use super::delegation::Alternatives;
use crate::core::{Attempts, Blame, Cause, Class, Failure, Handoff};

/// Probes cost no attempt, so they must cost some time.
const SHORTEST_PROBE_PAUSE: Duration = Duration::from_millis(1);

pub struct Planner {
    allowance: Allowance,
    is_repeatable: bool,
    /// One for each target, in order of preference.
    standings: Vec<Standing>,
    current: usize,
    /// The account of the last failure. A second failure in a row there moves the request.
    last_failed_account: Option<u64>,
    /// At a remote server: what the client proxy can try in place of these targets.
    pub client_alternatives: Alternatives,
    waiting_since: Option<Instant>,
    has_dropped: bool,
    /// Answers to earlier requests that this one asks for again, until it has backed off for them.
    pub rejections: u32,
    /// Others were served while this request failed, so it waits out no more outages of that kind.
    fails_alone: bool,
    /// The failure that the client gets if nothing better comes, with its rank.
    kept: Option<(u8, Failure)>,
    /// Why the last failure is followed by another attempt, until the driver has logged it.
    retry: Option<Wait>,
}

#[derive(Clone, Copy)]
struct Standing {
    /// It is not asked again before this.
    ready_at: Instant,
    held_by_breaker: bool,
    /// Its queue has been passed over once, and is joined the next time.
    was_passed_over: bool,
    is_out: bool,
}

impl Standing {
    fn fresh(now: Instant) -> Self {
        Self { ready_at: now, held_by_breaker: false, was_passed_over: false, is_out: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// A retry might run a side effect twice.
    Unsafe,
    /// No retry can cure it.
    Hopeless,
    Spent,
    /// The user's settings forbid the retry or the wait, which the client may still choose to make.
    LeftToClient,
    HandedOff(Handoff),
}

impl Planner {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            allowance,
            is_repeatable: false,
            standings: Vec::new(),
            current: 0,
            last_failed_account: None,
            client_alternatives: Alternatives::default(),
            waiting_since: None,
            has_dropped: false,
            rejections: 0,
            fails_alone: false,
            kept: None,
            retry: None,
        }
    }

    /// Begins the search for one answer among `targets`. The allowance carries over from earlier searches.
    pub fn begin(&mut self, targets: usize, is_repeatable: bool, now: Instant) {
        self.standings.clear();
        self.standings.resize(targets, Standing::fresh(now));
        // A search that was dropped while it waited has still spent that time.
        self.end_wait(now);
        (self.is_repeatable, self.current, self.kept) = (is_repeatable, 0, None);
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    /// For the attempts that the far end of a link has made on the way to an answer.
    pub fn spend(&mut self, attempts: Attempts) {
        self.allowance.spend(attempts);
    }

    pub fn limit_deadline(&mut self, wait_left: Duration) {
        self.allowance.limit_deadline(wait_left);
    }

    /// How many targets besides the current one could still serve, at either end of a link.
    pub fn count_fallbacks(&self) -> u32 {
        self.others().saturating_add(self.client_alternatives.fallback_count)
    }

    pub fn was_passed_over(&self, target: usize) -> bool {
        self.standings[target].was_passed_over
    }

    pub fn may_race(&self, retry_on: &[Class]) -> bool {
        self.is_repeatable
            && retry_on.contains(&Class::Timeout)
            && self.allowance.certain_attempts_left().saturating_sub(self.client_alternatives.fallback_count)
                >= 2
    }

    pub fn take_retry(&mut self) -> Option<Wait> {
        self.retry.take()
    }

    pub fn next(&mut self, event: Event, running: Running, targets: &impl Targets, now: Instant) -> Step {
        self.end_wait(now);
        let decided = match event {
            Event::Start if self.rejections > 0 => {
                let wait = targets.backoff(0, std::mem::take(&mut self.rejections), now);
                self.standings[0].ready_at = now + wait.duration;
                self.retry = Some(wait);
                Ok(())
            }
            Event::Start => Ok(()),
            Event::Poll(pause) => {
                return Step::Wait { target: self.current, until: now + pause, why: WaitFor::Backoff };
            }
            Event::Amended(refusal) => {
                self.kept = Some((0, refusal));
                self.check_attempts_left()
            }
            Event::Failed(failed) => {
                // The attempt that raced it is still running, and may be the last that can be paid for.
                let is_outlived = failed.was_raced && running != Running::Nothing;
                let may_go_on = !is_outlived || self.allowance.certain_attempts_left() >= 2;
                self.after_failure(failed, running, targets, now)
                    .and(may_go_on.then_some(()).ok_or(Ending::Spent))
            }
            Event::Silent(target) => self.after_silence(target, targets, now),
            Event::Barred(until) => self.after_barring(until, running, targets),
            Event::Queued { pause, wait }
                if self.may_hand_off_route(running)
                    && !self.client_alternatives.was_passed_over
                    && wait > targets.rules(self.current).longest_stay =>
            {
                let queued = Failure::new(Cause::RateLimit, "the provider's limit has a queue");
                self.keep(Failure { wait: Some(pause), ..queued }, false);
                Err(Ending::HandedOff(Handoff::Route))
            }
            Event::Queued { pause, wait } => match self.after_queueing(pause, wait, targets, now) {
                Some(until) => return self.wait(until, WaitFor::Turn, now),
                None => Ok(()),
            },
            Event::Relieved(target) => {
                self.replace_current(target, now);
                Ok(())
            }
            Event::Woke | Event::Spoke => {
                self.reconsider(now);
                Ok(())
            }
        };
        let step = match running {
            Running::Promising => Ok(Step::Listen),
            _ => decided.and_then(|()| self.send_or_wait(running, now)),
        };
        if !matches!(step, Ok(Step::Send(_) | Step::Race(_) | Step::Wait { .. })) {
            self.retry = None;
        }
        // A silent attempt may yet answer, whatever became of those that raced it.
        step.unwrap_or_else(
            |ending| if running == Running::Nothing { self.stop(ending) } else { Step::Listen },
        )
    }

    fn send_or_wait(&mut self, running: Running, now: Instant) -> Result<Step, Ending> {
        let Standing { ready_at, held_by_breaker, .. } = self.standings[self.current];
        let wait_left = self.allowance.wait_left();
        if ready_at <= now {
            Ok(if running == Running::Nothing { Step::Send(self.current) } else { Step::Race(self.current) })
        } else if wait_left.is_zero() {
            Err(Ending::Spent)
        } else {
            // The last wait is cut short, so that the request has one more try at its deadline.
            let until = now + (ready_at - now).min(wait_left);
            self.standings[self.current].ready_at = until;
            Ok(self.wait(until, if held_by_breaker { WaitFor::Breaker } else { WaitFor::Backoff }, now))
        }
    }

    fn wait(&mut self, until: Instant, why: WaitFor, now: Instant) -> Step {
        self.waiting_since = Some(now);
        Step::Wait { target: self.current, until, why }
    }

    fn end_wait(&mut self, now: Instant) {
        if let Some(since) = self.waiting_since.take() {
            self.allowance.spend_time(now.saturating_duration_since(since));
        }
    }

    /// A breaker may have closed before its time, so each is asked again.
    fn reconsider(&mut self, now: Instant) {
        for standing in self.standings.iter_mut().filter(|standing| standing.held_by_breaker) {
            (standing.ready_at, standing.held_by_breaker) = (now, false);
        }
    }

    fn after_failure(
        &mut self,
        failed: Failed,
        running: Running,
        targets: &impl Targets,
        now: Instant,
    ) -> Result<(), Ending> {
        self.current = failed.target;
        let is_probe = self.charge(&failed, targets.rules(failed.target));
        let Failed { target, failure, successor, awaits_slot, .. } = failed;
        // The retry of an invalid completion differs already, by its validation feedback.
        let is_repeat = failure.cause != Cause::Invalid && self.record_failed_account(targets);
        let is_route_handoff = failure.handoff == Some(Handoff::Route);
        // As with no link, the request tries a fallback once and then joins the queue with no backoff.
        let is_passed_over = is_route_handoff
            && failure.cause == Cause::RateLimit
            && !std::mem::replace(&mut self.standings[target].was_passed_over, true);
        let (is_own, asked) = (targets.is_own(target), failure.wait.unwrap_or_default());
        let is_unsafe = failure.may_have_run && !self.is_repeatable;
        let is_callers_mistake = is_own
            && matches!(failure.cause, Cause::Rejected | Cause::Refused)
            && failure.blame == Blame::Request;
        let is_curable =
            (failure.cause.class().is_some() || failure.cause == Cause::Invalid || is_route_handoff)
                && !failure.is_final;
        let is_excluded =
            failure.cause.class().is_some_and(|class| !targets.rules(target).retry_on.contains(&class));
        let (is_drop, is_relayed) = (failure.cause.is_drop() && !is_route_handoff, failure.relayed.is_some());
        let is_affordable = |successor: &Successor| {
            self.allowance.attempts_left() > self.others()
                && successor.wait <= Some(self.allowance.wait_left())
        };
        if let Some(successor) = successor.filter(|it| !is_unsafe && !is_excluded && is_affordable(it)) {
            self.keep(failure, false);
            return self.hand_over(successor, running, targets, now);
        }
        let needs_spare_key = failure.blame == Blame::Key && !is_unsafe && !is_excluded;
        if needs_spare_key && self.client_alternatives.has_spare_key && running == Running::Nothing {
            self.kept = Some((u8::MAX, failure));
            return Err(Ending::HandedOff(Handoff::Key));
        }
        if is_unsafe || is_callers_mistake {
            // A refusal of our own that names a wait is a shortage, which will pass.
            let will_pass = failure.cause == Cause::Refused && failure.wait.is_some();
            let ending = if will_pass { Ending::LeftToClient } else { Ending::Hopeless };
            self.kept = Some((u8::MAX, failure));
            return Err(if is_unsafe { Ending::Unsafe } else { ending });
        }
        let is_provably_the_routes =
            failure.blame == Blame::Key || matches!(failure.status.as_u16(), 429 | 500..);
        if is_own && failure.cause == Cause::Rejected && !is_provably_the_routes {
            // It may be the caller's mistake after all, which is not worth waiting out a fallback's outage.
            self.allowance.limit_deadline(targets.rules(target).longest_stay);
        }
        self.keep(failure, is_own);
        if is_relayed {
            return self.rule_out(Ending::LeftToClient);
        } else if !is_curable {
            return self.rule_out(Ending::Hopeless);
        } else if is_excluded {
            return if is_own { Err(Ending::LeftToClient) } else { self.rule_out(Ending::LeftToClient) };
        }
        self.check_attempts_left()?;
        if asked > self.allowance.wait_left() {
            return self.rule_out(Ending::LeftToClient);
        } else if is_probe && self.allowance.wait_left().is_zero() {
            return self.rule_out(Ending::Spent);
        }
        let wait = if is_drop && !std::mem::replace(&mut self.has_dropped, true) {
            Wait::new(asked, "first retry after a dropped connection")
        } else if awaits_slot || is_passed_over {
            Wait::new(asked.max(SHORTEST_PROBE_PAUSE), "queued until a request in flight ends")
        } else {
            let wait = targets.backoff(target, self.allowance.get_backoff_attempt(), now);
            let least = if is_probe { SHORTEST_PROBE_PAUSE } else { Duration::ZERO };
            match asked > wait.duration {
                true => Wait::new(asked, "the provider asked for this wait"),
                false => Wait { duration: wait.duration.max(least), ..wait },
            }
        };
        let should_move = is_repeat || is_route_handoff || asked > targets.rules(target).longest_stay;
        self.try_again_after(wait, should_move, running, targets, now)
    }

    fn hand_over(
        &mut self,
        Successor { target, wait }: Successor,
        running: Running,
        targets: &impl Targets,
        now: Instant,
    ) -> Result<(), Ending> {
        self.replace_current(target, now);
        let Some(least) = wait else {
            self.retry = Some(Wait::new(Duration::ZERO, "another key or a changed request can cure this"));
            return Ok(());
        };
        let backoff = targets.backoff(target, self.allowance.get_backoff_attempt(), now);
        let wait = if least > backoff.duration {
            Wait::new(least, "until the next key has rested")
        } else {
            Wait { duration: backoff.duration.max(SHORTEST_PROBE_PAUSE), ..backoff }
        };
        // Every key has failed lately, so a fallback goes first.
        self.try_again_after(wait, true, running, targets, now)
    }

    /// Puts a target from the reserve in play, in place of the current one.
    fn replace_current(&mut self, target: usize, now: Instant) {
        self.standings[self.current].is_out = true;
        let in_reserve = Standing { is_out: true, ..Standing::fresh(now) };
        self.standings.resize(self.standings.len().max(target + 1), in_reserve);
        (self.standings[target], self.current) = (Standing::fresh(now), target);
    }

    /// Spends an attempt, or only the time if this one is part of waiting out an outage or a limit. Returns
    /// true for those.
    fn charge(&mut self, failed: &Failed, rules: TargetRules) -> bool {
        let Failed { failure, outage, .. } = failed;
        if let Some(attempts) = failure.relayed {
            self.allowance.spend(attempts);
            return false;
        } else if failure.handoff.is_some() {
            if self.allowance.attempts_left() > 0 {
                self.allowance.record_uncharged_failure(Duration::ZERO);
            }
            return true;
        } else if failed.was_raced || !failure.cause.is_upstream() {
            return false;
        }
        // `max_attempts = 1` turns retries off. Past the deadline, only the attempts bound a rotation of keys.
        let may_wait = self.allowance.max_attempts > 1 && !self.allowance.wait_left().is_zero();
        if failure.cause == Cause::RateLimit && !failure.billed && may_wait {
            self.allowance.record_uncharged_failure(failed.took);
            return true;
        }
        if *outage == Outage::Disproved {
            self.fails_alone = true;
            self.allowance.count_probes();
        }
        // Spread over several targets, the attempts that would have opened one breaker may open none.
        let is_spread_thin = self.count_fallbacks() > 0
            && self.allowance.attempts_left() == 1
            && rules.failures_to_open < self.allowance.max_attempts;
        let is_probe = (*outage == Outage::Confirmed || *outage == Outage::Suspected && is_spread_thin)
            && rules.waits_for_breaker
            && !failure.billed
            // No request can be to blame for a connection that was never made.
            && !(self.fails_alone && failure.may_have_run);
        if is_probe {
            self.allowance.spend_probe(failed.took);
        } else {
            self.allowance.spend_attempt(failure.billed);
        }
        is_probe
    }

    /// A race is paid for at once, since both attempts may be generating.
    fn after_silence(&mut self, target: usize, targets: &impl Targets, now: Instant) -> Result<(), Ending> {
        if !self.may_race(targets.rules(target).retry_on) {
            return Err(Ending::LeftToClient);
        }
        self.current = target;
        let is_repeat = self.record_failed_account(targets);
        self.allowance.spend_attempt(true);
        if self.standings[target].is_out {
            return self.rule_out(Ending::Hopeless);
        }
        self.try_again_after(
            Wait::new(Duration::ZERO, "racing a silent attempt"),
            is_repeat,
            Running::OnlySilent,
            targets,
            now,
        )
    }

    fn after_barring(
        &mut self,
        until: Instant,
        running: Running,
        targets: &impl Targets,
    ) -> Result<(), Ending> {
        let open =
            Failure::new(Cause::BreakerOpen, "the provider keeps failing, so the circuit breaker is open");
        let wait = until.saturating_duration_since(self.standings[self.current].ready_at);
        self.keep(Failure { wait: Some(wait), ..open }, false);
        if !targets.rules(self.current).waits_for_breaker {
            return self.rule_out(Ending::LeftToClient);
        } else if self.may_hand_off_route(running) {
            return Err(Ending::HandedOff(Handoff::Route));
        }
        let standing = &mut self.standings[self.current];
        (standing.ready_at, standing.held_by_breaker) = (until, true);
        self.move_on();
        Ok(())
    }

    /// Returns how long to stay in the queue, unless another target is to be tried first. A request that cannot
    /// wait for its turn goes without one, and gets the provider's own answer.
    fn after_queueing(
        &mut self,
        pause: Duration,
        wait: Duration,
        targets: &impl Targets,
        now: Instant,
    ) -> Option<Instant> {
        let (wait_left, others) = (self.allowance.wait_left(), self.others());
        let standing = &mut self.standings[self.current];
        if others > 0 && wait > targets.rules(self.current).longest_stay && !standing.was_passed_over {
            (standing.ready_at, standing.was_passed_over) = (now + pause.max(SHORTEST_PROBE_PAUSE), true);
            self.move_on();
            return None;
        }
        Some(if pause > wait_left { now } else { now + wait_left })
    }

    /// Records a failure of the current target. Returns true if the previous failure was there too.
    fn record_failed_account(&mut self, targets: &impl Targets) -> bool {
        let account = targets.get_account(self.current);
        self.last_failed_account.replace(account) == Some(account)
    }

    /// A handoff would drop the running attempts, which may still respond.
    fn may_hand_off_route(&self, running: Running) -> bool {
        self.client_alternatives.fallback_count > 0 && self.others() == 0 && running == Running::Nothing
    }

    fn try_again_after(
        &mut self,
        wait: Wait,
        should_move: bool,
        running: Running,
        targets: &impl Targets,
        now: Instant,
    ) -> Result<(), Ending> {
        let (target, attempts_left) = (self.current, self.allowance.certain_attempts_left());
        self.standings[target].ready_at = now + wait.duration;
        let should_move =
            should_move || attempts_left <= self.count_fallbacks() || targets.is_breaker_open(target, now);
        // The last attempts are reserved for the client proxy's fallbacks, even during a hedge.
        let is_reserved = (1..=self.client_alternatives.fallback_count).contains(&attempts_left);
        if is_reserved || should_move && self.may_hand_off_route(running) {
            return Err(Ending::HandedOff(Handoff::Route));
        } else if should_move && self.others() > 0 {
            self.move_on();
        }
        if self.current == target {
            self.retry = Some(Wait { duration: wait.duration.min(self.allowance.wait_left()), ..wait });
        }
        Ok(())
    }

    /// Turns to the target that is ready first. In a tie the current one comes last.
    fn move_on(&mut self) {
        let in_play = self.standings.iter().enumerate().filter(|(_, standing)| !standing.is_out);
        let first = in_play.min_by_key(|(target, standing)| (standing.ready_at, *target == self.current));
        self.current = first.map_or(self.current, |(target, _)| target);
    }

    /// Gives the current target up. `ending` is the request's, if no other target is left.
    fn rule_out(&mut self, ending: Ending) -> Result<(), Ending> {
        self.standings[self.current].is_out = true;
        if self.others() == 0 {
            return Err(ending);
        }
        self.move_on();
        self.check_attempts_left()
    }

    fn check_attempts_left(&self) -> Result<(), Ending> {
        if self.allowance.attempts_left() == 0 { Err(Ending::Spent) } else { Ok(()) }
    }

    /// How many targets besides the current one could still serve.
    fn others(&self) -> u32 {
        let in_play = self.standings.iter().enumerate().filter(|(_, standing)| !standing.is_out);
        in_play.filter(|(target, _)| *target != self.current).count() as u32
    }

    /// The client is given the last failure of the highest rank.
    fn keep(&mut self, failure: Failure, is_own: bool) {
        let rank = match failure.cause {
            Cause::BreakerOpen => 1,
            Cause::Invalid => 2,
            Cause::Rejected if is_own => 4,
            // A fallback's refusal may only be its set-up.
            cause if cause.class().is_none() => 3 * u8::from(is_own),
            // A provider's error says more than a lost connection.
            _ => 2 + u8::from(failure.response.is_some()),
        };
        if self.kept.as_ref().is_none_or(|(kept, _)| rank >= *kept) {
            self.kept = Some((rank, failure));
        }
    }

    fn stop(&mut self, ending: Ending) -> Step {
        let spent =
            || Failure::new(Cause::BreakerOpen, "the deadline passed before the request could be sent");
        let failure = self.kept.take().map_or_else(spent, |(_, failure)| failure);
        let failure =
            Failure { may_be_amended: self.allowance.attempts_left() > 0, handoff: None, ..failure };
        match ending {
            Ending::Unsafe => Step::Stop(Failure { is_final: true, ..failure }),
            // The client is never talked out of a retry that was not made for it.
            Ending::Spent if self.allowance.has_retried() => Step::GiveUp(failure),
            Ending::HandedOff(handoff) => Step::Stop(Failure { handoff: Some(handoff), ..failure }),
            Ending::Spent | Ending::Hopeless | Ending::LeftToClient => Step::Stop(failure),
        }
    }
}
