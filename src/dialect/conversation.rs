//! Reads a request's messages alike in every dialect: one pass over a message, and no string is decoded.
//!
//! The dialects' keys do not clash, so one reader serves all four.

pub mod agents;
pub mod amend;
pub mod escaped;
mod fields;
mod script;
pub mod shell;
pub mod turns;

use std::sync::LazyLock;

use regex::bytes::Regex;

use self::fields::{Fields, read_strings};
use super::Document;
use crate::core::{fingerprint, fingerprint_after};
use crate::wire::json::Json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaker {
    System,
    /// Words or media from the user, perhaps beside tool results.
    User,
    Assistant,
    /// Tool results or an agent's own notes, and nothing from the user.
    Tool,
}

/// One entry of the conversation. In Responses that is an item, so a reply may take several.
#[derive(Debug, Clone)]
pub struct Message<'a> {
    pub speaker: Speaker,
    pub raw: Json<'a>,
    /// The string or list that holds the parts; absent from a Responses item that is itself a part.
    pub content: Json<'a>,
    pub parts: Vec<Part<'a>>,
}

#[derive(Debug, Clone)]
pub enum Part<'a> {
    /// A JSON string.
    Text(Json<'a>),
    Call(ToolCall<'a>),
    Result(ToolResult<'a>),
    /// An image, a sound or a file, as its whole block.
    Media(Json<'a>),
    Thinking {
        /// A whole block or item, or the value of a chat message's field.
        raw: Json<'a>,
        text: Json<'a>,
        is_signed: bool,
    },
    /// Anything else, such as the record of a tool that the provider ran.
    Other(Json<'a>),
}

#[derive(Debug, Clone, Copy)]
pub struct ToolCall<'a> {
    /// Empty where results are matched by name and order, as Gemini allows.
    pub id: &'a [u8],
    pub name: &'a [u8],
    /// An object, or a string that holds one.
    pub arguments: Json<'a>,
}

#[derive(Debug, Clone)]
pub struct ToolResult<'a> {
    /// The whole block, item or message.
    pub raw: Json<'a>,
    pub id: &'a [u8],
    /// Most dialects give only the id.
    pub name: &'a [u8],
    /// A string, a list of blocks, Gemini's object, or absent.
    pub content: Json<'a>,
    /// The texts and media in `content`.
    pub parts: Vec<Part<'a>>,
}

impl<'a> Message<'a> {
    pub fn read(raw: Json<'a>) -> Self {
        let mut fields = Fields::default();
        // The document's scan has checked the structure.
        fields.read(&mut raw.cursor(), 0).unwrap_or_default();
        let (role, content) = (fields.role.escaped(), fields.content);
        let parts = match role {
            b"tool" | b"function" if !matches!(fields.parts.first(), Some(Part::Result(_))) => {
                vec![fields.into_result(raw)]
            }
            b"" if !matches!(fields.kind, b"" | b"message") => vec![fields.into_part(raw)],
            _ => fields.parts,
        };
        let speaker = match (role, parts.first()) {
            (b"system" | b"developer", _) => Speaker::System,
            (b"assistant" | b"model", _) => Speaker::Assistant,
            (b"", Some(Part::Call(_) | Part::Thinking { .. } | Part::Other(_))) => Speaker::Assistant,
            _ if is_from_user(&parts) => Speaker::User,
            _ => Speaker::Tool,
        };
        Self { speaker, raw, content, parts }
    }

    pub fn texts(&self) -> impl DoubleEndedIterator<Item = Json<'a>> {
        texts(&self.parts)
    }

    /// The texts that are not an agent's own notes.
    pub fn words(&self) -> impl DoubleEndedIterator<Item = Json<'a>> {
        self.texts().filter(|text| !agents::is_note(*text))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &ToolCall<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
    }

    pub fn results(&self) -> impl DoubleEndedIterator<Item = &ToolResult<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Result(result) = part { Some(result) } else { None })
    }
}

