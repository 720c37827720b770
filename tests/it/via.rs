//! The fault suites again, with a remote server between the proxy and the provider.
//!
//! Each test makes the same assertions on the client's response and on the provider's requests. `support/via.rs`
//! lists the exceptions.

mod breaker;
mod classify;
mod continuation;
mod cuts;
mod failover;
mod hold;
mod keys;
mod limits;
mod opening;
mod pacing;
mod retry;
#[allow(dead_code, unused_imports)]
mod support;
