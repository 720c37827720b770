//! An agent's work since its user's last message.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::Histogram;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::RunReport;
use crate::telemetry::millis;

crate::named_enum! {
    pub enum RunOutcome {
        Completed = "completed",
        TimedOut = "timed_out",
        Stopped = "stopped",
    }
}

crate::named_enum! {
    #[derive(Default)]
    pub enum RunPhase {
        #[default]
        Exploring = "exploring",
        Investigating = "investigating",
        Implementing = "implementing",
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunStatus {
    pub phase: RunPhase,
    pub iteration: u32,
    pub reads: u32,
    pub checkpoint: bool,
    pub plan: bool,
}

pub(super) type Durations = [Histogram; RunOutcome::ALL.len()];

pub struct Run {
    pub started: Instant,
    pub(super) key: u64,
    durations: Durations,
    course: Mutex<Course>,
}

#[derive(Default)]
struct Course {
    status: RunStatus,
    /// `None` while a call runs.
    idle_since: Option<Instant>,
    ending: Option<(RunOutcome, Duration)>,
    clock: Option<AbortOnDropHandle<()>>,
}

impl Run {
    pub(super) fn new(key: u64, durations: &Durations) -> Self {
        Self { started: Instant::now(), key, durations: durations.clone(), course: Mutex::default() }
    }

    pub fn publish(&self, status: RunStatus) {
        self.course.lock().status = status;
    }

    pub fn status(&self) -> RunStatus {
        self.course.lock().status
    }

    /// Has the task that reports the run's progress end with the run.
    pub fn keep(&self, clock: AbortOnDropHandle<()>) {
        let mut course = self.course.lock();
        course.clock = course.ending.is_none().then_some(clock);
    }

    /// Counts the run, unless it has ended before. Returns whether it did.
    pub fn end(&self, outcome: RunOutcome) -> bool {
        self.end_at(outcome, Instant::now())
    }

    pub fn outcome(&self) -> Option<RunOutcome> {
        self.course.lock().ending.map(|(outcome, _)| outcome)
    }

    /// Since its last call ended; zero while one runs.
    pub fn idle(&self) -> Duration {
        self.course.lock().idle_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn set_idle_since(&self, since: Option<Instant>) {
        self.course.lock().idle_since = since;
    }

    /// A run that nothing stopped was completed by its last call.
    pub(super) fn leave(&self) {
        let last_call = self.course.lock().idle_since;
        self.end_at(RunOutcome::Completed, last_call.unwrap_or_else(Instant::now));
    }

    pub(super) fn report(&self, now: Instant) -> RunReport {
        let course = self.course.lock();
        let elapsed = course.ending.map_or(now - self.started, |(_, duration)| duration);
        let outcome = course.ending.map(|(outcome, _)| outcome);
        RunReport { status: course.status, elapsed_ms: millis(elapsed), outcome }
    }

    fn end_at(&self, outcome: RunOutcome, at: Instant) -> bool {
        let mut course = self.course.lock();
        let is_first = course.ending.is_none();
        if is_first {
            (course.ending, course.clock) = (Some((outcome, at - self.started)), None);
            self.durations[outcome as usize].observe((at - self.started).as_secs_f64());
        }
        is_first
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.leave();
    }
}
