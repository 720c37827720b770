//! One trial of a route's link, for `doctor`.

use futures_util::TryFutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::connection::refusal;
use super::link_of;
use crate::call::stall::within;
use crate::core::{Failure, spawn};
use crate::remote::protocol::{self, Report, Version};
use crate::route::Route;
use crate::upstream::{self, Passed};

/// Where the route's connections go, if it has `via`.
pub fn way(route: &Route) -> Option<&upstream::Link> {
    link_of(route).map(|link| &link.destination.way)
}

/// Connects to a relayed route's far end, and shows it the secret. Returns what it says of its version.
pub async fn check(route: &Route, passed: impl FnMut(Passed)) -> Result<String, Failure> {
    let to = &link_of(route).expect("the route is relayed").destination;
    let (connection, work) = to.dial(passed).await?;
    let (_work, report) = (AbortOnDropHandle::new(spawn(work)), Report::default());
    let asking = connection.report(&report).map_err(|error| to.broke(&error));
    let response = within(Some(to.way.connect_timeout), "the far end", asking).await?;
    refusal(&response).map_or(Ok(()), Err)?;
    let version = protocol::read::<Version>(response.headers(), &protocol::VERSION);
    Ok(version.map_or("the far end".into(), |version| version.to_string()))
}
