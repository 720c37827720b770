//! Judges an answer that came as one body.

use super::transcript::{are_truncated_arguments, is_truncated_json};
use super::{Dialect, Finish, Mark, Progress, ProviderError, chat, gemini, messages, responses};
use crate::core::Usage;
use crate::wire::json::{Cursor, Json, Malformed};

/// A longer body, such as a list of embeddings, is not searched for one.
const LONGEST_VENDOR_ERROR: usize = 16 << 10;

/// What a whole, unstreamed body under status 200 turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Good,
    /// A normal stop with nothing said and nothing counted.
    Empty,
    /// The finish reason, of which this is a hash, is not known to be successful.
    UnknownFinish(u64),
    /// The arguments of a tool call are truncated JSON under a normal stop, or the provider could not parse the call.
    MalformedCall,
    Error,
    /// Whole, but not an answer.
    Odd,
    /// Nothing at all, or JSON that stops short.
    Broken,
}

impl Dialect {
    pub fn read_answer(self, body: &[u8]) -> (Answer, Usage) {
        let mut progress = Progress::new(1, false);
        let mut cursor = Cursor::new(body);
        let mut mark = Mark::Quiet;
        let read = cursor.capture(|cursor| {
            mark = match self {
                Self::Chat => chat::read_answer(cursor, &mut progress),
                Self::Responses => responses::read_response(cursor, &mut progress),
                Self::Messages => messages::read_message(cursor, &mut progress),
                Self::Gemini => gemini::read_chunk(cursor, &mut progress),
            }?;
            Ok(())
        });
        let answer = match read.and_then(|answer| cursor.end().map(|()| answer)) {
            Ok(_) if mark == Mark::Error || progress.finish.is_none() && self.is_vendor_error(body) => {
                Answer::Error
            }
            Ok(answer) if !answer.is_object() || !answer.is_filled() || mark == Mark::Cut => Answer::Odd,
            Ok(answer) if progress.is_empty() && !has_words(self.said_in(answer)) => Answer::Empty,
            Ok(answer) => match progress.finish {
                Some(Finish::Unknown(_)) if progress.implies_tool_call => Answer::MalformedCall,
                Some(Finish::Unknown(reason)) => Answer::UnknownFinish(reason),
                Some(Finish::Normal) | None if self.has_truncated_arguments(answer) => Answer::MalformedCall,
                _ => Answer::Good,
            },
            Err(Malformed)
                if matches!(body.trim_ascii_start(), [] | [b'{' | b'[', ..]) && is_truncated_json(body) =>
            {
                Answer::Broken
            }
            Err(Malformed) => Answer::Odd,
        };
        (answer, progress.usage)
    }

    /// Whether a body or an event is an error in a vendor's own shape, with no part of an answer beside it.
    pub(super) fn is_vendor_error(self, json: &[u8]) -> bool {
        json.len() <= LONGEST_VENDOR_ERROR
            && ProviderError::is_in(json)
            && Json::parse(json).is_ok_and(|root| !self.said_in(root).is_filled())
    }

    fn has_truncated_arguments(self, answer: Json) -> bool {
        let is_truncated = |call: Json| are_truncated_arguments(call.get("arguments").escaped());
        if memchr::memmem::find(answer.raw(), b"\"arguments\"").is_none() {
            return false;
        }
        let mut items = self.said_in(answer).items();
        match self {
            Self::Chat => items
                .flat_map(|choice| choice.get("message").get("tool_calls").items())
                .any(|call| is_truncated(call.get("function"))),
            Self::Responses => items.any(is_truncated),
            // Their arguments are objects.
            Self::Messages | Self::Gemini => false,
        }
    }

    fn said_in(self, answer: Json) -> Json {
        answer.get(match self {
            Self::Chat => "choices",
            Self::Responses => "output",
            Self::Messages => "content",
            Self::Gemini => "candidates",
        })
    }
}

/// Whether any string in `value` is more than a label.
pub fn has_words(value: Json) -> bool {
    const LABELS: [&str; 9] = [
        "type",
        "id",
        "role",
        "status",
        "phase",
        "finish_reason",
        "native_finish_reason",
        "finishReason",
        "safetyRatings",
    ];
    let is_label = |key: &[u8]| LABELS.iter().any(|label| label.as_bytes() == key);
    !value.escaped().is_empty()
        || value.items().any(has_words)
        || value.members().any(|(key, value)| !is_label(key) && has_words(value))
}
