//! Decides which of a stream's events go to the client now, and keeps the rest.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::dialect::{BlockKind, Mark, Position, Progress};
use crate::memory::{Budget, Room, UNCOUNTED};
use crate::wire::outbox::Outbox;

/// Text waits for a quarter of the time that the client has waited already, within these bounds.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing is held.
    Live,
    Opening,
    Tools,
    All,
    Auto {
        holds_calls: bool,
        waits_for_call: bool,
        /// All but reasoning is held, as a last resort.
        holds_answer: bool,
    },
}

/// Why events are being held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// They show nothing, and a client that had them could not be given a new start: an opening, an empty block, or
    /// the seal on reasoning.
    NothingToShow,
    /// They are text, which may turn out by this time to be only a call's preamble.
    Preamble(Instant),
    UntilWhole,
}

pub struct Gate {
    mode: Mode,
    /// When the client began to wait.
    asked_at: Instant,
    /// Where the held events begin.
    closed: Option<(Position, Reason)>,
    /// More than reasoning has been let through.
    has_shown_answer: bool,
    ready: Outbox,
    held: Outbox,
    max_held: usize,
    budget: Budget,
    room: Option<Room>,
}

impl Gate {
    pub fn new(mode: Mode, asked_at: Instant, max_held: usize, budget: Budget, start: &Progress) -> Self {
        Self {
            closed: (mode != Mode::Live).then(|| (start.position(), Reason::NothingToShow)),
            has_shown_answer: start.so_far.has_answer,
            ready: Outbox::default(),
            held: Outbox::default(),
            room: None,
            mode,
            asked_at,
            max_held,
            budget,
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn reason(&self) -> Option<Reason> {
        self.closed.map(|(_, reason)| reason)
    }

    /// Where the client is in the stream, unless it has all that has been read.
    pub fn closed_at(&self) -> Option<Position> {
        self.closed.map(|(position, _)| position)
    }

    pub fn has_shown_answer(&self) -> bool {
        self.has_shown_answer
    }

    /// Opens or closes for the event that took the stream from `before` to `progress`.
    pub fn note_event(&mut self, mark: Mark, before: Position, progress: &Progress, now: Instant) {
        match self.judge(mark, progress, now) {
            Some(reason) => self.closed = Some((self.closed_at().unwrap_or(before), reason)),
            None => self.open(progress),
        }
    }

    fn judge(&self, mark: Mark, progress: &Progress, now: Instant) -> Option<Reason> {
        use BlockKind::{Reasoning, Text};
        let is_opening = self.reason() == Some(Reason::NothingToShow);
        let shows_nothing = is_opening && (mark != Mark::Content || !progress.so_far.has_words);
        let (holds_calls, waits_for_call) = match self.mode {
            _ if progress.finished => return None,
            Mode::Live => return None,
            Mode::All => return Some(Reason::UntilWhole),
            _ if progress.is_finish_in_doubt() => return Some(Reason::UntilWhole),
            Mode::Opening | Mode::Tools if shows_nothing => return self.reason(),
            Mode::Tools if progress.so_far.open_tool_calls > 0 => {
                return self.reason().or(Some(Reason::UntilWhole));
            }
            Mode::Opening | Mode::Tools => return None,
            Mode::Auto { holds_answer: true, .. } if progress.so_far.has_answer => {
                return Some(Reason::UntilWhole);
            }
            Mode::Auto { holds_calls, waits_for_call, .. } => (holds_calls, waits_for_call),
        };
        match (self.reason(), progress.writing) {
            _ if progress.so_far.has_tool_call && holds_calls => Some(Reason::UntilWhole),
            (Some(Reason::Preamble(_)), None | Some(Text | Reasoning)) => self.reason(),
            (_, Some(Text)) if waits_for_call && !self.has_shown_answer => {
                Some(Reason::Preamble(now + ((now - self.asked_at) / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT)))
            }
            (_, None) if is_opening || !self.has_shown_answer => Some(Reason::NothingToShow),
            _ => None,
        }
    }

    pub fn open(&mut self, progress: &Progress) {
        self.has_shown_answer = progress.so_far.has_answer;
        if self.closed.take().is_some() {
            let held = self.take_held();
            self.ready.push(held);
        }
    }

    /// The client gets nothing from `position` on.
    pub fn close_at(&mut self, position: Position) {
        self.closed.get_or_insert((position, Reason::UntilWhole));
    }

    /// Takes a run of events that have been noted. Those from `held_from` on are held, while there is room.
    pub fn push(&mut self, mut run: Bytes, held_from: Option<usize>, progress: &Progress) {
        let Some(held_from) = held_from else { return self.ready.push(run) };
        self.ready.push(run.split_to(held_from));
        self.held.push(run);
        let len = self.held.len();
        let has_room = len <= UNCOUNTED || self.room.get_or_insert_with(|| self.budget.room()).try_hold(len);
        if len > self.max_held || !has_room {
            self.mode = Mode::Live;
            self.open(progress);
        }
    }

    pub fn take_held(&mut self) -> Bytes {
        match self.room.take() {
            Some(room) => room.attach(self.held.take()),
            None => self.held.take(),
        }
    }

    pub fn get_held_bytes(&self) -> &[u8] {
        self.held.bytes()
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.ready.len() > self.max_held
    }

    pub fn ready(&self) -> &[u8] {
        self.ready.bytes()
    }

    pub fn take_ready(&mut self) -> Bytes {
        self.ready.take()
    }
}
