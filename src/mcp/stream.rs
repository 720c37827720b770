//! Passes a server's events on, and mends a cut: by event id where there is one, else by asking again if that is safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::exchange::{Exchange, Position};
use super::message::Message;
use super::reader::{next_run, unanswered, unreadable};
use super::state::{Binding, Origin, detached};
use super::{Opened, SESSION_ID, alias, errors, is_stateless};
use crate::attempt;
use crate::call::{EventReader, Flow, Outcome, Reply, Resend};
use crate::core::{Cause, Failure};
use crate::telemetry::metrics::Recovery;
use crate::upstream::Download;
use crate::wire::sse::{self, Event};

/// How long the answer to a call with side effects is sought, before its client hears "outcome unknown".
const UNSAFE_PATIENCE: Duration = Duration::from_secs(10);
/// How long a stream may take to close after its response.
const AFTER_RESPONSE: Duration = Duration::from_secs(2);
/// A stream that can be taken up where it stopped, and lasted this long, was not a failed attempt.
const STEADY_AFTER: Duration = Duration::from_secs(5);

struct Relay {
    exchange: Arc<Exchange>,
    /// `None` once the client's stream is over.
    reader: Option<EventReader>,
    binding: Binding,
    opened_at: Instant,
    last_event_id: Option<HeaderValue>,
    /// The session's own listening stream, rather than a request's that the client is resuming.
    is_listener: bool,
    is_resumed: bool,
    has_reopened: bool,
    has_new_id: bool,
    is_answered: bool,
    progress: Option<f64>,
    /// Progress must rise, so a second run's is left out up to here.
    progress_before: Option<f64>,
}

/// The stream for the client, which had got as far as `from`.
pub fn relay(
    exchange: Arc<Exchange>,
    download: Download,
    headers: &mut HeaderMap,
    binding: Binding,
    from: Option<Position>,
) -> Result<Flow, Failure> {
    exchange.head.stats.account().is_whole = exchange.outgoing.is_listening();
    let mut relay = Box::new(Relay::new(exchange, binding));
    relay.open(download, headers)?;
    if let Some((id, origin)) = from.filter(|(_, origin)| origin.renewals == relay.binding.renewals) {
        relay.is_listener = origin.is_listener;
        relay.move_to(Some(id));
    }
    Ok(Box::pin(futures_util::stream::unfold(relay, |mut relay| async {
        let item = relay.next().await.map_err(|failure| errors::in_stream(failure, &relay.exchange.outgoing));
        Some((item.transpose()?, relay))
    })))
}

/// The whole reply up to its response, however often its stream has to be taken up again. For `initialize`, the
/// headers name the session in which it was answered.
pub async fn until_response(
    exchange: &Arc<Exchange>,
    reply: Reply<Opened>,
    binding: Binding,
) -> Outcome<Bytes> {
    let Reply { status, mut headers, body } = reply;
    let mut relay = Relay::new(exchange.clone(), binding);
    match body {
        Opened::Whole(body) => return Ok(Reply { status, headers, body }),
        Opened::Events(download) => relay.open(download, &mut headers)?,
    }
    relay.note_session(&headers);
    let (mut read, limit) = (Vec::new(), exchange.head.snapshot.general.max_body);
    while exchange.outgoing.awaits_response() && !relay.is_answered {
        read.extend_from_slice(&relay.next().await?.ok_or_else(unanswered)?);
        if read.len() > limit.0 {
            return Err(unreadable(limit));
        }
    }
    if let Some(id) = relay.binding.id.filter(|_| exchange.outgoing.is_initialize()) {
        headers.insert(&SESSION_ID, id);
    }
    Ok(Reply { status, headers, body: read.into() })
}

impl Relay {
    fn new(exchange: Arc<Exchange>, binding: Binding) -> Self {
        Self {
            is_listener: exchange.outgoing.verb == Method::GET,
            exchange,
            reader: None,
            binding,
            opened_at: Instant::now(),
            last_event_id: None,
            is_resumed: false,
            has_reopened: false,
            has_new_id: false,
            is_answered: false,
            progress: None,
            progress_before: None,
        }
    }

    fn open(&mut self, download: Download, headers: &mut HeaderMap) -> Result<(), Failure> {
        self.reader =
            Some(EventReader::new(download, headers, self.exchange.head.snapshot.general.max_body)?);
        (self.opened_at, self.has_new_id) = (Instant::now(), false);
        Ok(())
    }

