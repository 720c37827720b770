//! Runs one call through the far end's stack, whatever the link does, and writes its answer down.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Method, StatusCode, header};
use http_body_util::{BodyExt, Either, Full};

use super::Shared;
use super::entry::Entry;
use crate::attempt::{self, Allowance, Delegation};
use crate::call::{Body, Flow, Head, Inbound};
use crate::client::respond::failure_response;
use crate::core::setting::Size;
use crate::core::{Attempts, Failure, Received, Usage, now};
use crate::dialect::{Complaint, Dialect, Endpoint, Progress};
use crate::remote::difference::{self, Difference};
use crate::remote::frames::Writer;
use crate::remote::notes::{self, Loss, Note, Tally};
use crate::remote::protocol::{self, Terms};
use crate::route::Snapshot;

/// What a near end has asked for.
pub struct Order {
    pub peer: u128,
    pub call: u64,
    pub terms: Terms,
    pub method: Method,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
}

struct Job<'a> {
    shared: &'a Shared,
    entry: &'a Entry,
    snapshot: Arc<Snapshot>,
    writer: Writer,
    /// Once the call has begun: its head without the headers, and what it was granted.
    granted: Option<(Head, Attempts)>,
    has_answered: bool,
}

/// Why a call has no whole answer.
enum Stop {
    Failed(Failure),
    BaseLost,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub async fn run(shared: &Shared, entry: &Entry, order: Order) {
    let (snapshot, dialect) =
        ((shared.snapshot)(), Endpoint::of(&order.method, &order.path, &order.headers).dialect);
    let mut job =
        Job { shared, entry, snapshot, writer: Writer::default(), granted: None, has_answered: false };
    let last = match job.answer(order).await {
        Ok(()) => Note::End { failure: None, tally: job.last_tally() },
        Err(Stop::BaseLost) => Note::BaseLost,
        Err(Stop::Failed(failure)) => {
            let route = job.granted.as_ref().map(|(head, _)| &*head.route.name);
            tracing::warn!(route, reason = failure.cause.name(), "failed: {}", failure.message);
            Note::End { failure: Some(Box::new(job.loss(failure, dialect).await)), tally: job.last_tally() }
        }
    };
    let mut frames = job.writer.note(&last);
    let last = frames.pop().expect("a note has a frame");
    for frame in frames {
        entry.write(frame).await;
    }
    entry.finish(last);
}

impl Job<'_> {
    async fn answer(&mut self, order: Order) -> Result<(), Stop> {
        let Order { peer, call, terms, method, path, query, mut headers } = order;
        let route = self.snapshot.route(&terms.route).filter(|route| route.config.mcp_name().is_none());
        // A key that is meant for a gateway must not go to the provider that the route is named after.
        let route = route.filter(|route| !terms.is_redirected || protocol::is_redirected(route));
        let route = route.ok_or_else(|| no_route(&terms.route))?.clone();
        let body = self.body(peer, call).await?;
        self.entry.make_room(&self.snapshot.memory).await?;
        if terms.has_length {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let head = Head::new(self.snapshot.clone(), route, method, path, query, headers);
        self.grant(&head, &terms);
        let reply = self.shared.stack.run(Inbound { head, body: Either::Right(Full::new(body)) }).await?;

        let declared = || reply.headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let (len, mut flow): (_, Flow) = match reply.body {
            Body::Whole(bytes) => {
                (Some(bytes.len() as u64), Box::pin(futures_util::stream::iter([Ok(bytes)])))
            }
            Body::Stream(flow) => (None, flow),
            Body::Opaque(flow) => (declared(), flow),
        };
        self.has_answered = true;
        let head = notes::Head::new(reply.status, &reply.headers);
        for frame in self.writer.note(&Note::Head { head, len, tally: self.tally() }) {
            self.entry.write(frame).await;
        }
        while let Some(chunk) = flow.next().await {
            for frame in self.writer.data(&chunk?) {
                self.entry.write(frame).await;
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    /// Waits for the upload, and rebuilds the client's exact bytes.
    async fn body(&self, peer: u128, call: u64) -> Result<Bytes, Stop> {
        let (limit, budget, upload_len) =
            (self.snapshot.general.max_body, &self.snapshot.memory, self.entry.upload_len());
        if upload_len > difference::longest_upload(limit.0) {
            return Err(too_large(limit).into());
        }
        let mut room = budget.room();
        room.grow_to(upload_len).await?;
        let upload = Difference::parse(self.entry.upload().await).ok_or(Stop::BaseLost)?;
        if upload.len > limit.0 {
            return Err(too_large(limit).into());
        }
        room.grow_to(upload_len.saturating_add(upload.len)).await?;
        let base = upload.base.map_or(Some(Bytes::new()), |base| self.shared.peers.lock().base(peer, base));
        let base = base.ok_or(Stop::BaseLost)?;
        let body: Bytes =
            difference::run(upload.len, move || upload.apply(&base)).await.ok_or(Stop::BaseLost)?.into();
        room.shrink_to(0);
        if room.try_hold(body.len()) {
            self.shared.peers.lock().keep_base(
                peer,
                call,
                room.attach(body.clone()),
                difference::base_capacity(budget),
                now(),
            );
        }
        Ok(body)
    }

    /// The call may spend what both ends allow.
    fn grant(&mut self, head: &Head, terms: &Terms) {
        let (own, own_wait) = attempt::left(head);
        let (attempts, wait_ms) =
            terms.handoff.map_or((terms.attempts, terms.wait_ms), |it| (it.attempts, it.wait_ms));
        let granted = Attempts {
            all: attempts.all.min(own.all).max(1),
            billed: attempts.billed.min(own.billed).max(1),
        };
        let wait = own_wait.min(Duration::from_millis(wait_ms));
        let max_attempts = terms.handoff.map_or(0, |it| it.max_attempts.min(own.all)).max(granted.all);
        attempt::grant(head, Allowance::new(max_attempts, granted.billed, wait));
        attempt::spend(head, Attempts { all: max_attempts - granted.all, billed: 0 });
        let alternatives = terms.handoff.map(|it| it.alternatives).unwrap_or_default();
        let connections = Arc::downgrade(&self.entry.connections);
        attempt::set_delegation(head, Delegation { alternatives, connections });
        let bare = Head::new(
            head.snapshot.clone(),
            head.route.clone(),
            Method::GET,
            String::new(),
            None,
            HeaderMap::new(),
        );
        self.granted = Some((Head { stats: head.stats.clone(), ..bare }, granted));
    }

    fn tally(&self) -> Tally {
        let Some((head, granted)) = &self.granted else { return Tally::default() };
        let spent = granted.less(attempt::left(head).0);
        let account = head.stats.account();
        Tally { attempts: account.attempts, failures: account.failures, spent, hidden: Usage::default() }
    }

    fn last_tally(&self) -> Tally {
        let Some((head, _)) = &self.granted else { return Tally::default() };
        let (usage, last) = {
            let account = head.stats.account();
            (account.usage, account.last_usage)
        };
        let tally = self.tally();
        let hidden = match (self.has_answered, tally.attempts) {
            (false, _) => usage,
            (true, ..=1) => Usage::default(),
            (true, _) => Usage {
                input: usage.input.saturating_sub(last.input),
                cached: usage.cached.saturating_sub(last.cached),
                cache_write: usage.cache_write.saturating_sub(last.cache_write),
                output: usage.output.saturating_sub(last.output),
                cost_nanos: usage.cost_nanos.saturating_sub(last.cost_nanos),
                ..usage
            },
        };
        Tally { hidden, ..tally }
    }

    /// Our own errors are put into words here, since only this end knows their codes.
    async fn loss(&self, mut failure: Failure, dialect: Dialect) -> Loss {
        if self.has_answered && failure.event.is_none() {
            let event = dialect.error_event(&Complaint::of(&failure), &Progress::default());
            failure.event = Some(Box::new(event.into()));
        }
        let request_head = self.granted.as_ref().map(|(head, _)| head);
        if let Some(handoff) = request_head.and_then(attempt::take_handoff) {
            failure = Failure { event: failure.event, ..handoff };
        }
        let wait_left = request_head.map_or(Duration::ZERO, |head| attempt::left(head).1);
        let (head, body) = failure_response(failure.clone(), dialect).into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        Loss::new(&failure, &Received { status: head.status, headers: head.headers, body }, wait_left)
    }
}

fn no_route(name: &str) -> Failure {
    let message = format!(
        "the far end has no route {name:.64?} like this one; give both ends a route of one name with its `url`"
    );
    Failure::refusal(StatusCode::NOT_FOUND, "unknown_route", message)
}

fn too_large(limit: Size) -> Failure {
    let message = format!("the request's body is larger than the far end's max_body ({limit})");
    Failure::refusal(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}
