//! Reads what a model said, from a whole body or from all the events of a stream.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Dialect;
pub use super::finish::Ending;
use crate::wire::json::{Cursor, Json};
use crate::wire::sse;

/// A string that arrives in pieces. It is decoded at the end, since a piece may hold half a surrogate pair.
#[derive(Debug, Default)]
pub struct Pieces(Vec<u8>);

impl Pieces {
    fn push(&mut self, string: Json) {
        self.0.extend_from_slice(string.escaped());
    }

    pub fn text(&self) -> String {
        serde_json::from_slice(&[b"\"", &self.0[..], b"\""].concat())
            .unwrap_or_else(|_| String::from_utf8_lossy(&self.0).into_owned())
    }
}

#[derive(Debug, Default)]
pub struct ToolCall {
    pub name: String,
    /// Its input is free text, or comes in a form that we do not assemble.
    pub is_free_form: bool,
    /// What the stream calls it, and the call's own id.
    index: Option<u64>,
    id: Vec<u8>,
    whole: Vec<u8>,
    streamed: Pieces,
}

impl ToolCall {
    fn new(name: Json, arguments: Json) -> Self {
        let mut call = Self { name: name.text().unwrap_or_default().into_owned(), ..Self::default() };
        call.push(arguments);
        call
    }

    fn push(&mut self, arguments: Json) {
        if arguments.is_string() {
            self.streamed.push(arguments);
        } else if arguments.is_set() {
            self.whole = arguments.raw().to_vec();
        }
    }

    pub fn arguments(&self) -> String {
        if self.streamed.0.is_empty() {
            String::from_utf8_lossy(&self.whole).into_owned()
        } else {
            self.streamed.text()
        }
    }
}

/// One of the alternative answers; nearly always the only one.
#[derive(Debug, Default)]
pub struct Choice {
    pub text: Pieces,
    pub calls: Vec<ToolCall>,
    pub ending: Ending,
    /// It holds thinking that is signed together with the conversation before it.
    pub is_signed: bool,
    /// It calls a tool that is built into the API, so the output that was asked for comes in a later turn.
    pub calls_built_in: bool,
    /// The provider has run a tool of its own, such as a search.
    pub ran_hosted_tool: bool,
}

pub fn read(dialect: Dialect, body: &[u8], is_stream: bool) -> Vec<Choice> {
    let mut choices = BTreeMap::<u64, Choice>::new();
    let mut take = |piece: Json| {
        let (list, read): (_, fn(&mut Choice, Json)) = match dialect {
            Dialect::Chat => ("choices", Choice::read_chat),
            Dialect::Gemini => ("candidates", Choice::read_gemini),
            Dialect::Responses => return choices.entry(0).or_default().read_responses(piece),
            Dialect::Messages => return choices.entry(0).or_default().read_messages(piece),
        };
        for (position, choice) in (0..).zip(piece.get(list).items()) {
            read(choices.entry(choice.get("index").number().unwrap_or(position)).or_default(), choice);
        }
    };
    if is_stream {
        sse::events(body).for_each(|event| take(Cursor::new(&event.data).skim(drop).unwrap_or_default()));
    } else {
        // Gemini streams an array unless it is asked for events.
        let whole = Json::parse(body).unwrap_or_default();
        whole.items().chain([whole]).for_each(take);
    }
    choices.into_values().collect()
}

/// Whether a response body, or a run of whole events, has a successful finish reason.
pub fn has_successful_finish(dialect: Dialect, body: &[u8], is_stream: bool) -> bool {
    // Nearly every run of events has no finish, and is not parsed.
    static FINISH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?-u)"(?:finish_reason|stop_reason|finishReason)"\s*:\s*"|"response\.(?:completed|done)""#,
        )
        .expect("the pattern is valid")
    });
    (!is_stream || FINISH.is_match(body))
        && read(dialect, body, is_stream).iter().any(|choice| choice.ending == Ending::Finished)
}

impl Choice {
    /// The last reason counts, except that one which reports an incomplete completion yields only to another such.
    fn end(&mut self, reason: Json) {
        let ending = Ending::from_reason(reason.escaped());
        if reason.is_filled() && (ending.is_known_incomplete() || !self.ending.is_known_incomplete()) {
            self.ending = ending;
        }
    }

    fn read_chat(&mut self, choice: Json) {
        let [delta, message, text, finish, native_finish] =
            choice.pick(["delta", "message", "text", "finish_reason", "native_finish_reason"]);
        let message = if delta.is_set() { delta } else { message };
        let [content, refusal, calls, old_call] =
            message.pick(["content", "refusal", "tool_calls", "function_call"]);
        let parts = content.items().map(|part| part.get("text"));
        [text, content].into_iter().chain(parts).for_each(|text| self.text.push(text));
        if refusal.is_filled() {
            self.ending = Ending::Withheld;
        }
        for call in calls.items() {
            let (index, id, custom) =
                (call.get("index").number(), call.get("id").escaped(), call.get("custom"));
            let function = if custom.is_set() { custom } else { call.get("function") };
            // Some servers give every call the index 0, or none, and tell them apart by id.
            let earlier =
                self.calls.iter().rposition(|call| call.index == index && (id.is_empty() || call.id == id));
            let earlier = earlier.filter(|_| delta.is_set());
            let call = self.call_at(earlier, function);
            call.is_free_form |= custom.is_set();
            call.push(function.get("input"));
            if earlier.is_none() {
                (call.index, call.id) = (index, id.to_vec());
            }
        }
        if old_call.is_set() {
            self.call_at(self.calls.len().checked_sub(1), old_call);
        }
        self.end(finish);
        // An aggregator may report `stop` for a provider's own reason that is not a success.
        if Ending::from_reason(native_finish.escaped()).is_known_incomplete() {
            self.end(native_finish);
        }
    }

