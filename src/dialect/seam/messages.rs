//! The seam in a Messages stream: one start, running block indexes, one usage.

use std::collections::BTreeMap;

use super::{Seam, Unjoinable, quoted, restored};
use crate::dialect::resume::Means;
use crate::dialect::{BlockKind, fragments};
use crate::wire::json::Json;
use crate::wire::sse::{self, Event};

/// What becomes of a block of the new stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Dropped,
    /// It is the client's block of this index.
    Shown(usize),
    /// Text, of which the client has nothing yet. Anthropic would refuse an empty block on the next turn.
    AwaitingText,
}

/// By the provider's index, since llama.cpp closes a block only after the next has begun.
#[derive(Default)]
pub(super) struct Blocks(BTreeMap<u64, Fate>);

impl Seam {
    pub(super) fn messages(&mut self, event: &Event, data: Json) -> Result<(), Unjoinable> {
        if std::mem::take(&mut self.owes_mark) {
            self.mark_thinking();
        }
        let [kind, index, block, delta] = data.pick(["type", "index", "content_block", "delta"]);
        let (number, mut edits) = (index.number().unwrap_or(0), Vec::new());
        let is_continuation = self.means != Means::Restart;
        match kind.escaped() {
            b"message_start" if self.second.so_far.has_words => {
                return Err(Unjoinable::Because("the answer came in one piece"));
            }
            b"message_start" | b"ping" => return Ok(()),
            b"content_block_start" => {
                let fate = match block.get("type").escaped() {
                    b"text" if is_continuation => {
                        self.blocks.0.insert(number, Fate::AwaitingText);
                        return self.add_text(number, block.get("text"));
                    }
                    b"thinking" if self.open.take_if(|open| *open == BlockKind::Reasoning).is_some() => {
                        self.blocks.0.insert(number, Fate::Shown(self.next_index - 1));
                        return self.add_thinking(number, block.get("thinking"));
                    }
                    b"thinking" | b"redacted_thinking" if !self.shows_reasoning() => Fate::Dropped,
                    _ => Fate::Shown(self.new_index()),
                };
                self.blocks.0.insert(number, fate);
            }
            b"content_block_delta" if is_continuation && delta.get("text").exists() => {
                return self.add_text(number, delta.get("text"));
            }
            b"content_block_delta" if is_continuation && delta.get("thinking").exists() => {
                return self.add_thinking(number, delta.get("thinking"));
            }
            b"message_delta" => {
                self.close_open_block();
                edits = self.messages_usage(event, data.get("usage"));
            }
            _ => {}
        }
        if index.exists() {
            let Fate::Shown(at) = self.fate(number) else { return Ok(()) };
            edits.extend(restored(event, index, at.to_string().as_bytes()));
        }
        self.emit(event, &edits);
        Ok(())
    }

    fn fate(&self, number: u64) -> Fate {
        self.blocks.0.get(&number).copied().unwrap_or(Fate::Dropped)
    }

    /// Goes on in the block that the client has open, or else begins one.
    fn add_text(&mut self, number: u64, piece: Json) -> Result<(), Unjoinable> {
        let text = self.verifier.push_text(piece.escaped())?;
        let at = match self.fate(number) {
            _ if text.is_empty() => return Ok(()),
            Fate::Dropped => return Ok(()),
            Fate::Shown(at) => at,
            Fate::AwaitingText if self.open.take_if(|open| *open == BlockKind::Text).is_some() => {
                self.next_index - 1
            }
            Fate::AwaitingText => self.begin_block(r#"{"type":"text","text":""}"#),
        };
        self.blocks.0.insert(number, Fate::Shown(at));
        self.add_delta(at, "text", &text);
        Ok(())
    }

    fn add_thinking(&mut self, number: u64, piece: Json) -> Result<(), Unjoinable> {
        if let Fate::Shown(at) = self.fate(number)
            && piece.is_filled()
        {
            let text = self.verifier.push_continued(piece.escaped())?;
            self.add_delta(at, "thinking", &text);
        }
        Ok(())
    }

    /// The block stays unsigned if it can, since OpenCode then drops it by itself and Claude Code recovers from it.
    fn mark_thinking(&mut self) {
        let at = match self.said.blocks.last() {
            Some(last) if !last.is_closed => self.next_index - 1,
            _ => self.begin_block(r#"{"type":"thinking","thinking":"","signature":""}"#),
        };
        self.add_delta(at, "thinking", fragments::closing_words().as_bytes());
        if self.has_sealed_reasoning() {
            self.add_delta(at, "signature", fragments::MARK.as_bytes());
        }
        self.tell_of_block(at, "content_block_stop", b"");
    }

    fn close_open_block(&mut self) {
        if self.open.take().is_some() {
            self.tell_of_block(self.next_index - 1, "content_block_stop", b"");
        }
    }

    fn new_index(&mut self) -> usize {
        self.close_open_block();
        self.next_index += 1;
        self.next_index - 1
    }

    fn begin_block(&mut self, block: &str) -> usize {
        let at = self.new_index();
        self.tell_of_block(at, "content_block_start", format!(r#","content_block":{block}"#).as_bytes());
        at
    }

    fn add_delta(&mut self, at: usize, field: &str, text: &[u8]) {
        let opening = format!(r#","delta":{{"type":"{field}_delta","{field}":"#);
        self.tell_of_block(at, "content_block_delta", &[opening.as_bytes(), &quoted(text), b"}"].concat());
    }

    fn tell_of_block(&mut self, at: usize, name: &str, members: &[u8]) {
        let opening = format!(r#"{{"type":"{name}","index":{at}"#);
        self.pending.extend(sse::encode(name.as_bytes(), &[opening.as_bytes(), members, b"}"].concat()));
    }
}
