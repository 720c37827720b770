//! One attempt at a message. Its reply is whole, or an event stream that is still unread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, StatusCode, header};

use super::message::Message;
use super::outgoing::Outgoing;
use super::reader::unreadable;
use super::{Opened, SESSION_ID, alias, is_stateless, renew};
use crate::call::plain::{self, Gathered};
use crate::call::stall::within;
use crate::call::{Below, Call, CallStats, Outcome, Reply};
use crate::core::{Cause, Failure, Received};
use crate::upstream::Download;
use crate::wire::headers::{self, Media};
use crate::wire::splice::Edit;

/// How long the cancellation of a request's last run may hold up its next.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn attempt(mut call: Call, next: Below<Download>) -> Outcome<Opened> {
    let outgoing = Outgoing::of(&call);
    // `send` asks again once it has a connection. This spares the dialling.
    outgoing.check()?;
    if outgoing.awaits_response() && outgoing.flight.lock().running_in.is_some() {
        Box::pin(cancel_last_run(&outgoing, &call, &next)).await;
    }
    address(&outgoing, &mut call);
    outgoing.flight.lock().sent_at = Some(Instant::now());
    let limit = call.route.config.timeouts.response.map(|span| span.0);
    let opening = async { open(&outgoing, &call, next.run(call.clone()).await?).await };
    let mut outcome = within(limit, "the response", opening).await;
    let mut flight = outgoing.flight.lock();
    if let Err(failure) = &mut outcome {
        // Even a 429 may be a tool's own, met halfway through its work.
        failure.may_have_run |= failure.response.is_some();
        failure.wait = failure.wait.max(flight.retry.filter(|_| outgoing.verb == Method::GET));
    }
    if outcome.as_ref().err().is_none_or(|failure| failure.may_have_run && !is_turned_down(failure)) {
        flight.may_have_run = true;
        flight.running_in = call.request.head.headers.get(&SESSION_ID).cloned();
    }
    match outcome {
        Err(failure) if is_an_answer(&outgoing, &failure) => {
            let Received { status, headers, body } = *failure.response.clone().ok_or(failure)?;
            Ok(Reply { status, headers, body: Opened::Whole(body) })
        }
        outcome => outcome,
    }
}

/// Error statuses that are no failure: the protocol's way to say that there is no listening stream or no ending of
/// sessions, and the answer that our own `ping` is sent to find out.
fn is_an_answer(outgoing: &Outgoing, failure: &Failure) -> bool {
    match outgoing.is_own {
        true => outgoing.method == "ping" && renew::is_session_lost(failure),
        false => outgoing.verb != Method::POST && failure.status == StatusCode::METHOD_NOT_ALLOWED,
    }
}

/// Whether the server itself said no, which tells the client more than we could.
fn is_turned_down(failure: &Failure) -> bool {
    failure.status.is_client_error()
        && matches!(failure.cause, Cause::Rejected | Cause::RateLimit | Cause::Quota)
}

/// In a session, a lost connection does not stop a request. This is tried once, and may fail.
async fn cancel_last_run(outgoing: &Outgoing, call: &Call, next: &Below<Download>) -> Option<()> {
    let (head, id) = (&call.request.head, outgoing.id.clone()?);
    let id = {
        let flight = outgoing.flight.lock();
        flight.running_in.as_ref().filter(|session| head.headers.get(&SESSION_ID) == Some(session))?;
        flight.alias.clone().map_or(id, Into::into)
    };
    // The specification forbids cancelling these by a notification.
    if outgoing.is_initialize() || Message::read(&outgoing.body).params.get("task").is_set() {
        return None;
    }
    let notice =
        [br#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"#, &id[..], b"}}"];
    let notice = outgoing.own(notice.concat().into());
    let cancel = notice.call(head, Arc::new(CallStats::begin()), HeaderMap::new()).await.ok()?;
    within(Some(CANCEL_TIMEOUT), "the cancellation", next.run(cancel)).await.ok()?;
    outgoing.flight.lock().running_in = None;
    Some(())
}

/// Gives a new id to a request whose own the server may have seen, as both revisions ask. Where the first run may
/// still be going on, the progress token must be new too.
fn address(outgoing: &Outgoing, call: &mut Call) {
    let (mut flight, request) = (outgoing.flight.lock(), call.request.clone());
    // An `initialize` begins a session of its own.
    let needs_alias = (flight.may_have_run || outgoing.is_own) && !outgoing.is_initialize();
    let (true, Some(id), Some(document)) = (needs_alias, &outgoing.id, &request.document) else { return };
    let (serial, token) = (fastrand::u64(..), Message::read(document.text()).progress_token());
    call.edits.push(document.set("id", flight.alias.insert(alias::new(serial, id))));
    if token.is_set() && !is_stateless(&request.head.headers) {
        call.edits.push(Edit::replace(document.text(), token, alias::new(serial, token.raw())));
    }
}

async fn open(outgoing: &Outgoing, call: &Call, reply: Reply<Download>) -> Outcome<Opened> {
    let Reply { status, mut headers, body: mut download } = reply;
    let limit = call.request.head.snapshot.general.max_body;
    if status == StatusCode::OK && headers::media(&headers) == Media::EventStream {
        return Ok(Reply { status, headers, body: Opened::Events(download) });
    }
    let Gathered::Whole(mut body) = plain::gather(call, &mut download, limit.0).await? else {
        return Err(unreadable(limit));
    };
    if status == StatusCode::OK && outgoing.awaits_response() {
        body = call.request.plain(&headers, &body, limit.0).await.map_err(|_| unreadable(limit))?;
        if headers.remove(header::CONTENT_ENCODING).is_some() {
            headers.remove(header::CONTENT_LENGTH);
        }
        if !Message::read(&body).is_response() {
            return Err(Failure::new(Cause::Garbage, "the server answered 200 with no JSON-RPC response"));
        }
    }
    Ok(Reply { status, headers, body: Opened::Whole(body) })
}
