//! A generation's answer on its way up: reading it, holding it, mending it, and keeping its client waiting.

pub mod amend;
mod anomaly;
mod background;
mod events;
pub mod first_token;
mod gate;
pub mod hold;
pub mod keep_alive;
mod last_resort;
mod mend;
mod patience;
pub mod recover;
pub mod rejoin;
mod settings;
mod silence;
mod whole;

use std::time::Duration;

pub use events::Events;
pub use patience::declared_timeout;
pub use settings::Settings;

use self::anomaly::EndingHistory;
use self::last_resort::LastResort;
use crate::call::{Body, KeyAndModel};
use crate::core::Table;
use crate::dialect::fragments::Removal;
use crate::dialect::session::SessionId;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A reply's body between `first_token` and `recover`.
pub enum Opened {
    /// A generation's stream, none of which the client has yet.
    Events(Box<Events>),
    Plain(Body),
}

/// What is remembered of a route's streams.
pub struct State {
    prefill_refusals: Table<KeyAndModel, ()>,
    last_resort: LastResort,
    endings: EndingHistory,
    /// By key and conversation, where the provider has rejected the default.
    removals: Table<(u64, Option<SessionId>), Removal>,
    /// By model.
    silences: Table<u64, Box<silence::History>>,
    /// For a recovered response, by the id that its client has: the id that the provider stored it under.
    stored_ids: Table<u64, String>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            prefill_refusals: Table::new(1024, DAY),
            last_resort: LastResort::default(),
            endings: EndingHistory::default(),
            removals: Table::new(1024, DAY),
            silences: Table::new(1024, DAY),
            stored_ids: Table::new(16_384, 30 * DAY),
        }
    }
}
