//! The `[context]` and `[workflow]` tables.

pub mod context;
pub mod workflow;

pub use context::Context;
pub use workflow::Workflow;

pub struct Settings {
    pub context: Context,
    pub workflow: Workflow,
}
