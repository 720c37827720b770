//! One request of a client's: sends it within its session, and learns from the response.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use super::message::Message;
use super::outgoing::{self, Outgoing, STALE_LIST, Safety};
use super::reader::response_in;
use super::state::{Binding, Caller, Handshake, Origin, Session};
use super::{LAST_EVENT_ID, Opened, SESSION_ID, Sender, alias, renew, stream, tools};
use crate::attempt::{Allowance, allowance, grant};
use crate::call::{Head, Outcome, Reply, Resend};
use crate::core::{Cause, Failure, fingerprint, fingerprint_after};
use crate::upstream::credentials;

/// A place in a stream: the id of its last event, and where that came from.
pub type Position = (HeaderValue, Origin);

pub struct Exchange {
    pub head: Head,
    sender: Sender,
    pub outgoing: Arc<Outgoing>,
    pub session: Option<Arc<Session>>,
    pub caller: Arc<Caller>,
    /// The only session in which the message means anything, if there is such a one.
    home: Option<Binding>,
}

impl Exchange {
    /// `None` for the answer to a question that a lost session asked: the new one may have used its id again.
    pub fn new(mut head: Head, body: Bytes, sender: Sender) -> Option<Self> {
        let (state, now) = (&head.route.state::<super::McpState>(), Instant::now());
        let session = head.headers.remove(&SESSION_ID).map(|id| state.session(&id, now));
        let caller = session.as_ref().map(|session| session.caller.clone()).unwrap_or_else(|| {
            let query = head.query.as_deref();
            let key = credentials::digest(&head.headers, query);
            state.sessionless(fingerprint_after(key, query.unwrap_or_default().as_bytes()), now)
        });
        let message = Message::read(&body);
        let mut outgoing = Outgoing::new(head.method.clone(), body.clone(), &message, caller.clone());
        outgoing.received_at = head.stats.started;
        let mut home = None;
        if let Some(id) = &outgoing.id {
            caller.flights.lock().entry(id.clone()).or_default().push(outgoing.flight.clone());
        } else if let Some(id) = message.cancelled_id() {
            for flight in caller.flights.lock().get(id.raw()).into_iter().flatten() {
                let mut flight = flight.lock();
                flight.is_cancelled = true;
                outgoing.body = flight
                    .alias
                    .clone()
                    .map_or(outgoing.body, |new| alias::replace(&message, id, new).into());
            }
        } else if let Some(session) = &session {
            let mut state = session.state.lock();
            home = outgoing.is_response.then(|| state.binding.clone());
            if outgoing.is_response && state.binding.renewals > 0 {
                outgoing.body = alias::answer_for_server(&message, state.binding.renewals)?.into();
            } else if outgoing.verb == Method::DELETE {
                state.handshake = None;
            }
        }
        let config = head.route.settings::<super::McpConfig>();
        match message.called_tool() {
            Some(tool) if config.safe_tools.iter().any(|safe| *safe == tool) => {
                outgoing.safety = Safety::Repeatable
            }
            Some(tool) if config.trust_annotations && caller.tools.lock().contains(&tool) => {
                outgoing.safety = Safety::Annotated(tool.into());
            }
            _ => {}
        }
        let has_answered = || head.route.state::<crate::attempt::State>().health.has_answered();
        if outgoing.is_parting() {
            // Clients send nothing more until these are answered, so they must not wait for a server that is down.
            grant(&head, Allowance::new(2, 2, Duration::ZERO));
        } else if let Some(limit) = config.first_wait.filter(|_| !has_answered()) {
            grant(&head, allowance(&head.route, limit.0.min(config.send_within.0)));
        } else if matches!(outgoing.safety, Safety::Unsafe) {
            outgoing.expires = now.checked_add(config.send_within.0);
            grant(&head, allowance(&head.route, config.send_within.0));
        }
        Some(Self { head, sender, outgoing: Arc::new(outgoing), session, caller, home })
    }

    /// Sends the message, or takes its stream up again `from` a place. When the cure for a refusal is a new session
    /// or a fresh list of tools, it gets that and asks the planner again.
    pub async fn deliver(
        &self,
        from: Option<Position>,
        mut resend: Option<Resend>,
    ) -> Result<(Reply<Opened>, Binding), Failure> {
        // A request's stream dies with its session, and in a later one its event id could name another's answer.
        let is_tied = from.as_ref().is_some_and(|(_, origin)| !origin.is_listener);
        let can_move =
            self.home.is_none() && !is_tied && !self.outgoing.is_parting() && !self.outgoing.is_initialize();
        loop {
            let current = || self.session.as_ref().map(|session| session.state.lock().binding.clone());
            let binding = self.home.clone().or_else(current).unwrap_or_default();
            let event_id =
                from.clone().filter(|(_, origin)| origin.renewals == binding.renewals).map(|it| it.0);
            if is_tied && event_id.is_none() {
                let why = "the stream was lost when the server restarted";
                return Err(Failure::refusal(StatusCode::NOT_FOUND, "stream_lost", why));
            }
            let mut failure = match self.send(&self.outgoing, &binding, event_id, resend.take()).await {
                Ok(reply) => return Ok((reply, binding)),
                Err(failure) => failure,
            };
            if failure.code == STALE_LIST {
                tools::relist(self, None).await;
                self.outgoing.flight.lock().has_relisted = true;
            } else if can_move
                && self.has_lost_session(&failure)
                && Box::pin(renew::renew(self, &binding, &mut failure)).await?
            {
                // The planner may have no attempt left, and the client must not then take its session for lost.
                resend = Some(Resend::Amended(Failure::new(
                    Cause::Refused,
                    "the server keeps forgetting the session",
                )));
            } else {
                return Err(failure);
            }
        }
    }

