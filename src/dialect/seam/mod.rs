//! Rewrites the stream of a recovery so that it reads as the rest of the stream that was cut.

mod chat;
mod gemini;
mod messages;
mod responses;
mod text_join;
mod usage;
mod verifier;

pub use self::verifier::Unjoinable;
use self::verifier::Verifier;
use super::resume::{Means, Resume};
use super::{BlockKind, Dialect, Mark, Progress, Transcript};
use crate::wire::json::Json;
use crate::wire::splice::{self, Edit};
use crate::wire::sse::{self, Event};

/// A stream that is still unverified after this many bytes is rejected.
const MAX_PENDING: usize = 8 << 20;

pub struct Seam {
    dialect: Dialect,
    means: Means,
    /// The stream as the client has it, with its transcript in `said`.
    first: Progress,
    said: Transcript,
    /// The new stream as the provider sent it.
    second: Progress,
    verifier: Verifier,
    /// Output waits here until the new stream is verified.
    pending: Vec<u8>,
    /// The client's reasoning is still to be marked as abandoned.
    owes_mark: bool,
    /// The index of the client's next block or item.
    next_index: usize,
    /// The kind of the client's last block, while the new stream may go on with it.
    open: Option<BlockKind>,
    blocks: messages::Blocks,
    items: responses::Items,
}

impl Seam {
    /// `is_for_sdk` says that the client is an official SDK, and not an agent with a parser of its own.
    pub fn new(dialect: Dialect, resume: &Resume, is_for_sdk: bool) -> Self {
        let (means, mut first) = (resume.means, resume.progress.clone());
        let said = first.transcript.take().unwrap_or_default();
        let continued = if means == Means::ReasonOn { BlockKind::Reasoning } else { BlockKind::Text };
        Self {
            verifier: Verifier::new(dialect, resume),
            owes_mark: means == Means::Restart
                && said.blocks.iter().any(|block| block.kind == BlockKind::Reasoning),
            next_index: said.blocks.len(),
            open: said
                .blocks
                .last()
                .filter(|last| !last.is_closed)
                .map(|last| last.kind)
                .filter(|kind| *kind == continued),
            items: responses::Items::new(&said, means, is_for_sdk),
            blocks: messages::Blocks::default(),
            second: Progress::new(1, true),
            pending: Vec::new(),
            dialect,
            means,
            first,
            said,
        }
    }

    /// The new stream as the provider sent it.
    pub fn second(&self) -> &Progress {
        &self.second
    }

    /// Turns a run of whole events into the run that the client should get. Also says if it brought content, which
    /// the client may not be shown.
    pub fn join(&mut self, run: &[u8]) -> Result<(Vec<u8>, bool), Unjoinable> {
        let (mut joined, mut has_content) = (Vec::new(), false);
        for event in sse::events(run) {
            let mark = self.dialect.read_event(&event, &mut self.second);
            has_content |= mark == Ok(Mark::Content);
            match (mark, Json::parse(&event.data)) {
                (Ok(Mark::Quiet | Mark::Content), Ok(data)) => self.take(&event, data)?,
                (Ok(Mark::Quiet), Err(_)) if self.second.ended => self.pending.extend(event.raw),
                (Ok(Mark::Quiet), Err(_)) => {}
                (Ok(Mark::Cut), _) => {
                    self.verifier.check_end(&self.second).map_err(|_| Unjoinable::Empty)?;
                    self.pending.extend(event.raw);
                }
                // A failure is for the reader to judge. What is still unverified goes with it.
                _ => {
                    joined.extend(event.raw);
                    break;
                }
            }
            self.verifier.check_event(&self.second)?;
            if self.verifier.is_verified() {
                joined.append(&mut self.pending);
            } else if self.pending.len() > MAX_PENDING {
                return Err(Unjoinable::Because("the continuation is too long to verify"));
            }
        }
        Ok((joined, has_content))
    }

    /// To be called when the body has ended cleanly. Returns the events that awaited verification.
    pub fn close(&mut self) -> Result<Vec<u8>, Unjoinable> {
        if self.second.finish.is_none() {
            return Ok(Vec::new());
        }
        self.second.close();
        self.verifier.check_event(&self.second)?;
        Ok(std::mem::take(&mut self.pending))
    }

    fn take(&mut self, event: &Event, data: Json) -> Result<(), Unjoinable> {
        match self.dialect {
            _ if self.means == Means::Fetch => self.take_fetched(event, data),
            Dialect::Chat => self.chat(event, data),
            Dialect::Messages => self.messages(event, data),
            Dialect::Responses => self.responses(event, data),
            Dialect::Gemini => self.gemini(event, data),
        }
    }

    /// Passes on the event that follows the client's last one, and drops those that the client has.
    fn take_fetched(&mut self, event: &Event, data: Json) -> Result<(), Unjoinable> {
        let heartbeat_number = self.first.heartbeat_number.max(self.second.heartbeat_number);
        match (self.first.so_far.sequence_number, self.second.so_far.sequence_number) {
            _ if super::responses::is_heartbeat(data.get("type").escaped()) => return Ok(()),
            (Some(last), Some(number)) if number <= last => return Ok(()),
            // Heartbeats may have taken the numbers in between.
            (Some(last), number) if number.is_none_or(|number| number - 1 > last.max(heartbeat_number)) => {
                return Err(Unjoinable::Because(
                    "the fetched stream does not follow the last delivered event",
                ));
            }
            // The rest is one stream from the provider, whatever its numbers.
            _ => self.first.so_far.sequence_number = None,
        }
        self.pending.extend(event.raw);
        Ok(())
    }

    /// Reasoning that answers a request of ours may be bound to that request, so the client never sees it.
    fn shows_reasoning(&self) -> bool {
        matches!(self.means, Means::Restart | Means::ReasonOn)
    }

    /// Whether a reader could send some of the abandoned reasoning back as sound. The mark must then go back with
    /// it, so it is given a seal, without which some clients would drop it.
    fn has_sealed_reasoning(&self) -> bool {
        self.said.blocks[self.said.abandoned()..].iter().any(|block| block.is_closed || block.is_sealed)
    }

    fn emit(&mut self, event: &Event, edits: &[Edit]) {
        self.pending.extend(sse::encode(event.name, &splice::rewrite(&event.data, edits)));
    }
}

fn quoted(text: &[u8]) -> Vec<u8> {
    [b"\"", text, b"\""].concat()
}

/// Gives `value`, if the event has it, what the first stream had there.
fn restored(event: &Event, value: Json, original: &[u8]) -> Option<Edit> {
    (value.exists() && !original.is_empty()).then(|| Edit::replace(&event.data, value, original.to_vec()))
}
