//! Stands in for a stdio server. Each line from the client goes down the same stack as a message over HTTP.

mod child;
mod group_signal;
mod isolation;
mod lines;
mod pending;
mod process;

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::child::Control;
use self::lines::{Line, read_line};
use self::process::Server;
use super::message::Message;
use super::outgoing::Outgoing;
use super::{SESSION_ID, errors};
use crate::call::{Head, Inbound, Next};
use crate::client::Stack;
use crate::client::respond::Response;
use crate::core::{Cause, Failure, spawn};
use crate::route::{Route, Snapshot};
use crate::wire::headers::{self, Media};
use crate::wire::sse;

/// How long an answer, a cancellation or a signal waits behind an earlier message, which may be waiting for it.
const ORDER_TIMEOUT: Duration = Duration::from_secs(1);
/// After the last process has ended, how long each remaining response may take to be produced.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Sent down the stack after a crash, so that the session is renewed before the client next needs it.
const REVIVE: &str = r#"{"jsonrpc":"2.0","id":"steadfast.revive","method":"ping"}"#;

struct StandIn {
    snapshot: Arc<Snapshot>,
    route: Arc<Route>,
    stack: Stack,
    server: Arc<Server>,
    to_client: mpsc::Sender<Bytes>,
    /// A first-in, first-out lock. A message holds it until it is queued for the process, and `initialize` until it
    /// is answered, since later messages need its session.
    order: Arc<tokio::sync::Mutex<()>>,
    session: Mutex<Option<HeaderValue>>,
    /// By id. A server does not answer a request that has been cancelled.
    open: Mutex<HashMap<Bytes, CancellationToken>>,
    tasks: TaskTracker,
}

/// Serves this process's standard streams with the server that `command` starts, and forwards `signals` to it, until
/// its last process has ended. Returns how that ended. It must run on a single thread, so that tasks start in order.
pub async fn stand_in(
    snapshot: Arc<Snapshot>,
    route: Arc<Route>,
    command: impl Fn() -> Command + Send + Sync + 'static,
    signals: impl Stream<Item = i32> + Send + 'static,
) -> io::Result<Option<ExitStatus>> {
    let ((to_client, mut output), (exits, mut exited)) = (mpsc::channel(1), mpsc::unbounded_channel());
    let server = Server::start(command, snapshot.general.max_body, to_client.clone(), exits)?;
    let bottom = server.clone();
    let stack = super::stack(CancellationToken::new(), Next::new(move |call| bottom.clone().send(call)));
    let (order, session, open, tasks) = Default::default();
    let stand_in =
        Arc::new(StandIn { snapshot, route, stack, server, to_client, order, session, open, tasks });
    spawn(stand_in.clone().read_client());
    spawn(stand_in.clone().forward_signals(signals));
    let (mut stdout, mut last_exit) = (tokio::io::stdout(), None);
    loop {
        tokio::select! {
            biased;
            Some(line) = output.recv() => {
                let written = stdout.write_all(&[&line[..], b"\n"].concat()).await;
                if written.and(stdout.flush().await).is_err() {
                    stand_in.server.close(Control::Shutdown(None));
                }
            }
            Some(exit) = exited.recv(), if last_exit.is_none() => {
                if exit.is_last {
                    stand_in.tasks.close();
                    last_exit = Some(exit.status);
                    continue;
                }
                let status = exit.status.map(|status| status.to_string()).unwrap_or_default();
                tracing::warn!("the MCP server's process ended ({status})");
                if exit.has_served {
                    spawn(stand_in.clone().revive());
                }
            }
            _ = timeout(DRAIN_TIMEOUT, stand_in.tasks.wait()), if last_exit.is_some() => {
                if output.is_empty() {
                    return Ok(last_exit.flatten());
                }
            }
        }
    }
}

impl StandIn {
    async fn read_client(self: Arc<Self>) {
        let (mut input, limit) = (BufReader::new(tokio::io::stdin()), self.snapshot.general.max_body);
        let mut last_line = Bytes::new();
        while let Some(line) = read_line(&mut input, limit).await {
            let line = match line {
                Line::Complete(line) => line,
                Line::Oversized(envelope) => {
                    tracing::error!("discarded a message from the MCP client that is larger than {limit}");
                    let envelope = Message::read(&envelope);
                    if envelope.is_request() {
                        let error = errors::build_oversized_request_error(envelope.id.raw(), limit);
                        let _ = self.to_client.send(error.into()).await;
                    }
                    if !envelope.is_response() {
                        continue;
                    }
                    errors::build_oversized_response_error(envelope.id.raw(), limit, true).into()
                }
            };
            last_line = if line.len() <= super::LARGE_MESSAGE { line.clone() } else { Bytes::new() };
            self.tasks.spawn(self.clone().serve(line));
        }
        // A server may never answer `initialize`, and no later message needs the answer.
        let may_overtake = Message::read(&last_line).method == "initialize";
        // A task of its own starts after those of all earlier lines.
        spawn(async move {
            let _guard = self.lock_order(may_overtake).await;
            self.server.close(Control::Shutdown(None));
        });
    }

