//! Both ends of the resumable link.
//!
//! The near end takes the place of the provider at the bottom of the stack. The far end runs each call to its end
//! and keeps the answer, so a connection between them is disposable. `protocol` says what they tell each other.

mod address;
mod difference;
mod far;
mod frames;
#[cfg(test)]
mod fuzz;
mod identity;
mod near;
mod notes;
mod protocol;
mod tls;

use std::time::Duration;

pub use address::Address;
pub use far::FarEnd;
pub use identity::Identity;
pub use near::{Counters, Link, Summary, check, is_relayed, relay, settle, summary, way};

/// How long the far end keeps a call that nobody asks for, and how long the near end waits for the link.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(20 * 60);

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
