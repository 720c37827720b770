//! Makes a stdio server look like one on Streamable HTTP, whose session lasts as long as its process. The layers
//! above then treat a crash as they treat any server's restart.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::process::{Child, Command};
use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};

use super::child::{self, Control, QueuedLine};
use super::isolation::Isolation;
use super::lines::{Line, read_line};
use super::pending::{Key, PendingRequests};
use crate::call::{Call, CallStats, Outcome, Reply};
use crate::core::setting::Size;
use crate::core::{Cause, Failure, spawn};
use crate::mcp::message::Message;
use crate::mcp::outgoing::Outgoing;
use crate::mcp::state::Caller;
use crate::mcp::{SESSION_ID, alias, errors};
use crate::upstream::Download;
use crate::wire::{splice, sse};

/// The end of one process.
pub struct Exit {
    pub status: Option<ExitStatus>,
    /// No other will be started.
    pub is_last: bool,
    /// It answered the client, so starting another unasked is no crash loop.
    pub has_served: bool,
}

pub struct Server {
    command: Box<dyn Fn() -> Command + Send + Sync>,
    max_line: Size,
    /// For what the server says outside any request's reply.
    to_client: mpsc::Sender<Bytes>,
    exits: mpsc::UnboundedSender<Exit>,
    isolation: Isolation,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    process: Option<Process>,
    started: u64,
    has_answered: bool,
    /// No further process is started.
    is_closed: bool,
    /// The sender of the latest message, whose list of safe tools a change makes stale.
    caller: Arc<Caller>,
    /// Whether that message was sent in a session.
    has_session: bool,
    /// The client's next message in order, and the lock that keeps later ones waiting until it is queued.
    order_guard: Option<(Arc<CallStats>, OwnedMutexGuard<()>)>,
}

struct Process {
    session: HeaderValue,
    input: Option<mpsc::UnboundedSender<QueuedLine>>,
    controls: mpsc::UnboundedSender<Control>,
    pending: PendingRequests,
    has_served: bool,
}

/// Removes a message from its process's pending requests when its sender stops waiting.
struct PendingGuard {
    server: Arc<Server>,
    session: HeaderValue,
    key: Key,
}

impl Drop for PendingGuard {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        if let Some(process) = state.process.as_mut().filter(|process| process.session == self.session) {
            process.pending.remove(&self.key);
        }
    }
}

impl Server {
    pub fn start(
        command: impl Fn() -> Command + Send + Sync + 'static,
        max_line: Size,
        to_client: mpsc::Sender<Bytes>,
        exits: mpsc::UnboundedSender<Exit>,
    ) -> io::Result<Arc<Self>> {
        let (isolation, state) = Default::default();
        let server =
            Arc::new(Self { command: Box::new(command), max_line, to_client, exits, isolation, state });
        server.spawn(&mut server.state.lock())?;
        Ok(server)
    }

