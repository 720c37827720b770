//! Failures as JSON-RPC errors under the request's id, which every SDK hands to the caller that is waiting.

use http::{StatusCode, header};
use serde_json::json;

use super::alias;
use super::message::Message;
use super::outgoing::Outgoing;
use crate::core::setting::Size;
use crate::core::{Failure, Received};
use crate::dialect::Complaint;
use crate::wire::sse;

/// JSON-RPC's "internal error". SDKs give the server-error codes meanings of their own.
const CODE: i32 = -32603;
const TOO_LARGE: &str = "message_too_large";

/// For a client that has no part of a response yet. The server's own error goes out as it came, unless it would
/// hide that a side effect may have happened.
pub fn for_client(mut failure: Failure, outgoing: &Outgoing) -> Failure {
    if let Some(response) = &mut failure.response {
        let message = Message::read(&response.body);
        let is_answer = message.is_response() && message.id.is_set();
        if let Some(body) = alias::for_client(&message, 0) {
            response.body = body.into();
            response.headers.remove(header::CONTENT_LENGTH);
        }
        if is_answer || !outgoing.is_outcome_unknown() {
            return failure;
        }
    }
    // Some SDKs close the whole session at an error status.
    let status = if outgoing.id.is_some() { StatusCode::OK } else { failure.client_status() };
    let body = error(&failure, outgoing).into();
    Failure { response: Some(Box::new(Received::json(status, body))), ..failure }
}

/// For a client whose stream is open.
pub fn in_stream(failure: Failure, outgoing: &Outgoing) -> Failure {
    Failure { event: Some(Box::new(sse::encode(b"message", &error(&failure, outgoing)).into())), ..failure }
}

/// The JSON-RPC error for a request that `failure` has ended.
pub fn error(failure: &Failure, outgoing: &Outgoing) -> Vec<u8> {
    let complaint = Complaint::of(failure);
    let why = complaint.message.trim_start_matches("steadfast: ");
    let (outcome, message) = if outgoing.is_outcome_unknown() {
        let advice = "It may have run, so it was not sent again; check its effect before repeating it.";
        ("unknown", format!("steadfast: the outcome of this call is unknown ({why}). {advice}"))
    } else if outgoing.flight.lock().may_have_run {
        ("failed", format!("steadfast: the MCP server gave no answer ({why}). The call is safe to repeat."))
    } else {
        ("not_run", format!("steadfast: the MCP server did not run this call ({why})."))
    };
    encode_error(outgoing.id.as_deref().unwrap_or(b"null"), &message, outcome, failure.code)
}

/// The error for the request `id`, which was discarded because it exceeds `limit`.
pub fn build_oversized_request_error(id: &[u8], limit: Size) -> Vec<u8> {
    let message = format!("steadfast: this request was not sent, because it is larger than {limit}.");
    encode_error(id, &message, "not_run", TOO_LARGE)
}

/// The error that replaces the response to `id`, which was discarded because it exceeds `limit`.
pub fn build_oversized_response_error(id: &[u8], limit: Size, is_repeatable: bool) -> Vec<u8> {
    let (outcome, advice) = match is_repeatable {
        true => ("failed", "Request less data."),
        false => ("unknown", "The call has run; check its effect before repeating it."),
    };
    let message =
        format!("steadfast: the response was discarded, because it is larger than {limit}. {advice}");
    encode_error(id, &message, outcome, TOO_LARGE)
}

fn encode_error(id: &[u8], message: &str, outcome: &str, reason: &str) -> Vec<u8> {
    let data = json!({"outcome": outcome, "reason": reason});
    let error = json!({"code": CODE, "message": message, "data": data}).to_string();
    [br#"{"jsonrpc":"2.0","id":"#, id, br#","error":"#, error.as_bytes(), b"}"].concat()
}
