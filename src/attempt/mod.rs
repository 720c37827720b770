//! Every attempt at a request: the planner, its driver, and the backoff, breakers and pacers that they consult.

mod admission;
pub mod backoff;
pub mod breaker;
mod client_retries;
mod concurrency;
mod delegation;
mod driver;
mod health;
mod pace;
mod pacer;
mod planner;
mod policies;
pub mod report;
pub mod settings;
mod targets;
mod trend;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use delegation::{Alternatives, Delegation};
pub use driver::{
    attempt, follow_rejections, get_alternatives, grant, left, limit_deadline, may_race, set_delegation,
    spend, take_handoff,
};
pub use planner::Allowance;
pub use policies::Policies;
pub use targets::{KeyStatus, key_statuses, note_stored_answer};

use self::backoff::{Backoff, Bounds, Wait};
use self::health::Health;
use self::pacer::Pacer;
use crate::core::Table;
use crate::route::Route;

/// A route's rules for its attempts.
pub struct Settings {
    pub retry: settings::Retry,
    pub backoff: settings::Backoff,
    pub breaker: settings::Breaker,
    pub policy: Arc<dyn Backoff>,
}

impl Settings {
    pub fn bounds(&self) -> Bounds {
        Bounds { initial: self.backoff.initial.0, max: self.backoff.max.0 }
    }
}

/// A whole allowance, but for a wait of at most `patience`.
pub fn allowance(route: &Route, patience: Duration) -> Allowance {
    let retry = &route.settings::<Settings>().retry;
    Allowance::new(retry.max_attempts, retry.max_billed_attempts, retry.deadline.0.min(patience))
}

/// The wait that the route's backoff policy asks for after attempt number `attempt`.
fn policy_wait(route: &Route, model: u64, attempt: u32, now: Instant) -> Wait {
    let settings = route.settings::<Settings>();
    let summary = route.state::<State>().health.summary(model, now);
    let jitter = settings.backoff.jitter.unwrap_or_else(|| settings.policy.jitter());
    settings.policy.wait(attempt, &summary, settings.bounds()).settled(
        jitter,
        fastrand::f64(),
        settings.bounds(),
    )
}

/// What is remembered of a route's attempts.
pub struct State {
    pub health: Health,
    /// By key and model.
    pacers: Table<(u64, u64), Arc<Pacer>>,
    targets: targets::Memory,
}

impl Default for State {
    fn default() -> Self {
        Self {
            health: Health::default(),
            pacers: Table::new(4096, Duration::from_secs(600)),
            targets: targets::Memory::default(),
        }
    }
}
