//! The blocks of an answer, kept so that a cut one can be taken up again.

use super::{fragments, prose};

/// Text is kept escaped as JSON, so that it can be sent back exactly.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transcript {
    pub blocks: Vec<Block>,
    /// The proxy has marked reasoning in it as abandoned. Otherwise a mark in it is the model's quotation.
    pub is_restarted: bool,
}

/// A block of Messages, an item of Responses, or a run of one kind of delta.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Block {
    pub kind: BlockKind,
    /// For a call, its arguments.
    pub text: Vec<u8>,
    /// The deltas that brought `text`. Each is at least one token.
    pub pieces: u64,
    pub is_closed: bool,
    /// No more text can follow, though the block may still be open.
    pub is_sealed: bool,
    pub signature: Vec<u8>,
    /// On chat, a call's index. On Responses, the index of the part that was last added to.
    pub index: u64,
    /// Responses only: the reasoning is the model's own text, and not a summary of it.
    pub is_verbatim: bool,
    /// The id of a chat tool call or of a Responses item, as JSON text.
    pub id: Vec<u8>,
    /// For a call, the name of its tool.
    pub name: Vec<u8>,
    /// Responses only: the message's `phase`, as JSON text.
    pub phase: Vec<u8>,
    /// Responses only: the item as it stood when it was closed.
    pub item: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BlockKind {
    Text,
    Reasoning,
    /// A call of one of the client's tools.
    Call,
    /// Anything that cannot be sent back as a model's turn: a hosted tool, a refusal, audio, citations.
    #[default]
    Other,
}

impl Block {
    /// Returns the `phase` member of a Responses message, with its leading comma, or nothing if there is none.
    pub(super) fn format_phase_member(&self) -> Vec<u8> {
        if self.phase.is_empty() { Vec::new() } else { [br#","phase":"#, &self.phase[..]].concat() }
    }

    /// Returns true for reasoning that is encrypted, of which nothing is kept.
    pub(super) fn is_redacted(&self) -> bool {
        self.kind == BlockKind::Reasoning && self.is_sealed && self.signature.is_empty()
    }

    /// Whether this is reasoning with some text, which more could follow.
    pub fn is_open_reasoning(&self) -> bool {
        self.kind == BlockKind::Reasoning && !self.is_closed && !self.is_sealed && !self.text.is_empty()
    }
}

/// How long a transcript was at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Length {
    blocks: usize,
    is_closed: bool,
    is_sealed: bool,
    text: usize,
    pieces: u64,
}

impl Length {
    /// Whether only text was added between the two.
    pub fn has_same_blocks(self, other: Self) -> bool {
        (self.blocks, self.is_closed, self.is_sealed) == (other.blocks, other.is_closed, other.is_sealed)
    }
}

impl Transcript {
    pub(super) fn length(&self) -> Length {
        self.blocks.last().map_or_else(Length::default, |last| Length {
            blocks: self.blocks.len(),
            is_closed: last.is_closed,
            is_sealed: last.is_sealed,
            text: last.text.len(),
            pieces: last.pieces,
        })
    }

    pub(super) fn truncate(&mut self, length: Length) {
        self.blocks.truncate(length.blocks);
        if let Some(last) = self.blocks.last_mut() {
            last.text.truncate(length.text);
            (last.is_closed, last.is_sealed, last.pieces) =
                (length.is_closed, length.is_sealed, length.pieces);
        }
    }

    pub fn joined(&self, kind: BlockKind) -> Vec<u8> {
        self.blocks.iter().filter(|block| block.kind == kind).flat_map(|block| &block.text).copied().collect()
    }

    pub fn pieces(&self) -> u64 {
        self.blocks.iter().map(|block| block.pieces).sum()
    }

    pub fn estimated_tokens(&self) -> u64 {
        self.blocks
            .iter()
            .map(|block| block.pieces.max(block.text.len() as u64 / super::BYTES_PER_TOKEN))
            .sum()
    }

    /// How many of the first blocks hold reasoning that was abandoned.
    pub(super) fn abandoned(&self) -> usize {
        let is_marked = |block: &Block| {
            block.kind == BlockKind::Reasoning && fragments::after_mark(&block.text).is_some()
        };
        self.blocks.iter().rposition(is_marked).filter(|_| self.is_restarted).map_or(0, |marked| marked + 1)
    }

    /// What the last generation said, without the reasoning that it replaced.
    pub fn since_restart(&self) -> Self {
        let mut blocks = self.blocks[self.abandoned().saturating_sub(1)..].to_vec();
        if let Some(first) =
            blocks.first_mut().filter(|block| self.is_restarted && block.kind == BlockKind::Reasoning)
            && let Some(rest) = fragments::after_mark(&first.text)
        {
            let rest = rest.to_vec();
            first.pieces = first.pieces * rest.len() as u64 / first.text.len() as u64;
            first.text = rest;
            if first.text.is_empty() {
                blocks.remove(0);
            }
        }
        Self { blocks, is_restarted: false }
    }

    /// Returns this transcript without the last word of its text, and that word with the whitespace around it.
    /// Returns `None` if a new answer could begin with that overlap, or if no text would be left.
    pub(super) fn split_overlap(&self) -> Option<(Self, String)> {
        let mut prefix = self.clone();
        let last = prefix.blocks.last_mut()?;
        let text = unescaped(&last.text);
        let (before, overlap) = text.split_at(prose::find_overlap_start(&text)?);
        last.text = escaped(before);
        Some((prefix, overlap.to_owned()))
    }

    /// Whether the arguments of some call are JSON that stops short.
    pub fn has_cut_arguments(&self) -> bool {
        self.calls().any(|call| are_truncated_arguments(&call.text))
    }

    /// Returns true if the transcript ends inside the arguments of a call.
    pub fn ends_in_arguments(&self) -> bool {
        self.calls().last().is_some_and(|call| are_truncated_arguments(&call.text))
    }

    /// Whether there are calls, and the arguments of each are whole JSON.
    pub fn has_whole_calls(&self) -> bool {
        let is_whole =
            |call: &Block| crate::wire::json::Json::parse(unescaped(&call.text).as_bytes()).is_ok();
        self.calls().next().is_some() && self.calls().all(is_whole)
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.kind == BlockKind::Call)
    }
}

/// Returns true if `arguments`, which are escaped for JSON, are the beginning of a JSON object.
pub(super) fn are_truncated_arguments(arguments: &[u8]) -> bool {
    let arguments = unescaped(arguments);
    arguments.trim_start().starts_with('{') && is_truncated_json(arguments.as_bytes())
}

/// Returns true if `text` would be valid JSON with more text after it.
pub fn is_truncated_json(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}

/// The text that stands escaped in `text`. One that is not Unicode stays as it is.
pub fn unescaped(text: &[u8]) -> String {
    serde_json::from_slice(&[b"\"", text, b"\""].concat())
        .unwrap_or_else(|_| String::from_utf8_lossy(text).into())
}

pub fn escaped(text: &str) -> Vec<u8> {
    let quoted = crate::wire::json::quote(text).into_bytes();
    quoted[1..quoted.len() - 1].to_vec()
}
