//! Writes a whole answer as a stream, for a client that was promised one before the provider answered with JSON.

use serde_json::{Value, json};

use super::Dialect;
use crate::wire::sse;

impl Dialect {
    pub fn as_events(self, answer: &[u8]) -> Option<Vec<u8>> {
        let answer = serde_json::from_slice(answer).ok().filter(Value::is_object)?;
        let events = match self {
            Self::Chat => vec![chat(answer)?],
            Self::Responses => responses(answer)?,
            Self::Messages => messages(answer)?,
            Self::Gemini => vec![answer],
        };
        let encode = |event: &Value| {
            sse::encode(event["type"].as_str().unwrap_or_default().as_bytes(), event.to_string().as_bytes())
        };
        let last = if self == Self::Chat { self.closing(true) } else { Vec::new() };
        Some(events.iter().flat_map(encode).chain(last).collect())
    }
}

fn objects(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().filter(|item| item.is_object()).enumerate()
}

/// `object` with these members set.
fn with(object: &Value, members: Value) -> Value {
    let members = [object, &members].into_iter().filter_map(Value::as_object).flatten();
    Value::Object(members.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn chat(mut answer: Value) -> Option<Value> {
    for choice in answer["choices"].as_array_mut()? {
        let Some(mut delta) = choice.as_object_mut()?.remove("message") else { continue };
        if let Some(calls) = delta.get_mut("tool_calls").filter(|calls| calls.is_array()) {
            *calls = objects(calls).map(|(index, call)| with(call, json!({"index": index}))).collect();
        }
        choice["delta"] = delta;
    }
    Some(with(&answer, json!({"object": "chat.completion.chunk"})))
}

fn messages(answer: Value) -> Option<Vec<Value>> {
    answer["content"].as_array()?;
    let opening = with(&answer, json!({"content": [], "stop_reason": null, "stop_sequence": null}));
    let mut events = vec![json!({"type": "message_start", "message": opening})];
    for (index, block) in objects(&answer["content"]) {
        let (emptied, deltas) = match block["type"].as_str()? {
            "text" => (json!({"text": ""}), vec![json!({"type": "text_delta", "text": block["text"]})]),
            "thinking" => (
                json!({"thinking": "", "signature": ""}),
                vec![
                    json!({"type": "thinking_delta", "thinking": block["thinking"]}),
                    json!({"type": "signature_delta", "signature": block["signature"].as_str().unwrap_or_default()}),
                ],
            ),
            kind if kind.ends_with("tool_use") => (
                json!({"input": {}}),
                vec![json!({"type": "input_json_delta", "partial_json": block["input"].to_string()})],
            ),
            _ => (Value::Null, Vec::new()),
        };
        events.push(
            json!({"type": "content_block_start", "index": index, "content_block": with(block, emptied)}),
        );
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop = json!({"stop_reason": answer["stop_reason"], "stop_sequence": answer["stop_sequence"]});
    events.push(json!({"type": "message_delta", "delta": stop, "usage": answer["usage"]}));
    events.push(json!({"type": "message_stop"}));
    Some(events)
}

fn responses(answer: Value) -> Option<Vec<Value>> {
    let status = answer["status"].as_str().unwrap_or("completed");
    answer["output"].as_array().filter(|_| matches!(status, "completed" | "incomplete"))?;
    let opening = with(&answer, json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![("created", json!({"response": opening}))];
    for (index, item) in objects(&answer["output"]) {
        let mut tell = |name, members| {
            events.push((name, with(&json!({"output_index": index, "item_id": item["id"]}), members)));
        };
        let emptied = match item["type"].as_str()? {
            "message" => json!({"content": []}),
            "function_call" => json!({"arguments": ""}),
            _ => Value::Null,
        };
        tell("output_item.added", json!({"item": with(item, emptied)}));
        if item["type"] == "function_call" {
            tell("function_call_arguments.delta", json!({"delta": item["arguments"]}));
            tell("function_call_arguments.done", json!({"arguments": item["arguments"]}));
        }
        for (at, part) in objects(&item["content"]).filter(|_| item["type"] == "message") {
            let is_text = part["type"] == "output_text";
            let emptied = if is_text { json!({"text": ""}) } else { Value::Null };
            tell("content_part.added", json!({"content_index": at, "part": with(part, emptied)}));
            if is_text {
                tell(
                    "output_text.delta",
                    json!({"content_index": at, "delta": part["text"], "logprobs": []}),
                );
                tell("output_text.done", json!({"content_index": at, "text": part["text"], "logprobs": []}));
            }
            tell("content_part.done", json!({"content_index": at, "part": part}));
        }
        tell("output_item.done", json!({"item": item}));
    }
    events.push((status, json!({"response": answer})));
    let numbered = |(number, (name, event)): (usize, &(&str, Value))| {
        with(event, json!({"type": format!("response.{name}"), "sequence_number": number}))
    };
    Some(events.iter().enumerate().map(numbered).collect())
}
