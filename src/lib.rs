//! A local reverse proxy that keeps LLM calls alive over bad links.
//!
//! The library exists so that a program can run the proxy with a [`backoff::Backoff`] policy of its own; see
//! `examples/own_backoff.rs`.

mod app;
mod attempt;
mod call;
mod cli;
mod client;
mod config;
mod core;
mod dialect;
mod guard;
mod mcp;
mod memory;
mod provider;
mod remote;
mod repair;
mod route;
mod routing;
mod send;
mod server;
mod session;
mod stack;
mod stream;
mod telemetry;
mod upstream;
mod usage;
mod validate;
mod wire;

pub use attempt::{Policies, backoff};
pub use cli::main;
