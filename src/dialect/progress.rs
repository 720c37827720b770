//! What a stream has said so far, and whether that is a whole answer.

use super::finish::{self, Finish};
use super::transcript::{Block, BlockKind, Length, Transcript};
use crate::core::Usage;
use crate::wire::json::Json;

/// A longer answer is not kept for recovery. The largest real ones are a tenth of this.
const MAX_TRANSCRIPT: u64 = 4 << 20;
const MAX_BLOCKS: usize = 1024;
/// For estimates. It suits English and code, and the count of pieces makes up for denser scripts.
pub const BYTES_PER_TOKEN: u64 = 4;

/// What one event means. Where an event means several things, the later variant wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// A heartbeat, an opening or other framing: no proof of progress.
    Quiet,
    /// Text, reasoning, part of a tool call, or a finish.
    Content,
    /// An end with no finish before it.
    Cut,
    Error,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub usage: Usage,
    /// The finish that no content has followed.
    pub finish: Option<Finish>,
    /// The answer is whole: its finish is believed, or the stream's end has borne it out.
    pub finished: bool,
    /// The finish reason says that the model wrote a tool call.
    pub implies_tool_call: bool,
    /// The stream's last framing arrived too.
    pub ended: bool,
    /// What the model is writing. `None` between blocks, and while one has nothing to show.
    pub writing: Option<BlockKind>,
    pub so_far: SoFar,
    /// As JSON text, from the first event that had one.
    pub id: Vec<u8>,
    pub created: Option<u64>,
    /// Kept only while the answer could be recovered.
    pub transcript: Option<Transcript>,
    /// The block that the last piece went to, and the address of that piece.
    pub(super) last_piece: (usize, usize),
    /// Chat only: which of `chat::REASONING_FIELDS` this server uses.
    pub(super) reasoning_fields: [bool; 3],
    /// Responses only: the `sequence_number` of the last heartbeat.
    pub(super) heartbeat_number: u64,
    /// Gemini only: the last report of each of `gemini::COUNTS`.
    pub(super) counts: [u64; 5],
    /// Chat only: a report of usage has come by itself, after the last content.
    pub(super) has_closing_usage: bool,
    /// Content has followed a finish, so this server's finishes prove nothing.
    has_reopened: bool,
    len: u64,
    wanted_choices: u32,
    /// One bit for each choice index.
    begun: u128,
    done: u128,
}

/// What the events up to some point amount to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SoFar {
    pub has_opening: bool,
    /// There is reasoning, or an answer.
    pub has_words: bool,
    /// There is more than reasoning.
    pub has_answer: bool,
    pub has_tool_call: bool,
    pub open_tool_calls: u32,
    pub sequence_number: Option<u64>,
    pub(super) pieces: u64,
}

/// A place between two events, to which a [`Progress`] can be taken back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub(super) length: Length,
    pub so_far: SoFar,
}

impl Position {
    /// Whether nothing but heartbeats lies between the two.
    pub fn is_level_with(self, other: Self) -> bool {
        self == Self {
            so_far: SoFar { sequence_number: self.so_far.sequence_number, ..other.so_far },
            ..other
        }
    }
}

impl Progress {
    pub fn new(choices: u64, keep_transcript: bool) -> Self {
        let wanted_choices = choices.clamp(1, u128::BITS.into()) as u32;
        Self { wanted_choices, transcript: keep_transcript.then(Transcript::default), ..Self::default() }
    }

    pub fn position(&self) -> Position {
        let length = self.transcript.as_ref().map(Transcript::length).unwrap_or_default();
        Position { length, so_far: self.so_far }
    }

    /// The unfinished answer as it stood at `position`.
    pub fn at(&self, position: Position) -> Self {
        let mut earlier = Self {
            finish: None,
            finished: false,
            implies_tool_call: false,
            ended: false,
            writing: None,
            has_closing_usage: false,
            done: 0,
            so_far: position.so_far,
            ..self.clone()
        };
        if let Some(transcript) = &mut earlier.transcript {
            transcript.truncate(position.length);
        }
        earlier
    }

    pub fn estimated_output(&self) -> u64 {
        self.so_far.pieces.max(self.len / BYTES_PER_TOKEN)
    }

    /// A normal stop with nothing said and nothing counted.
    pub fn is_empty(&self) -> bool {
        self.finish == Some(Finish::Normal) && !self.so_far.has_words && self.usage.output == 0
    }

    /// Returns true for a finish that the end of the stream may still show to be false.
    pub fn is_finish_in_doubt(&self) -> bool {
        self.finish.is_some_and(|finish| {
            !self.has_reopened && (self.so_far.has_tool_call || matches!(finish, Finish::Unknown(_)))
        })
    }

    /// Returns true if no choice has had a finish reason.
    pub fn lacks_finish_reason(&self) -> bool {
        !self.has_finished_choice() && !self.has_reopened
    }

    /// Returns the name of each tool call that has begun. A name that is not known is empty.
    pub fn get_call_names(&self) -> Vec<Vec<u8>> {
        let calls = self.transcript.iter().flat_map(Transcript::calls);
        let mut names: Vec<_> = calls.map(|call| call.name.clone()).collect();
        if names.is_empty() && self.so_far.has_tool_call {
            names.push(Vec::new());
        }
        names
    }

    /// The body has ended cleanly, which bears out a finish that was in doubt.
    pub fn close(&mut self) {
        self.finished |= self.finish.is_some();
    }

