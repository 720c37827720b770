//! One conversation's account, and the calls that pass through it.

mod turn;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use turn::{Ending, Turn};

use super::cache_break::{Change, Outline, Sequel, Shape};
use super::loops::Loop;
use super::thread::{Thread, Threads};
use super::{BreakReport, RunOutcome, SessionKey, SessionState, SessionStatus};
use crate::call::CallStats;
use crate::core::{Failure, Usage};
use crate::dialect::session::SessionId;
use crate::telemetry::activity::Activity;
use crate::telemetry::millis;

const MAX_BREAKS: usize = 8;
const MEMORY: Duration = Duration::from_secs(12 * 3600);
/// An agent's own retries come sooner than this, so words repeated after it are the user's.
const QUIET: Duration = Duration::from_secs(30);

pub struct Session {
    pub key: SessionKey,
    pub id: SessionId,
    pub name: Option<Arc<str>>,
    client: String,
    started: Instant,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    threads: Threads,
    /// In the order of their turns.
    running: Vec<RunningCall>,
    /// Why it was cancelled, and when it last turned a call away.
    cancelled: Option<(&'static str, Instant)>,
    last_active: Option<Instant>,
    turns: u64,
    retries: u64,
    usage: Usage,
    breaks: Vec<BreakReport>,
    break_count: u64,
    lost_tokens: u64,
    unmeasured_breaks: u64,
}

struct RunningCall {
    turn: u64,
    /// Takes the reason to halt.
    halt: oneshot::Sender<&'static str>,
    caller: Caller,
}

/// What the status reads to say what a call is doing.
#[derive(Clone)]
pub struct Caller {
    pub stats: Arc<CallStats>,
    pub is_stream: bool,
}

pub struct Admission {
    pub turn: Turn,
    /// Gives the reason, should the session be cancelled.
    pub halt: oneshot::Receiver<&'static str>,
    pub new_loop: Option<Loop>,
}

impl Session {
    pub fn new(key: SessionKey, id: SessionId, name: Option<Arc<str>>, client: String, now: Instant) -> Self {
        Self { key, id, name, client, started: now, account: Mutex::default() }
    }

    /// Takes in a call, to be closed with [`Turn::end`]; or gives the reason why the session was cancelled.
    pub fn admit(
        self: Arc<Self>,
        request: &Outline,
        caller: Caller,
        cache_life: Duration,
        now: Instant,
    ) -> Result<Admission, &'static str> {
        let (sender, halt) = oneshot::channel();
        let (number, earlier) = {
            let mut account = self.account.lock();
            let earlier = account.threads.find(request);
            account.check_cancel(request, earlier.as_ref().map(|earlier| &*earlier.shape), now)?;
            account.turns += 1;
            let number = account.turns;
            account.running.push(RunningCall { turn: number, halt: sender, caller });
            (number, earlier)
        };
        // The history is compared outside the lock.
        let followed = earlier.map(|earlier| (earlier.shape.follow(request), earlier));
        // A thread has one history at a time, so an edit of a running one is another thread that opens alike.
        let (shape, change, earlier) =
            match followed.filter(|(next, last)| !(next.is_edited && last.is_running)) {
                Some((Sequel { shape, change, .. }, earlier)) => {
                    let pause = || Change::pause(now - earlier.began, cache_life, request.request());
                    (shape, change.or_else(pause), Some(earlier))
                }
                None => (Shape::of(request), None, None),
            };
        let known_messages = earlier.as_ref().map_or(0, |earlier| earlier.shape.known_messages(request));
        let keeps_prefix = earlier.is_some() && change.is_none();
        let new_loop =
            shape.looping().filter(|_| earlier.as_ref().is_none_or(|it| it.shape.looping().is_none()));
        let thread = {
            let mut account = self.account.lock();
            let thread = account.threads.advance(earlier.as_ref().map(|it| it.thread), Arc::new(shape), now);
            thread.unsettled = thread.unsettled.take().or(change.map(|change| (number, change)));
            thread.id
        };
        Ok(Admission {
            turn: Turn { session: self, thread, number, known_messages, keeps_prefix },
            halt,
            new_loop,
        })
    }

    /// How well `request` continues this session, whose first system prompt was another. Higher is better, and `None`
    /// means that it belongs to another conversation.
    pub(super) fn score_continuation(&self, request: &Outline) -> Option<impl Ord + Copy + use<>> {
        let (shapes, callers): (Vec<_>, Vec<_>) = {
            let account = self.account.lock();
            let shapes = account.threads.iter().map(|thread| thread.shape.clone()).collect();
            (shapes, account.running.iter().map(|call| call.caller.clone()).collect())
        };
        // A client cannot continue a response that it has not received yet.
        let is_waiting = callers.iter().any(|caller| !caller.stats.account().is_whole);
        let score = |shape: &Arc<Shape>| {
            let has_same_system = shape.has_same_system(request);
            let overlap = shape.measure_overlap(request).filter(|_| !is_waiting);
            (has_same_system || overlap.is_some()).then_some((has_same_system, overlap))
        };
        shapes.iter().filter_map(score).max()
    }

