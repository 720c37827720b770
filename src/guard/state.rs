use prometheus::{Histogram, IntCounter};

use super::Action;
use crate::session::{GUARD_ACTIONS, RunOutcome};
use crate::telemetry::metrics::{Family, Metrics};

const RUNS: Family = Family {
    name: "workflow_duration_seconds",
    labels: &["outcome"],
    help: "From a user's message to the end of the agent's run.",
};
const RUN_BUCKETS: [f64; 9] = [5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];

/// The guards' metrics for one route.
pub struct State {
    pub actions: [IntCounter; Action::ALL.len()],
    /// Shared by all routes.
    pub runs: [Histogram; RunOutcome::ALL.len()],
}

impl State {
    pub fn new(route: &str, metrics: &Metrics) -> Self {
        Self {
            actions: Action::ALL.map(|action| metrics.counter(&GUARD_ACTIONS, &[route, action.name()])),
            runs: RunOutcome::ALL.map(|outcome| metrics.histogram(&RUNS, &RUN_BUCKETS, &[outcome.name()])),
        }
    }
}
