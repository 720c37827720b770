//! Keeps a reply from going up while its events are held, so that a cut is a plain retry.

use std::time::{Duration, Instant};

use http::StatusCode;

use super::gate::Mode;
use super::{Events, Opened, Settings};
use crate::call::{Below, Call, Hold, Outcome};
use crate::core::{Failure, Received};

/// Under `auto`, a client that has waited this long for a held answer is sent the head, so that keep-alives can flow.
const LONGEST_WITHOUT_HEAD: Duration = Duration::from_secs(1);

pub fn may_hold(call: &Call) -> bool {
    call.request.wants_events || call.hold == Hold::All
}

/// A layer above may insist on `all`. Otherwise the client's header goes before the route's setting.
pub fn chosen(call: &Call) -> Hold {
    match call.hold {
        Hold::All => Hold::All,
        _ => call.request.hold.unwrap_or(call.route.settings::<Settings>().hold),
    }
}

pub async fn hold(call: Call, next: Below<Opened>) -> Outcome<Opened> {
    let head_by: Instant = call.stats().started + LONGEST_WITHOUT_HEAD;
    let is_relayed = call.route.config.is_relayed;
    let mut reply = next.run(call).await?;
    let Opened::Events(events) = &mut reply.body else { return Ok(reply) };
    let has_ready = |events: &Events| !events.held().is_empty();
    let held = match events.mode() {
        _ if has_ready(events) => Ok(()),
        Mode::All => events.hold_until(has_ready).await,
        _ if is_relayed || events.stored_id().is_some() => Ok(()),
        Mode::Live | Mode::Opening => Ok(()),
        Mode::Tools => events.hold_until(has_ready).await,
        Mode::Auto { .. } => {
            tokio::time::timeout_at(head_by.into(), events.hold_until(has_ready)).await.unwrap_or(Ok(()))
        }
    };
    match held {
        Ok(()) => Ok(reply),
        Err(failure) => Err(with_own_bytes(failure, events, reply.headers)),
    }
}

/// If no retry follows a failure that is final or self-evident, the client gets the stream as the provider sent it.
pub(super) fn with_own_bytes(mut failure: Failure, events: &mut Events, headers: http::HeaderMap) -> Failure {
    let error_event = failure.event.as_deref().filter(|_| failure.cause.class().is_none());
    if let Some(ending) = events.get_self_evident_ending().or(error_event).cloned() {
        let unsent = events.take_held();
        let body = [events.held(), &unsent, &ending].concat().into();
        failure.response = Some(Box::new(Received { status: StatusCode::OK, headers, body }));
    }
    failure
}
