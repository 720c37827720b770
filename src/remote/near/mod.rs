//! The near end: the service that hands a call to the far end in place of the provider.

mod check;
mod connection;
mod counters;
mod exchange;
mod ledger;
mod link;

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use http::header::{self, HeaderValue};

pub use check::{check, way};
pub use counters::{Counters, Summary, summary};
pub use link::Link;

use self::exchange::{Exchange, Parcel, Patience, unreadable};
use self::ledger::Owner;
use super::frames::Frame;
use super::notes::{Loss, Note, Tally, millis};
use super::protocol::{self, HandoffTerms, Terms};
use crate::attempt::{self, Alternatives};
use crate::call::{Below, Call, Hold, Outcome, Reply, Request};
use crate::core::{Attempts, Blame, Cause, Failure, Received, Usage};
use crate::dialect::prefill::Prefill;
use crate::provider::failure_from_response;
use crate::route::{Route, Snapshot};
use crate::stream::{declared_timeout, hold};
use crate::upstream::Download;
use crate::wire::headers;

/// A shorter outage adds no keep-alive to a stream, unless its client has declared a timeout close to this.
const QUIET_OUTAGE: Duration = Duration::from_secs(10);

pub fn is_relayed(call: &Call) -> bool {
    call.route.config.is_relayed
}

fn link_of(route: &Route) -> Option<&Arc<Link>> {
    route.settings::<Option<Arc<Link>>>().as_ref()
}

/// The provider below is never asked.
pub async fn relay(call: Call, _provider: Below<Download>) -> Outcome<Download> {
    let link = link_of(&call.route).expect("a relayed route has a link");
    call.stats().count_attempt(&call.route);
    let parcel = parcel(&call).await?;
    let mut exchange = Exchange::new(link, parcel.clone(), true).await?;
    let mut first = exchange.next().await?;
    if first == Frame::Note(Note::BaseLost.into()) {
        exchange.forget_bases();
        exchange = Exchange::new(link, parcel, false).await?;
        first = exchange.next().await?;
    }
    let Frame::Note(note) = first else { return Err(unreadable()) };
    let counted = Tally { attempts: 1, ..Tally::default() };
    let mut answer = Answer { exchange, counted, request: call.request.clone() };
    match *note {
        Note::Head { head, len, tally } => {
            let (status, headers) = head.parts().ok_or_else(unreadable)?;
            attempt::spend(&call.request.head, answer.count(tally, 0));
            let chunks = futures_util::stream::try_unfold(answer, Answer::next_chunk);
            Ok(Reply { status, headers, body: Download::from_stream(Box::pin(chunks)).with_len(len) })
        }
        Note::End { failure: Some(loss), tally } => Err(answer.failure(&loss, tally)),
        Note::End { .. } | Note::BaseLost => Err(unreadable()),
    }
}

async fn parcel(call: &Call) -> Result<Parcel, Failure> {
    let (request, route) = (&*call.request, &call.route);
    let (mut head, mut payload) = crate::send::outgoing(call)?.into_parts();
    let (left, wait_left) = attempt::left(&request.head);
    let prefill = request.generation().map(|it| route.prefill(call.endpoint().dialect, &request.model, it));
    let alternatives = Alternatives {
        can_continue: prefill.is_some_and(|prefill| prefill != Prefill::Off),
        ..attempt::get_alternatives(&request.head)
    };
    let targets = alternatives.fallback_count + 1;
    let has_alternatives = targets > 1 || alternatives.has_spare_key || alternatives.is_address_trusted;
    let retry = &request.head.route.settings::<attempt::Settings>().retry;
    let longest_stay = route.settings::<attempt::Settings>().backoff.max.0;
    let terms = Terms {
        route: route.name.to_string(),
        is_redirected: protocol::is_redirected(route),
        method: head.method.to_string(),
        has_length: head.headers.remove(header::CONTENT_LENGTH).is_some(),
        attempts: Attempts { all: left.all.div_ceil(targets), billed: left.billed.div_ceil(targets) },
        wait_ms: millis(if targets > 1 { wait_left.min(longest_stay) } else { wait_left }),
        handoff: has_alternatives.then(|| HandoffTerms {
            max_attempts: retry.max_attempts,
            attempts: left,
            wait_ms: millis(wait_left),
            alternatives,
        }),
    };
    headers::strip_hop_by_hop(&mut head.headers);
    head.headers.insert(&protocol::TERMS, protocol::header(&terms));
    if let Some(session) = request.head.headers.get("x-steadfast-session") {
        head.headers.insert("x-steadfast-session", session.clone());
    }
    // The far end can hide a provider's cut only in what it holds itself.
    let hold = hold::chosen(call);
    if hold != Hold::Auto {
        head.headers.insert(&headers::HOLD, HeaderValue::from_static(hold.name()));
    }
    let declared = declared_timeout(request).filter(|timeout| !timeout.is_zero());
    let budget = request.head.snapshot.memory.clone();
    let body = if call.edits.is_empty() {
        request.body.clone()
    } else {
        let mut room = budget.room();
        room.grow_to(payload.remaining()).await?;
        room.attach(payload.copy_to_bytes(payload.remaining()))
    };
    Ok(Parcel {
        route: route.clone(),
        stats: call.stats().clone(),
        target: head.uri,
        headers: head.headers,
        body,
        owner: Owner {
            credential: request.credential,
            session: request.session().map(|session| session.digest),
        },
        budget,
        patience: Patience {
            wait_left,
            quiet: declared.map_or(QUIET_OUTAGE, |timeout| QUIET_OUTAGE.min(timeout / 8)),
            has_other_way: targets > 1 && has_other_way(call),
            is_repeatable: request.is_repeatable,
        },
    })
}

