//! Reasoning that a cut made the proxy abandon. It ends with a mark, by which it is known in later requests and
//! taken out of them. That needs no memory, so every turn and every replica sends the same bytes.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Document;
use super::chat::REASONING_FIELDS;
use super::transcript::unescaped;
use crate::core::fingerprint;
use crate::wire::json::{Json, span_of};
use crate::wire::splice::{self, Edit};

/// Clients store this, so it can never change. No JSON writer escapes any of it.
pub const MARK: &str = "[steadfast: cut off here, starting again]";
const PARAGRAPH: &str = r"\n\n";
/// The fields in which the dialects and OpenRouter keep the text of a part of reasoning, and its seal.
const TEXTS: [&str; 4] = ["thinking", "text", "summary", "content"];
const SEALS: [&str; 4] = ["signature", "encrypted_content", "thoughtSignature", "data"];
const SHORT_MESSAGE: usize = 512;

static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));

/// What is added to the reasoning, escaped for JSON.
pub fn closing_words() -> String {
    [PARAGRAPH, MARK, PARAGRAPH].concat()
}

/// Returns 16 bits of a hash of the end of `fragment`, as spaces and tabs, which a user does not see.
///
/// Chat reasoning is one unsigned string, so only this checksum before the mark tells ours from a quotation.
pub(super) fn compute_checksum(fragment: &str) -> String {
    let fragment = fragment.trim().as_bytes();
    let hash = fingerprint(&fragment[fragment.len().saturating_sub(64)..]);
    (0..16).map(|bit| if hash >> bit & 1 == 0 { ' ' } else { '\t' }).collect()
}

/// Returns what follows the last mark that has its checksum in `text`, which is escaped.
fn after_checked_mark(text: &[u8]) -> Option<&[u8]> {
    let plain = unescaped(text);
    let is_checked = |(plain_start, _): &(usize, usize)| {
        let before = plain[..*plain_start].strip_suffix("\n\n");
        before.is_some_and(|before| before.ends_with(&compute_checksum(before)))
    };
    let (_, start) =
        FINDER.find_iter(plain.as_bytes()).zip(FINDER.find_iter(text)).filter(is_checked).last()?;
    let rest = &text[start + MARK.len()..];
    Some(rest.strip_prefix(PARAGRAPH.as_bytes()).unwrap_or(rest))
}

/// Whether the model wrote one of `messages` that holds the mark. They lie side by side in `text`.
pub(super) fn is_in_models_turns<'a>(
    mut messages: impl ExactSizeIterator<Item = Json<'a>>,
    text: &[u8],
) -> bool {
    // Passing over a long message, such as a tool's result, is cheaper than searching it.
    let has_short_messages = text.len() < messages.len() * SHORT_MESSAGE;
    (!has_short_messages || is_in(text))
        && messages.any(|message| is_from_model(message) && is_in(message.raw()))
}

/// Reads no further than the member that tells.
fn is_from_model(message: Json) -> bool {
    let verdict = |(key, value): (&[u8], Json)| match key {
        b"role" => Some(is_models(value)),
        b"type" if !value.is("message") => Some(value.is("reasoning")),
        _ => None,
    };
    message.members().find_map(verdict).unwrap_or(false)
}

fn is_models(role: Json) -> bool {
    role.is("assistant") || role.is("model")
}

fn is_in(text: &[u8]) -> bool {
    FINDER.find(text).is_some()
}

/// Returns what follows the last mark that is a paragraph of `text`, which is escaped. Elsewhere a mark is a quotation.
pub fn after_mark(text: &[u8]) -> Option<&[u8]> {
    let get_rest = |start: usize| {
        let (before, after) = (&text[..start], &text[start + MARK.len()..]);
        let rest = if after.is_empty() { after } else { after.strip_prefix(PARAGRAPH.as_bytes())? };
        (before.is_empty() || before.ends_with(PARAGRAPH.as_bytes())).then_some(rest)
    };
    FINDER.find_iter(text).filter_map(get_rest).last()
}

/// Which marked reasoning is taken out of a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Removal {
    /// All that the provider has not signed. Signed text that holds the mark was written by the model.
    #[default]
    Unsigned,
    /// For a client that has merged a fragment into the signed reasoning after it.
    All,
    Nothing,
}

