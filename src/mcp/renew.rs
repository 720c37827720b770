//! A new handshake for a session that the server has forgotten. The client keeps the id that it has.

use std::time::{Duration, Instant};

use http::StatusCode;

use super::exchange::Exchange;
use super::message::Message;
use super::state::{Binding, Session, detached};
use super::{SESSION_ID, tools};
use crate::call::Reply;
use crate::core::{Cause, Failure, fingerprint};

const PING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const METHOD_NOT_FOUND: &[u8] = b"-32601";
/// The margin for scheduling, and the upper bound, on the time that a server takes to reject a session id.
const REJECTION_MARGIN: Duration = Duration::from_millis(50);
const MAX_REJECTION_TIME: Duration = Duration::from_secs(1);

/// Whether this is how a server turns away a session id. A method's own error can look the same.
pub fn is_session_lost(failure: &Failure) -> bool {
    let Some(response) = &failure.response else { return false };
    match response.status {
        StatusCode::NOT_FOUND => Message::read(&response.body).error.get("code").raw() != METHOD_NOT_FOUND,
        // Many servers say it so, whatever the specification asks.
        StatusCode::BAD_REQUEST => {
            let words = String::from_utf8_lossy(&response.body).to_lowercase();
            ["session", "not initialized"].iter().any(|sign| words.contains(sign))
        }
        _ => false,
    }
}

pub fn version(response: &Message) -> u64 {
    fingerprint(response.result.get("protocolVersion").raw())
}

/// Whether a session error that took `response_time` can have come after the call started. A server that rejects the
/// session id first takes about as long as for a `ping`, plus two round trips if the connection was new.
fn may_have_started(response_time: Duration, ping_time: Duration) -> bool {
    response_time > MAX_REJECTION_TIME.min(3 * ping_time + REJECTION_MARGIN)
}

/// Whether `lost` really is lost, and the session now has another binding, made by this request or by one beside it.
/// Fails if the server went away again meanwhile. If the call may have started, the server's response is removed from
/// `rejection`, since a client that gets it would send the call again.
pub async fn renew(exchange: &Exchange, lost: &Binding, rejection: &mut Failure) -> Result<bool, Failure> {
    let response_time = exchange.outgoing.flight.lock().sent_at.map_or(Duration::ZERO, |at| at.elapsed());
    let Some(session) = &exchange.session else { return Ok(false) };
    let _turn = session.renewing.lock().await;
    let is_renewed = session.state.lock().binding.renewals != lost.renewals;
    if is_renewed && exchange.outgoing.is_repeatable() {
        return Ok(true);
    }
    // If a ping is let in, the error was the call's own, and the call has run.
    let ping_start = Instant::now();
    let ping = exchange.ask(PING, Some(lost)).await.map(|reply| reply.status.is_client_error());
    let (is_lost, ping_time) = match ping {
        Ok(false) => return Ok(false),
        Ok(true) => (true, ping_start.elapsed()),
        Err(_) => (false, Duration::ZERO),
    };
    if !exchange.outgoing.is_repeatable() && may_have_started(response_time, ping_time) {
        exchange.outgoing.flight.lock().may_have_run = true;
        *rejection = Failure::new(Cause::Cut, "the server lost its session during the call");
    }
    if !is_lost || is_renewed {
        return Ok(is_lost);
    }
    match shake_hands(exchange, session, lost.renewals + 1).await {
        Ok(Some(binding)) => {
            session.caller.state_loss.record();
            session.state.lock().binding = binding;
        }
        // Its response was to another message than the client's.
        Err(failure) if failure.cause != Cause::Rejected => {
            return Err(Failure { response: None, ..failure });
        }
        Ok(None) | Err(_) => return Ok(false),
    }
    let (route, request) = (&*exchange.head.route.name, exchange.head.stats.id);
    tracing::info!(route, %request, "the server had forgotten a session; shook hands again");
    Ok(true)
}

async fn shake_hands(
    exchange: &Exchange,
    session: &Session,
    renewals: u64,
) -> Result<Option<Binding>, Failure> {
    let (first, setup) = {
        let state = session.state.lock();
        (state.handshake.clone(), state.setup.clone())
    };
    let Some(first) = first else { return Ok(None) };
    let Reply { headers, body, .. } = exchange.ask(first.request, Some(&Binding::default())).await?;
    if version(&Message::read(&body)) != first.version {
        // The client has to hear of that, from a handshake of its own.
        session.state.lock().handshake = None;
        return Ok(None);
    }
    let binding = Binding { id: headers.get(&SESSION_ID).map(detached), renewals };
    for body in [INITIALIZED.into()].into_iter().chain(setup.into_values()) {
        exchange.ask(body, Some(&binding)).await?;
    }
    // The server may be a new build, in which a tool has gained a side effect.
    if !session.caller.tools.lock().is_empty() {
        tools::relist(exchange, Some(&binding)).await;
        exchange.outgoing.flight.lock().has_relisted = true;
    }
    Ok(Some(binding))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_may_have_started_if_its_rejection_is_much_slower_than_a_pings() {
        for (response_ms, ping_ms, expected) in
            [(2, 1, false), (100, 1, true), (300, 100, false), (400, 100, true), (3000, 3000, true)]
        {
            let [response_time, ping_time] = [response_ms, ping_ms].map(Duration::from_millis);
            assert_eq!(may_have_started(response_time, ping_time), expected, "{response_ms} {ping_ms}");
        }
    }
}
