//! Holds the answers of one key and model while cuts keep reaching its clients. Reasoning stays live.

use std::time::{Duration, Instant};

use crate::call::KeyAndModel;
use crate::core::Table;

/// Two cuts this close begin the holding, and this long with no cut ends it.
const WINDOW: Duration = Duration::from_secs(600);

/// An entry stands for a recent cut that a client saw, and says whether there was one before it.
pub struct LastResort(Table<KeyAndModel, bool>);

impl Default for LastResort {
    fn default() -> Self {
        Self(Table::new(1024, WINDOW))
    }
}

impl LastResort {
    pub fn is_on(&self, whose: KeyAndModel, now: Instant) -> bool {
        self.0.get(&whose, now) == Some(true)
    }

    /// A client has seen a cut that holding would have hidden. Returns whether the holding begins with it.
    pub fn note_shown_cut(&self, whose: KeyAndModel, now: Instant) -> bool {
        let earlier = self.0.get(&whose, now);
        self.0.insert(whose, earlier.is_some(), now);
        earlier == Some(false)
    }

    /// An answer that it held was cut, so the link is still bad.
    pub fn prolong(&self, whose: KeyAndModel, now: Instant) {
        self.0.insert(whose, true, now);
    }
}