    /// The reply to `initialize` belongs to the session that it begins.
    fn note_session(&mut self, headers: &HeaderMap) {
        if self.exchange.outgoing.is_initialize() {
            self.binding.id = headers.get(&SESSION_ID).map(detached);
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            let idle = self.idle();
            let Some(reader) = &mut self.reader else { return Ok(None) };
            let run = match next_run(reader, idle, self.exchange.head.snapshot.general.max_body).await {
                Ok(Some(run)) => run,
                end => Box::pin(self.after_end(end.err())).await?,
            };
            let run = self.pass(run);
            // A server may keep a resumed stream open for good.
            self.reader.take_if(|_| self.is_answered && self.is_resumed);
            if !run.is_empty() {
                return Ok(Some(run));
            }
        }
    }

    fn idle(&self) -> Option<Duration> {
        let route = &self.exchange.head.route;
        let is_set = route.settings::<super::McpConfig>().is_idle_set;
        let idle = route.config.timeouts.idle.filter(|_| is_set || !self.exchange.outgoing.is_listening());
        if self.is_answered { Some(AFTER_RESPONSE) } else { idle.map(|span| span.0) }
    }

    /// The run as the client gets it, which is as it came unless an id must change.
    fn pass(&mut self, run: Bytes) -> Bytes {
        let (mut edited, mut read): (Option<Vec<u8>>, _) = (None, 0);
        for event in sse::events(&run) {
            self.note_position(&event);
            if let Some(data) = self.take_message(&Message::read(&event.data)) {
                let out = edited.get_or_insert_with(|| run[..read].to_vec());
                for (name, value) in [(&b"id: "[..], event.id), (b"retry: ", event.retry)] {
                    out.extend(value.map(|value| [name, value, b"\n"].concat()).unwrap_or_default());
                }
                out.extend(if data.is_empty() { b"\n".into() } else { sse::encode(event.name, &data) });
            } else if let Some(out) = &mut edited {
                out.extend_from_slice(event.raw);
            }
            read += event.raw.len();
        }
        edited.map_or(run, Bytes::from)
    }

    fn note_position(&mut self, event: &Event) {
        if let Some(millis) = event.retry.and_then(|text| str::from_utf8(text).ok()?.parse().ok()) {
            let longest = self.exchange.head.route.settings::<attempt::Settings>().retry.deadline.0;
            self.exchange.outgoing.flight.lock().retry = Some(Duration::from_millis(millis).min(longest));
        }
        if let Some(id) = event.id {
            let id = HeaderValue::from_bytes(id).ok().filter(|id| !id.is_empty());
            self.has_new_id |= id != self.last_event_id;
            self.move_to(id);
        }
    }

    fn move_to(&mut self, id: Option<HeaderValue>) {
        let session = self.exchange.session.as_ref().filter(|_| !self.exchange.outgoing.is_own);
        if let Some((session, id)) = session.zip(id.as_ref()) {
            session.note_event(id, self.origin());
        }
        self.last_event_id = id;
    }

    fn origin(&self) -> Origin {
        Origin { renewals: self.binding.renewals, is_listener: self.is_listener }
    }

    /// Notes a message, and returns what is to stand in its place, if anything.
    fn take_message(&mut self, message: &Message) -> Option<Vec<u8>> {
        let Exchange { head, outgoing, caller, .. } = &*self.exchange;
        if message.is_response() {
            self.exchange.learn(message);
            self.is_answered = outgoing.id.is_some();
            head.stats.account().is_whole |= self.is_answered && !outgoing.is_own;
        } else if message.changes_tools() {
            caller.tools.lock().clear();
        } else if message.is_progress() && outgoing.id.is_some() {
            let progress = serde_json::from_slice(message.params.get("progress").raw()).ok();
            if progress.is_some() && progress <= self.progress_before {
                return Some(Vec::new());
            }
            self.progress = progress;
        } else if message.is_question() {
            outgoing.flight.lock().has_asked = true;
        }
        alias::for_client(message, self.binding.renewals)
    }

