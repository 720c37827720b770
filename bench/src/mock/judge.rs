//! Reads an answer as the official SDKs do: an error event raises, but a stream that just stops does not.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Dialect, answer::Generation};

/// What the application is left holding.
#[derive(Debug, Default)]
pub struct Received {
    text: String,
    arguments: String,
    finished: bool,
}

impl Received {
    /// Fails where an SDK would raise.
    pub fn read(dialect: Dialect, stream: bool, body: &[u8]) -> Result<Self> {
        let mut received = Self::default();
        if !stream {
            received.document(dialect, &serde_json::from_slice(body)?);
            return Ok(received);
        }
        for event in
            String::from_utf8_lossy(body).split_inclusive("\n\n").filter(|event| event.ends_with("\n\n"))
        {
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let Some(data) = field("data:") else { continue };
            if data == "[DONE]" {
                break;
            }
            // Anthropic's SDKs drop an event that has no name, even an error.
            if dialect == Dialect::Messages && field("event:").is_none() {
                continue;
            }
            let json: Value = serde_json::from_str(data)?;
            let raises = match dialect {
                Dialect::Messages => field("event:") == Some("error"),
                _ => !json["error"].is_null(),
            };
            ensure!(!raises, "error event: {data}");
            received.event(dialect, &json);
        }
        Ok(received)
    }

    pub fn is(&self, generation: &Generation) -> bool {
        self.finished && self.text == generation.text && self.arguments == generation.arguments
    }

    fn event(&mut self, dialect: Dialect, json: &Value) {
        match (dialect, string(&json["type"])) {
            (Dialect::Chat, _) => self.choice(&json["choices"][0], "delta"),
            (Dialect::Gemini, _) => self.document(dialect, json),
            (Dialect::Responses, "response.output_text.delta") => self.text += string(&json["delta"]),
            (Dialect::Responses, "response.function_call_arguments.delta") => {
                self.arguments += string(&json["delta"])
            }
            (Dialect::Messages, "content_block_delta") => {
                self.text += string(&json["delta"]["text"]);
                self.arguments += string(&json["delta"]["partial_json"]);
            }
            (Dialect::Responses, "response.completed") | (Dialect::Messages, "message_stop") => {
                self.finished = true
            }
            _ => {}
        }
    }

    fn document(&mut self, dialect: Dialect, json: &Value) {
        match dialect {
            Dialect::Chat => self.choice(&json["choices"][0], "message"),
            Dialect::Responses => {
                self.text += string(&json["output"][0]["content"][0]["text"]);
                self.arguments += string(&json["output"][1]["arguments"]);
                self.finished = json["status"] == "completed";
            }
            Dialect::Messages => {
                self.parts(&json["content"], "/input");
                self.finished = json["stop_reason"].is_string();
            }
            Dialect::Gemini => {
                self.parts(&json["candidates"][0]["content"]["parts"], "/functionCall/args");
                self.finished |= json["candidates"][0]["finishReason"].is_string();
            }
        }
    }

    fn choice(&mut self, choice: &Value, key: &str) {
        self.text += string(&choice[key]["content"]);
        self.arguments += string(&choice[key]["tool_calls"][0]["function"]["arguments"]);
        self.finished |= choice["finish_reason"].is_string();
    }

    fn parts(&mut self, parts: &Value, arguments: &str) {
        for part in parts.as_array().into_iter().flatten().filter(|part| part["thought"] != true) {
            self.text += string(&part["text"]);
            self.arguments.extend(part.pointer(arguments).map(Value::to_string));
        }
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mock::answer::error_event;

    #[test]
    fn only_one_whole_generation_passes() {
        let (first, second) = (Generation::new(1, 9), Generation::new(2, 9));
        for dialect in Dialect::ALL {
            let read = |events: &[&[bytes::Bytes]]| Received::read(dialect, true, &events.concat().concat());
            let (one, other) = (first.events(dialect), second.events(dialect));
            assert!(read(&[&one.all]).unwrap().is(&first));
            assert!(Received::read(dialect, false, first.document(dialect).as_bytes()).unwrap().is(&first));
            for cut in one.text.start + 1..one.tool.end {
                let head = &one.all[..cut];
                assert!(!read(&[head]).unwrap().is(&first), "{dialect:?} cut at {cut}");
                assert!(read(&[head, &[error_event(dialect)]]).is_err());
            }
            for cut in [one.text.start + 1, one.text.end, one.tool.start] {
                let joined = read(&[&one.all[..cut], &other.all[cut..]]).unwrap();
                assert!(!joined.is(&first) && !joined.is(&second), "{dialect:?} joined at {cut}");
            }
        }
    }
}
