//! The way to a provider: its addresses, its key and the connections to it.

pub mod credentials;
mod dial;
mod download;
mod early_refusal;
mod happy_eyeballs;
mod http1;
mod http2;
mod link;
mod liveness;
mod machine;
pub mod network;
mod no_proxy;
pub mod own_request;
mod payload;
mod pool;
mod proxy_server;
mod resolver;
mod shelf;
mod target;
pub mod tcp_table;
pub mod tls;
mod tunnel;
mod verifier;

use std::error::Error;
use std::io;

pub use dial::{Dialler, Passed};
pub use download::{ConcurrencySlot, Download};
pub use link::{Link, is_loopback};
pub use machine::is_out_of_descriptors;
pub use network::{Egress, Network};
pub use payload::Payload;
pub use pool::{Connection, MAX_WORKERS, Pool, set_worker};
pub use proxy_server::ProxyServer;
pub use target::Target;

use crate::core::{Cause, Failure};

/// `io::Error::source` skips the error that it wraps, so that one is fetched apart.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn failure(cause: Cause, what: &str, error: &(dyn Error + 'static)) -> Failure {
    Failure::new(cause, format!("{what}: {}", causes(error).last().unwrap_or(error)))
}

/// An exchange that ended before its response's head.
enum Unanswered {
    /// The connection was closed before any of the request had been written.
    Unsent(Box<Failure>),
    Sent(Box<Failure>),
}

fn no_response(error: &(dyn Error + 'static), may_have_run: bool) -> Box<Failure> {
    Box::new(Failure { may_have_run, ..failure(Cause::Reset, "connection reset before any response", error) })
}
