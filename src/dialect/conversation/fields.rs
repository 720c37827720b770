//! Reads the keys of a message or block, whatever its dialect, and says what kind of part they make.

use super::{Part, ToolCall, ToolResult};
use crate::wire::json::{Cursor, Json, Scan};

/// What an object holds. Its `type` may come last, so nothing is decided until its end.
#[derive(Default)]
pub struct Fields<'a> {
    pub role: Json<'a>,
    pub kind: &'a [u8],
    id: &'a [u8],
    call_id: &'a [u8],
    name: &'a [u8],
    arguments: Json<'a>,
    text: Json<'a>,
    pub content: Json<'a>,
    pub parts: Vec<Part<'a>>,
    is_call: bool,
    is_result: bool,
    is_media: bool,
    is_thought: bool,
    is_signed: bool,
}

impl<'a> Fields<'a> {
    /// A message, its blocks, and the blocks of a result, with Gemini's wrappers.
    const DEEPEST: u32 = 4;

    pub fn read(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Scan {
        cursor.object(|key, cursor| match key {
            _ if depth > Self::DEEPEST => cursor.skip(),
            b"content" | b"output" | b"parts" => self.read_content(cursor, depth),
            b"tool_calls" => cursor.array(|cursor| self.read_chat_call(cursor, depth)),
            b"function_call" if depth == 0 => self.read_chat_call(cursor, depth),
            b"function" | b"custom" | b"functionCall" | b"function_call" => {
                self.is_call |= cursor.peek()? == b'{';
                self.read(cursor, depth + 1)
            }
            b"functionResponse" | b"function_response" => {
                self.is_result |= cursor.peek()? == b'{';
                self.read(cursor, depth + 1)
            }
            b"response" => {
                self.content = cursor.capture(|cursor| read_strings(cursor, &mut self.parts))?;
                Ok(())
            }
            _ => cursor.value().map(|value| self.note(key, value, depth)),
        })
    }

    fn note(&mut self, key: &[u8], value: Json<'a>, depth: u32) {
        match key {
            b"role" => self.role = value,
            b"type" => self.kind = value.escaped(),
            b"id" => self.id = value.escaped(),
            b"call_id" | b"tool_call_id" | b"tool_use_id" => self.call_id = value.escaped(),
            b"name" => self.name = value.escaped(),
            b"arguments" | b"args" | b"input" | b"action" | b"operation" => self.arguments = value,
            _ if !value.is_set() => {}
            b"text" | b"thinking" | b"refusal" | b"stdout" => self.text = value,
            b"thought" => self.is_thought = value.is_true(),
            b"signature" | b"encrypted_content" | b"thoughtSignature" | b"thought_signature" => {
                self.is_signed |= value.is_filled();
            }
            b"inlineData" | b"inline_data" | b"fileData" | b"file_data" | b"image_url" | b"input_audio" => {
                self.is_media = true;
            }
            b"reasoning_content" | b"reasoning" | b"reasoning_details" | b"thinking_blocks" if depth == 0 => {
                self.parts.push(Part::Thinking { raw: value, text: value, is_signed: value.is_array() });
            }
            _ => {}
        }
    }

    fn read_content(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Scan {
        let parts = &mut self.parts;
        let content = cursor.capture(|cursor| match cursor.peek()? {
            b'[' => cursor.array(|cursor| read_block(cursor, depth + 1).map(|part| parts.push(part))),
            b'{' | b'"' => read_block(cursor, depth + 1).map(|part| parts.push(part)),
            _ => cursor.skip(),
        })?;
        // A Gemini result keeps its media in `parts`, beside its `response`.
        if !self.content.is_object() {
            self.content = content;
        }
        Ok(())
    }

    fn read_chat_call(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Scan {
        let mut call = Self::default();
        if cursor.capture(|cursor| call.read(cursor, depth + 1))?.is_object() {
            self.parts.push(call.into_call());
        }
        Ok(())
    }

    pub fn into_part(self, raw: Json<'a>) -> Part<'a> {
        let has_call_id = !self.call_id.is_empty();
        let thinking = |is_signed| Part::Thinking { raw, text: self.text, is_signed };
        match self.kind {
            b"tool_use" => self.into_call(),
            b"tool_result" => self.into_result(raw),
            _ if self.is_call || has_call_id && self.kind.ends_with(b"_call") => self.into_call(),
            _ if self.is_result || self.kind.ends_with(b"_call_output") => self.into_result(raw),
            b"mcp_approval_response" => self.into_result(raw),
            b"redacted_thinking" => thinking(true),
            b"thinking" | b"reasoning" => thinking(self.is_signed),
            _ if self.is_thought => thinking(self.is_signed),
            _ if self.text.is_string() => Part::Text(self.text),
            b"image" | b"input_image" | b"document" | b"file" | b"input_file" | b"video_url" => {
                Part::Media(raw)
            }
            b"image_generation_call" | b"computer_screenshot" => Part::Media(raw),
            _ if self.is_media => Part::Media(raw),
            _ => Part::Other(raw),
        }
    }

    fn pairing_id(&self) -> &'a [u8] {
        if self.call_id.is_empty() { self.id } else { self.call_id }
    }

    fn into_call(self) -> Part<'a> {
        // The built-in tools of Responses have a type and no name.
        let name = if self.name.is_empty() { self.kind } else { self.name };
        Part::Call(ToolCall { id: self.pairing_id(), name, arguments: self.arguments })
    }

    pub fn into_result(self, raw: Json<'a>) -> Part<'a> {
        Part::Result(ToolResult {
            raw,
            id: self.pairing_id(),
            name: self.name,
            content: self.content,
            parts: self.parts,
        })
    }
}

fn read_block<'a>(cursor: &mut Cursor<'a>, depth: u32) -> Scan<Part<'a>> {
    if cursor.peek()? == b'"' {
        return cursor.value().map(Part::Text);
    }
    let mut fields = Fields::default();
    let raw = cursor.capture(|cursor| fields.read(cursor, depth))?;
    Ok(fields.into_part(raw))
}

/// Gemini's results are free-form objects, whose every string is text. The document's scan has bounded the depth.
pub fn read_strings<'a>(cursor: &mut Cursor<'a>, parts: &mut Vec<Part<'a>>) -> Scan {
    match cursor.peek()? {
        b'{' => cursor.object(|_, cursor| read_strings(cursor, parts)),
        b'[' => cursor.array(|cursor| read_strings(cursor, parts)),
        b'"' => cursor.value().map(|text| parts.push(Part::Text(text))),
        _ => cursor.skip(),
    }
}
