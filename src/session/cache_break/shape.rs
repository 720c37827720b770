//! What is kept of a thread's last turn, and how the next request stands to it.

use std::ops::Range;
use std::sync::Arc;

use super::Change;
use super::digests::{Blocks, History, Messages, Tools};
use crate::core::fingerprint;
use crate::dialect::Document;
use crate::dialect::conversation::{self, Message, Speaker};
use crate::dialect::session::Opening;
use crate::session::loops::{self, Loop, Trail};
use crate::telemetry::label;
use crate::wire::json::Json;

/// Enough for the longest loop where a step is a thought, a call and a result.
const LOOP_MESSAGES: usize = 3 * loops::ROUNDS * loops::LONGEST_CYCLE;
/// Agents rewrite this many last messages with notes of their own, which leaves the calls as they were.
const UNSETTLED_MESSAGES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    agent: u64,
    opening: u128,
    model: u64,
    tools: Option<u64>,
    system: u64,
}

/// A request, with the few fingerprints that find its thread.
pub struct Outline<'a> {
    identity: Identity,
    model: &'a str,
    tools: Json<'a>,
    system: &'a [u8],
    history: History<'a>,
    /// How many system messages precede all others.
    system_messages: usize,
    pub is_first_turn: bool,
    /// The provider has the history, and the request only what is new.
    is_stored: bool,
}

/// What comes before the messages. It seldom changes, so turns share it.
struct Setup {
    model: String,
    tools: Tools,
    system: Blocks,
}

pub struct Shape {
    identity: Identity,
    setup: Arc<Setup>,
    messages: Messages,
    trail: Trail,
}

/// A thread's next turn.
pub struct Sequel {
    pub shape: Shape,
    /// The first that a provider's cache would meet.
    pub change: Option<Change>,
    pub is_edited: bool,
}

/// How well a request fits a thread, the weightiest sign first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Kinship {
    opens_alike: bool,
    same_parts: u8,
}

impl<'a> Outline<'a> {
    pub fn new(request: &'a Document, opening: Opening, model: &'a str, agent: &[u8]) -> Self {
        let (field, tools) = (request.system_field(), request.initial_tools());
        let first = if field.is_filled() { 0 } else { opening.system_messages };
        let system = if first == 0 { field.raw() } else { History { request, first: 0 }.bytes(0..first) };
        let is_stored = request.has_stored_history();
        let identity = Identity {
            agent: fingerprint(agent),
            opening: if is_stored { 0 } else { opening.digest },
            model: fingerprint(model.as_bytes()),
            tools: tools.is_filled().then(|| fingerprint(tools.raw())),
            system: fingerprint(system),
        };
        let is_first_turn = !opening.is_answered && !is_stored;
        let (history, system_messages) = (History { request, first }, opening.system_messages);
        Self { identity, model, tools, system, history, system_messages, is_first_turn, is_stored }
    }

    /// The system field and the leading system messages. Responses requests can have both.
    pub fn list_system_texts(&self) -> [&'a [u8]; 2] {
        let request = self.request();
        [request.system_field().raw(), History { request, first: 0 }.bytes(0..self.system_messages)]
    }

    pub fn request(&self) -> &'a Document {
        self.history.request
    }

    /// Whether the user has the last word, and it is not one that `earlier`, the thread's last turn, had.
    pub fn has_new_words(&self, earlier: Option<&Shape>) -> bool {
        if self.history.len() == 0 {
            return true;
        }
        let latest = conversation::messages(self.request()).rev().take(LOOP_MESSAGES);
        let is_tool_use = |message: &Message| {
            message.speaker != Speaker::User
                && (message.calls().next().is_some() || message.results().next().is_some())
        };
        latest
            .take_while(|message| !is_tool_use(message))
            .position(|message| message.speaker == Speaker::User)
            .is_some_and(|from_end| {
                earlier.is_none_or(|earlier| {
                    self.history.len() > earlier.messages.len + from_end || !earlier.is_continued_by(self)
                })
            })
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::new(Setup {
            model: label(self.model),
            tools: Tools::of(self.tools),
            system: Blocks::of(self.system),
        })
    }
}

