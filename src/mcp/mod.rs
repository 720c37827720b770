//! MCP over Streamable HTTP and stdio. Messages go through the same layers as model calls; this adds what JSON-RPC needs.

mod alias;
mod attempt;
mod errors;
mod exchange;
mod message;
mod outgoing;
mod reader;
mod renew;
mod settings;
mod state;
mod state_loss;
pub mod stdio;
mod stream;
mod tools;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use tokio_util::sync::CancellationToken;
use tower::ServiceBuilder;

pub use settings::McpConfig;
pub use state::McpState;

use self::exchange::Exchange;
use self::message::Message;
use self::outgoing::Outgoing;
use self::state::Origin;
use crate::call::Next;
use crate::call::layer::Inner;
use crate::call::layer::step;
use crate::call::{Below, Call};
use crate::call::{Body, Inbound, Outcome, Reply};
use crate::client::{Stack, observe, respond, upload};
use crate::core::{Failure, off_thread_if};
use crate::send::classify;
use crate::upstream::Download;
use crate::wire::headers;

static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
static LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// Reading a longer message would hold up the worker's other calls.
const LARGE_MESSAGE: usize = 1 << 20;

/// From revision 2026-07-28 on, closing a stream cancels its request, so there is nothing to resume.
fn is_stateless(headers: &HeaderMap) -> bool {
    headers::text(headers, "mcp-protocol-version").is_some_and(|revision| revision >= "2026-07-28")
}

/// Once for each request. Listening streams never end by themselves, so `draining` ends them.
pub fn stack(draining: CancellationToken, bottom: impl Inner<Call, Reply<Download>, Failure>) -> Stack {
    let sender = sender(bottom);
    ServiceBuilder::new()
        .layer(step(observe::observe))
        .layer(step(respond::respond))
        .service(Next::new(move |inbound| serve(inbound, sender.clone(), draining.clone())))
}

/// A server's reply, once its head has been checked.
enum Opened {
    Whole(Bytes),
    /// An event stream that is still unread.
    Events(Download),
}

/// Sends one message to the server, the client's or our own, as often as the planner allows.
type Sender = Below<Opened>;

fn sender(bottom: impl Inner<Call, Reply<Download>, Failure>) -> Sender {
    ServiceBuilder::new()
        .layer(step(crate::attempt::attempt))
        .layer(step(attempt::attempt))
        .layer(step(classify::classify))
        .service(bottom)
}

async fn serve(Inbound { mut head, body }: Inbound, sender: Sender, draining: CancellationToken) -> Outcome {
    let unread = || Outgoing::new(Method::GET, Bytes::new(), &Message::default(), Arc::default());
    let body = upload::read(body, &head.headers, head.snapshot.general.max_body, &head.snapshot.memory)
        .await
        .map_err(|refusal| errors::for_client(refusal, &unread()))?;
    let last_event_id = head.headers.remove(&LAST_EVENT_ID);
    let exchange = off_thread_if(body.len() > LARGE_MESSAGE, move || Exchange::new(head, body, sender)).await;
    let Some(exchange) = exchange.map(Arc::new) else { return Ok(empty(StatusCode::ACCEPTED)) };
    let outgoing = exchange.outgoing.clone();
    let from = last_event_id.map(|id| {
        let origin = exchange.session.as_ref().map(|session| session.origin_of(&id));
        (id, origin.unwrap_or(Origin { renewals: 0, is_listener: false }))
    });
    let delivery = async {
        let (reply, binding) = exchange.deliver(from.clone(), None).await?;
        if !outgoing.is_initialize() {
            return Ok((reply, binding));
        }
        // The head names the session, so it cannot go out while another attempt may follow.
        let reply = Box::pin(stream::until_response(&exchange, reply, binding.clone())).await?;
        Ok((reply.map(Opened::Whole), binding))
    };
    let delivered = if outgoing.is_listening() {
        let stopping =
            || Failure::refusal(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the proxy is stopping");
        Box::pin(draining.run_until_cancelled(delivery)).await.unwrap_or_else(|| Err(stopping()))
    } else {
        delivery.await
    };
    let (mut reply, binding) = match delivered {
        Ok(delivered) => delivered,
        // What these were meant for is gone, and a 404 would tell the client of a session that it need not miss.
        Err(failure)
            if (outgoing.is_response || outgoing.is_parting()) && exchange.has_lost_session(&failure) =>
        {
            return Ok(empty(if outgoing.verb == Method::DELETE {
                StatusCode::OK
            } else {
                StatusCode::ACCEPTED
            }));
        }
        // The call will not be sent again, which is all that can be done while the server is away.
        Err(failure) if outgoing.is_cancellation() && failure.response.is_none() => {
            return Ok(empty(StatusCode::ACCEPTED));
        }
        Err(mut failure) => {
            if failure.code == state_loss::STATE_LOST {
                exchange.caller.state_loss.mark_reported(&outgoing.method).await;
            }
            if let Some(response) = &mut failure.response {
                exchange.restore_session_id(&mut response.headers);
            }
            return Err(errors::for_client(failure, &outgoing));
        }
    };
    exchange.restore_session_id(&mut reply.headers);
    let Reply { status, mut headers, body } = reply;
    let body = match body {
        Opened::Whole(body) => Body::Whole(exchange.take_whole(status, &mut headers, body)),
        Opened::Events(download) => {
            let flow = stream::relay(exchange, download, &mut headers, binding, from)
                .map_err(|failure| errors::for_client(failure, &outgoing))?;
            match outgoing.is_listening() {
                true => Body::Opaque(Box::pin(flow.take_until(draining.cancelled_owned()))),
                false if outgoing.awaits_response() => Body::Stream(flow),
                false => Body::Opaque(flow),
            }
        }
    };
    Ok(Reply { status, headers, body })
}

fn empty(status: StatusCode) -> Reply {
    Reply { status, headers: Default::default(), body: Body::Whole(Default::default()) }
}