    async fn forward_signals(self: Arc<Self>, signals: impl Stream<Item = i32>) {
        let mut signals = pin!(signals);
        while let Some(signal) = signals.next().await {
            let _guard = self.lock_order(true).await;
            let _ = timeout(ORDER_TIMEOUT, self.server.flush_input()).await;
            self.server.close(Control::Shutdown(Some(signal)));
        }
    }

    /// `None` if `may_overtake` and an earlier message is blocked on the server after `ORDER_TIMEOUT`.
    async fn lock_order(&self, may_overtake: bool) -> Option<OwnedMutexGuard<()>> {
        let mut lock = pin!(self.order.clone().lock_owned());
        if !may_overtake {
            return Some(lock.await);
        }
        loop {
            let guard = timeout(ORDER_TIMEOUT, &mut lock).await.ok();
            if guard.is_some() || self.server.is_order_blocked() {
                return guard;
            }
        }
    }

    async fn serve(self: Arc<Self>, line: Bytes) {
        let message = Message::read(&line);
        if message.is_response() {
            let _guard = self.lock_order(true).await;
            return self.server.answer(&message);
        }
        let request = Outgoing::new(Method::POST, line.clone(), &message, Arc::default());
        // Created on arrival, since its start time decides whether the client knew of a restart.
        let (head, cancelled) = (self.build_head(), CancellationToken::new());
        let stats = head.stats.clone();
        self.open.lock().extend(request.id.clone().map(|id| (id, cancelled.clone())));
        cancelled.run_until_cancelled(self.exchange(head, &request)).await;
        self.server.release_order(&stats);
        let ended = request.id.as_deref().or(message.cancelled_id().map(|id| id.raw()));
        ended.and_then(|id| self.open.lock().remove(id)).inspect(|request| request.cancel());
    }

    async fn exchange(&self, head: Head, request: &Outgoing) {
        if let Some(guard) = self.lock_order(request.is_cancellation()).await {
            self.server.keep_order(head.stats.clone(), guard);
        }
        let session = self.session.lock().clone().filter(|_| !request.is_initialize());
        let response = self.post(head, request.body.clone(), session).await;
        if request.is_initialize() {
            *self.session.lock() = response.headers().get(&SESSION_ID).cloned();
        }
        if request.method.is_empty() && response.status() == StatusCode::CONFLICT {
            // A batch that was refused after a restart. Its error has the id `null`.
            self.pass_on(Response::new(response.into_body())).await;
        } else if request.id.is_some() && !self.pass_on(response).await {
            request.flight.lock().may_have_run = true;
            let failure = Failure::new(Cause::Cut, "the server's process ended, or the message was refused");
            let _ = self.to_client.send(errors::error(&failure, request).into()).await;
        }
    }

    async fn revive(self: Arc<Self>) {
        let session = self.session.lock().clone();
        if session.is_some() {
            self.post(self.build_head(), REVIVE.into(), session).await;
        }
    }

    fn build_head(&self) -> Head {
        Head::new(
            self.snapshot.clone(),
            self.route.clone(),
            Method::POST,
            String::new(),
            None,
            HeaderMap::new(),
        )
    }

    async fn post(&self, mut head: Head, body: Bytes, session: Option<HeaderValue>) -> Response {
        head.headers.extend(session.map(|id| (SESSION_ID.clone(), id)));
        let is_parting = Message::read(&body).cancelled_id().is_some();
        let Ok(response) = self.stack.run(Inbound { head, body: Either::Right(Full::new(body)) }).await;
        if response.status() == StatusCode::NOT_FOUND && !is_parting {
            // Only an exit tells a stdio client that it must shake hands again.
            tracing::error!("the new process did not accept the same handshake");
            self.server.close(Control::Terminate);
        }
        response
    }

    /// Writes the response's messages for the client. Returns whether one of them answered the request.
    async fn pass_on(&self, mut response: Response) -> bool {
        if response.status() != StatusCode::OK {
            return false;
        }
        let (is_stream, mut is_answered) = (headers::media(response.headers()) == Media::EventStream, false);
        while let Some(Ok(frame)) = response.body_mut().frame().await {
            let run = frame.into_data().unwrap_or_default();
            let lines: Vec<Bytes> = match is_stream {
                true => sse::events(&run).map(|event| event.data.into_owned().into()).collect(),
                false => vec![run],
            };
            for line in lines.into_iter().filter(|line| !line.is_empty()) {
                is_answered |= !is_stream || Message::read(&line).is_response();
                let _ = self.to_client.send(line).await;
            }
        }
        is_answered
    }
}
