//! Checks a whole answer against its request: tool calls, structured output and forbidden keywords.

mod bounds;
mod check;
pub mod keyword;
pub mod layer;
mod leniency;
mod rewrite;
mod schema;
mod settings;
mod strings;

pub use settings::Validation;
