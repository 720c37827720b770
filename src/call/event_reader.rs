//! Decodes a response and cuts it into runs of whole events, so that a cut never leaves a client with half of one.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, header};

use crate::core::setting::Size;
use crate::core::{Cause, Failure};
use crate::upstream::Download;
use crate::wire::coding::Decoder;
use crate::wire::headers;
use crate::wire::json::Json;
use crate::wire::sse::{self, Framer};

pub struct EventReader {
    /// `None` once the body is over.
    download: Option<Download>,
    /// What broke the body, kept until the last whole event has been given out.
    failure: Option<Box<Failure>>,
    decoder: Option<Decoder>,
    framer: Framer,
    rest: Bytes,
    max_event: Size,
}

impl EventReader {
    /// Takes out of `headers` what is no longer true of a stream that is decoded, and may be added to.
    /// Here and later, a stream that cannot be decoded or has too large an event is `Cause::Garbage`.
    pub fn new(download: Download, headers: &mut HeaderMap, max_event: Size) -> Result<Self, Failure> {
        let decoder = Decoder::for_headers(headers, max_event.0).map_err(|_| unreadable(max_event))?;
        headers::remove_where(headers, |name| {
            name == header::CONTENT_LENGTH || name == header::CONTENT_ENCODING
        });
        Ok(Self {
            download: Some(download),
            failure: None,
            decoder,
            framer: Framer::default(),
            rest: Bytes::new(),
            max_event,
        })
    }

    /// The events that the next read completes, which may be none. `None` at a clean end.
    #[inline]
    pub fn poll_run(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, Failure>>> {
        let Some(download) = &mut self.download else {
            return Poll::Ready(self.failure.take().map(|failure| Err(*failure)));
        };
        Poll::Ready(Some(match ready!(download.poll_chunk(cx)) {
            Some(Ok(chunk)) => self.frame(chunk),
            end => {
                (self.download, self.failure) = (None, end.and_then(Result::err).map(Box::new));
                Ok(self.last_event())
            }
        }))
    }

    /// Whether the body has broken off, and the run just given out is an event that lacked its blank line.
    pub fn is_broken(&self) -> bool {
        self.failure.is_some()
    }

    /// What followed the last whole event, once the body is over.
    pub fn take_rest(&mut self) -> Bytes {
        std::mem::take(&mut self.rest)
    }

    /// Whether an event of ours needs a line break before it, since this server leaves out blank lines.
    pub fn is_by_line(&self) -> bool {
        self.framer.is_by_line()
    }

    #[inline]
    fn frame(&mut self, chunk: Bytes) -> Result<Bytes, Failure> {
        let plain = match &mut self.decoder {
            Some(decoder) => decoder.push(&chunk).map_err(|_| unreadable(self.max_event))?,
            None => chunk,
        };
        let run = self.framer.push(plain);
        if self.framer.partial_len() > self.max_event.0 { Err(unreadable(self.max_event)) } else { Ok(run) }
    }

    /// Parsers drop a last event that lacks its blank line, so one that is whole is given it.
    fn last_event(&mut self) -> Bytes {
        let rest = self.framer.take_partial();
        let last = sse::events(&rest).last().unwrap_or_default();
        if Json::parse(if last.data.is_empty() { last.raw } else { &last.data }).is_err() {
            self.rest = rest;
            return Bytes::new();
        }
        [&rest[..], if rest.ends_with(b"\n") { b"\n" } else { b"\n\n" }].concat().into()
    }
}

fn unreadable(max_event: Size) -> Failure {
    Failure::new(Cause::Garbage, format!("the stream cannot be decoded, or has an event over {max_event}"))
}