    /// Makes the current process the last. Its input is closed unless it is only sent a signal, which it may survive.
    pub fn close(&self, control: Control) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let Some(process) = &mut state.process else {
            return drop(self.exits.send(Exit { status: None, is_last: true, has_served: false }));
        };
        process.input.take_if(|_| !matches!(control, Control::Shutdown(Some(_))));
        let _ = process.controls.send(control);
    }

    /// Keeps `guard` until `release_order` is called for `stats`, which queueing its message does, except `initialize`.
    pub fn keep_order(&self, stats: Arc<CallStats>, guard: OwnedMutexGuard<()>) {
        self.state.lock().order_guard = Some((stats, guard));
    }

    pub fn release_order(&self, stats: &Arc<CallStats>) {
        self.state.lock().order_guard.take_if(|(holder, _)| Arc::ptr_eq(holder, stats));
    }

    /// Whether the next message in order is waiting for a handshake, a retry or a permit, rather than being parsed.
    pub fn is_order_blocked(&self) -> bool {
        let holder = self.state.lock().order_guard.as_ref().map(|(holder, _)| holder.clone());
        holder.is_some_and(|holder| {
            let account = holder.account();
            account.attempts > 0 || account.trace.is_some()
        })
    }

    /// Passes on the client's answer to a request of the server's, unless the process that asked is gone.
    pub fn answer(&self, answer: &Message) {
        let restarts = self.state.lock().started - 1;
        if let Some(line) = alias::answer_for_server(answer, restarts) {
            self.write_line(line.into());
        }
    }

    /// Waits until all queued lines have been written.
    pub async fn flush_input(&self) {
        let _ = self.write_line(Bytes::new()).await;
    }

    fn write_line(&self, line: Bytes) -> oneshot::Receiver<()> {
        let (written, was_written) = oneshot::channel();
        if let Some(input) = self.state.lock().process.as_ref().and_then(|process| process.input.as_ref()) {
            let _ = input.send((line, written));
        }
        was_written
    }

    /// The bottom of the stack: one exchange.
    pub async fn send(self: Arc<Self>, call: Call) -> Outcome<Download> {
        call.stats().count_attempt(&call.route);
        let outgoing = Outgoing::of(&call);
        let is_retry = outgoing.flight.lock().may_have_run;
        let permit = self.isolation.acquire_permit(&outgoing, is_retry).await?;
        outgoing.check()?;
        let (reply, mut lines) = mpsc::unbounded_channel();
        let Some((pending, was_written)) = self.enqueue(&call, reply)? else {
            outgoing.flight.lock().sent_at = None;
            return Ok(whole(StatusCode::NOT_FOUND, HeaderMap::new(), Bytes::new()));
        };
        if !outgoing.is_own && !outgoing.is_initialize() {
            self.release_order(call.stats());
        }
        let is_final = is_retry && outgoing.awaits_response();
        let died = |cause| match is_final {
            true => Failure { is_final, ..Failure::new(cause, "the server's process ended twice during it") },
            false => Failure::new(cause, "the server's process ended"),
        };
        if was_written.await.is_err() {
            // Once the process is known to be gone, the next attempt starts another.
            lines.recv().await;
            return Err(Failure { may_have_run: false, is_final: false, ..died(Cause::Reset) });
        } else if outgoing.id.is_none() {
            return Ok(whole(StatusCode::ACCEPTED, HeaderMap::new(), Bytes::new()));
        }
        let (first, _taken) = lines.recv().await.ok_or_else(|| died(Cause::Reset))?;
        let mut headers = HeaderMap::from_iter([(SESSION_ID.clone(), pending.session.clone())]);
        if Message::read(&first).is_response() {
            return Ok(whole(StatusCode::OK, headers, first));
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        let rest = stream::poll_fn(move |cx| {
            let _held_until_the_stream_ends = (&permit, &pending);
            lines.poll_recv(cx)
        });
        let lines = stream::iter([first]).chain(rest.map(|(line, _taken)| line));
        let events = lines.map(|line| Ok(sse::encode(b"message", &line).into()));
        let cut = stream::iter([Err(died(Cause::Cut))]);
        Ok(Reply { status: StatusCode::OK, headers, body: Download::from_stream(events.chain(cut).boxed()) })
    }

    /// Queues the call's message, starting a process if need be. `None` if the call is for a session that is over.
    fn enqueue(
        self: &Arc<Self>,
        call: &Call,
        reply: mpsc::UnboundedSender<QueuedLine>,
    ) -> Result<Option<(PendingGuard, oneshot::Receiver<()>)>, Failure> {
        let (outgoing, session) = (Outgoing::of(call), call.request.head.headers.get(&SESSION_ID));
        let mut state = self.state.lock();
        if state.is_closed && state.process.as_ref().is_none_or(|process| process.input.is_none()) {
            return Err(Failure::new(Cause::Refused, "the server is being stopped"));
        } else if state.process.is_none() && session.is_none() {
            let failed =
                |error| Failure::new(Cause::Connect, format!("the server cannot be started: {error}"));
            self.spawn(&mut state).map_err(failed)?;
        }
        (state.caller, state.has_session) = (outgoing.caller.clone(), session.is_some());
        let Some(process) = state.process.as_mut().filter(|it| session.is_none_or(|id| *id == it.session))
        else {
            return Ok(None);
        };
        let line = match call.request.document.as_ref().filter(|_| !call.edits.is_empty()) {
            Some(document) => splice::rewrite(document.text(), &call.edits).into(),
            None => call.request.body.clone(),
        };
        let key = process.pending.insert(&Message::read(&line), outgoing, reply);
        let pending = PendingGuard { server: self.clone(), session: process.session.clone(), key };
        drop(state);
        Ok(Some((pending, self.write_line(line))))
    }

    fn spawn(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let mut child = (self.command)().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let ((input, lines), (controls, received)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        spawn(child::write_input(child.stdin.take().expect("it is piped"), lines, controls.clone()));
        spawn(self.clone().supervise(child, received));
        state.started += 1;
        let (session, pending) = (state.started.into(), PendingRequests::default());
        state.process = Some(Process { session, input: Some(input), controls, pending, has_served: false });
        Ok(())
    }

    /// Reads the process's output for as long as it lives.
    async fn supervise(self: Arc<Self>, mut child: Child, controls: mpsc::UnboundedReceiver<Control>) {
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let read_output = async {
            while let Some(line) = read_line(&mut output, self.max_line).await {
                match line {
                    Line::Complete(line) => self.take(line).await,
                    Line::Oversized(envelope) => self.reject_oversized(&Message::read(&envelope)).await,
                }
            }
            // A process that cannot answer is sent nothing more.
            self.state.lock().process.iter_mut().for_each(|process| process.input = None);
        };
        let status =
            child::wait_for_exit(child, read_output, controls, || self.to_client.capacity() == 0).await;
        let mut state = self.state.lock();
        let Some(process) = state.process.take() else { return };
        // In a session, the new handshake records the loss.
        if state.has_answered && !state.has_session {
            state.caller.state_loss.record();
        }
        // A server that has never answered cannot start. It gets a second chance only if a request is waiting.
        state.is_closed |= !state.has_answered && (state.started > 1 || process.pending.is_empty());
        let _ = self.exits.send(Exit { status, is_last: state.is_closed, has_served: process.has_served });
    }

    /// Sends an error to whichever side is waiting because of a discarded message.
    async fn reject_oversized(&self, envelope: &Message<'_>) {
        tracing::error!("discarded a message from the MCP server that is larger than {}", self.max_line);
        if envelope.is_request() {
            self.write_line(errors::build_oversized_request_error(envelope.id.raw(), self.max_line).into());
        } else if envelope.is_response() {
            let is_repeatable = self.state.lock().process.as_ref().is_some_and(|process| {
                process.pending.find_by_id(envelope.id).is_some_and(|(_, it)| it.outgoing.is_repeatable())
            });
            let error =
                errors::build_oversized_response_error(envelope.id.raw(), self.max_line, is_repeatable);
            self.take(error.into()).await;
        }
    }

    /// Hands a line to the request that it belongs to, or else to the client. Each is taken before the next is
    /// read, so that the client gets them in order.
    async fn take(&self, line: Bytes) {
        let message = Message::read(&line);
        let (reply, restarts) = {
            let mut state = self.state.lock();
            (state.find_request(&message), state.started - 1)
        };
        let (taken, was_taken) = oneshot::channel();
        if reply.is_some_and(|reply| reply.send((line.clone(), taken)).is_ok()) {
            let _ = was_taken.await;
        } else if !message.is_response() || alias::read(message.id).is_none() {
            let _ = self
                .to_client
                .send(alias::for_client(&message, restarts).map_or(line.clone(), Bytes::from))
                .await;
        }
    }
}

impl State {
    /// Notes what the server has said, and returns the reply that it is a part of, if any.
    fn find_request(&mut self, message: &Message) -> Option<mpsc::UnboundedSender<QueuedLine>> {
        let process = self.process.as_mut()?;
        if message.is_response() {
            self.has_answered = true;
            let key = process.pending.find_by_id(message.id)?.0.clone();
            let request = process.pending.remove(&key)?;
            process.has_served |= !request.outgoing.is_own && request.outgoing.method != "ping";
            return Some(request.reply);
        } else if message.is_question() {
            // One channel does not say which call is asking.
            process.pending.iter().for_each(|request| request.outgoing.flight.lock().has_asked = true);
        } else if message.changes_tools() {
            self.caller.tools.lock().clear();
        }
        message.is_progress().then(|| process.pending.find_progress_receiver(message.progress_token()))?
    }
}

fn whole(status: StatusCode, headers: HeaderMap, body: Bytes) -> Reply<Download> {
    Reply { status, headers, body: Download::from_stream(stream::iter([Ok(body)]).boxed()) }
}
