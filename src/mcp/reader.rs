//! Reads a server's replies.

use std::borrow::Cow;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use super::message::Message;
use crate::call::EventReader;
use crate::call::stall::within;
use crate::core::setting::Size;
use crate::core::{Cause, Failure};
use crate::wire::headers::{self, Media};
use crate::wire::sse;

/// The next run of whole events, which may be empty. `None` at a clean end.
pub async fn next_run(
    reader: &mut EventReader,
    idle: Option<Duration>,
    limit: Size,
) -> Result<Option<Bytes>, Failure> {
    let run = poll_fn(|cx| reader.poll_run(cx).map(Option::transpose));
    match within(idle, "the next event", run).await {
        // Its id may have been still to come, and without that a resumed stream would repeat it.
        Ok(_) if reader.is_broken() => Ok(Some(Bytes::new())),
        Err(failure) if failure.cause == Cause::Garbage => Err(unreadable(limit)),
        run => run,
    }
}

/// The text of the response in a whole body, be that JSON or events.
pub fn response_in<'a>(headers: &HeaderMap, body: &'a [u8]) -> Cow<'a, [u8]> {
    match headers::media(headers) {
        Media::EventStream => sse::events(body)
            .map(|event| event.data)
            .find(|data| Message::read(data).is_response())
            .unwrap_or_default(),
        _ => body.into(),
    }
}

pub fn unanswered() -> Failure {
    Failure::new(Cause::Cut, "the stream ended before the response")
}

pub fn unreadable(limit: Size) -> Failure {
    let message = format!("the server's message cannot be decoded, or is larger than max_body ({limit})");
    Failure { is_final: true, ..Failure::new(Cause::Garbage, message) }
}