    /// Halts the calls that are running or waiting, and returns how many there were.
    pub fn cancel(&self, reason: &'static str, now: Instant) -> usize {
        let mut account = self.account.lock();
        account.cancelled = Some((reason, now));
        for run in account.threads.iter().filter_map(|thread| thread.run.as_ref()) {
            run.end(RunOutcome::Stopped);
        }
        std::mem::take(&mut account.running)
            .into_iter()
            .filter_map(|call| call.halt.send(reason).ok())
            .count()
    }

    /// The error for a call of a cancelled session. No agent retries a 400.
    pub fn refusal(reason: &str) -> Failure {
        let message = format!("this session was cancelled, because {reason}; send a new message to go on");
        Failure { is_final: true, ..Failure::refusal(StatusCode::BAD_REQUEST, "session_cancelled", message) }
    }

    /// Orders sessions for the status: those that are running, then the latest.
    pub fn recency(&self) -> (bool, Option<Instant>) {
        let account = self.account.lock();
        (!account.running.is_empty(), account.last_active)
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        let account = self.account.lock();
        account.running.is_empty() && account.last_active.is_some_and(|active| now - active > MEMORY)
    }

    /// Sessions that rank lowest are forgotten first.
    pub(super) fn worth(&self) -> (bool, Option<Instant>) {
        let account = self.account.lock();
        (account.cancelled.is_some() || account.turns > 1, account.last_active)
    }

    /// The id of each running call, and what it is doing.
    pub fn activities(&self, now: Instant) -> Vec<(String, Activity)> {
        // A call takes this lock while it holds its own, so they are read after it is released.
        let callers: Vec<_> = self.account.lock().running.iter().map(|call| call.caller.clone()).collect();
        callers.iter().map(|it| (it.stats.id.to_string(), it.stats.activity(it.is_stream, now))).collect()
    }

    pub fn report(&self, route: &str, now: Instant) -> SessionStatus {
        let activity = self.activities(now).into_iter().map(|(_, it)| it).max_by_key(Activity::urgency);
        let account = self.account.lock();
        let (state, until) = match (account.cancelled, account.last_active.unwrap_or(now)) {
            _ if !account.running.is_empty() => (SessionState::Running, now),
            (Some(_), last_active) => (SessionState::Cancelled, last_active),
            (None, last_active) => (SessionState::Idle, last_active),
        };
        let (busiest, tokens) = (account.threads.busiest(), account.usage);
        let still_at_work =
            |thread: &&Thread| thread.running > 0 || busiest.is_some_and(|it| it.id == thread.id);
        let looping = account.threads.iter().filter(still_at_work).find_map(|thread| thread.shape.looping());
        SessionStatus {
            id: self.key.to_string(),
            name: self.name.as_deref().map(Into::into),
            route: route.to_owned(),
            model: busiest.map(|thread| thread.shape.model().to_owned()).unwrap_or_default(),
            client: self.client.clone(),
            state,
            running: account.running.len(),
            activity,
            turns: account.turns,
            threads: account.threads.count,
            retries: account.retries,
            elapsed_ms: millis(until - self.started),
            idle_ms: millis(now - until),
            tokens,
            cache_hit_rate: tokens.hit_rate(),
            cache_breaks: account.break_count,
            lost_tokens: account.lost_tokens,
            unmeasured_breaks: account.unmeasured_breaks,
            breaks: account.breaks.clone(),
            looping,
            run: busiest.and_then(|thread| thread.run.as_ref()).map(|run| run.report(now)),
        }
    }
}

impl Account {
    /// Lifts a cancel if the user has spoken again. A new thread that is unlike the main one is a
    /// sub-agent's or a side request, whose words an agent wrote.
    fn check_cancel(
        &mut self,
        request: &Outline,
        earlier: Option<&Shape>,
        now: Instant,
    ) -> Result<(), &'static str> {
        let Some((reason, last_refusal)) = self.cancelled else { return Ok(()) };
        let has_spoken = if now - last_refusal > QUIET {
            request.has_new_words(None)
        } else {
            let is_like_main = || self.threads.main().is_none_or(|main| main.shape.is_same_agent(request));
            (earlier.is_some() || is_like_main()) && request.has_new_words(earlier)
        };
        self.cancelled = (!has_spoken).then_some((reason, now));
        if has_spoken { Ok(()) } else { Err(reason) }
    }

    fn record_break(&mut self, report: BreakReport) {
        self.break_count += 1;
        self.unmeasured_breaks += u64::from(report.tokens.is_none());
        self.lost_tokens = self.lost_tokens.saturating_add(report.tokens.unwrap_or(0));
        if self.breaks.len() == MAX_BREAKS {
            self.breaks.remove(0);
        }
        self.breaks.push(report);
    }
}