impl Shape {
    pub fn of(request: &Outline) -> Self {
        let (messages, _) = Messages::default().follow(request.history);
        let trail = Trail::default().follow(request.request(), messages.len);
        Self { identity: request.identity, setup: request.setup(), messages, trail }
    }

    pub fn follow(&self, request: &Outline) -> Sequel {
        let (before, now) = (self.identity, request.identity);
        let has_same_setup =
            (before.model, before.tools, before.system) == (now.model, now.tools, now.system);
        let setup = if has_same_setup { self.setup.clone() } else { request.setup() };
        let (messages, edit) = self.messages.follow(request.history);
        let has_grown = |edit: &Range<usize>| {
            messages.len > self.messages.len && edit.end + UNSETTLED_MESSAGES >= self.messages.len
        };
        let trail = if messages.len >= self.messages.len && edit.as_ref().is_none_or(has_grown) {
            self.trail.follow(request.request(), messages.len - self.messages.len)
        } else {
            Trail::default().follow(request.request(), messages.len)
        };
        let (first, is_edited) = (request.history.first, edit.is_some());
        let change = (before.model != now.model)
            .then(|| Change::Model { from: self.setup.model.clone(), to: setup.model.clone() })
            .or_else(|| (before.tools != now.tools).then(|| self.setup.tools.change_to(&setup.tools))?)
            .or_else(|| {
                let byte = || self.setup.system.first_difference(request.system);
                (before.system != now.system).then(|| Change::System { byte: byte() })
            })
            .or_else(|| {
                let edit = edit.filter(|_| !request.is_stored)?;
                Some(Change::History { messages: first + edit.start..first + edit.end })
            });
        Sequel { shape: Self { identity: now, setup, messages, trail }, change, is_edited }
    }

    /// `None` if `request` belongs to another thread.
    pub fn kinship(&self, request: &Outline) -> Option<Kinship> {
        let (before, now) = (self.identity, request.identity);
        let (same_tools, same_system) = (before.tools == now.tools, before.system == now.system);
        let opens_alike = before.opening == now.opening;
        let is_possible = match (request.is_first_turn, opens_alike) {
            _ if before.agent != now.agent => false,
            (true, _) => before == now && self.messages.len == request.history.len(),
            // A request for a title or a summary has its own system prompt and no tools.
            (false, true) => same_system || before.tools.is_some() == now.tools.is_some(),
            // The history has lost its beginning.
            (false, false) => same_tools && (same_system || now.tools.is_some()),
        };
        let same_parts = u8::from(same_tools) + u8::from(same_system) + u8::from(before.model == now.model);
        is_possible.then_some(Kinship { opens_alike, same_parts })
    }

    pub fn is_continued_by(&self, request: &Outline) -> bool {
        self.messages.is_continued_by(request.history)
    }

    pub fn has_same_system(&self, request: &Outline) -> bool {
        self.identity.system == request.identity.system && request.system_messages == request.history.first
    }

    /// How many messages, and then how many leading bytes of the system prompt, `request` shares with this turn.
    /// `None` unless it has a longer history with the same end or the same first response.
    pub fn measure_overlap(&self, request: &Outline) -> Option<(usize, usize)> {
        let first_response = request.system_messages - request.history.first + 1;
        let shared = self.messages.follow(request.history).1.map_or(self.messages.len, |edit| edit.start);
        let is_continued = shared > first_response || self.is_continued_by(request);
        (is_continued && self.messages.len < request.history.len())
            .then(|| (shared, self.setup.system.first_difference(request.system)))
    }

    pub fn is_same_request(&self, other: &Self) -> bool {
        self.identity == other.identity && self.messages == other.messages
    }

    /// How many of the leading messages of `request` this turn had too.
    pub fn known_messages(&self, request: &Outline) -> usize {
        request.history.first
            + if request.is_stored { 0 } else { self.messages.len.min(request.history.len()) }
    }

    /// Whether `request` has the same agent id and tools.
    pub fn is_same_agent(&self, request: &Outline) -> bool {
        (self.identity.agent, self.identity.tools) == (request.identity.agent, request.identity.tools)
    }

    pub fn has_tools(&self) -> bool {
        self.identity.tools.is_some()
    }

    pub fn model(&self) -> &str {
        &self.setup.model
    }

    pub fn looping(&self) -> Option<Loop> {
        self.trail.found
    }
}
