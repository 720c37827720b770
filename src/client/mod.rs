//! The client's side of a call: reading its request, writing its response, and recording what it saw.

mod body;
pub mod ingest;
pub mod observe;
mod path;
pub mod refusals;
pub mod respond;
pub mod upload;

use std::convert::Infallible;

pub use body::ClientBody;

use crate::call::{Inbound, Next};

/// A whole stack of layers, from a request's head to its response.
pub type Stack = Next<Inbound, respond::Response, Infallible>;