    /// Takes the end marker at its word, though no finish came before it.
    pub fn trust_end(&mut self) {
        (self.finished, self.ended) = (true, true);
    }

    /// The stream's last framing has come.
    pub(super) fn end(&mut self) -> Mark {
        // A server may ignore `n`: its own end marker then settles how many choices there are.
        let are_choices_done = self.done != 0 && self.done == self.begun;
        self.finished |=
            self.finish.is_some() || are_choices_done || self.has_reopened || self.has_closing_usage;
        self.ended = self.finished;
        if self.finished { Mark::Quiet } else { Mark::Cut }
    }

    /// Classifies the finish reason of an event. Returns `None` if there is none.
    pub(super) fn read_finish_reason(&mut self, reason: Json) -> Option<Finish> {
        self.implies_tool_call |= finish::implies_tool_call(reason.escaped());
        Finish::from_reason(if reason.is_string() || !reason.is_filled() {
            reason.escaped()
        } else {
            reason.raw()
        })
    }

    /// Some servers put a normal stop on their first chunk, on reasoning or on each tool call, and continue.
    /// If `is_provisional`, such a finish counts only once the stream ends properly, as an unknown one always does.
    pub(super) fn note_finish(&mut self, finish: Finish, is_provisional: bool) -> Mark {
        self.finish = Some(finish);
        self.finished |= !self.has_reopened
            && match finish {
                Finish::Normal => self.so_far.has_answer && !is_provisional,
                Finish::Stopped => true,
                Finish::Unknown(_) => false,
            };
        Mark::Content
    }

    pub(super) fn note_choice(
        &mut self,
        index: Json,
        has_content: bool,
        finish: Option<Finish>,
        is_early: bool,
    ) {
        let index = if matches!(index.raw(), b"" | b"0") { 0 } else { index.number().unwrap_or(0) };
        let bit = 1 << (index % u64::from(u128::BITS));
        (self.so_far.has_opening, self.begun) = (true, self.begun | bit);
        if let Some(finish) = finish {
            self.done |= bit;
            if self.done == self.begun && self.done.count_ones() >= self.wanted_choices {
                self.note_finish(finish, is_early || self.so_far.has_tool_call);
            }
        } else if has_content {
            self.done &= !bit;
        }
        if index != 0 {
            self.transcript = None;
        }
    }

    pub(super) fn has_finished_choice(&self) -> bool {
        self.finish.is_some() || self.done != 0
    }

    pub(super) fn note_id(&mut self, id: Json) {
        if self.id.is_empty() && id.is_filled() {
            self.id = id.raw().to_vec();
        }
    }

    /// The model has written something of this kind.
    pub(super) fn note_words(&mut self, kind: BlockKind) {
        if !self.ended && self.finish.take().is_some() {
            (self.finished, self.has_reopened) = (false, true);
        }
        (self.writing, self.so_far.has_opening, self.so_far.has_words, self.has_closing_usage) =
            (Some(kind), true, true, false);
        self.so_far.has_answer |= kind != BlockKind::Reasoning;
        self.so_far.has_tool_call |= kind == BlockKind::Call;
    }

    /// Records the start of a call of the tool `name`, for dialects that send a call in one block.
    pub(super) fn begin_call(&mut self, name: Json) {
        self.begin_block(Block { kind: BlockKind::Call, name: name.escaped().to_vec(), ..Block::default() });
        self.note_words(BlockKind::Call);
    }

    /// Something has come that has no text to keep.
    pub(super) fn note_block(&mut self, kind: BlockKind) -> Mark {
        self.note_words(kind);
        self.open_block(kind);
        Mark::Content
    }

    /// Adds a piece, which is a JSON string, to the open block of its kind.
    pub(super) fn say(&mut self, kind: BlockKind, piece: Json) -> Mark {
        if !piece.is_string() {
            return self.note_block(BlockKind::Other);
        }
        self.note_words(kind);
        let block = self.open_block(kind);
        self.add_piece(block, piece);
        Mark::Content
    }

    #[inline]
    pub(super) fn add_piece(&mut self, block: usize, piece: Json) {
        self.so_far.pieces += 1;
        self.len += piece.escaped().len() as u64;
        self.last_piece = (block, piece.raw().as_ptr().addr());
        if self.len > MAX_TRANSCRIPT {
            self.transcript = None;
        } else if let Some(block) = self.transcript.as_mut().and_then(|said| said.blocks.get_mut(block)) {
            block.text.extend_from_slice(piece.escaped());
            block.pieces += 1;
        }
    }

    fn open_block(&mut self, kind: BlockKind) -> usize {
        let blocks = self.transcript.as_ref().map_or(&[][..], |said| &said.blocks);
        match blocks.last() {
            Some(last) if last.kind == kind && !last.is_closed => blocks.len() - 1,
            _ => self.begin_block(Block { kind, ..Block::default() }),
        }
    }

    /// Returns the new block's index.
    pub(super) fn begin_block(&mut self, block: Block) -> usize {
        self.transcript.take_if(|said| said.blocks.len() >= MAX_BLOCKS);
        self.transcript.as_mut().map_or(0, |said| {
            said.blocks.push(block);
            said.blocks.len() - 1
        })
    }

    pub(super) fn last_block(&mut self) -> Option<&mut Block> {
        self.transcript.as_mut()?.blocks.last_mut()
    }
}
