//! A request body with the places of its fields and messages, found in one scan.

use std::ops::Range;

use bytes::Bytes;

use super::Dialect;
use super::message_index::MessageIndex;
use super::tools::{DeclaredTool, ToolIndex};
use crate::wire::json::{Cursor, Json, Malformed, span_of};
use crate::wire::splice::Edit;

/// Far above any real conversation. The index of a longer one would be many times the size of its text.
const MAX_ENTRIES: usize = 1 << 18;

#[derive(Debug)]
pub struct Document {
    text: Bytes,
    root: Range<usize>,
    fields: Vec<(Range<usize>, Range<usize>)>,
    messages: MessageIndex,
    tools: ToolIndex,
}

impl Document {
    /// `None` unless `text` is a JSON object of a sane number of fields and messages. Of what its fields hold, only the nesting is checked.
    pub fn scan(dialect: Dialect, text: Bytes) -> Option<Self> {
        let (mut fields, mut messages) = (Vec::with_capacity(16), MessageIndex::default());
        let mut tools = ToolIndex::default();
        let conversation = dialect.conversation_field().as_bytes();
        let mut cursor = Cursor::new(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&text));
        let root = cursor.capture(|cursor| {
            cursor.object(|key, cursor| {
                let lists_messages = key == conversation && cursor.peek()? == b'[';
                if key == conversation {
                    messages = MessageIndex::default();
                }
                let value = match key {
                    b"tools" | b"functions" => tools.add_field(cursor, &text)?,
                    _ => cursor.skim(|child| {
                        if lists_messages && messages.spans.len() < MAX_ENTRIES {
                            messages.add(dialect, child.span_in(&text), &text);
                        }
                    })?,
                };
                fields.push((span_of(key, &text), value.span_in(&text)));
                if fields.len() + messages.spans.len() > MAX_ENTRIES { Err(Malformed) } else { Ok(()) }
            })
        });
        let root = root.ok().filter(|root| root.is_object() && cursor.end().is_ok())?.span_in(&text);
        messages.catch_up(dialect, &text);
        for index in &messages.special {
            tools.add_message(Json::at(&text, messages.spans[*index].clone()), &text);
        }
        Some(Self { text, root, fields, messages, tools })
    }

    /// A second scan, for those who would take a look-up that stopped short for a thing that is not there.
    pub fn is_well_formed(&self) -> bool {
        Json::parse(&self.text[self.root.clone()]).is_ok()
    }

    pub fn text(&self) -> &Bytes {
        &self.text
    }

    /// A top-level field. Of two with one name, the last counts, as it does for providers.
    pub fn field(&self, name: &str) -> Json<'_> {
        let is_named =
            |key: &Range<usize>| key.len() == name.len() && &self.text[key.clone()] == name.as_bytes();
        let found = self.fields.iter().rev().find(|(key, _)| is_named(key));
        found.map(|(_, value)| Json::at(&self.text, value.clone())).unwrap_or_default()
    }

    /// The edit that sets a top-level field to the JSON text `value`.
    pub fn set(&self, name: &str, value: &str) -> Edit {
        Edit::set(&self.text, Json::at(&self.text, self.root.clone()), name, self.field(name), value)
    }

    pub fn messages(&self) -> impl DoubleEndedIterator<Item = Json<'_>> + ExactSizeIterator + Clone {
        self.messages.spans.iter().map(|span| Json::at(&self.text, span.clone()))
    }

    pub fn message(&self, index: usize) -> Json<'_> {
        self.messages.spans.get(index).map(|span| Json::at(&self.text, span.clone())).unwrap_or_default()
    }

    /// The few messages that are not plain turns, tool calls or tool results. Only these can declare tools.
    pub fn special_messages(&self) -> impl Iterator<Item = Json<'_>> {
        self.messages.special.iter().map(|index| self.message(*index))
    }

    /// Every tool that the request declares, at the top level or in a message, with namespaces flattened.
    pub fn tools(&self) -> impl ExactSizeIterator<Item = DeclaredTool<'_>> {
        self.tools.iter(&self.text)
    }

    /// The tool list that precedes the conversation: the `tools` field, or else that of the first message, as in Codex.
    pub fn initial_tools(&self) -> Json<'_> {
        let field = self.field("tools");
        let is_in_message =
            !field.is_filled() && self.tools().len() > 0 && self.messages.special.first() == Some(&0);
        if is_in_message { self.message(0).get("tools") } else { field }
    }

    /// Tells the messages in `range` from others, within this process. It does not read them again.
    pub fn digest(&self, range: Range<usize>) -> u64 {
        self.messages.digest(range)
    }

    /// Whether a turn of the model's holds [`super::fragments::MARK`].
    pub fn has_fragment_mark(&self) -> bool {
        self.messages.has_fragment_mark
    }

    /// Whether the provider has the history, and the request only what is new.
    pub fn has_stored_history(&self) -> bool {
        ["previous_response_id", "conversation"].iter().any(|name| self.field(name).is_filled())
    }

    /// The system prompt where it is a field of its own; chat has it among the messages.
    pub fn system_field(&self) -> Json<'_> {
        let names = ["system", "instructions", "systemInstruction", "system_instruction"];
        names.into_iter().map(|name| self.field(name)).find(|value| value.exists()).unwrap_or_default()
    }
}