/// The edits that take the fragments out of `request`. A mark outside the model's reasoning is left alone.
pub fn removal(request: &Document, scope: Removal) -> Vec<Edit> {
    let mut cleaner = Cleaner { request: request.text(), scope, edits: Vec::new() };
    if request.has_fragment_mark() && scope != Removal::Nothing {
        cleaner.clean_list(request.messages(), |item| item.get("type").is("reasoning"));
    }
    cleaner.edits
}

/// Returns true if the provider has signed or encrypted `part`.
fn is_signed(part: Json) -> bool {
    part.pick(SEALS).iter().any(|seal| seal.is_filled() && !seal.is(MARK))
}

fn has_mark(part: Json) -> bool {
    part.pick(SEALS).iter().any(|seal| seal.is(MARK))
        || part
            .pick(TEXTS)
            .iter()
            .any(|text| after_mark(text.escaped()).is_some() || text.items().any(has_mark))
}

struct Cleaner<'a> {
    request: &'a [u8],
    scope: Removal,
    edits: Vec<Edit>,
}

impl Cleaner<'_> {
    /// Takes out each marked part of reasoning, with the reasoning right before it. Returns whether the list would be
    /// left empty, in which case it is not edited.
    fn clean_list<'j>(
        &mut self,
        list: impl Iterator<Item = Json<'j>>,
        is_reasoning: fn(Json) -> bool,
    ) -> bool {
        let items: Vec<Json> = list.collect();
        let (mut is_kept, mut is_abandoned) = (vec![true; items.len()], false);
        for (item, is_kept) in items.iter().zip(&mut is_kept).rev() {
            if !is_abandoned && !is_in(item.raw()) {
                continue;
            } else if !is_reasoning(*item) {
                is_abandoned = false;
                *is_kept = !self.clean_message(*item);
            } else if is_abandoned {
                *is_kept = false;
            } else if has_mark(*item) && !self.is_protected(*item) {
                (*is_kept, is_abandoned) = (self.keep_rest(*item), true);
            }
        }
        self.edits.extend(splice::keep_items(self.request, items.iter().copied(), |index, _| is_kept[index]));
        !items.is_empty() && !is_kept.contains(&true)
    }

    /// Returns whether the message holds nothing but fragments.
    fn clean_message(&mut self, message: Json) -> bool {
        let [role, content, parts, calls] = message.pick(["role", "content", "parts", "tool_calls"]);
        if !is_models(role) {
            return false;
        }
        let [first, second, details] = message.pick(REASONING_FIELDS);
        // Providers reject an empty message, and a tool call with no reasoning.
        let may_be_emptied = content.is_filled() && !calls.is_filled();
        for string in [first, second].into_iter().filter(|string| is_in(string.raw())) {
            self.trim(
                string,
                after_checked_mark(string.escaped()).filter(|rest| may_be_emptied || !rest.is_empty()),
            );
        }
        self.empty_if_cleaned(details);
        // Gemini accepts a turn of nothing but unsigned thoughts, so that one stays.
        self.clean_list(parts.items(), |part| part.get("thought").is_true());
        self.clean_list(content.items(), |block| block.get("type").escaped().ends_with(b"thinking"))
    }

    fn is_protected(&self, part: Json) -> bool {
        // On Gemini, our mark is a part of its own, and a thought's signature may be on a later part.
        let is_quoting_thought =
            part.get("thought").is_true() && unescaped(part.get("text").escaped()).trim() != MARK;
        self.scope != Removal::All && (is_signed(part) || is_quoting_thought)
    }

    /// Some clients run a fragment and the reasoning after it into one part. Returns whether this is such a part.
    fn keep_rest(&mut self, part: Json) -> bool {
        let texts = part.pick(TEXTS);
        let has_rest = |text: &Json| after_mark(text.escaped()).is_some_and(|rest| !rest.is_empty());
        if !is_signed(part) && !texts.iter().any(has_rest) {
            return false;
        }
        for text in texts {
            self.trim(text, after_mark(text.escaped()));
            self.empty_if_cleaned(text);
        }
        true
    }

    fn empty_if_cleaned(&mut self, parts: Json) {
        if self.clean_list(parts.items(), |_| true) {
            self.edits.push(Edit::replace(self.request, parts, "[]"));
        }
    }

    /// Removes all of `string` before `rest`, which is a part of it.
    fn trim(&mut self, string: Json, rest: Option<&[u8]>) {
        if let Some(rest) = rest {
            let range = span_of(string.escaped(), self.request).start..span_of(rest, self.request).start;
            self.edits.push(Edit { range, with: Default::default() });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::dialect::Dialect;

    fn cleaned(field: &str, conversation: Value) -> Option<Value> {
        remove_fragments(field, conversation, Removal::Unsigned)
    }

    fn abandon(fragment: &str) -> String {
        format!("{fragment}{}\n\n{MARK}\n\n", compute_checksum(fragment))
    }

    fn remove_fragments(field: &str, conversation: Value, scope: Removal) -> Option<Value> {
        let request = json!({field: conversation}).to_string();
        let dialect = if field == "input" { Dialect::Responses } else { Dialect::Chat };
        let request = Document::scan(dialect, request.into()).unwrap();
        let edits = removal(&request, scope);
        let text = (!edits.is_empty()).then(|| splice::rewrite(request.text(), &edits))?;
        Some(serde_json::from_slice::<Value>(&text).unwrap()[field].take())
    }

    #[test]
    fn parts_that_a_client_ran_together_are_cut_at_the_last_mark() {
        let merged = abandon(&(abandon("one") + "two")) + "kept";
        let message = |text: &str| {
            json!([{"role": "assistant", "reasoning": text,
                "reasoning_details": [{"type": "reasoning.text", "text": text, "signature": "s"}],
                "content": [{"type": "thinking", "thinking": text, "signature": "s"}]}])
        };
        assert_eq!(remove_fragments("messages", message(&merged), Removal::All), Some(message("kept")));
        let by_default = cleaned("messages", message(&merged)).unwrap();
        assert_eq!(by_default[0]["content"], message(&merged)[0]["content"]);
    }

    #[test]
    fn sealed_reasoning_before_a_mark_goes_with_it_and_earlier_turns_stay() {
        let item = |id: &str| json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": id});
        let marked = json!({"type": "reasoning", "summary": [{"text": MARK}], "encrypted_content": MARK});
        let user = json!({"role": "user", "content": "hi"});
        let input = json!([item("a"), user, item("lost"), marked, item("b")]);
        assert_eq!(cleaned("input", input), Some(json!([item("a"), user, item("b")])));
    }

    #[test]
    fn a_message_of_nothing_but_a_fragment_goes() {
        let user = json!({"role": "user", "content": "hi"});
        let fragment = json!({"role": "assistant", "content": [{"type": "thinking", "thinking": MARK}]});
        assert_eq!(cleaned("messages", json!([user, fragment, user])), Some(json!([user, user])));
    }

    #[test]
    fn a_fragment_is_found_among_long_messages() {
        let result = json!({"type": "message", "role": "user", "content": MARK.repeat(100)});
        let reply = |thought: &str| json!({"type": "message", "role": "assistant", "reasoning": thought});
        let messages = json!([result, reply(&(abandon("lost") + "kept"))]);
        assert_eq!(cleaned("messages", messages), Some(json!([result, reply("kept")])));
    }

    #[test]
    fn a_mark_that_is_only_quoted_stays() {
        let messages = json!([
            {"role": "user", "content": [{"type": "thinking", "thinking": MARK}]},
            {"role": "assistant", "content": [{"type": "text", "text": MARK}]},
            {"role": "tool", "content": MARK},
            {"role": "assistant", "content": "a", "reasoning_content": format!("It writes:\n\n{MARK}\n\nthen")},
            {"role": "assistant", "content": "a", "reasoning": abandon("lost").replace("lost", "quoted") + "then"},
            {"role": "model", "parts": [{"thought": true, "text": format!("It writes:\n\n{MARK}\n\nthen")}]},
            {"role": "assistant", "content": "a", "reasoning_content": format!("It writes {MARK} here")},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": format!("It writes {MARK}")}]},
        ]);
        assert_eq!(cleaned("messages", messages), None);
    }
}
