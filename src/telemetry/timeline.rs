//! The recent requests that failed or waited, attempt by attempt. A healthy request leaves no trace.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::activity::{Activity, Delay, Output, Pause, Trouble};
use super::metrics::Outcome;
use super::{millis, printable};
use crate::core::{Cause, Failure, abridge, now};

/// Open requests are kept beyond this, since the status must show them all.
const MAX_TRACES: usize = 64;
/// Hidden failures make way for those that reached a client, down to this many.
const FEWEST_HIDDEN: usize = 16;
const MAX_STEPS: usize = 48;
const MAX_MESSAGE: usize = 400;

/// One route's traces.
#[derive(Default)]
pub struct Timeline {
    /// Oldest first.
    traces: Mutex<VecDeque<Arc<Trace>>>,
    /// Explains the wait of a call that is parked before it has failed itself.
    last_outage: Mutex<Option<Trouble>>,
    /// Requests whose client gave up during a failure or a wait.
    pub given_up: AtomicU64,
    pub refused: AtomicU64,
}

pub struct Trace {
    started: Instant,
    state: Mutex<State>,
}

struct State {
    course: Course,
    delay: Delay,
    /// In the pauses that are over.
    waited: Duration,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Course {
    /// Empty for a request that was refused before it had a route.
    pub request: String,
    pub route: Option<String>,
    pub session: Option<String>,
    pub age_ms: u64,
    pub duration_ms: u64,
    /// `None` while the request runs.
    pub outcome: Option<Outcome>,
    /// The outcome is `cancelled` because the client went away, not because the session was cancelled.
    pub client_gave_up: bool,
    pub failures: u32,
    /// What the client was told.
    pub error: Option<ClientError>,
    /// Each lasts until the next begins. Of very many, the first and the latest are kept.
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientError {
    pub status: u16,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub at_ms: u64,
    pub kind: StepKind,
    pub route: String,
    /// Why an attempt failed, and the provider's status if it gave one.
    pub reason: Option<Cause>,
    pub status: Option<u16>,
}

crate::named_enum! {
    pub enum StepKind {
        Attempt = "attempt",
        Backoff = "backoff",
        Parked = "parked",
        Paced = "paced",
    }
}

impl Timeline {
    pub fn begin(&self, course: Course, started: Instant) -> Arc<Trace> {
        let state = State { course, delay: Delay::default(), waited: Duration::ZERO };
        let trace = Arc::new(Trace { started, state: Mutex::new(state) });
        let mut traces = self.traces.lock();
        make_room(&mut traces);
        traces.push_back(trace.clone());
        trace
    }

    /// Records a request that was turned away before it had a route. Only the latest of a kind is kept.
    pub fn refuse(&self, refusal: &Failure) {
        let error = Some(ClientError::new(refusal));
        self.refused.fetch_add(1, Relaxed);
        self.traces.lock().retain(|trace| trace.state.lock().course.error != error);
        self.begin(Course { outcome: Some(Outcome::Failed), error, ..Course::default() }, now());
    }

    pub fn note_trouble(&self, trouble: Trouble) {
        if trouble.is_outage() {
            *self.last_outage.lock() = Some(trouble);
        }
    }

    pub fn last_outage(&self) -> Option<Trouble> {
        *self.last_outage.lock()
    }

    pub fn note_given_up(&self) {
        self.given_up.fetch_add(1, Relaxed);
    }

    pub fn courses(&self, now: Instant) -> Vec<Course> {
        self.traces.lock().iter().map(|trace| trace.course(now)).collect()
    }

    /// The requests that are still running.
    pub fn open(&self) -> Vec<Arc<Trace>> {
        self.traces.lock().iter().filter(|trace| is_open(trace)).cloned().collect()
    }
}

/// A request holds its trace for as long as it runs.
fn is_open(trace: &Arc<Trace>) -> bool {
    Arc::strong_count(trace) > 1 && trace.state.lock().course.outcome.is_none()
}

fn make_room(traces: &mut VecDeque<Arc<Trace>>) {
    let Some(excess) = (traces.len() + 1).checked_sub(MAX_TRACES).filter(|excess| *excess > 0) else {
        return;
    };
    let ended = (0..traces.len()).filter(|&at| !is_open(&traces[at]));
    let (seen, hidden): (Vec<_>, Vec<_>) =
        ended.partition(|&at| traces[at].state.lock().course.reached_client());
    let (spare, latest) = hidden.split_at(hidden.len().saturating_sub(FEWEST_HIDDEN));
    // Open requests may crowd out hidden failures, but never all those that reached a client.
    let older = &seen[..seen.len().saturating_sub(FEWEST_HIDDEN)];
    let mut dropped: Vec<_> = spare.iter().chain(older).chain(latest).take(excess).collect();
    dropped.sort_unstable();
    dropped.into_iter().rev().for_each(|&at| drop(traces.remove(at)));
}

impl Course {
    pub fn reached_client(&self) -> bool {
        self.outcome == Some(Outcome::Failed) || self.client_gave_up
    }
}

impl ClientError {
    pub fn new(failure: &Failure) -> Self {
        let message = printable(&abridge(&failure.message, MAX_MESSAGE));
        Self { status: failure.client_status().as_u16(), message }
    }
}

impl Step {
    pub fn new(at_ms: u64, kind: StepKind, route: &str) -> Self {
        Self { at_ms, kind, route: route.to_owned(), reason: None, status: None }
    }
}

impl Trace {
    pub fn attempt(&self, number: u32, route: &str) {
        let (mut state, now) = (self.state.lock(), now());
        state.delay.attempt = Some((number, now));
        state.step(now - self.started, StepKind::Attempt, route);
    }

    /// Ends the running attempt.
    pub fn fail(&self, failure: &Failure, trouble: Trouble, route: &str) {
        let mut state = self.state.lock();
        state.course.failures += 1;
        state.delay.trouble = Some(trouble);
        if let Some(attempt) = state.course.steps.iter_mut().rfind(|step| step.kind == StepKind::Attempt) {
            attempt.reason = Some(failure.cause);
            attempt.status = failure.response.as_ref().map(|response| response.status.as_u16());
        }
        state.step(now() - self.started, StepKind::Backoff, route);
    }

    /// `outage` is the route's latest, which is fresher than the request's own.
    pub fn pause(&self, pause: Pause, outage: Option<Trouble>, route: &str) {
        let mut state = self.state.lock();
        state.delay.pause = Some(pause);
        state.delay.trouble = outage.or(state.delay.trouble);
        if state.course.steps.last().is_none_or(|last| last.kind != pause.kind) {
            state.step(pause.since - self.started, pause.kind, route);
        }
    }

    pub fn resume(&self, now: Instant) {
        let mut state = self.state.lock();
        state.waited = state.waited(now);
        state.delay.pause = None;
    }

    pub fn set_error(&self, error: ClientError) {
        self.state.lock().course.error = Some(error);
    }

    pub fn end(&self, outcome: Outcome, client_gave_up: bool) {
        let course = &mut self.state.lock().course;
        // No retry followed the last failure.
        course.steps.pop_if(|step| step.kind == StepKind::Backoff && outcome != Outcome::Cancelled);
        (course.outcome, course.client_gave_up) = (Some(outcome), client_gave_up);
        course.duration_ms = millis(now() - self.started);
    }

    pub fn delay(&self) -> Delay {
        self.state.lock().delay
    }

    /// With the pause that it is in.
    pub fn waited(&self, now: Instant) -> Duration {
        self.state.lock().waited(now)
    }

    /// The id and the activity of a request that belongs to no session. A session tells of its own.
    pub fn lone_activity(&self, now: Instant) -> Option<(String, Activity)> {
        let state = self.state.lock();
        let output = Output { started: self.started, last_token: None, is_stream: false };
        let described = || (state.course.request.clone(), Activity::of(output, state.delay, now));
        state.course.session.is_none().then(described)
    }

    fn course(&self, now: Instant) -> Course {
        let (course, age_ms) = (self.state.lock().course.clone(), millis(now - self.started));
        Course { age_ms, duration_ms: course.outcome.map_or(age_ms, |_| course.duration_ms), ..course }
    }
}

impl State {
    fn step(&mut self, at: Duration, kind: StepKind, route: &str) {
        if self.course.steps.len() == MAX_STEPS {
            self.course.steps.remove(1);
        }
        self.course.steps.push(Step::new(millis(at), kind, route));
    }

    fn waited(&self, now: Instant) -> Duration {
        self.waited + self.delay.pause.map_or(Duration::ZERO, |pause| now - pause.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_reached_a_client_outlasts_what_was_hidden_and_nothing_open_is_lost() {
        let timeline = Timeline::default();
        let begin = || timeline.begin(Course::default(), now());
        let count = |outcome| timeline.courses(now()).iter().filter(|it| it.outcome == outcome).count();
        (0..3).for_each(|_| begin().end(Outcome::Failed, false));
        (0..200).for_each(|_| begin().end(Outcome::Recovered, false));
        assert_eq!([count(Some(Outcome::Failed)), count(Some(Outcome::Recovered))], [3, 61]);

        let open: Vec<_> = (0..200).map(|_| begin()).collect();
        assert_eq!([count(Some(Outcome::Failed)), count(None), timeline.open().len()], [3, 200, 200]);
        open.iter().for_each(|trace| trace.end(Outcome::Recovered, false));
        (0..200).for_each(|_| begin().end(Outcome::Failed, false));
        assert_eq!([count(Some(Outcome::Failed)), count(Some(Outcome::Recovered))], [48, 16]);
    }
}
