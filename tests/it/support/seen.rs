//! Reads a stream as the dialect's official SDKs do, independently of the proxy's own parser.

use std::collections::BTreeSet;

use super::{Chat, Dialect, Gemini, Messages, Reply, Responses, Value};

/// What an SDK would make of a streamed reply.
#[derive(Debug, Default)]
pub struct Seen {
    pub reasoning: String,
    pub text: String,
    /// The arguments of all tool calls, run together.
    pub arguments: String,
    /// The generation ids that appeared.
    pub ids: BTreeSet<String>,
    /// How often the answer was opened.
    pub openings: usize,
    /// The answer's own finish arrived.
    pub finished: bool,
    /// An error status, an error event of the kind that SDKs raise on, or a broken connection.
    pub error: Option<Value>,
    /// The data of every event but `[DONE]`.
    pub events: Vec<Value>,
}

impl Seen {
    /// The text of one generation that finished without an error.
    #[track_caller]
    pub fn whole_text(&self) -> &str {
        let single = self.ids.len() == 1 && self.openings <= 1;
        assert!(self.finished && self.error.is_none() && single, "not one whole answer: {self:?}");
        &self.text
    }

    /// The text that arrived ahead of an error event, with no finish.
    #[track_caller]
    pub fn failed_text(&self) -> &str {
        let by_event = self.error.as_ref().is_some_and(Value::is_object);
        assert!(by_event && !self.finished, "no error event, or an invented ending: {self:?}");
        &self.text
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Dialect {
    /// The message of an error body, which must have this dialect's shape.
    #[track_caller]
    pub fn error_message(self, reply: &Reply) -> String {
        let body = reply.json();
        let shaped = match self {
            Chat | Responses => true,
            Messages => body["type"] == "error" && body["error"]["type"].is_string(),
            Gemini => body["error"]["code"] == reply.status && body["error"]["status"].is_string(),
        };
        assert!(shaped && body["error"]["message"].is_string(), "not an error of {self:?}: {reply:?}");
        text(&body["error"]["message"]).into()
    }

    /// Panics on an event that is not whole JSON.
    #[track_caller]
    pub fn read(self, reply: &Reply) -> Seen {
        let mut seen = Seen::default();
        if reply.status != 200 {
            return Seen { error: Some(reply.status.into()), ..seen };
        }
        let body = reply.text().replace("\r\n", "\n");
        for event in body.split("\n\n") {
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let Some(data) = field("data:").filter(|data| *data != "[DONE]") else { continue };
            let Ok(data) = serde_json::from_str::<Value>(data) else { panic!("broken event in {reply:?}") };
            let raises = match self {
                Messages => field("event:") == Some("error"),
                Gemini => data["error"]["code"].as_u64().is_some_and(|code| (400..600).contains(&code)),
                Chat | Responses => data["error"].is_object(),
            };
            if raises {
                seen.error.get_or_insert(data["error"].clone());
            } else if seen.error.is_none() {
                self.take(&data, &mut seen);
            }
            seen.events.push(data);
        }
        if !reply.clean {
            seen.error.get_or_insert("broken connection".into());
        }
        seen
    }

    fn take(self, data: &Value, seen: &mut Seen) {
        let ids = [&data["id"], &data["response"]["id"], &data["message"]["id"], &data["responseId"]];
        seen.ids.extend(ids.map(text).into_iter().filter(|id| !id.is_empty()).map(String::from));
        match (self, text(&data["type"])) {
            (Chat, _) => {
                let choice = &data["choices"][0];
                let delta = &choice["delta"];
                seen.openings += usize::from(delta["role"].is_string());
                seen.reasoning += text(&delta["reasoning_content"]);
                seen.text += text(&delta["content"]);
                seen.arguments
                    .extend(each(&delta["tool_calls"]).map(|call| text(&call["function"]["arguments"])));
                seen.finished |= choice["finish_reason"].is_string();
            }
            (Responses, "response.created") | (Messages, "message_start") => seen.openings += 1,
            (Responses, "response.reasoning_summary_text.delta" | "response.reasoning_text.delta") => {
                seen.reasoning += text(&data["delta"])
            }
            (Responses, "response.output_text.delta") => seen.text += text(&data["delta"]),
            (Responses, "response.function_call_arguments.delta") => seen.arguments += text(&data["delta"]),
            (Responses, "response.completed" | "response.incomplete") => seen.finished = true,
            (Messages, _) => {
                let delta = &data["delta"];
                seen.reasoning += text(&delta["thinking"]);
                seen.text += text(&delta["text"]);
                seen.arguments += text(&delta["partial_json"]);
                seen.finished |= delta["stop_reason"].is_string();
            }
            (Gemini, _) => {
                let candidate = &data["candidates"][0];
                for part in each(&candidate["content"]["parts"]) {
                    let into = if part["thought"] == true { &mut seen.reasoning } else { &mut seen.text };
                    *into += text(&part["text"]);
                    seen.arguments.extend(part.pointer("/functionCall/args").map(Value::to_string));
                }
                seen.finished |= candidate["finishReason"].is_string();
            }
            (Responses, _) => {}
        }
    }
}
