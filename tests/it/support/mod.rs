//! What every test needs: a scripted provider, the proxy, a client, and the four dialects.
//!
//! Everything blocks on plain threads, so a test reads from top to bottom:
//!
//! ```ignore
//! let provider = Provider::play([Step::reset(), Chat.stream("Hello there")]);
//! let proxy = Proxy::to(&provider, "retry.max_attempts = 3");
//! let reply = proxy.send(Chat.ask_stream("hi"));
//! assert_eq!(Chat.read(&reply).whole_text(), "Hello there");
//! assert_eq!(provider.count(), 2);
//! proxy.expect_metric("steadfast_retries_total", &[("route", "main")], 1);
//! ```

mod client;
mod dialect;
mod front;
mod http;
mod provider;
mod proxy;
mod seen;
mod step;
mod via;

use std::time::{Duration, Instant};

pub use client::{Exchange, Reply, Request};
pub use dialect::Dialect::{self, Chat, Gemini, Messages, Responses};
pub use dialect::{Answer, DIALECTS};
pub use front::{
    Habits, Secure, SecureProvider, connect_proxy, impatient_provider, socks_proxy, socks4_proxy,
};
pub use http::Headers;
pub use provider::{DeadPort, Provider, Received};
pub use proxy::{Launch, Proxy};
pub use seen::Seen;
pub use serde_json::{Value, json};
pub use step::{Gate, Step};

/// How long anything may take before a test gives up; generous, for loaded machines.
/// A wait that a test must not sit through is two minutes.
pub const PATIENCE: Duration = Duration::from_secs(100);

/// The labels of the route that `Proxy::to` sets up.
pub const MAIN: &[(&str, &str)] = &[("route", "main")];

/// A provider whose steps are given later, with `replay`, and a proxy in front of it.
pub fn pair(config: &str) -> (Provider, Proxy) {
    let provider = Provider::play([Step::error(418, "no steps were given")]);
    let proxy = Proxy::to(&provider, config);
    (provider, proxy)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Polls until `condition` holds; false if it never does.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(ms(5));
    }
    true
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting until {what}");
}
