//! One message for the server, with all that its attempts need to know of it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{Either, Full};
use parking_lot::Mutex;

use super::message::Message;
use super::state::{Caller, Flight};
use super::state_loss;
use crate::call::{Call, CallStats, Head, Inbound};
use crate::client::ingest;
use crate::core::{Cause, Failure};
use crate::dialect::{Dialect, Endpoint, Kind};
use crate::send::LastCheck;
use crate::wire::headers;

/// The code of the refusal to repeat a call until its tool has been listed again.
pub const STALE_LIST: &str = "stale_list";

/// Whether a message may reach the server twice.
pub enum Safety {
    Repeatable,
    /// A call of this tool, for as long as the server still lists it as safe.
    Annotated(String),
    Unsafe,
}

pub struct Outgoing {
    pub verb: Method,
    pub body: Bytes,
    pub method: String,
    /// A request's id, as it was written.
    pub id: Option<Bytes>,
    pub is_response: bool,
    pub safety: Safety,
    pub received_at: Instant,
    /// After this its client may have given up, and be about to repeat it.
    pub expires: Option<Instant>,
    /// Written by the proxy, so no client reads the answer as it comes.
    pub is_own: bool,
    pub caller: Arc<Caller>,
    pub flight: Arc<Mutex<Flight>>,
}

impl Outgoing {
    /// `message` is what `body` says.
    pub fn new(verb: Method, body: Bytes, message: &Message, caller: Arc<Caller>) -> Self {
        let is_repeatable = verb.is_safe() || verb == Method::DELETE || message.is_repeatable();
        Self {
            method: message.method.to_string(),
            id: message.is_request().then(|| Bytes::copy_from_slice(message.id.raw())),
            is_response: message.is_response(),
            safety: if is_repeatable { Safety::Repeatable } else { Safety::Unsafe },
            received_at: crate::core::now(),
            expires: None,
            is_own: false,
            flight: Arc::default(),
            caller,
            verb,
            body,
        }
    }

    /// A message of the proxy's own, on behalf of this one's client.
    pub fn own(&self, body: Bytes) -> Arc<Self> {
        let outgoing = Self::new(Method::POST, body.clone(), &Message::read(&body), self.caller.clone());
        Arc::new(Self { is_own: true, ..outgoing })
    }

    /// A `GET` that takes up this request's stream, and is cancelled with it.
    pub fn resumption(&self) -> Arc<Self> {
        let outgoing = Self::new(Method::GET, Bytes::new(), &Message::default(), self.caller.clone());
        Arc::new(Self { is_own: true, flight: self.flight.clone(), ..outgoing })
    }

    /// The call that carries this message, with the route, key and headers of `client`, and with `added`.
    pub async fn call(
        self: &Arc<Self>,
        client: &Head,
        stats: Arc<CallStats>,
        added: HeaderMap,
    ) -> Result<Call, Failure> {
        // The kind tells the layers below whether the message may be sent twice.
        let kind = if self.is_repeatable() { Kind::Computation } else { Kind::Other };
        let mut head = Head { stats, endpoint: Endpoint { dialect: Dialect::Chat, kind }, ..copy(client) };
        head.method = self.verb.clone();
        if self.is_own {
            self.describe(&mut head.headers);
        }
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.extend(added);
        let body = Either::Right(Full::new(self.body.clone()));
        let mut request = ingest::read(Inbound { head, body }).await?;
        request.extensions.insert(self.clone());
        request.extensions.insert(LastCheck(|call| Self::of(call).check()));
        Ok(Call::new(request))
    }

    /// Replaces the headers that describe the client's message.
    fn describe(&self, headers: &mut HeaderMap) {
        let method = headers.get("mcp-method").and_then(|_| HeaderValue::try_from(&self.method).ok());
        let descriptions = ["content-", "mcp-method", "mcp-name", "mcp-param-", "last-event-id"];
        headers::remove_where(headers, |name| descriptions.iter().any(|it| name.as_str().starts_with(it)));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if !self.body.is_empty() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.extend(method.map(|method| (header::HeaderName::from_static("mcp-method"), method)));
        }
    }

    /// The message that `call` carries.
    pub fn of(call: &Call) -> Arc<Self> {
        call.request.extensions.get::<Arc<Self>>().expect("`Outgoing::call` makes every call").clone()
    }

    /// Whether it may leave now, whichever path led here.
    pub fn check(&self) -> Result<(), Failure> {
        let refused = |why| Err(Failure::new(Cause::Refused, why));
        if self.flight.lock().is_cancelled {
            refused("the client cancelled the request")
        } else if self.caller.state_loss.is_unknown_at(&self.method, self.received_at)
            && self.may_change_state()
        {
            Err(state_loss::build_error())
        } else if self.is_outcome_unknown() {
            refused("the call is not known to be safe to repeat")
        } else if self.method == "tools/call" && self.flight.lock().has_asked {
            refused("the server has asked its user a question, and would ask it again")
        } else if self.expires.is_some_and(|expires| Instant::now() > expires) {
            refused("the call could not leave within send_within")
        } else if self.needs_relisting(Instant::now()) {
            Err(Failure::refusal(StatusCode::BAD_GATEWAY, STALE_LIST, "the list of tools is stale"))
        } else {
            Ok(())
        }
    }

    pub fn is_repeatable(&self) -> bool {
        match &self.safety {
            Safety::Repeatable => true,
            Safety::Annotated(tool) => self.caller.tools.lock().contains(tool),
            Safety::Unsafe => false,
        }
    }

    /// Whether it is a request, or an unreadable body such as a batch, that is not known to be read-only. The user's
    /// `safe_tools` are exempt.
    fn may_change_state(&self) -> bool {
        match &self.safety {
            Safety::Repeatable => false,
            Safety::Annotated(tool) => !self.caller.tools.lock().is_read_only(tool),
            Safety::Unsafe => self.id.is_some() || self.method.is_empty(),
        }
    }

    /// Whether it is about to be repeated on the word of a list whose lifetime is over.
    fn needs_relisting(&self, now: Instant) -> bool {
        let Flight { may_have_run, has_relisted, .. } = *self.flight.lock();
        let Safety::Annotated(tool) = &self.safety else { return false };
        may_have_run && !has_relisted && self.caller.tools.lock().is_stale(tool, now)
    }

    pub fn is_outcome_unknown(&self) -> bool {
        !self.is_repeatable() && self.flight.lock().may_have_run
    }

    pub fn is_cancellation(&self) -> bool {
        self.method == "notifications/cancelled"
    }

    /// Whether it ends something, which neither a wait nor a new session would help.
    pub fn is_parting(&self) -> bool {
        self.verb == Method::DELETE || self.is_cancellation()
    }

    pub fn is_listening(&self) -> bool {
        self.verb == Method::GET || self.method == "subscriptions/listen"
    }

    pub fn awaits_response(&self) -> bool {
        self.id.is_some() && !self.is_listening()
    }

    pub fn is_initialize(&self) -> bool {
        self.method == "initialize"
    }
}

/// A head like `head`, which shares its record.
pub fn copy(head: &Head) -> Head {
    let Head { snapshot, route, stats, method, query, headers, .. } = head;
    let new = Head::new(
        snapshot.clone(),
        route.clone(),
        method.clone(),
        String::new(),
        query.clone(),
        headers.clone(),
    );
    Head { stats: stats.clone(), ..new }
}
