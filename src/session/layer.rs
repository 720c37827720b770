//! Keeps each conversation's account, and halts its calls when it is cancelled. It changes no byte.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use http::header;
use tokio::sync::oneshot;

use super::cache_break::Outline;
use super::halt::{halting_body, halting_head};
use super::loops::Loop;
use super::{Admission, Caller, Ending, Session, SessionKey, State, Turn};
use crate::call::{Call, CallStats, Next, Outcome};
use crate::core::{Failure, off_thread_if};
use crate::dialect::session::{Names, Opening, SessionId};
use crate::route::Route;
use crate::telemetry::label;

/// A new history past either of these may take milliseconds to search for markers and loops, so another thread does it.
const LARGE_BODY: usize = 4 << 20;
const MANY_MESSAGES: usize = 4096;

pub async fn session(call: Call, next: Next) -> Outcome {
    let Some(document) = call.request.generation() else { return next.run(call).await };
    let is_large = document.text().len() > LARGE_BODY || document.messages().len() > MANY_MESSAGES;
    let (visit, call) = off_thread_if(is_large, move || (Visit::begin(&call), call)).await;
    let mut visit = visit?;
    let reply = halting_head(next.run(call), &mut visit).await?;
    visit.is_answered = reply.status.is_success();
    let stats = visit.stats.clone();
    Ok(halting_body(reply, visit, stats))
}

/// A call's stay in its session, which ends on drop. As a future, it waits for a cancel.
struct Visit {
    route: Arc<Route>,
    stats: Arc<CallStats>,
    halt: oneshot::Receiver<&'static str>,
    is_answered: bool,
}

impl Visit {
    fn begin(call: &Call) -> Result<Self, Failure> {
        let document = call.request.generation().expect("only generations have sessions");
        let (request, route, stats) = (&call.request, &call.route, call.stats());
        let (names, opening) =
            (Names::of(&request.head.headers), Opening::of(call.endpoint().dialect, document));
        let id_of = |names| SessionId::new(names, document, || opening);
        let (id, names) = match names.within_parent() {
            Some(names) => (id_of(names), names),
            None => (*request.session.get_or_init(|| id_of(names)), names),
        };
        let outline = Outline::new(document, opening, &request.model, names.agent);
        let sessions = &route.state::<State>().sessions;
        let key = SessionKey::new(&route.name, request.credential, id);
        let key = if id.is_named { key } else { sessions.resolve_unnamed_key(key, &outline) };
        let session = sessions.open(key, stats.started, || {
            let name = names.session.map(|name| header_label(name).into());
            let agent =
                request.head.headers.get(header::USER_AGENT).map_or(&[][..], |value| value.as_bytes());
            let client = agent.split(|&byte| byte == b' ').next().unwrap_or(agent);
            Session::new(key, id, name, header_label(client), stats.started)
        });
        let caller = Caller { stats: stats.clone(), is_stream: request.wants_events };
        let Admission { turn, halt, new_loop } = session
            .admit(&outline, caller, route.config.cache.life.0, stats.started)
            .map_err(|reason| cancelled(stats, reason))?;
        stats.set_conversation(turn);
        if let Some(Loop { period, rounds }) = new_loop {
            route.state::<State>().loops_noticed.inc();
            let calls = if period == 1 { "tool call".into() } else { format!("{period} tool calls") };
            tracing::warn!(route = &*route.name, session = %key, "loop: the same {calls}, to the same effect, {rounds} times");
        }
        Ok(Self { route: route.clone(), stats: stats.clone(), halt, is_answered: false })
    }
}

/// Python and browsers send a header's accents as Latin-1.
fn header_label(value: &[u8]) -> String {
    let latin = |_| label(&value.iter().copied().map(char::from).collect::<String>());
    str::from_utf8(value).map_or_else(latin, label)
}

fn cancelled(stats: &CallStats, reason: &str) -> Failure {
    stats.account().is_cancelled = true;
    Session::refusal(reason)
}

impl Future for Visit {
    type Output = Failure;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Failure> {
        let reason = ready!(self.halt.poll_unpin(cx)).expect("the sender is kept until the visit ends");
        Poll::Ready(cancelled(&self.stats, reason))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        // Or the sender's end would wake this task for nothing.
        self.halt.close();
        let Some(turn) = Turn::of(&self.stats) else { return };
        let ending = {
            let account = self.stats.account();
            Ending { is_answered: self.is_answered, usage: account.usage, last_usage: account.last_usage }
        };
        let metrics = &self.route.metrics;
        let provider_caches = || metrics.tokens().uses_cache();
        if let Some(broken) = turn.end(ending, provider_caches, Instant::now()) {
            self.route.state::<State>().cache_breaks[broken.cause as usize].inc();
            tracing::info!(
                route = &*self.route.name,
                session = %turn.session_id(),
                tokens = broken.tokens,
                "cache break at turn {}: {}",
                broken.turn,
                broken.detail,
            );
        }
    }
}
