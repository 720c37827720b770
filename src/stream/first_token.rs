//! Withholds a response until it is known to be real: a stream until its first content, other answers whole.

use std::pin::pin;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::gate::Mode;
use super::silence::Silence;
use super::{Events, Opened, hold, whole};
use crate::call::stall::within;
use crate::call::{Below, Call, Outcome, Reply};
use crate::core::{Cause, Failure, Usage, now};
use crate::dialect::{Document, Kind};
use crate::upstream::Download;
use crate::wire::headers::{self, Media};
use crate::wire::sse;

/// An attempt lost after this long has probably been charged for.
const BILLED_AFTER: Duration = Duration::from_secs(3);

pub async fn first_token(call: Call, next: Below<Download>) -> Outcome<Opened> {
    let (timeouts, sent_at) = (&call.route.config.timeouts, now());
    let (limit, awaited) = if call.request.wants_events {
        (timeouts.first_token, "the first token")
    } else {
        (timeouts.response, "the response")
    };
    let silence = call.request.wants_events.then(|| Silence::new(&call, sent_at));
    if let Some(silence) = &silence {
        call.stats().pulse.note_sent(call.attempt, silence.race_at(true));
    }
    let opening = pin!(async { open(&call, next.run(call.clone()).await?, silence, sent_at).await });
    let mut reply = match within(limit.map(|limit| limit.0), awaited, opening).await {
        Ok(reply) => reply,
        Err(failure) => return Err(unanswered(&call, failure, sent_at)),
    };
    let Opened::Events(events) = &mut reply.body else { return Ok(reply) };
    // The far end of a link has withheld the opening already, and a stream that cannot be retried need not be.
    if events.mode() == Mode::Live || call.route.config.is_relayed || !call.request.is_repeatable {
        return Ok(reply);
    }
    let is_real = |events: &Events| events.first_content_at().is_some() || events.is_fetchable_opening();
    let Err(mut failure) = events.hold_until(is_real).await else { return Ok(reply) };
    if is_billed(&call, &failure, sent_at) {
        failure.billed = true;
        events.note_billed();
    }
    Err(hold::with_own_bytes(failure, events, reply.headers))
}

/// A slow 503 or 529 is not charged for, so that an outage is still waited out.
fn is_billed(call: &Call, failure: &Failure, sent_at: Instant) -> bool {
    let was_lost =
        matches!(failure.cause, Cause::Reset | Cause::Cut | Cause::Timeout | Cause::Garbage | Cause::Server)
            || failure.cause == Cause::Overloaded && failure.status == StatusCode::BAD_GATEWAY;
    (failure.billed || was_lost && now() - sent_at >= BILLED_AFTER) && call.endpoint().kind != Kind::Read
}

/// Bills an attempt that failed before any stream was open.
fn unanswered(call: &Call, failure: Failure, sent_at: Instant) -> Failure {
    let (stats, billed) = (call.stats(), is_billed(call, &failure, sent_at));
    stats.pulse.note_failure(call.attempt);
    // `whole` bills and counts the answers that it has read.
    if billed && (!failure.billed || failure.doubts_connection()) {
        let estimated_input = call.request.generation().map_or(0, Document::estimated_tokens);
        stats.count_tokens(&call.route, Usage { estimated_input, ..Usage::default() });
    }
    Failure { billed, ..failure }
}

async fn open(
    call: &Call,
    mut reply: Reply<Download>,
    silence: Option<Silence>,
    sent_at: Instant,
) -> Outcome<Opened> {
    let is_answer = call.endpoint().kind == Kind::Generation && reply.status == StatusCode::OK;
    let is_stream = is_answer
        && match headers::media(&reply.headers) {
            // Some gateways put this type on a JSON completion.
            Media::EventStream if !call.request.wants_events => {
                sse::begins_with_field(reply.body.peek().await?)
            }
            Media::EventStream if reply.body.known_len().is_some() => {
                !begins_object(reply.body.peek().await?)
            }
            Media::EventStream => true,
            _ if !call.request.wants_events => false,
            // Some servers stream with no content type, or a wrong one.
            Media::Other => !begins_object(reply.body.peek().await?),
            Media::Json | Media::Html => sse::begins_with_field(reply.body.peek().await?),
        };
    if !is_stream {
        return Ok(whole::read(call, reply, is_answer, sent_at).await?.map(Opened::Plain));
    }
    let Reply { status, mut headers, body: download } = reply;
    let mut silence = silence.unwrap_or_else(|| Silence::new(call, sent_at));
    silence.note_stream_opened(call);
    call.stats().pulse.note_stream_opened(call.attempt, silence.race_at(true));
    let events = Events::new(call, download, &mut headers, silence)?;
    Ok(Reply { status, headers, body: Opened::Events(Box::new(events)) })
}

fn begins_object(chunk: &[u8]) -> bool {
    chunk.trim_ascii_start().starts_with(b"{")
}
