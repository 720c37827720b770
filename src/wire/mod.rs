//! Bytes on the wire: JSON spans, splices, SSE framing, headers and content codings.

mod brackets;
pub mod coding;
#[cfg(test)]
pub mod fuzz;
pub mod headers;
pub mod json;
pub mod outbox;
pub mod quote;
pub mod splice;
pub mod sse;
