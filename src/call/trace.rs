//! Keeps a request's trace, which begins when it first fails or waits.

use std::sync::Arc;
use std::time::Instant;

use super::{CallStats, Conversation};
use crate::core::{Failure, now};
use crate::route::Route;
use crate::telemetry::activity::{Activity, Output, Pause, SILENT, Trouble};
use crate::telemetry::metrics::Outcome;
use crate::telemetry::timeline::{ClientError, Course, Step, StepKind, Timeline, Trace};

impl CallStats {
    pub fn trace_failure(&self, route: &Route, failure: &Failure) {
        let trouble = Trouble::new(failure, now());
        route.state::<Timeline>().note_trouble(trouble);
        self.trace(route).fail(failure, trouble, &route.name);
    }

    /// The wait lasts until the trace is told to resume.
    pub fn trace_wait(&self, route: &Route, pause: Pause) -> Arc<Trace> {
        let outage = route.state::<Timeline>().last_outage().filter(|_| pause.kind == StepKind::Parked);
        let trace = self.trace(route);
        trace.pause(pause, outage, &route.name);
        trace
    }

    /// The client is being given this failure.
    pub fn trace_error(&self, route: &Route, failure: &Failure) {
        if !self.account().is_cancelled {
            self.trace(route).set_error(ClientError::new(failure));
        }
    }

    /// The client has had all that it will get.
    pub fn end_trace(&self, route: &Route, outcome: Outcome, now: Instant) {
        if outcome == Outcome::Cancelled && !self.account().is_cancelled {
            let was_silent = now - self.original().pulse.last_token().unwrap_or(self.started) >= SILENT;
            // Only a generation's tokens are timed. Other streams may be quiet for as long as they like.
            if was_silent && self.conversation().is_some() || self.account().trace.is_some() {
                route.state::<Timeline>().note_given_up();
                self.trace(route).end(outcome, true);
            }
        } else if let Some(trace) = &self.account().trace {
            trace.end(outcome, false);
        }
    }

    pub fn activity(&self, is_stream: bool, now: Instant) -> Activity {
        let output = Output { started: self.started, last_token: self.pulse.last_token(), is_stream };
        let delay = self.account().trace.as_ref().map(|trace| trace.delay());
        Activity::of(output, delay.unwrap_or_default(), now)
    }

    fn trace(&self, route: &Route) -> Arc<Trace> {
        let mut account = self.account();
        let first_attempt = (account.attempts > 0).then(|| Step::new(0, StepKind::Attempt, &route.name));
        let begin = || {
            let course = Course {
                request: self.id.to_string(),
                route: Some(route.name.to_string()),
                session: self.conversation().map(Conversation::id),
                steps: first_attempt.into_iter().collect(),
                ..Course::default()
            };
            route.state::<Timeline>().begin(course, self.started)
        };
        account.trace.get_or_insert_with(begin).clone()
    }
}
