//! A response's body, as it comes from the provider.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http_body::Body;
use hyper::body::Incoming;

use super::shelf::Loan;
use super::{failure, http2};
use crate::core::{Cause, Failure};

pub struct Download {
    source: Source,
    /// Read already, and still to be given out.
    unread: Bytes,
    slot: Option<ConcurrencySlot>,
}

/// Counts a request against the provider's concurrency limit until its last clone is dropped.
pub type ConcurrencySlot = std::sync::Arc<dyn Send + Sync>;

enum Source {
    /// The body is dropped before the loan, whose connection is kept only if that leaves it idle.
    Http1(Incoming, Loan),
    Http2(Box<http2::Body>),
    /// With the bytes still to come, if that is known.
    Stream(BoxStream<'static, Result<Bytes, Failure>>, Option<u64>),
}

impl Download {
    pub(super) fn http1(body: Incoming, loan: Loan) -> Self {
        Self { source: Source::Http1(body, loan), unread: Bytes::new(), slot: None }
    }

    pub(super) fn http2(body: Box<http2::Body>) -> Self {
        Self { source: Source::Http2(body), unread: Bytes::new(), slot: None }
    }

    /// A body that does not come straight from a connection.
    pub fn from_stream(chunks: BoxStream<'static, Result<Bytes, Failure>>) -> Self {
        Self { source: Source::Stream(chunks, None), unread: Bytes::new(), slot: None }
    }

    /// Keeps `slot` occupied for as long as the body is being read.
    pub fn set_slot(&mut self, slot: Option<ConcurrencySlot>) {
        self.slot = slot;
    }

    /// Gives a body that was made [from a stream](Self::from_stream) its length.
    pub fn with_len(mut self, len: Option<u64>) -> Self {
        if let Source::Stream(_, remaining) = &mut self.source {
            *remaining = len;
        }
        self
    }

    pub fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, Failure>>> {
        if !self.unread.is_empty() {
            return Poll::Ready(Some(Ok(std::mem::take(&mut self.unread))));
        }
        loop {
            let chunk = match &mut self.source {
                Source::Http1(body, loan) => {
                    ready!(loan.connection().drive(cx, |cx| Pin::new(&mut *body).poll_frame(cx)))
                        .map(|frame| Ok(frame.map_err(cut)?.into_data().unwrap_or_default()))
                }
                Source::Http2(body) => ready!(body.poll_chunk(cx)).map(|chunk| chunk.map_err(cut)),
                Source::Stream(chunks, remaining) => ready!(chunks.as_mut().poll_next(cx)).inspect(|chunk| {
                    let len = chunk.as_ref().map_or(0, Bytes::len) as u64;
                    *remaining = remaining.map(|rest| rest.saturating_sub(len));
                }),
            };
            if !matches!(&chunk, Some(Ok(chunk)) if chunk.is_empty()) {
                return Poll::Ready(chunk);
            }
        }
    }

    pub async fn chunk(&mut self) -> Option<Result<Bytes, Failure>> {
        std::future::poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// The next chunk, left in place; empty at the end.
    pub async fn peek(&mut self) -> Result<&[u8], Failure> {
        self.unread = self.chunk().await.transpose()?.unwrap_or_default();
        Ok(&self.unread)
    }

    /// Gives back all that has been read, to be read again.
    pub fn put_back(&mut self, beginning: Bytes) {
        self.unread = beginning;
    }

    pub fn known_len(&self) -> Option<u64> {
        let rest = match &self.source {
            Source::Http1(body, _) => body.size_hint().exact(),
            Source::Http2(body) => body.remaining,
            Source::Stream(_, remaining) => *remaining,
        };
        rest.map(|rest| rest + self.unread.len() as u64)
    }
}

fn cut(error: impl std::error::Error + 'static) -> Failure {
    failure(Cause::Cut, "the connection broke during the response", &error)
}
