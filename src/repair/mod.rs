//! The repair of code: ask a model, put its reply in place, check it, and ask again with what was wrong.
//!
//! Only `endpoint` does any I/O: the model and the user's check are handed in.

mod balance;
mod edit;
pub mod endpoint;
pub mod envelope;
mod extract;
mod flaw;
mod focus;
pub mod history;
mod hunks;
pub mod job;
pub mod language;
mod likeness;
mod mask;
mod outline;
mod patch;
mod place;
pub mod report;
pub mod run;
mod settings;
mod source;
pub mod trend;

use std::time::Duration;

pub use settings::Settings;

/// The most code that one repair takes, in bytes. It also bounds a reply and an earlier patch.
pub const MAX_CODE: usize = 1 << 20;
/// An idle session is forgotten after this long.
pub const SESSION_LIFE: Duration = Duration::from_secs(30 * 60);
