//! Finds sessions by an id or a name, and cancels them.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Context, fresh, sessions};
use crate::client::respond::failure_response;
use crate::core::Failure;
use crate::dialect::Dialect;
use crate::dialect::session::SessionId;
use crate::route::Route;
use crate::session::Session;

const SHORTEST_PREFIX: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cancelled {
    pub sessions: Vec<String>,
    /// Calls that were running or waiting.
    pub halted: usize,
}

/// The sessions that a cancel would stop.
pub(super) async fn look_up(State(context): State<Context>, Path(wanted): Path<String>) -> Response {
    let report = |(route, session): (&Route, Arc<Session>)| session.report(&route.name, Instant::now());
    let reports = |found: Vec<_>| fresh(found.into_iter().map(report).collect::<Vec<_>>()).into_response();
    find(&context.app.routes(), &wanted).map_or_else(refused, reports)
}

pub(super) async fn cancel(State(context): State<Context>, Path(wanted): Path<String>) -> Response {
    let routes = context.app.routes();
    let found = match find(&routes, &wanted) {
        Ok(found) => found,
        Err(refusal) => return refused(refusal),
    };
    let mut cancelled = Cancelled { sessions: Vec::new(), halted: 0 };
    for (route, session) in found {
        let halted = session.cancel("the proxy was told to stop it", Instant::now());
        tracing::info!(route = &*route.name, session = %session.key, halted, "cancelled a session");
        cancelled.sessions.push(session.key.to_string());
        cancelled.halted += halted;
    }
    Json(cancelled).into_response()
}

fn refused(refusal: Failure) -> Response {
    failure_response(refusal, Dialect::Chat).map(axum::body::Body::new)
}

/// The session with exactly this id. Otherwise every session with this name, or the one whose id has this prefix.
/// Clients choose names, so a name never takes precedence over an id.
fn find<'a>(routes: &'a [Arc<Route>], wanted: &str) -> Result<Vec<(&'a Route, Arc<Session>)>, Failure> {
    let (name, prefix) = (SessionId::named(wanted.as_bytes()), wanted.to_ascii_lowercase());
    let (by_id, mut by_name): (Vec<_>, Vec<_>) = sessions(routes)
        .into_iter()
        .partition(|(_, it)| prefix.len() >= SHORTEST_PREFIX && it.key.to_string().starts_with(&prefix));
    by_name.retain(|(_, it)| it.id == name || it.name.as_deref() == Some(wanted));
    match &by_id[..] {
        [] if by_name.is_empty() => Err(Failure::refusal(
            StatusCode::NOT_FOUND,
            "unknown_session",
            "no session has this id or name; `steadfast status` lists them",
        )),
        [] => Ok(by_name),
        [(_, session)] if by_name.is_empty() || session.key.to_string() == prefix => Ok(by_id),
        _ => Err(Failure::refusal(
            StatusCode::CONFLICT,
            "ambiguous_session",
            format!("{} sessions have this name or id prefix; give the full id", by_id.len() + by_name.len()),
        )),
    }
}
