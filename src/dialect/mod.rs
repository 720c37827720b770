//! What differs between the providers' APIs. Layers ask here and never match on a provider's name.

mod as_events;
pub mod ask;
pub mod cache_hints;
mod chat;
pub mod choices;
pub mod claude;
pub mod conversation;
mod document;
mod effects;
mod endpoint;
mod error;
pub mod expected;
mod finish;
pub mod fragments;
#[cfg(test)]
mod fuzz;
mod gemini;
mod message_index;
mod messages;
pub mod prefill;
mod progress;
mod prose;
mod responses;
pub mod resume;
pub mod seam;
pub mod session;
pub mod stencil;
mod tools;
mod transcript;
mod turn;
mod wants;
mod whole;

use http::HeaderMap;

pub use document::Document;
pub use endpoint::{Endpoint, Kind};
pub use error::{Complaint, ProviderError};
pub use finish::Finish;
pub use progress::{BYTES_PER_TOKEN, Mark, Position, Progress};
pub use transcript::{Block, BlockKind, Transcript, escaped, is_truncated_json};
pub use turn::Speaker;
pub use wants::Wants;
pub use whole::Answer;

use crate::wire::json::{Cursor, Json, Scan};
use crate::wire::sse::{self, Event};

crate::named_enum! {
    pub enum Dialect {
        Chat = "chat",
        Responses = "responses",
        Messages = "messages",
        Gemini = "gemini",
    }
}

impl Dialect {
    /// The request's field that lists the messages.
    pub fn conversation_field(self) -> &'static str {
        match self {
            Self::Chat | Self::Messages => "messages",
            Self::Responses => "input",
            Self::Gemini => "contents",
        }
    }

    /// How many alternative answers the request asks for.
    pub fn choices(self, request: &Document) -> u64 {
        match self {
            Self::Chat => request.field("n").number(),
            Self::Gemini => request.field("generationConfig").get("candidateCount").number(),
            Self::Responses | Self::Messages => None,
        }
        .unwrap_or(1)
    }

    /// Labels one event of a stream and notes what it adds.
    pub fn read_event(self, event: &Event, progress: &mut Progress) -> Scan<Mark> {
        let data = event.data.trim_ascii();
        if event.name == b"error" {
            return Ok(Mark::Error);
        }
        match data {
            [b'{', ..] => {}
            b"[DONE]" => return Ok(progress.end()),
            // Gemini, for one, may send an error as bare JSON.
            [] if ProviderError::is_in(event.raw) || get_error_field(event).is_some() => {
                return Ok(Mark::Error);
            }
            _ => return Ok(Mark::Quiet),
        }
        let mut cursor = Cursor::new(data);
        let mark = match self {
            Self::Chat => chat::read_chunk(&mut cursor, progress),
            Self::Responses => responses::read_event(&mut cursor, event.name, progress),
            Self::Messages => messages::read_event(&mut cursor, event.name, progress),
            Self::Gemini => gemini::read_chunk(&mut cursor, progress),
        }?;
        cursor.end()?;
        // An event that says what it is, or belongs to a choice, is no vendor's error.
        let may_be_error =
            mark == Mark::Quiet && event.name.is_empty() && !progress.finished && !has_choice(data);
        Ok(if may_be_error && self.is_vendor_error(data) { Mark::Error } else { mark })
    }

    /// Returns true if `event` has the shape of this dialect's events, whatever it says.
    pub fn recognizes_event(self, event: &Event) -> bool {
        let keys: &[&str] = match self {
            Self::Chat => &["choices"],
            Self::Responses | Self::Messages => &["type"],
            Self::Gemini => &["candidates", "usageMetadata", "promptFeedback"],
        };
        Json::parse(&event.data).is_ok_and(|data| keys.iter().any(|key| data.get(key).exists()))
    }

    /// The last framing of a finished stream, for when it went missing. Many chat servers never send theirs,
    /// so it is supplied only after a break.
    pub fn closing(self, broke: bool) -> Vec<u8> {
        match self {
            Self::Chat if broke => sse::encode(b"", b"[DONE]"),
            Self::Messages => sse::encode(b"message_stop", br#"{"type":"message_stop"}"#),
            _ => Vec::new(),
        }
    }

    /// Codex counts only data events as activity. The official SDKs count bytes, and want `response.created` first.
    pub fn counts_comments(self, request: &HeaderMap) -> bool {
        self != Self::Responses || is_from_sdk(request)
    }

    /// Bytes that this client counts as activity and its parser lets by.
    pub fn keep_alive(self, request: &HeaderMap) -> &'static [u8] {
        match self {
            _ if !self.counts_comments(request) => b"event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
            Self::Chat | Self::Responses => b": keep-alive\n\n",
            Self::Messages => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
            // Gemini's Python SDK fails on a comment.
            Self::Gemini => b"\n\n",
        }
    }
}

/// Returns the value of an `error:` field, which older versions of llama.cpp write in place of `data:`.
pub fn get_error_field<'a>(event: &Event<'a>) -> Option<&'a [u8]> {
    event
        .raw
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"error:"))
        .map(<[u8]>::trim_ascii)
}

fn has_choice(data: &[u8]) -> bool {
    memchr::memmem::find(data, b"\"choices\":[{").is_some()
}

/// Whether the client is an official OpenAI or Anthropic SDK.
pub fn is_from_sdk(request: &HeaderMap) -> bool {
    request.contains_key("x-stainless-lang")
}