    /// The server's stream is over, cleanly unless `cut`. Opens the next if there should be one, and returns any
    /// events that stand for it.
    async fn after_end(&mut self, cut: Option<Failure>) -> Result<Bytes, Failure> {
        self.reader = None;
        let (outgoing, route) = (self.exchange.outgoing.clone(), self.exchange.head.route.clone());
        // Without a session, a cancellation may have been for another client's request with the same id.
        if self.is_answered || self.exchange.session.is_some() && outgoing.flight.lock().is_cancelled {
            return Ok(Bytes::new());
        } else if cut.is_none() && !outgoing.awaits_response() {
            self.exchange.head.stats.account().is_whole = true;
            return Ok(Bytes::new());
        }
        let (reply, how) = self.reopen(cut).await?;
        let events = match reply {
            Reply { body: Opened::Events(download), mut headers, .. } => {
                self.open(download, &mut headers)?;
                Bytes::new()
            }
            Reply { body: Opened::Whole(json), status: StatusCode::OK, .. }
                if outgoing.awaits_response() && Message::read(&json).is_response() =>
            {
                sse::encode(b"message", &json).into()
            }
            Reply { status, .. } => {
                let message = format!("the server answered {} with no stream", status.as_u16());
                return Err(Failure::new(Cause::Garbage, message));
            }
        };
        route.metrics.recoveries[how as usize].inc();
        Ok(events)
    }

    async fn reopen(&mut self, cut: Option<Failure>) -> Result<(Reply<Opened>, Recovery), Failure> {
        let exchange = self.exchange.clone();
        let (head, outgoing) = (&exchange.head, &exchange.outgoing);
        let is_get = outgoing.verb == Method::GET;
        let can_resume = is_get || outgoing.awaits_response() && !is_stateless(&head.headers);
        let event_id = self.last_event_id.clone().filter(|_| can_resume);
        let mut resend = Some(match is_get || event_id.is_some() {
            true => self.plan_resumption(cut.clone()),
            false => Resend::After(cut.clone().unwrap_or_else(unanswered)),
        });
        let cut = cut.unwrap_or_else(unanswered);
        self.has_reopened = true;
        if let Some(id) = event_id.clone().filter(|_| !is_get) {
            match exchange.send(&outgoing.resumption(), &self.binding, Some(id), resend.take()).await {
                Ok(reply) => {
                    self.is_resumed = true;
                    return Ok((reply, Recovery::Continue));
                }
                // The stream is lost, with its session or its events.
                Err(failure) if failure.cause == Cause::Rejected => {
                    resend = Some(Resend::Amended(cut.clone()));
                }
                Err(_) => return Err(cut),
            }
        }
        // A new subscription would hide from its client that it may have missed notifications.
        if !(is_get
            || outgoing.awaits_response() && outgoing.is_repeatable() && !outgoing.flight.lock().has_asked)
        {
            if let Some(Resend::After(cut)) = &resend {
                attempt::report::failure(&head.route, &head.stats, cut);
            }
            return Err(cut);
        }
        let from = event_id.filter(|_| is_get).map(|id| (id, self.origin()));
        let how = if from.is_some() { Recovery::Continue } else { Recovery::Restart };
        let (reply, binding) = exchange.deliver(from, resend).await?;
        self.last_event_id.take_if(|_| !is_get || binding.renewals != self.binding.renewals);
        (self.binding, self.is_resumed, self.progress_before) = (binding, false, self.progress);
        self.note_session(&reply.headers);
        Ok((reply, how))
    }

    /// What the planner is told of a stream that is to be taken up again. One that has got further since its last
    /// cut starts with a new allowance.
    fn plan_resumption(&self, cut: Option<Failure>) -> Resend {
        let (head, outgoing) = (&self.exchange.head, &self.exchange.outgoing);
        let (retry, is_repeatable) = (outgoing.flight.lock().retry, outgoing.is_repeatable());
        let has_advanced = self.has_new_id || self.opened_at.elapsed() >= STEADY_AFTER;
        // A server may close on purpose, to be polled: it has then given a new id, or said when to come back.
        let is_poll = cut.is_none() && (has_advanced || retry.is_some());
        if is_poll || has_advanced && (self.is_resumed || outgoing.is_listening() || !is_repeatable) {
            let patience =
                if is_repeatable { Duration::MAX } else { UNSAFE_PATIENCE + retry.unwrap_or_default() };
            attempt::grant(head, attempt::allowance(&head.route, patience));
        }
        // A server that only ever closes must not be asked in a tight loop.
        let least = head.route.settings::<attempt::Settings>().bounds().initial / 10;
        let wait = retry.max(self.has_reopened.then_some(least));
        match is_poll {
            true => Resend::Poll(wait.unwrap_or_default()),
            false => Resend::After(Failure { wait, ..cut.unwrap_or_else(unanswered) }),
        }
    }
}