impl ToolCall<'_> {
    /// The same whatever the id, and however the model describes a shell command.
    pub fn fingerprint(&self) -> u64 {
        let name = fingerprint(self.name);
        // Scripts with the same commands may still differ in their directories or in what they print.
        match shell::ShellCall::from_arguments(self) {
            Some(call) => {
                fingerprint_after(fingerprint_after(name, call.folder.as_bytes()), call.command.as_bytes())
            }
            None => fingerprint_after(name, self.arguments.raw()),
        }
    }

    /// Every string in the arguments, decoded, each on its own line.
    pub fn words(&self) -> String {
        let held = self.arguments.is_string().then(|| escaped::decode(self.arguments.escaped()));
        let arguments = held.as_ref().map_or(Ok(self.arguments), |held| Json::parse(held.as_bytes()));
        let mut parts = Vec::new();
        match arguments.and_then(|arguments| read_strings(&mut arguments.cursor(), &mut parts)) {
            Ok(()) => texts(&parts).map(|text| escaped::decode(text.escaped()) + "\n").collect(),
            // A free-form tool takes plain text.
            Err(_) => held.clone().unwrap_or_default(),
        }
    }
}

impl<'a> ToolResult<'a> {
    pub fn texts(&self) -> impl DoubleEndedIterator<Item = Json<'a>> {
        texts(&self.parts)
    }

    /// The same whatever the id, and wherever the client has put its cache markers.
    pub fn fingerprint(&self) -> u64 {
        if self.content.is_object() {
            return fingerprint_after(0, self.content.raw());
        }
        self.parts.iter().fold(0, |digest, part| match part {
            Part::Text(raw) | Part::Media(raw) | Part::Other(raw) => fingerprint_after(digest, raw.raw()),
            _ => digest,
        })
    }
}

/// Reads each message only when it is reached, from either end.
pub fn messages(request: &Document) -> impl DoubleEndedIterator<Item = Message<'_>> + ExactSizeIterator {
    request.messages().map(Message::read)
}

/// Every string in a value.
pub fn strings(value: Json<'_>) -> Vec<Json<'_>> {
    let mut parts = Vec::new();
    read_strings(&mut value.cursor(), &mut parts).unwrap_or_default();
    texts(&parts).collect()
}

/// The last that is not a system message.
pub fn last_message(request: &Document) -> Option<Message<'_>> {
    messages(request).rfind(|message| message.speaker != Speaker::System)
}

/// Whether an answer, or a run of whole events, asks the agent to go on. Inside a string the quotes would be escaped.
pub fn calls_a_tool(answer: &[u8]) -> bool {
    static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
        let chat = r#"tool_calls"\s*:\s*\[\s*\{|function_call"\s*:\s*\{"#;
        Regex::new(&format!(r#"(?-u)"(?:{chat}|(?:call_id|tool_use|pause_turn|functionCall)")"#))
            .expect("the pattern is valid")
    });
    SIGNS.is_match(answer)
}

/// Pairs results with their calls, for messages given in order.
#[derive(Debug, Default)]
pub struct OpenCalls<'a>(std::collections::VecDeque<(usize, ToolCall<'a>)>);

impl<'a> OpenCalls<'a> {
    /// Above any real batch of parallel calls, and it bounds the search.
    const MOST: usize = 512;

    pub fn open(&mut self, message: usize, call: ToolCall<'a>) {
        if self.0.len() == Self::MOST {
            self.0.pop_front();
        }
        self.0.push_back((message, call));
    }

    /// The call that `result` answers, after the index of its message.
    pub fn close(&mut self, result: &ToolResult) -> Option<(usize, ToolCall<'a>)> {
        let is_answered = |(_, call): &(usize, ToolCall)| {
            if call.id.is_empty() || result.id.is_empty() {
                call.name == result.name
            } else {
                call.id == result.id
            }
        };
        self.0.remove(self.0.iter().position(is_answered)?)
    }
}

fn texts<'a>(parts: &[Part<'a>]) -> impl DoubleEndedIterator<Item = Json<'a>> {
    parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(*text) } else { None })
}