    /// Adds a piece of a chat call to an earlier call, or starts a new one with it.
    fn call_at(&mut self, earlier: Option<usize>, piece: Json) -> &mut ToolCall {
        let at = earlier.unwrap_or_else(|| {
            self.calls.push(ToolCall::default());
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        if let Some(name) = piece.get("name").text().filter(|name| *name != call.name) {
            call.name.push_str(&name);
        }
        call.push(piece.get("arguments"));
        call
    }

    fn read_responses(&mut self, piece: Json) {
        let event = piece.get("type").escaped();
        let response = match event {
            b"response.output_item.done" => return self.read_item(piece.get("item")),
            b"response.completed" | b"response.done" | b"response.incomplete" => piece.get("response"),
            b"" => piece,
            _ => return,
        };
        // The last event repeats the items, except where it leaves them out.
        if response.get("output").is_filled() {
            *self = Self::default();
            response.get("output").items().for_each(|item| self.read_item(item));
        }
        match (response.get("status").escaped(), event) {
            (b"incomplete" | b"queued" | b"in_progress", _) | (_, b"response.incomplete") => {
                self.ending = Ending::Withheld;
                self.end(response.get("incomplete_details").get("reason"));
            }
            (b"", b"response.completed") if !self.ending.is_known_incomplete() => {
                self.ending = Ending::Finished
            }
            _ => self.end(response.get("status")),
        }
    }

    fn read_item(&mut self, item: Json) {
        match item.get("type").escaped() {
            b"function_call" => self.calls.push(ToolCall::new(item.get("name"), item.get("arguments"))),
            b"custom_tool_call" => {
                self.calls.push(ToolCall {
                    is_free_form: true,
                    ..ToolCall::new(item.get("name"), item.get("input"))
                });
            }
            b"message" => item.get("content").items().for_each(|part| {
                self.text.push(part.get("text"));
                if part.get("type").is("refusal") {
                    self.ending = Ending::Withheld;
                }
            }),
            b"computer_call"
            | b"shell_call"
            | b"local_shell_call"
            | b"apply_patch_call"
            | b"tool_search_call"
            | b"mcp_approval_request" => self.calls_built_in = true,
            kind => self.ran_hosted_tool |= kind.ends_with(b"_call"),
        }
    }

    fn read_messages(&mut self, piece: Json) {
        let [index, delta, content, block, stop] =
            piece.pick(["index", "delta", "content", "content_block", "stop_reason"]);
        let [text, signature, arguments, late_stop] =
            delta.pick(["text", "signature", "partial_json", "stop_reason"]);
        let index = index.number();
        for block in content.items().chain([block]) {
            match block.get("type").escaped() {
                b"text" => self.text.push(block.get("text")),
                b"tool_use" => self
                    .calls
                    .push(ToolCall { index, ..ToolCall::new(block.get("name"), block.get("input")) }),
                b"server_tool_use" | b"mcp_tool_use" => self.ran_hosted_tool = true,
                b"redacted_thinking" => self.is_signed = true,
                _ => self.is_signed |= block.get("signature").is_filled(),
            }
        }
        self.text.push(text);
        self.is_signed |= signature.is_filled();
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.index == index) {
            call.push(arguments);
        }
        self.end(if delta.is_set() { late_stop } else { stop });
    }

    fn read_gemini(&mut self, candidate: Json) {
        for part in
            candidate.get("content").get("parts").items().filter(|part| !part.get("thought").is_true())
        {
            self.text.push(part.get("text"));
            let call = part.get("functionCall");
            if call.get("name").is_set() {
                let is_free_form = call.get("willContinue").is_true() || call.get("partialArgs").is_set();
                self.calls
                    .push(ToolCall { is_free_form, ..ToolCall::new(call.get("name"), call.get("args")) });
            }
        }
        self.end(candidate.get("finishReason"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn streamed(deltas: &[String]) -> Choice {
        let events: String =
            deltas.iter().map(|delta| format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n")).collect();
        read(Dialect::Chat, events.as_bytes(), true).remove(0)
    }

    #[test]
    fn chat_calls_are_told_apart_by_index_or_by_id() {
        let piece = |index: u64, id: &str, name: &str, arguments: &str| {
            json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] })
                .to_string()
        };
        let interleaved = [
            piece(0, "x", "a", "["),
            piece(1, "y", "b", "["),
            piece(0, "", "", "1]"),
            piece(1, "y", "b", "2]"),
        ];
        let same_index = [piece(0, "x", "a", "["), piece(0, "", "", "1]"), piece(0, "y", "b", "[2]")];
        for pieces in [&interleaved[..], &same_index] {
            let calls: Vec<_> =
                streamed(pieces).calls.iter().map(|call| call.name.clone() + &call.arguments()).collect();
            assert_eq!(calls, ["a[1]", "b[2]"]);
        }
    }

    #[test]
    fn a_character_may_be_split_between_events() {
        let halves = [r#"{"content":"\ud83d"}"#.into(), r#"{"content":"\ude00"}"#.into()];
        assert_eq!(streamed(&halves).text.text(), "😀");
    }
}
