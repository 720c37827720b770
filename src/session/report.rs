//! A session as the status shows it.

use serde::{Deserialize, Serialize};

use super::cache_break::BreakCause;
use super::loops::Loop;
use super::{RunOutcome, RunStatus};
use crate::core::Usage;
use crate::telemetry::activity::Activity;

crate::named_enum! {
    pub enum SessionState {
        Running = "running",
        Idle = "idle",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionStatus {
    pub id: String,
    /// What a header called it.
    pub name: Option<String>,
    pub route: String,
    pub model: String,
    pub client: String,
    pub state: SessionState,
    /// Calls that are running or waiting.
    pub running: usize,
    /// What the one that is most held up is doing.
    pub activity: Option<Activity>,
    pub turns: u64,
    pub threads: u64,
    pub retries: u64,
    pub elapsed_ms: u64,
    pub idle_ms: u64,
    pub tokens: Usage,
    pub cache_hit_rate: Option<f64>,
    pub cache_breaks: u64,
    pub lost_tokens: u64,
    /// Breaks whose cost is unknown, and so is not in `lost_tokens`.
    pub unmeasured_breaks: u64,
    /// The latest, oldest first.
    pub breaks: Vec<BreakReport>,
    #[serde(rename = "loop")]
    pub looping: Option<Loop>,
    pub run: Option<RunReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BreakReport {
    pub turn: u64,
    pub cause: BreakCause,
    pub detail: String,
    /// `None` if the provider reported no usage.
    pub tokens: Option<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RunReport {
    #[serde(flatten)]
    pub status: RunStatus,
    pub elapsed_ms: u64,
    pub outcome: Option<RunOutcome>,
}
