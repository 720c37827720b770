//! What every feature's settings are made of: units, secrets, and errors that name the key.

pub mod error;
mod units;

pub use error::ConfigError;
pub use units::{Secret, Size, Span};

/// The process's variables.
pub type Env = std::collections::BTreeMap<String, String>;
