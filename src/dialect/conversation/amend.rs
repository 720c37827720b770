//! Changes a conversation by splices, in the form that its dialect accepts. Texts come already escaped for JSON.

use super::{Message, Part, ToolResult};
use crate::dialect::{Dialect, Document, Speaker, claude};
use crate::wire::json::{Json, span_of};
use crate::wire::splice::{self, Edit};

const PARAGRAPH: &[u8] = br"\n\n";

pub struct Amender<'a> {
    dialect: Dialect,
    request: &'a Document,
    pub edits: Vec<Edit>,
}

impl<'a> Amender<'a> {
    pub fn new(dialect: Dialect, request: &'a Document) -> Self {
        Self { dialect, request, edits: Vec::new() }
    }

    /// Gemini's results are objects of any shape, where the others' are a string or a list of blocks.
    pub fn is_free_form(&self, result: &ToolResult) -> bool {
        self.dialect == Dialect::Gemini && result.content.is_object()
    }

    pub fn keep_messages(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.keep_items(self.request.messages(), |index, _| is_kept(index));
    }

    /// Replaces a part of one of the request's strings.
    pub fn replace_within(&mut self, part: &[u8], text: Vec<u8>) {
        self.edits.push(Edit { range: span_of(part, self.request.text()), with: text.into() });
    }