/// Media beside results, or behind an agent's label for them, came from a tool.
fn is_from_user(parts: &[Part]) -> bool {
    let has = |wanted: fn(&Part) -> bool| parts.iter().any(wanted);
    texts(parts).any(|text| text.is_filled() && !agents::is_note(text))
        || has(|part| matches!(part, Part::Media(_)))
            && !has(|part| matches!(part, Part::Result(_)))
            && !texts(parts).any(agents::labels_tool_media)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(message: &str) -> String {
        fn part(it: &Part) -> String {
            let text = String::from_utf8_lossy;
            match it {
                Part::Text(words) => text(words.escaped()).into(),
                Part::Call(call) => {
                    format!("{}#{}{}", text(call.name), text(call.id), text(call.arguments.raw()))
                }
                Part::Result(result) => {
                    let parts: Vec<_> = result.parts.iter().map(part).collect();
                    format!("{}#{}=({})", text(result.name), text(result.id), parts.join(" "))
                }
                Part::Media(_) => "media".into(),
                Part::Thinking { is_signed, .. } => format!("thinking:{is_signed}"),
                Part::Other(_) => "other".into(),
            }
        }
        let message = Message::read(Json::parse(message.as_bytes()).unwrap());
        format!("{:?} {}", message.speaker, message.parts.iter().map(part).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn reads_every_dialect() {
        let cases = r#"
            {"role":"developer","content":"rules"} -> System rules
            {"content":[{"text":"hi","type":"text"},{"type":"image_url","image_url":{"url":"x"}}],"role":"user"} -> User hi media
            {"role":"assistant","content":null,"reasoning_content":"","function_call":null,"tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{}"}}]} -> Assistant thinking:false f#a"{}"
            {"content":"out","tool_call_id":"a","role":"tool"} -> Tool #a=(out)
            {"role":"assistant","content":[{"type":"thinking","thinking":"t","signature":"s"},{"type":"tool_use","id":"a","name":"f","input":{"content":1}}]} -> Assistant thinking:true f#a{"content":1}
            {"role":"user","content":[{"content":[{"type":"text","text":"out"},{"type":"image","source":{}}],"tool_use_id":"a","type":"tool_result"}]} -> Tool #a=(out media)
            {"role":"user","content":[{"type":"tool_result","tool_use_id":"a"},{"type":"text","text":"<system-reminder>x</system-reminder>\n"}]} -> Tool #a=() <system-reminder>x</system-reminder>\n
            {"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"out"},{"type":"text","text":"stop"}]} -> User #a=(out) stop
            {"role":"user","content":"<system-reminder>x</system-reminder> go"} -> User <system-reminder>x</system-reminder> go
            {"type":"message","role":"user","content":[{"type":"input_text","text":"hi"}]} -> User hi
            {"type":"reasoning","summary":[],"encrypted_content":"e"} -> Assistant thinking:true
            {"type":"function_call","id":"fc","call_id":"a","name":"f","arguments":"{}"} -> Assistant f#a"{}"
            {"type":"web_search_call","id":"ws","action":{}} -> Assistant other
            {"type":"function_call_output","call_id":"a","output":"out"} -> Tool #a=(out)
            {"parts":[{"text":"hi"},{"inlineData":{"data":"AAAA"}}]} -> User hi media
            {"role":"model","parts":[{"text":"t","thought":true},{"functionCall":{"name":"f","args":{}},"thoughtSignature":"s"}]} -> Assistant thinking:false f#{}
            {"role":"user","parts":[{"functionResponse":{"name":"f","response":{"output":"a","more":["b",1]}}}]} -> Tool f#=(a b)
            {"role":"function","parts":[{"function_response":{"name":"f","response":{"output":"a"}}}]} -> Tool f#=(a)"#;
        for case in cases.trim().lines() {
            let (message, expected) = case.trim().split_once(" -> ").unwrap();
            assert_eq!(outline(message), expected);
        }
    }
}