fn has_other_way(call: &Call) -> bool {
    let head = &call.request.head;
    let far_end = |route| link_of(route).map(|link| &link.destination.address);
    let mut routes = head.snapshot.fallbacks(&head.route).map(|(route, _)| route).chain([&head.route]);
    routes.any(|route| far_end(route) != far_end(&call.route))
}

/// Reads the far end's answer, and adds what that has cost to the request's own account.
struct Answer {
    exchange: Exchange,
    request: Arc<Request>,
    counted: Tally,
}

impl Answer {
    async fn next_chunk(mut self) -> Result<Option<(bytes::Bytes, Self)>, Failure> {
        let note = match self.exchange.next().await? {
            Frame::Data(data) => {
                self.exchange.route().state::<Counters>().received_plain.inc_by(data.len() as u64);
                return Ok(Some((data, self)));
            }
            Frame::Note(note) => note,
            Frame::Uploaded(_) => return Err(unreadable()),
        };
        match *note {
            Note::End { failure: None, tally } => {
                let spent = self.count(tally, 0);
                attempt::spend(&self.request.head, spent);
                Ok(None)
            }
            Note::End { failure: Some(loss), tally } => Err(self.failure(&loss, tally)),
            Note::Head { .. } | Note::BaseLost => Err(unreadable()),
        }
    }

    /// The planner spends for this failure, and counts it as one.
    fn failure(&mut self, loss: &Loss, tally: Tally) -> Failure {
        let spent = self.count(tally, 1);
        let mut failure = loss.failure(spent).unwrap_or_else(unreadable);
        if let Some(wait_left) = loss.get_wait_left() {
            attempt::spend(&self.request.head, spent);
            attempt::limit_deadline(&self.request.head, wait_left);
        }
        // The far end takes a key of ours for the caller's own, which no other key could stand in for.
        if let Some(response) = failure.response.as_ref().filter(|_| failure.cause == Cause::Rejected)
            && failure_from_response(Received::clone(response), &self.exchange.route().rules()).blame
                == Blame::Key
        {
            failure.blame = Blame::Key;
        }
        failure
    }

    /// Returns how much more of the allowance has been spent.
    fn count(&mut self, tally: Tally, failures_counted_above: u32) -> Attempts {
        let (route, stats) = (self.exchange.route(), self.exchange.stats());
        let before = std::mem::replace(&mut self.counted, tally);
        for _ in before.attempts..tally.attempts.min(u16::MAX.into()) {
            stats.count_attempt(route);
        }
        let failures = tally.failures.saturating_sub(before.failures.saturating_add(failures_counted_above));
        stats.account().failures += failures.min(u16::MAX.into());
        if tally.hidden != Usage::default() {
            stats.count_tokens(route, tally.hidden);
        }
        tally.spent.less(before.spent)
    }
}

/// Before the process ends: gives the links a moment to tell their far ends to drop every call and body.
pub async fn settle(snapshot: &Snapshot) {
    let links: Vec<_> = snapshot.routes.iter().filter_map(|route| link_of(route)).collect();
    for link in links.iter().filter(|link| link.state.borrow().connection.is_some()) {
        link.update(|ledger| {
            ledger.forget_bases(|_| true);
            (ledger.has_news, ledger.is_shutting_down) = (true, true);
        });
    }
    let settled = async {
        while links.iter().any(|link| link.has_unsent_news()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    _ = tokio::time::timeout(Duration::from_secs(2), settled).await;
}
