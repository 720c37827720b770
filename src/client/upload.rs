//! Reads a request's body, and undoes its compression, within `max_body` and `max_memory`.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::Sleep;

use crate::core::setting::Size;
use crate::core::{Failure, spawn};
use crate::memory::{Budget, Measured, Room};
use crate::wire::coding;

/// How long the rest of a refused upload is read, so that its client gets to read the refusal.
const LINGER: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// An upload that will end within so many checks keeps the room that it was promised.
const CHECKS_TO_END: usize = 5;
/// An upload is a hog if, for `SLOW_CHECKS` in a row, it holds more than a minute's worth of its own pace.
const CHECKS_IN_A_MINUTE: usize = 300;
const SLOW_CHECKS: u32 = 5;
/// Copying this much takes about a millisecond.
const SMALL_BODY: usize = 2 << 20;

/// A request's body, on its way to the stack or to one of our endpoints.
pub trait Upload: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static> Upload for B {}

/// The bytes count against `budget` until they are dropped.
pub async fn read(
    mut body: impl Upload,
    headers: &HeaderMap,
    limit: Size,
    budget: &Budget,
) -> Result<Bytes, Failure> {
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut reading = Reading { budget, room: budget.room(), expected, bytes: Vec::new(), pace: None };
    // Room for the whole is taken first, or many large uploads could each get half way and all be refused.
    if let Err(refusal) = reading.make_room(expected, limit).await {
        return Err(discarding(body, headers, refusal));
    }
    loop {
        let chunk = match poll_fn(|cx| reading.poll_chunk(&mut body, cx)).await {
            Ok(None) => return Ok(reading.room.attach(reading.bytes)),
            Ok(Some(chunk)) => {
                reading.make_room(reading.bytes.len() + chunk.len(), limit).await.map(|()| chunk)
            }
            Err(refusal) => Err(refusal),
        };
        match chunk {
            Ok(chunk) if reading.bytes.is_empty() && chunk.len() == expected && expected > 0 => {
                return Ok(reading.room.attach(chunk));
            }
            Ok(chunk) => reading.push(&chunk, limit),
            // A client that asked whether to send has been told to by now.
            Err(refusal) => return Err(discarding(body, &HeaderMap::new(), refusal)),
        }
    }
}

struct Reading<'a> {
    budget: &'a Budget,
    room: Room,
    /// The declared length, or 0.
    expected: usize,
    bytes: Vec<u8>,
    /// Made when the body first keeps us waiting.
    pace: Option<Pace>,
}

struct Pace {
    timer: Pin<Box<Sleep>>,
    checked_len: usize,
    slow_checks: u32,
}

impl Reading<'_> {
    async fn make_room(&mut self, len: usize, limit: Size) -> Result<(), Failure> {
        if len > limit.0.min(self.budget.limit().0) {
            return Err(too_large(limit, self.budget));
        }
        self.room.grow_to(len).await
    }

    fn poll_chunk(
        &mut self,
        body: &mut impl Upload,
        cx: &mut Context,
    ) -> Poll<Result<Option<Bytes>, Failure>> {
        let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else { return self.poll_hogging(cx).map(Err) };
        let broken =
            |_| Failure::refusal(StatusCode::BAD_REQUEST, "incomplete_body", "the request's body broke off");
        Poll::Ready(Ok(frame.transpose().map_err(broken)?.map(|frame| frame.into_data().unwrap_or_default())))
    }

    /// An upload may be as slow as it likes until others wait for room. It then keeps only the room that it has
    /// filled, and is refused if it has all but stopped.
    fn poll_hogging(&mut self, cx: &mut Context) -> Poll<Failure> {
        let len = self.bytes.len();
        let pace = self.pace.get_or_insert_with(|| Pace {
            timer: Box::pin(tokio::time::sleep(CHECK_EVERY)),
            checked_len: len,
            slow_checks: 0,
        });
        loop {
            ready!(pace.timer.as_mut().poll(cx));
            pace.timer.as_mut().reset(tokio::time::Instant::now() + CHECK_EVERY);
            let gained = len - std::mem::replace(&mut pace.checked_len, len);
            let is_slow = gained.saturating_mul(CHECKS_IN_A_MINUTE) < len;
            pace.slow_checks = if is_slow { pace.slow_checks + 1 } else { 0 };
            if !self.budget.is_short() {
                continue;
            } else if pace.slow_checks >= SLOW_CHECKS {
                let message =
                    "the request's body has all but stopped coming, and others need its share of max_memory";
                return Poll::Ready(Failure::refusal(StatusCode::REQUEST_TIMEOUT, "slow_upload", message));
            } else if len + gained * CHECKS_TO_END < self.expected {
                self.room.shrink_to(len);
            }
        }
    }

    /// Capacity costs no memory until it is written to, and moving a large buffer would stall the worker.
    fn push(&mut self, chunk: &[u8], limit: Size) {
        let is_large = self.bytes.len() > SMALL_BODY && self.expected == 0;
        let capacity = if is_large { limit.0.min(self.budget.limit().0) } else { self.expected };
        // If the system refuses so much, the buffer grows step by step.
        let _ = self.bytes.try_reserve_exact(capacity.saturating_sub(self.bytes.len()));
        self.bytes.extend_from_slice(chunk);
    }
}

/// The body in plain form. `None` for a coding that we do not know: the provider may know it.
pub async fn decode(
    headers: &HeaderMap,
    body: &Bytes,
    limit: Size,
    budget: &Budget,
) -> Result<Option<Bytes>, Failure> {
    let coding = match coding::Coding::of(headers) {
        Ok(None) => return Ok(Some(body.clone())),
        Ok(Some(coding)) if coding.may_read(body) => coding,
        _ => return Ok(None),
    };
    let mut room = budget.room();
    let most = limit.0.min(budget.limit().0.saturating_sub(body.len()));
    let refusal = |error: io::Error| match error.kind() {
        ErrorKind::FileTooLarge => too_large(limit, budget),
        _ => {
            let message = format!("the request's body is damaged, or not in its Content-Encoding: {error}");
            Failure::refusal(StatusCode::BAD_REQUEST, "invalid_encoding", message)
        }
    };
    let measured = Measured::new(coding, body, most, &mut room).await.map_err(refusal)?;
    room.grow_to(measured.len).await?;
    measured.expand(room).await.map(Some).map_err(refusal)
}

fn too_large(limit: Size, budget: &Budget) -> Failure {
    let (name, limit) =
        if limit.0 < budget.limit().0 { ("max_body", limit) } else { ("max_memory", budget.limit()) };
    let message = format!("the request's body is larger than {name} ({limit})");
    Failure::refusal(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}

/// Closing on unread bytes resets the connection, and the client would lose the refusal with it.
pub fn discarding(mut body: impl Upload, headers: &HeaderMap, refusal: Failure) -> Failure {
    if !body.is_end_stream() && !headers.contains_key(header::EXPECT) {
        spawn(tokio::time::timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    refusal
}
