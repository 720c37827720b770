//! Keeps a streaming client waiting while something is being done for it.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::Settings;
use super::patience::{declared_timeout, has_hidden_timeout};
use crate::attempt;
use crate::call::{Body, Call, Flow, Next, Outcome, Reply};
use crate::core::{Alarm, Cause, Failure, now};

const LONGEST_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// In a stream that the provider is writing, the client may expect bytes every few seconds.
const INTERVAL_IN_STREAM: Duration = Duration::from_secs(1);
const MAX_CONVERTED: usize = 64 << 20;

/// The keep-alives of one client.
pub struct Beat {
    bytes: &'static [u8],
    interval: Duration,
    /// When the client last got bytes.
    sent_at: Instant,
    /// When it was last decided whether to send some.
    judged_at: Instant,
    alarm: Alarm,
}

impl Beat {
    pub fn in_stream(call: &Call, now: Instant) -> Self {
        Self::new(call, patience(call).min(INTERVAL_IN_STREAM), now)
    }

    fn new(call: &Call, interval: Duration, now: Instant) -> Self {
        Self {
            bytes: call.endpoint().dialect.keep_alive(&call.request.head.headers),
            interval: interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
            sent_at: now,
            judged_at: now,
            alarm: Alarm::default(),
        }
    }

    pub fn note_sent(&mut self, at: Instant) {
        (self.sent_at, self.judged_at) = (at, at);
    }

    /// The next keep-alive that `is_earned`, which is told when the client last got bytes.
    pub fn poll(&mut self, cx: &mut Context, is_earned: impl Fn(Instant) -> bool) -> Poll<Bytes> {
        loop {
            ready!(self.alarm.poll_at(self.judged_at + self.interval, cx));
            self.judged_at = now();
            if is_earned(self.sent_at) {
                self.sent_at = self.judged_at;
                return Poll::Ready(Bytes::from_static(self.bytes));
            }
        }
    }
}

/// A keep-alive stands for bytes that we kept back, or covers a wait that we will end. One that only prolonged a
/// silent attempt would keep the client from trying again, so its own timeout is then left to run.
pub fn is_earned(call: &Call, since: Instant) -> bool {
    let wait = call.stats().pulse.wait();
    // A remote server may be doing any of this, if it is allowed another attempt.
    call.route.config.is_relayed && (wait.is_held_afar || attempt::may_race(call))
        || wait.heard_at > Some(since)
        || !wait.is_stuck && (wait.attempt.is_none() || attempt::may_race(call))
}

/// An SDK that would time out sooner must not do so on a stream that it would otherwise be reading.
fn patience(call: &Call) -> Duration {
    let after = call.route.settings::<Settings>().keepalive_after.0;
    let declared = declared_timeout(&call.request).filter(|timeout| !timeout.is_zero());
    declared.map_or(after, |timeout| after.min(timeout * 3 / 4))
}

pub async fn keep_alive(call: Call, next: Next) -> Outcome {
    let (started, after) = (now(), call.route.settings::<Settings>().keepalive_after.0);
    let mut work = next.run(call.clone());
    let patience = patience(&call);
    if let Ok(outcome) = tokio::time::timeout_at((started + patience).into(), &mut work).await {
        return outcome;
    }
    let may_commit = |since| {
        let pulse = &call.stats().pulse;
        let wait = pulse.wait();
        let awaits_head = wait.attempt.is_some_and(|attempt| !attempt.has_head);
        (pulse.streams_opened() > 0 || now() >= started + after)
            && !wait.is_client_away
            && !(awaits_head && has_hidden_timeout(&call.request))
            && is_earned(&call, since)
    };
    let mut check = Beat::new(&call, (patience / 8).min(INTERVAL_IN_STREAM), started);
    match select(work, std::future::poll_fn(|cx| check.poll(cx, may_commit))).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((first, work)) => {
            Ok(commit(call.clone(), first, work, Beat::new(&call, patience, now())))
        }
    }
}

/// Gives up the chance of a real status: from here on, a failure is an error event.
fn commit(call: Call, first: Bytes, work: BoxFuture<'static, Outcome>, mut beat: Beat) -> Reply {
    let asked = call.clone();
    let mut waiting = Some((call, Box::pin(async move { as_flow(work.await?, &asked).await })));
    let mut flow: Flow = Box::pin(stream::empty());
    let rest = stream::poll_fn(move |cx| {
        if let Some((call, work)) = &mut waiting {
            let Poll::Ready(outcome) = work.as_mut().poll(cx) else {
                return beat.poll(cx, |since| is_earned(call, since)).map(|bytes| Some(Ok(bytes)));
            };
            flow = outcome.unwrap_or_else(|failure| stream::iter([Err(failure)]).boxed());
            waiting = None;
        }
        flow.as_mut().poll_next(cx)
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Reply {
        status: StatusCode::OK,
        headers: HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value)))),
        body: Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed()),
    }
}

async fn as_flow(Reply { status, headers, body }: Reply, call: &Call) -> Result<Flow, Failure> {
    let events = match body {
        Body::Stream(flow) => return Ok(flow),
        Body::Whole(answer) if status == StatusCode::OK => call
            .request
            .plain(&headers, &answer, MAX_CONVERTED)
            .await
            .ok()
            .and_then(|answer| call.endpoint().dialect.as_events(&answer)),
        Body::Whole(_) | Body::Opaque(_) => None,
    };
    let no_stream =
        || Failure::new(Cause::Garbage, format!("the provider answered {} with no stream", status.as_u16()));
    let events = events.ok_or_else(no_stream)?;
    call.stats().account().is_whole = true;
    Ok(stream::iter([Ok(events.into())]).boxed())
}
