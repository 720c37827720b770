//! Splits a byte stream into whole server-sent events, keeping their bytes.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use super::json::Json;

/// A longer first event is not searched again, at each read, for a second one that follows without a blank line.
const LONGEST_SEARCHED: usize = 256 << 10;

/// Keeps back the unfinished event at the end of each read.
#[derive(Default)]
pub struct Framer {
    partial: BytesMut,
    /// The server has been seen to leave out the blank line between events.
    is_by_line: bool,
}

impl Framer {
    /// Returns every event that `chunk` completes, as one run of bytes.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let len = chunk.len();
        let run = self.push_until_blank_line(chunk);
        if self.partial.is_empty() {
            return run;
        }
        let new = self.partial.len().saturating_sub(len);
        let mut line_ends =
            memchr::memrchr_iter(b'\n', &self.partial[new..]).map(|at| new + at + 1).peekable();
        self.is_by_line = self.is_by_line
            || line_ends.peek().is_some_and(|&end| {
                end <= LONGEST_SEARCHED && first_event(&self.partial).raw.len() < self.partial.len()
            });
        let ends_event = |end: &usize| matches!(self.partial[..*end].trim_ascii_end(), [.., b'}' | b']']);
        match self.is_by_line.then(|| line_ends.find(ends_event)).flatten() {
            Some(end) => [run, self.partial.split_to(end).freeze()].concat().into(),
            None => run,
        }
    }

    /// Whether the events passed on may lack their blank line.
    pub fn is_by_line(&self) -> bool {
        self.is_by_line
    }

    #[inline]
    fn push_until_blank_line(&mut self, mut chunk: Bytes) -> Bytes {
        if self.partial.is_empty() {
            let whole = last_boundary(&chunk, 0);
            self.partial.extend_from_slice(&chunk[whole..]);
            chunk.truncate(whole);
            return chunk;
        }
        let searched = self.partial.len();
        self.partial.extend_from_slice(&chunk);
        self.partial.split_to(last_boundary(&self.partial, searched)).freeze()
    }

    pub fn partial_len(&self) -> usize {
        self.partial.len()
    }

    /// What was left when the stream ended.
    pub fn take_partial(&mut self) -> Bytes {
        std::mem::take(&mut self.partial).freeze()
    }
}

/// The end of the last blank line that ends after `from`, or 0.
fn last_boundary(text: &[u8], from: usize) -> usize {
    let is_boundary = |&end: &usize| {
        matches!(text[..end], [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] | [.., b'\r', b'\r'])
    };
    Some(text.len())
        .filter(is_boundary)
        .or_else(|| {
            memchr::memrchr2_iter(b'\n', b'\r', &text[from..]).map(|at| from + at + 1).find(is_boundary)
        })
        .unwrap_or(0)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    /// The event as it came, blank line included.
    pub raw: &'a [u8],
    pub name: &'a [u8],
    /// Borrowed from `raw` unless it spans several lines.
    pub data: Cow<'a, [u8]>,
    pub id: Option<&'a [u8]>,
    pub retry: Option<&'a [u8]>,
}

/// The events in a run that [`Framer::push`] returned. Their `raw` parts add up to the run.
pub fn events(mut run: &[u8]) -> impl Iterator<Item = Event<'_>> {
    std::iter::from_fn(move || {
        let event = (!run.is_empty()).then(|| first_event(run))?;
        run = &run[event.raw.len()..];
        Some(event)
    })
}

#[inline]
pub fn first_event(run: &[u8]) -> Event<'_> {
    let mut event = Event::default();
    let mut has_data = false;
    let mut rest = run.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(run);
    loop {
        let line_len = match rest {
            [] | [b'\n' | b'\r', ..] => 0,
            _ => memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()),
        };
        let (line, after) = rest.split_at(line_len);
        if has_data && !line.is_empty() && begins_another(&event, line) {
            break;
        }
        rest = match after {
            [b'\r', b'\n', next @ ..] | [_, next @ ..] => next,
            [] => after,
        };
        if line.is_empty() {
            break;
        } else if let Some(data) = field(line, b"data:") {
            if std::mem::replace(&mut has_data, true) {
                event.data.to_mut().push(b'\n');
                event.data.to_mut().extend_from_slice(data);
            } else {
                event.data = Cow::Borrowed(data);
            }
        } else if let Some(name) = field(line, b"event:") {
            event.name = name;
        } else {
            event.id = field(line, b"id:").or(event.id);
            event.retry = field(line, b"retry:").or(event.retry);
        }
    }
    event.raw = &run[..run.len() - rest.len()];
    event
}

/// Some servers put no blank line between events. Data that is whole already is not the first line of more.
#[cold]
fn begins_another(event: &Event, line: &[u8]) -> bool {
    let Cow::Borrowed(data) = event.data else { return false };
    let is_repeated = line.starts_with(b"data:") || line.starts_with(b"event:") && !event.name.is_empty();
    is_repeated && (data == b"[DONE]" || Json::parse(data).is_ok_and(Json::is_object))
}

#[inline(always)]
fn field<'a>(line: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    line.strip_prefix(prefix).map(|value| value.strip_prefix(b" ").unwrap_or(value))
}

/// Returns true if `text` begins with a field or a comment, or with as much of one as there is.
pub fn begins_with_field(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text).trim_ascii_start();
    let fields: [&[u8]; 6] = [b"data:", b"event:", b"id:", b"retry:", b"error:", b":"];
    !text.is_empty() && fields.iter().any(|field| text.starts_with(field) || field.starts_with(text))
}

/// Writes an event; `name` may be empty.
pub fn encode(name: &[u8], data: &[u8]) -> Vec<u8> {
    let mut event = if name.is_empty() { Vec::new() } else { [b"event: ", name, b"\n"].concat() };
    for line in data.split(|&byte| byte == b'\n') {
        event.extend([b"data: ", line, b"\n"].concat());
    }
    event.push(b'\n');
    event
}
