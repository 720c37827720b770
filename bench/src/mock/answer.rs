//! A model's turn (reasoning, text, then one tool call) as each dialect sends it.

use std::ops::Range;

use bytes::Bytes;

use super::{Dialect, quote};

const WORDS: [&str; 16] = [
    "the",
    "parser",
    "reads",
    "each",
    "header",
    "before",
    "it",
    "checks",
    "length",
    "so",
    "a",
    "short",
    "buffer",
    "fails",
    "缓存",
    "\"quietly\"",
];
const CHAT_USAGE: &str = r#""usage":{"prompt_tokens":900,"completion_tokens":40,"total_tokens":940,"prompt_tokens_details":{"cached_tokens":768}}"#;
const RESPONSES_USAGE: &str = r#""usage":{"input_tokens":900,"input_tokens_details":{"cached_tokens":768},"output_tokens":40,"total_tokens":940}"#;
const MESSAGES_USAGE: &str =
    r#""usage":{"input_tokens":132,"cache_read_input_tokens":768,"output_tokens":40}"#;
const GEMINI_USAGE: &str =
    r#""usageMetadata":{"promptTokenCount":900,"candidatesTokenCount":40,"cachedContentTokenCount":768}"#;

/// A stream leaves out the parts that are empty.
#[derive(Clone, Debug)]
pub struct Generation {
    pub id: String,
    pub reasoning: String,
    pub text: String,
    pub arguments: String,
}

/// A stream's events, and which of them carry the reasoning, the text and the tool call's arguments.
#[derive(Default)]
pub struct Events {
    pub all: Vec<Bytes>,
    pub reasoning: Range<usize>,
    pub text: Range<usize>,
    pub tool: Range<usize>,
}