    pub fn has_lost_session(&self, failure: &Failure) -> bool {
        self.session.is_some() && renew::is_session_lost(failure)
    }

    /// Sends any message with the client's headers and key, on this request's allowance.
    pub async fn send(
        &self,
        outgoing: &Arc<Outgoing>,
        binding: &Binding,
        last_event_id: Option<HeaderValue>,
        resend: Option<Resend>,
    ) -> Outcome<Opened> {
        let added = [(&SESSION_ID, binding.id.clone()), (&LAST_EVENT_ID, last_event_id)];
        let added = added.into_iter().filter_map(|(name, value)| Some((name.clone(), value?))).collect();
        let call = outgoing.call(&self.head, self.head.stats.clone(), added).await?;
        self.sender.run(resend.into_iter().fold(call, |call, why| call.again(why))).await
    }

    /// Sends a message of our own, in the session `home` or else the current one. The reply's body is the text of
    /// the response. It is boxed because renewing a session and sending in one call each other.
    pub fn ask(&self, body: impl Into<Bytes>, home: Option<&Binding>) -> BoxFuture<'static, Outcome<Bytes>> {
        let own = Arc::new(Self {
            head: outgoing::copy(&self.head),
            sender: self.sender.clone(),
            outgoing: self.outgoing.own(body.into()),
            session: self.session.clone(),
            caller: self.caller.clone(),
            home: home.cloned(),
        });
        Box::pin(async move {
            let (reply, binding) = own.deliver(None, None).await?;
            let Reply { status, headers, body } = stream::until_response(&own, reply, binding).await?;
            let body = Bytes::copy_from_slice(&response_in(&headers, &body));
            own.learn(&Message::read(&body));
            Ok(Reply { status, headers, body })
        })
    }

    pub fn restore_session_id(&self, headers: &mut HeaderMap) {
        if let (Some(session), Some(id)) = (&self.session, headers.get_mut(&SESSION_ID))
            && !self.outgoing.is_initialize()
        {
            *id = session.client_id.clone();
        }
    }

    /// Learns from a reply that is not streamed, and returns its body for the client.
    pub fn take_whole(&self, status: StatusCode, headers: &mut HeaderMap, body: Bytes) -> Bytes {
        let (state, text) = (&self.head.route.state::<super::McpState>(), response_in(headers, &body));
        let response = Message::read(&text);
        match (&self.session, headers.get(&SESSION_ID)) {
            (_, Some(id)) if self.outgoing.is_initialize() && response.result.exists() => {
                let handshake =
                    Handshake { request: self.outgoing.body.clone(), version: renew::version(&response) };
                state.begin(id, handshake, Instant::now());
            }
            (Some(session), _) if self.outgoing.verb == Method::DELETE && status.is_success() => {
                state.forget(session)
            }
            _ => self.learn(&response),
        }
        let Some(unaliased) = alias::for_client(&response, 0) else { return body.clone() };
        headers.remove(header::CONTENT_LENGTH);
        unaliased.into()
    }

    /// Notes what the response to the client's request has settled.
    pub fn learn(&self, response: &Message) {
        let (method, request) = (&*self.outgoing.method, &self.outgoing.body[..]);
        let uri = || fingerprint(Message::read(request).params.get("uri").raw());
        match (method, &self.session) {
            _ if !response.result.exists() => {}
            ("tools/list", _) => {
                self.caller.tools.lock().note(&Message::read(request), response, Instant::now())
            }
            ("logging/setLevel", Some(session)) => session.keep_setup(0, Some(request)),
            ("resources/subscribe", Some(session)) => session.keep_setup(uri(), Some(request)),
            ("resources/unsubscribe", Some(session)) => session.keep_setup(uri(), None),
            _ => {}
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(id) = self.outgoing.id.clone() else { return };
        if let Entry::Occupied(mut flights) = self.caller.flights.lock().entry(id) {
            flights.get_mut().retain(|flight| !Arc::ptr_eq(flight, &self.outgoing.flight));
            if flights.get().is_empty() {
                flights.remove();
            }
        }
    }
}
