//! What the context and workflow guards do to a conversation. All of it follows from the request alone, so it is the
//! same after a restart and on any replica.

mod instructions;
pub mod layer;
mod prune;
mod recognize;
mod review;
mod run;
pub mod settings;
mod state;
#[cfg(test)]
mod tests;
mod tokens;
mod truncate;
mod weigh;
mod wording;

pub use settings::Settings;
pub use state::State;

crate::named_enum! {
    pub enum Action {
        Truncate = "truncate",
        Prune = "prune",
        OverLimit = "over_limit",
        OverflowRetry = "overflow_retry",
        ThinkingRetry = "thinking_retry",
        CheckpointAsked = "checkpoint_asked",
        CheckpointPosted = "checkpoint_posted",
        PlanAsked = "plan_asked",
        PlanPosted = "plan_posted",
        ReadWarned = "read_warned",
        ReadBlocked = "read_blocked",
        LoopWarned = "loop_warned",
        LoopBlocked = "loop_blocked",
        IterationLimit = "iteration_limit",
        TimeLimit = "time_limit",
        UserStop = "user_stop",
        Progress = "progress",
    }
}
