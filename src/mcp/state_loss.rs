//! A restarted server has lost the state that earlier calls set up, such as a selected database. No call that may
//! change anything is sent to it until the client has been told.

use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;

use crate::core::Failure;

/// The error code of the call that is refused because of the loss.
pub const STATE_LOST: &str = "state_lost";
/// The first refusal is delayed by this long, so that calls which the client sent together are all refused.
const REPORT_DELAY: Duration = Duration::from_millis(250);

/// The refusal of another method, such as `tasks/cancel`, does not reach the model, so tool calls have their own phase.
#[derive(Default)]
pub struct StateLoss {
    tool_calls: Mutex<Phase>,
    other_methods: Mutex<Phase>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Phase {
    #[default]
    NoLoss,
    Unreported,
    ReportedAt(Instant),
}

impl StateLoss {
    pub fn record(&self) {
        *self.tool_calls.lock() = Phase::Unreported;
        *self.other_methods.lock() = Phase::Unreported;
    }

    /// A batch has an empty `method`, and may hold tool calls.
    fn get_phase(&self, method: &str) -> &Mutex<Phase> {
        if matches!(method, "tools/call" | "") { &self.tool_calls } else { &self.other_methods }
    }

    /// Whether a call that arrived at `received_at` was written without knowledge of the latest loss.
    pub fn is_unknown_at(&self, method: &str, received_at: Instant) -> bool {
        match *self.get_phase(method).lock() {
            Phase::NoLoss => false,
            Phase::Unreported => true,
            Phase::ReportedAt(reported_at) => received_at < reported_at,
        }
    }

    /// Awaited before a refusal is returned. If the future is dropped, the loss remains unreported.
    pub async fn mark_reported(&self, method: &str) {
        if *self.get_phase(method).lock() == Phase::Unreported {
            tokio::time::sleep(REPORT_DELAY).await;
            for phase in [self.get_phase(method), &self.other_methods] {
                let mut phase = phase.lock();
                if *phase == Phase::Unreported {
                    *phase = Phase::ReportedAt(crate::core::now());
                }
            }
        }
    }
}

pub fn build_error() -> Failure {
    let message = "the server restarted or lost its session, so any state from earlier calls, such as a selected \
                   database, working directory or open page, is lost; set that state up again before you continue";
    Failure::refusal(StatusCode::CONFLICT, STATE_LOST, message)
}
