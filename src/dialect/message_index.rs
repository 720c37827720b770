//! The places of a request's messages, with the facts for which every request would otherwise have them read again.
//! Those are gathered close behind the scan, while the text is still in the processor's cache.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;

use super::{Dialect, fragments};
use crate::core::fingerprint;
use crate::wire::json::{Cursor, Json, Malformed};

/// How far the scan may run ahead. Short messages are cheaper to study together.
const BATCH: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct MessageIndex {
    pub spans: Vec<Range<usize>>,
    /// One for each message that has been studied.
    digests: Vec<[u8; 8]>,
    /// The indices of the messages for which [`is_special`] holds.
    pub special: Vec<usize>,
    pub has_fragment_mark: bool,
}

impl MessageIndex {
    pub fn add(&mut self, dialect: Dialect, span: Range<usize>, text: &[u8]) {
        let end = span.end;
        self.spans.push(span);
        if end - self.spans[self.digests.len()].start >= BATCH {
            self.catch_up(dialect, text);
        }
    }

    /// Studies the messages that have been added since the last time.
    pub fn catch_up(&mut self, dialect: Dialect, text: &[u8]) {
        let new = &self.spans[self.digests.len()..];
        let (Some(first), Some(last)) = (new.first(), new.last()) else { return };
        let messages = new.iter().map(|span| Json::at(text, span.clone()));
        let indexed = (self.digests.len()..).zip(messages.clone());
        self.special
            .extend(indexed.filter(|(_, message)| is_special(dialect, *message)).map(|(index, _)| index));
        self.digests.extend(messages.clone().map(|message| digest(message.raw()).to_le_bytes()));
        self.has_fragment_mark |= fragments::is_in_models_turns(messages, &text[first.start..last.end]);
    }

    pub fn digest(&self, range: Range<usize>) -> u64 {
        digest(self.digests[range].as_flattened())
    }
}

/// False for a plain turn, tool call or tool result, which declares no tools. It reads no further than the member that
/// tells, which is usually the first.
fn is_special(dialect: Dialect, message: Json) -> bool {
    if dialect == Dialect::Gemini {
        return false;
    }
    let (mut is_special, mut is_assistant, mut content) = (true, false, Json::default());
    let has_blocks = dialect == Dialect::Messages;
    // An error ends the walk.
    _ = message.cursor().object(|key, cursor| {
        is_special = match key {
            b"type" if dialect == Dialect::Responses => !matches!(
                cursor.value()?.escaped(),
                b"message"
                    | b"reasoning"
                    | b"function_call"
                    | b"function_call_output"
                    | b"custom_tool_call"
                    | b"custom_tool_call_output"
            ),
            b"role" => match cursor.value()?.escaped() {
                b"assistant" if has_blocks && content.exists() => {
                    starts_with_compaction(&mut content.cursor())
                }
                b"assistant" if has_blocks => {
                    is_assistant = true;
                    return Ok(());
                }
                role => matches!(role, b"system" | b"developer"),
            },
            b"content" if is_assistant => starts_with_compaction(cursor),
            b"content" if has_blocks => return cursor.skim(drop).map(|value| content = value),
            b"content" | b"output" | b"arguments" if !is_at_empty_value(cursor, message) => false,
            _ => return cursor.skim(drop).map(drop),
        };
        Err(Malformed)
    });
    is_special
}

/// Whether the next value in `message` is null or empty. It consumes nothing, so a long value is not read.
fn is_at_empty_value(cursor: &mut Cursor, message: Json) -> bool {
    cursor.capture(|_| Ok(())).is_ok_and(|position| {
        let rest = &message.raw()[position.span_in(message.raw()).start..];
        matches!(rest, [b'n', ..] | [b'"', b'"', ..] | [b'[', b']', ..])
    })
}

/// A Messages compaction block lists the tools that the compacted messages had added.
fn starts_with_compaction(content: &mut Cursor) -> bool {
    let mut is_compaction = false;
    // An error ends the walk.
    _ = content.array(|block| {
        block.object(|key, cursor| {
            let value = cursor.skim(drop)?;
            is_compaction = key == b"type" && value.is("compaction");
            if key == b"type" { Err(Malformed) } else { Ok(()) }
        })?;
        Err(Malformed)
    });
    is_compaction
}

/// Each hash is the faster on its side of this length, and most messages are short.
fn digest(bytes: &[u8]) -> u64 {
    if bytes.len() < 1024 { FixedState::default().hash_one(bytes) } else { fingerprint(bytes) }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::dialect::fragments::MARK;
    use crate::dialect::{Dialect, Document};

    /// Short and long messages, over several batches. The one at `special` has this role and ends with these words.
    fn history(special: usize, role: &str, words: &str) -> String {
        let message = |index: usize| {
            let (role, words) = if index == special { (role, words) } else { ("assistant", "") };
            format!(r#"{{"role":"{role}","content":"{}{words}"}}"#, "x".repeat(index.pow(3) % 3001))
        };
        format!("[{}]", (0..40).map(message).collect::<Vec<_>>().join(","))
    }

    fn scan(fields: &str) -> Document {
        Document::scan(Dialect::Chat, format!("{{{fields}}}").into()).unwrap()
    }

    #[test]
    fn a_digest_changes_with_any_of_its_messages_and_with_no_other() {
        let plain = scan(&format!(r#""messages":{}"#, history(0, "assistant", "")));
        let mut seen = HashSet::from([plain.digest(0..40)]);
        for at in 0..40 {
            let edited = scan(&format!(r#""model":"m","messages":{}"#, history(at, "assistant", "!")));
            assert!(seen.insert(edited.digest(0..40)));
            for others in [0..at, at + 1..40] {
                assert_eq!(edited.digest(others.clone()), plain.digest(others));
            }
        }
    }

    #[test]
    fn a_mark_is_found_in_any_turn_of_the_models_and_in_no_other() {
        for at in 0..40 {
            let has_mark =
                |role| scan(&format!(r#""messages":{}"#, history(at, role, MARK))).has_fragment_mark();
            assert_eq!((has_mark("assistant"), has_mark("tool")), (true, false), "{at}");
        }
    }

    #[test]
    fn nothing_is_kept_of_a_list_that_a_later_one_replaces() {
        let last = r#""messages":[{"role":"user"}]"#;
        let both = scan(&format!(r#""messages":{},{last}"#, history(1, "assistant", MARK)));
        assert_eq!((both.messages().len(), both.has_fragment_mark()), (1, false));
        assert_eq!(both.digest(0..1), scan(last).digest(0..1));
    }
}