    /// Adds to what the user says in `message`.
    pub fn add_to_message(&mut self, message: &Message, text: &[u8]) {
        let content = message.content;
        if content.is_array() {
            self.append(content, self.block(text));
        } else if content.is_string() && self.dialect == Dialect::Messages {
            // Clients switch between a string and a list of one block, and both must give the same prefix.
            let span = content.span_in(self.request.text());
            self.edits.push(Edit::insert(span.start, r#"[{"type":"text","text":"#));
            self.edits.push(Edit::insert(span.end, [b"},", &self.block(text)[..], b"]"].concat()));
        } else if content.is_string() {
            self.add_to_string(content, text);
        } else {
            self.say_after(message, text);
        }
    }

    /// Speaks as the user, after `message`.
    pub fn say_after(&mut self, message: &Message, text: &[u8]) {
        if self.dialect == Dialect::Messages
            && message.content.is_array()
            && message.raw.get("role").is("user")
        {
            return self.add_to_message(message, text);
        }
        let end = message.raw.span_in(self.request.text()).end;
        self.edits.push(Edit::insert(end, [b",", &self.dialect.turn(Speaker::User, text)[..]].concat()));
    }

    pub fn add_to_result(&mut self, result: &ToolResult, text: &[u8]) {
        let mut texts = result.texts();
        match (texts.next_back(), texts.next()) {
            (None, _) | (_, Some(_)) if self.is_free_form(result) => {
                self.append(result.content, [br#""steadfast":"#, &quoted(text)[..]].concat());
            }
            (Some(last), _) => self.add_to_string(last, text),
            _ if result.content.is_array() => self.append(result.content, self.block(text)),
            _ => self.set_content(result, text),
        }
    }

    /// Makes `text` the only text of `result`. Its media stay.
    pub fn set_result(&mut self, result: &ToolResult, text: &[u8]) {
        if self.is_free_form(result) {
            return self.replace(result.content, [br#"{"output":"#, &quoted(text)[..], b"}"].concat());
        }
        let document = self.request.text();
        let mut texts = result.texts();
        let Some(first) = texts.next() else { return };
        self.replace(first, quoted(text));
        let mut others = texts.map(|text| text.span_in(document).start).peekable();
        let first = first.span_in(document).start;
        self.keep_items(result.content.items(), |_, block| {
            let span = block.span_in(document);
            let held = std::iter::from_fn(|| others.next_if(|start| span.contains(start))).count();
            held == 0 || span.contains(&first)
        });
    }

    /// Puts `text` in the place of all that `result` holds, media included.
    pub fn clear_result(&mut self, result: &ToolResult, text: &[u8]) {
        self.replace_result(result, "output", text);
    }

    /// As `clear_result`, and marks the result as an error where the dialect can.
    pub fn fail_result(&mut self, result: &ToolResult, error: &[u8]) {
        self.replace_result(result, "error", error);
        if self.dialect == Dialect::Messages {
            let flag = result.raw.get("is_error");
            self.edits.push(Edit::set(self.request.text(), result.raw, "is_error", flag, "true"));
        }
    }

    fn replace_result(&mut self, result: &ToolResult, gemini_key: &str, text: &[u8]) {
        if self.is_free_form(result) {
            self.replace(
                result.content,
                [b"{\"", gemini_key.as_bytes(), b"\":", &quoted(text), b"}"].concat(),
            );
            let media = result.raw.members().map(|(_, response)| response.get("parts"));
            media.filter(|media| media.is_array()).for_each(|media| self.replace(media, b"[]".into()));
        } else if result.content.is_array() && result.raw.get("type").is("shell_call_output") {
            // Its output must stay a list of records.
            self.set_result(result, text);
        } else {
            self.set_content(result, text);
        }
    }

    /// Removes the thinking that Claude signed. Returns whether there was any.
    pub fn remove_signed_thinking(&mut self, message: &Message) -> bool {
        let signed = message.parts.iter().filter_map(|part| match part {
            Part::Thinking { raw, is_signed: true, .. } if raw.is_filled() => Some(*raw),
            _ => None,
        });
        let signed: Vec<Json> = signed.collect();
        match self.dialect {
            _ if signed.is_empty() => return false,
            Dialect::Responses | Dialect::Gemini => return false,
            Dialect::Chat => {
                signed.iter().filter(|raw| raw.is_array()).for_each(|list| self.replace(*list, b"[]".into()));
            }
            Dialect::Messages if !message.content.is_array() => return false,
            // A message may not be empty.
            Dialect::Messages if signed.len() == message.parts.len() => {
                self.replace(message.content, quoted(b"(thinking removed)"));
            }
            Dialect::Messages => self.keep_items(message.content.items(), |index, _| {
                !matches!(message.parts.get(index), Some(Part::Thinking { is_signed: true, .. }))
            }),
        }
        true
    }

    /// A screenshot's object has no place for text.
    fn set_content(&mut self, result: &ToolResult, text: &[u8]) {
        let key = match self.dialect {
            Dialect::Chat | Dialect::Messages => "content",
            Dialect::Responses => "output",
            Dialect::Gemini => return,
        };
        if !result.content.exists() {
            self.append(result.raw, [b"\"", key.as_bytes(), b"\":", &quoted(text)].concat());
        } else if !result.content.is_object() {
            self.replace(result.content, quoted(text));
        }
    }

    fn keep_items<'j>(
        &mut self,
        items: impl Iterator<Item = Json<'j>>,
        is_kept: impl FnMut(usize, Json<'j>) -> bool,
    ) {
        self.edits.extend(splice::keep_items(self.request.text(), items, is_kept));
    }

    fn block(&self, text: &[u8]) -> Vec<u8> {
        let opening: &[u8] = match self.dialect {
            Dialect::Chat | Dialect::Messages => br#"{"type":"text","text":"#,
            Dialect::Responses => br#"{"type":"input_text","text":"#,
            Dialect::Gemini => br#"{"text":"#,
        };
        [opening, &quoted(text), b"}"].concat()
    }

    fn add_to_string(&mut self, string: Json, text: &[u8]) {
        let end = string.span_in(self.request.text()).end - 1;
        self.edits.push(Edit::insert(end, [PARAGRAPH, text].concat()));
    }

    fn append(&mut self, container: Json, entry: Vec<u8>) {
        self.edits.push(Edit::append(self.request.text(), container, entry));
    }

    fn replace(&mut self, value: Json, with: Vec<u8>) {
        self.edits.push(Edit::replace(self.request.text(), value, with));
    }
}

fn quoted(text: &[u8]) -> Vec<u8> {
    [b"\"", text, b"\""].concat()
}

/// Whether the model checks that the conversation before each signed thinking block is unchanged: Claude from 5.1.
/// On Messages, a name that says nothing may be an alias for it.
pub fn binds_thinking(dialect: Dialect, model: &str) -> bool {
    const OTHER_FAMILIES: [&str; 5] = ["kimi", "deepseek", "glm", "minimax", "qwen"];
    let model = model.to_ascii_lowercase();
    match claude::version(&model) {
        Some(version) => version >= (5, 1),
        None => dialect == Dialect::Messages && !OTHER_FAMILIES.iter().any(|name| model.contains(name)),
    }
}
