//! Notes the id of an answer that another key or a fallback has stored, so that the next turn can follow it there.

use std::sync::Arc;

use crate::attempt;
use crate::call::{Below, Body, Call, Outcome};
use crate::stream::{Events, Opened};
use crate::wire::json::Json;
use crate::wire::sse;

pub fn is_stored_away(call: &Call) -> bool {
    !Arc::ptr_eq(&call.route, &call.request.head.route)
        && call.request.generation().is_some_and(|document| call.endpoint().dialect.stores_answer(document))
}

pub async fn note_stored(call: Call, next: Below<Opened>) -> Outcome<Opened> {
    let mut reply = next.run(call.clone()).await?;
    let id = match &mut reply.body {
        Opened::Events(events) => {
            // A stream that cannot be retried comes up before any of it has been read.
            events.hold_until(has_opened).await?;
            Json::parse(events.response_id().unwrap_or_default()).unwrap_or_default()
        }
        Opened::Plain(Body::Whole(body)) => Json::parse(body).unwrap_or_default().get("id"),
        Opened::Plain(_) => Json::default(),
    };
    if id.is_filled() {
        attempt::note_stored_answer(&call, id.escaped());
    }
    Ok(reply)
}

/// Whether the stream has had its first event, which holds the id if there is one.
fn has_opened(events: &Events) -> bool {
    events.response_id().is_some()
        || sse::events(events.held()).any(|event| !event.data.is_empty() && event.name != b"ping")
}