impl Generation {
    /// Wording, ids and arguments all follow from `seed`, so no two generations can be mistaken for one.
    pub fn new(seed: u64, words: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let id = format!("{:016x}", rng.u64(..));
        let mut text = format!("[{id}] ");
        for _ in 1..words {
            text.extend([WORDS[rng.usize(..WORDS.len())], " "]);
        }
        let arguments = format!(r#"{{"path":"src/{:016x}/{id}.rs"}}"#, rng.u64(..));
        Self { id, reasoning: String::new(), text, arguments }
    }

    /// The answer when it is not streamed.
    pub fn document(&self, dialect: Dialect) -> String {
        let Self { id, arguments: object, .. } = self;
        let (text, arguments) = (quote(&self.text), quote(object));
        match dialect {
            Dialect::Chat => format!(
                r#"{{"id":"chatcmpl-{id}","object":"chat.completion","created":1700000000,"model":"mock","choices":[{{"index":0,"message":{{"role":"assistant","content":{text},"tool_calls":[{{"id":"call_{id}","type":"function","function":{{"name":"read_file","arguments":{arguments}}}}}]}},"finish_reason":"tool_calls"}}],{CHAT_USAGE}}}"#
            ),
            Dialect::Responses => format!(
                r#"{{"id":"resp_{id}","object":"response","model":"mock","status":"completed","error":null,"output":[{}],{RESPONSES_USAGE}}}"#,
                self.items().into_iter().flatten().collect::<Vec<_>>().join(",")
            ),
            Dialect::Messages => format!(
                r#"{{"id":"msg_{id}","type":"message","role":"assistant","model":"mock","content":[{{"type":"text","text":{text}}},{{"type":"tool_use","id":"toolu_{id}","name":"read_file","input":{object}}}],"stop_reason":"tool_use",{MESSAGES_USAGE}}}"#
            ),
            Dialect::Gemini => {
                self.candidate(&format!(r#"{{"text":{text}}},{}"#, self.function_call()), true)
            }
        }
    }

    /// The answer as a stream of one word an event.
    pub fn events(&self, dialect: Dialect) -> Events {
        let mut events = Events::default();
        match dialect {
            Dialect::Chat => self.chat(&mut events),
            Dialect::Responses => self.responses(&mut events),
            Dialect::Messages => self.messages(&mut events),
            Dialect::Gemini => self.gemini(&mut events),
        }
        events
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.text.split_inclusive(' ').map(quote)
    }

    fn thoughts(&self) -> impl Iterator<Item = String> {
        self.reasoning.split_inclusive(' ').map(quote)
    }

    /// The index of the text's block or item, and of the call's.
    fn indexes(&self) -> (u8, u8) {
        let text = u8::from(!self.reasoning.is_empty());
        (text, text + u8::from(!self.text.is_empty()))
    }

    fn argument_pieces(&self) -> impl Iterator<Item = String> {
        self.arguments.split_inclusive([':', '/', '.']).map(quote)
    }

    fn chat(&self, out: &mut Events) {
        let id = &self.id;
        let head = format!(
            r#""id":"chatcmpl-{id}","object":"chat.completion.chunk","created":1700000000,"model":"mock""#
        );
        let chunk = |delta: &str, finish: &str| {
            data(&format!(
                r#"{{{head},"choices":[{{"index":0,"delta":{{{delta}}},"finish_reason":{finish}}}]}}"#
            ))
        };
        let call = |fields: String| chunk(&format!(r#""tool_calls":[{{"index":0,{fields}}}]"#), "null");
        out.add([chunk(r#""role":"assistant","content":"""#, "null")]);
        out.reasoning =
            out.add(self.thoughts().map(|word| chunk(&format!(r#""reasoning_content":{word}"#), "null")));
        out.text = out.add(self.words().map(|word| chunk(&format!(r#""content":{word}"#), "null")));
        let opening =
            format!(r#""id":"call_{id}","type":"function","function":{{"name":"read_file","arguments":""}}"#);
        out.add((!self.arguments.is_empty()).then(|| call(opening)));
        out.tool = out
            .add(self.argument_pieces().map(|piece| call(format!(r#""function":{{"arguments":{piece}}}"#))));
        out.add([
            chunk("", if self.arguments.is_empty() { r#""stop""# } else { r#""tool_calls""# }),
            data(&format!(r#"{{{head},"choices":[],{CHAT_USAGE}}}"#)),
            data("[DONE]"),
        ]);
    }

    fn responses(&self, out: &mut Events) {
        let id = &self.id;
        let mut sequence = 0..;
        let mut event = |kind: &str, fields: String| {
            let number = sequence.next().unwrap_or_default();
            named(&format!("response.{kind}"), &format!(r#","sequence_number":{number},{fields}"#))
        };
        let begun = format!(
            r#""response":{{"id":"resp_{id}","object":"response","model":"mock","status":"in_progress","error":null,"output":[]}}"#
        );
        let ((text_at, call_at), [reasoning, message, call_item]) = (self.indexes(), self.items());
        let item = |index: u8, item: &str| format!(r#""output_index":{index},"item":{item}"#);
        out.add([event("created", begun.clone()), event("in_progress", begun)]);
        if let Some(whole) = reasoning {
            let part = format!(r#""item_id":"rs_{id}","output_index":0,"summary_index":0"#);
            let begun = format!(r#"{{"id":"rs_{id}","type":"reasoning","summary":[]}}"#);
            out.add([event("output_item.added", item(0, &begun))]);
            let deltas = self.thoughts().map(|word| format!(r#"{part},"delta":{word}"#));
            out.reasoning = out.add(deltas.map(|delta| event("reasoning_summary_text.delta", delta)));
            out.add([event("output_item.done", item(0, &whole))]);
        }
        if let Some(whole) = message {
            let part = format!(r#""item_id":"msg_{id}","output_index":{text_at},"content_index":0"#);
            out.add([
                event("output_item.added", item(text_at, &self.message_item(""))),
                event("content_part.added", format!(r#"{part},"part":{}"#, output_text(""))),
            ]);
            out.text = out.add(
                self.words().map(|word| event("output_text.delta", format!(r#"{part},"delta":{word}"#))),
            );
            out.add([
                event("output_text.done", format!(r#"{part},"text":{}"#, quote(&self.text))),
                event("content_part.done", format!(r#"{part},"part":{}"#, output_text(&self.text))),
                event("output_item.done", item(text_at, &whole)),
            ]);
        }
        if let Some(whole) = call_item {
            let call = format!(r#""item_id":"fc_{id}","output_index":{call_at}"#);
            out.add([event("output_item.added", item(call_at, &self.call_item("")))]);
            let deltas = self.argument_pieces().map(|piece| format!(r#"{call},"delta":{piece}"#));
            out.tool = out.add(deltas.map(|delta| event("function_call_arguments.delta", delta)));
            out.add([
                event(
                    "function_call_arguments.done",
                    format!(r#"{call},"arguments":{}"#, quote(&self.arguments)),
                ),
                event("output_item.done", item(call_at, &whole)),
            ]);
        }
        out.add([event("completed", format!(r#""response":{}"#, self.document(Dialect::Responses)))]);
    }

    /// The reasoning, the message and the call, as whole items of Responses.
    fn items(&self) -> [Option<String>; 3] {
        let Self { id, reasoning, text, arguments } = self;
        let summary = || format!(r#"[{{"type":"summary_text","text":{}}}]"#, quote(reasoning));
        [
            (!reasoning.is_empty()).then(|| {
                format!(
                    r#"{{"id":"rs_{id}","type":"reasoning","summary":{},"encrypted_content":"{id}"}}"#,
                    summary()
                )
            }),
            (!text.is_empty()).then(|| self.message_item(&output_text(text))),
            (!arguments.is_empty()).then(|| self.call_item(arguments)),
        ]
    }

    fn message_item(&self, content: &str) -> String {
        format!(r#"{{"id":"msg_{}","type":"message","role":"assistant","content":[{content}]}}"#, self.id)
    }

    fn call_item(&self, arguments: &str) -> String {
        let (id, arguments) = (&self.id, quote(arguments));
        format!(
            r#"{{"id":"fc_{id}","type":"function_call","call_id":"call_{id}","name":"read_file","arguments":{arguments}}}"#
        )
    }

    fn messages(&self, out: &mut Events) {
        let id = &self.id;
        let start = |index: u8, block: &str| {
            named("content_block_start", &format!(r#","index":{index},"content_block":{{{block}}}"#))
        };
        let delta = |index: u8, delta: String| {
            named("content_block_delta", &format!(r#","index":{index},"delta":{{{delta}}}"#))
        };
        let stop = |index: u8| named("content_block_stop", &format!(r#","index":{index}"#));
        let message = format!(
            r#","message":{{"id":"msg_{id}","type":"message","role":"assistant","model":"mock","content":[],"stop_reason":null,{MESSAGES_USAGE}}}"#
        );
        let (text_at, call_at) = self.indexes();
        out.add([named("message_start", &message), named("ping", "")]);
        if !self.reasoning.is_empty() {
            out.add([start(0, r#""type":"thinking","thinking":"","signature":"""#)]);
            out.reasoning = out.add(
                self.thoughts().map(|word| delta(0, format!(r#""type":"thinking_delta","thinking":{word}"#))),
            );
            out.add([delta(0, format!(r#""type":"signature_delta","signature":"{id}""#)), stop(0)]);
        }
        if !self.text.is_empty() {
            out.add([start(text_at, r#""type":"text","text":"""#)]);
            out.text = out.add(
                self.words().map(|word| delta(text_at, format!(r#""type":"text_delta","text":{word}"#))),
            );
            out.add([stop(text_at)]);
        }
        let mut reason = "end_turn";
        if !self.arguments.is_empty() {
            out.add([start(
                call_at,
                &format!(r#""type":"tool_use","id":"toolu_{id}","name":"read_file","input":{{}}"#),
            )]);
            let deltas = self
                .argument_pieces()
                .map(|piece| format!(r#""type":"input_json_delta","partial_json":{piece}"#));
            out.tool = out.add(deltas.map(|piece| delta(call_at, piece)));
            out.add([stop(call_at)]);
            reason = "tool_use";
        }
        out.add([
            named(
                "message_delta",
                &format!(r#","delta":{{"stop_reason":"{reason}"}},"usage":{{"output_tokens":40}}"#),
            ),
            named("message_stop", ""),
        ]);
    }

    fn gemini(&self, out: &mut Events) {
        let part = |members: String| data(&self.candidate(&format!("{{{members}}}"), false));
        out.reasoning = out.add(self.thoughts().map(|word| part(format!(r#""text":{word},"thought":true"#))));
        out.text = out.add(self.words().map(|word| part(format!(r#""text":{word}"#))));
        if self.arguments.is_empty() {
            out.add([data(&self.candidate(r#"{"text":""}"#, true))]);
        } else {
            out.tool = out.add([data(&self.candidate(&self.function_call(), true))]);
        }
    }

    fn function_call(&self) -> String {
        format!(r#"{{"functionCall":{{"name":"read_file","args":{}}}}}"#, self.arguments)
    }

    fn candidate(&self, parts: &str, last: bool) -> String {
        let finish = if last { r#","finishReason":"STOP""# } else { "" };
        format!(
            r#"{{"candidates":[{{"content":{{"parts":[{parts}],"role":"model"}}{finish},"index":0}}],{GEMINI_USAGE},"modelVersion":"mock","responseId":"{}"}}"#,
            self.id
        )
    }
}

impl Events {
    fn add(&mut self, events: impl IntoIterator<Item = Bytes>) -> Range<usize> {
        let start = self.all.len();
        self.all.extend(events);
        start..self.all.len()
    }
}

/// The body of a transient error.
pub fn error_document(dialect: Dialect, status: u16) -> String {
    let (openai, anthropic, google, message) = match status {
        429 => ("rate_limit_exceeded", "rate_limit_error", "RESOURCE_EXHAUSTED", "Too many requests"),
        _ => ("server_error", "overloaded_error", "UNAVAILABLE", "The server is overloaded"),
    };
    match dialect {
        Dialect::Chat => {
            format!(r#"{{"error":{{"message":"{message}","type":"{openai}","code":"{openai}"}}}}"#)
        }
        Dialect::Responses => {
            format!(
                r#"{{"type":"error","error":{{"message":"{message}","type":"{openai}","code":"{openai}"}}}}"#
            )
        }
        Dialect::Messages => {
            format!(r#"{{"type":"error","error":{{"type":"{anthropic}","message":"{message}"}}}}"#)
        }
        Dialect::Gemini => {
            format!(r#"{{"error":{{"code":{status},"message":"{message}","status":"{google}"}}}}"#)
        }
    }
}

pub fn error_event(dialect: Dialect) -> Bytes {
    let error = error_document(dialect, 503);
    match dialect {
        Dialect::Chat | Dialect::Gemini => data(&error),
        Dialect::Responses | Dialect::Messages => format!("event: error\ndata: {error}\n\n").into(),
    }
}

fn output_text(text: &str) -> String {
    format!(r#"{{"type":"output_text","text":{},"annotations":[]}}"#, quote(text))
}

fn data(json: &str) -> Bytes {
    format!("data: {json}\n\n").into()
}

fn named(kind: &str, more_fields: &str) -> Bytes {
    format!("event: {kind}\ndata: {{\"type\":\"{kind}\"{more_fields}}}\n\n").into()
}
