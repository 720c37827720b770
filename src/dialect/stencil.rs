//! Most of a stream's events differ from the one before only in their words. Such an event is compared with
//! that one rather than read.

use std::borrow::Cow;
use std::ops::Range;

use super::{Dialect, Position, Progress};
use crate::wire::json::{Cursor, Json, Scan};
use crate::wire::quote::string_len;
use crate::wire::sse::Event;

const MAX_EVENT: usize = 2048;

#[derive(Default)]
pub struct Stencil {
    /// A whole event, or empty if none is known.
    event: Vec<u8>,
    holes: Vec<(Range<usize>, Hole)>,
    /// The block of the transcript that its piece goes to.
    block: usize,
    /// Events of content that were read in full since one last fitted.
    misses: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hole {
    /// A string of which the dialects ask only that it is not empty.
    Words,
    /// Words that go into the transcript.
    Piece,
    /// OpenAI pads events with a random string.
    Padding,
    SequenceNumber,
}

impl Stencil {
    /// Reads the events at the start of `run` that fit, all of which are content, and returns their length.
    #[inline]
    pub fn read(&mut self, run: &[u8], progress: &mut Progress) -> usize {
        let mut read = 0;
        while let Some(len) = self.read_one(&run[read..], progress) {
            read += len;
            self.misses = 0;
        }
        read
    }

    #[inline]
    fn read_one(&self, run: &[u8], progress: &mut Progress) -> Option<usize> {
        if self.event.is_empty() || run.is_empty() {
            return None;
        }
        let (mut at, mut compared, mut piece, mut number) = (0, 0, None, None);
        for (span, hole) in &self.holes {
            let start = at + same(&run[at..], &self.event[compared..span.start])?;
            at = match hole {
                Hole::SequenceNumber => {
                    start + run[start..].iter().position(|byte| !byte.is_ascii_digit())?
                }
                _ => start + same(&run[start..], b"\"").and_then(|_| string_len(&run[start..]))?,
            };
            let value = Json::at(run, start..at);
            match hole {
                // A line break would end the event here.
                _ if value.raw().iter().fold(false, |found, byte| found | (*byte < b' ')) => return None,
                Hole::Words | Hole::Piece if value.escaped().is_empty() => return None,
                Hole::Piece => piece = Some(value),
                Hole::SequenceNumber => number = Some(value.number()?),
                Hole::Words | Hole::Padding => {}
            }
            compared = span.end;
        }
        at += same(&run[at..], &self.event[compared..])?;
        progress.so_far.sequence_number = number.or(progress.so_far.sequence_number);
        if let Some(piece) = piece {
            progress.add_piece(self.block, piece);
        }
        Some(at)
    }

    /// To be called for each event that was read in full.
    pub fn forget(&mut self) {
        self.event.clear();
    }

    /// Takes after `event`, which was read as content and took `before` to `progress`.
    pub fn learn(&mut self, dialect: Dialect, event: &Event, before: Position, progress: &Progress) {
        self.misses += 1;
        // A stream whose events never fit pays for few tries.
        let is_worth_it =
            self.misses.is_power_of_two() && event.raw.len() <= MAX_EVENT && !progress.has_finished_choice();
        let Cow::Borrowed(data) = event.data else { return };
        let after = progress.position();
        let adds_only_words = before.so_far.open_tool_calls == after.so_far.open_tool_calls
            && before.length.has_same_blocks(after.length)
            && after.so_far.pieces - before.so_far.pieces <= 1
            && progress.writing.is_some();
        if !is_worth_it || !adds_only_words {
            return;
        }
        self.holes.clear();
        let mut cursor = Cursor::new(data.trim_ascii());
        if self.find_holes(&mut cursor, event.raw, dialect == Dialect::Responses).is_err() {
            return;
        }
        if after.so_far.pieces > before.so_far.pieces {
            let (block, address) = progress.last_piece;
            let start = address.wrapping_sub(event.raw.as_ptr().addr());
            let Some((_, hole)) = self.holes.iter_mut().find(|(span, _)| span.start == start) else { return };
            (*hole, self.block) = (Hole::Piece, block);
        }
        self.event.extend_from_slice(event.raw);
    }

    fn find_holes(&mut self, cursor: &mut Cursor, raw: &[u8], is_numbered: bool) -> Scan {
        if cursor.peek()? == b'[' {
            return cursor.array(|cursor| self.find_holes(cursor, raw, false));
        }
        cursor.object(|key, cursor| {
            if matches!(cursor.peek()?, b'{' | b'[') {
                return self.find_holes(cursor, raw, false);
            }
            let value = cursor.value()?;
            let hole = match key {
                b"content" | b"reasoning_content" | b"reasoning" | b"arguments" | b"text" | b"thinking"
                | b"partial_json" | b"delta" | b"summary"
                    if !value.escaped().is_empty() =>
                {
                    Hole::Words
                }
                b"obfuscation" if value.is_string() => Hole::Padding,
                b"sequence_number" if is_numbered => Hole::SequenceNumber,
                _ => return Ok(()),
            };
            self.holes.push((value.span_in(raw), hole));
            Ok(())
        })
    }
}

/// The length of `expected`, if `text` begins with it.
#[inline(always)]
fn same(text: &[u8], expected: &[u8]) -> Option<usize> {
    text.starts_with(expected).then_some(expected.len())
}
