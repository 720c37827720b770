//! Writes a turn of plain text, and adds turns to a request.

use super::{Dialect, Document};
use crate::wire::splice::Edit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaker {
    User,
    Model,
}

impl Dialect {
    /// One item of the conversation. `text` is already escaped for JSON.
    pub fn turn(self, speaker: Speaker, text: &[u8]) -> Vec<u8> {
        use Speaker::{Model, User};
        let (before, after) = match (self, speaker) {
            (Self::Chat | Self::Messages, User) => (r#"{"role":"user","content":""#, r#""}"#),
            (Self::Chat | Self::Messages, Model) => (r#"{"role":"assistant","content":""#, r#""}"#),
            (Self::Responses, User) => {
                (r#"{"type":"message","role":"user","content":[{"type":"input_text","text":""#, r#""}]}"#)
            }
            (Self::Responses, Model) => (
                r#"{"type":"message","role":"assistant","content":[{"type":"output_text","text":""#,
                r#""}]}"#,
            ),
            (Self::Gemini, User) => (r#"{"role":"user","parts":[{"text":""#, r#""}]}"#),
            (Self::Gemini, Model) => (r#"{"role":"model","parts":[{"text":""#, r#""}]}"#),
        };
        [before.as_bytes(), text, after.as_bytes()].concat()
    }

    /// The edits that end the conversation with `turns`. There are none for a request that has no conversation.
    pub fn append_turns(self, request: &Document, turns: &[Vec<u8>]) -> Vec<Edit> {
        let (text, conversation) = (request.text(), request.field(self.conversation_field()));
        let turns = turns.join(&b',');
        let (before, after) = match conversation.raw().first() {
            Some(b'[') => return vec![Edit::append(text, conversation, turns)],
            // Responses takes a bare string, and Gemini a bare turn.
            Some(b'"') => (r#"[{"role":"user","content":"#, "},"),
            Some(b'{') => ("[", ","),
            _ => return Vec::new(),
        };
        let span = conversation.span_in(text);
        vec![
            Edit::insert(span.start, before),
            Edit::insert(span.end, [after.as_bytes(), &turns, b"]"].concat()),
        ]
    }
}
