//! Notices an agent that goes round in circles: the same calls with the same results, again and again.

use std::cell::OnceCell;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::core::fingerprint_after;
use crate::dialect::Document;
use crate::dialect::conversation::{
    self, Message, OpenCalls, Part, Speaker, ToolCall, ToolResult, agents, escaped,
};

/// Rounds that make a loop. Twice may be a check that nothing has changed.
pub const ROUNDS: usize = 3;
/// The most calls in one round.
pub const LONGEST_CYCLE: usize = 6;
/// A longer result is compared as it is, so that the search for ids and timings stays short.
const LONGEST_SEARCHED: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Loop {
    /// Calls in a round: 1 for the same call again and again.
    pub period: usize,
    pub rounds: usize,
}

/// A tool call and its result. The result is read only when it is compared with another of the same call.
pub struct ToolUse<'a> {
    call: u64,
    result: &'a ToolResult<'a>,
    gist: OnceCell<Option<u64>>,
}

impl<'a> ToolUse<'a> {
    pub fn new(call: &ToolCall, result: &'a ToolResult<'a>) -> Self {
        Self { call: call.fingerprint(), result, gist: OnceCell::new() }
    }
}

impl PartialEq for ToolUse<'_> {
    fn eq(&self, other: &Self) -> bool {
        let gist = |it: &Self| *it.gist.get_or_init(|| gist(it.result));
        self.call == other.call && gist(self).is_some() && gist(self) == gist(other)
    }
}

/// A fingerprint of the result without its ids, its timings and the agent's notes.
/// `None` if it says that a command is still running,
/// since waiting for one is no loop.
fn gist(result: &ToolResult) -> Option<u64> {
    static STILL_RUNNING: LazyLock<Regex> = LazyLock::new(|| {
        // Codex's `exec` reports a running script, and a running command in the JSON of `exec_command`.
        let script = r#"^Script running with cell ID|^\{"chunk_id":.*,"session_id":\d"#;
        Regex::new(&format!("(?m-u)^Process running with session ID|<status>running</status>|{script}"))
            .expect("it is valid")
    });
    if result.content.raw().len() > LONGEST_SEARCHED {
        return Some(result.fingerprint());
    } else if result.content.is_object() {
        return Some(fingerprint_after(0, &steady(&escaped::decode(result.content.raw()))));
    }
    result.parts.iter().try_fold(0, |digest, part| match part {
        Part::Text(text) if agents::is_tagged_note(*text) => Some(digest),
        Part::Text(text) => {
            let text = escaped::decode(agents::split_notes(*text).0);
            (!STILL_RUNNING.is_match(text.as_bytes()))
                .then(|| fingerprint_after(digest, &steady(text.trim())))
        }
        Part::Media(raw) | Part::Other(raw) => Some(fingerprint_after(digest, raw.raw())),
        _ => Some(digest),
    })
}

/// `text` without what differs between two runs of one command. Counts, shares and the time left all stay.
fn steady(text: &str) -> Vec<u8> {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        let clock = r"\d?\d:\d\d(?::\d\d)?(?:[.,]\d+)?";
        let span =
            r"(?:\d+[hm] ?)*\d+(?:\.\d+)? ?(?:[mun]?s|\xC2\xB5s|secs?|(?:milli)?seconds?|mins?|minutes?)\b";
        let is = r#"["']?(?: ?[:=#] ?| )["']?"#;
        let kinds = [
            // What this group matches is kept.
            format!(
                r"(\b(?:eta|remaining|left){is}(?:{clock}|{span})|(?:{clock}|{span}) (?:remaining|left))"
            ),
            format!(r"\d{{4}}[-/]\d\d[-/]\d\d[T ]{clock}|\b\d\d:\d\d:\d\d(?:[.,]\d+)?|\b{span}"),
            format!(
                r"\b\w*(?:duration|elapsed|latency|took|time|timestamp)(?:_?(?:ms|s|sec|seconds))?{is}[\d.]+"
            ),
            format!(
                r"\b(?:p?pid|(?:chunk|request|trace|span|session|process|correlation)[ _-]?id){is}[\w-]+"
            ),
            format!(r"\boriginal token count{is}\d+|\bthread '[^']*' \(\d+\)|\(node:\d+\)"),
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}\b|\breq[_-]\w{6,}".into(),
            r"/tmp/\.?tmp[\w.]+|/pytest-\d+".into(),
            // A hexadecimal word, unless it turns out to be a plain number.
            r"\b([0-9a-f]{7,})\b".into(),
        ];
        Regex::new(&format!("(?i-u){}", kinds.join("|"))).expect("the pattern is valid")
    });
    let kept = |found: &Captures| {
        let number = found.get(2).filter(|word| word.as_bytes().iter().all(u8::is_ascii_digit));
        found.get(1).or(number).map_or(Vec::new(), |kept| kept.as_bytes().to_vec())
    };
    NOISE.replace_all(text.as_bytes(), kept).into()
}

/// The shortest cycle that `uses` end in, if it has gone round at least `rounds` times.
pub fn find(uses: &[impl PartialEq], rounds: usize) -> Option<Loop> {
    let cycle = |period| {
        let earlier = uses.iter().rev().skip(period);
        let repeated = uses.iter().rev().zip(earlier).take_while(|(it, earlier)| it == earlier).count();
        Loop { period, rounds: repeated / period + 1 }
    };
    (1..=LONGEST_CYCLE).map(cycle).find(|cycle| cycle.rounds >= rounds.max(2))
}

/// The loop that a request ends in, since its user last spoke. It reads only the last few messages, so it counts
/// no further than it must.
pub fn ending(request: &Document, rounds: usize) -> Option<Loop> {
    let (mut tail, mut calls) = (Vec::new(), Vec::new());
    for message in since_user(request) {
        calls.extend(message.calls().rev().map(|call| call.fingerprint()));
        tail.push(message);
        // Newest first. Nearly every history shows at once that no cycle fits, and then no result is read.
        let fits = |period| calls.iter().zip(calls.iter().skip(period)).take(period * 2).all(|(a, b)| a == b);
        if rounds >= ROUNDS && !(1..=LONGEST_CYCLE).any(fits) {
            return None;
        } else if calls.len() >= rounds.saturating_mul(LONGEST_CYCLE) {
            break;
        }
    }
    let (mut open, mut uses) = (OpenCalls::default(), Vec::new());
    for (index, message) in tail.iter().rev().enumerate() {
        message.calls().for_each(|call| open.open(index, *call));
        for result in message.results() {
            uses.extend(open.close(result).map(|(_, call)| ToolUse::new(&call, result)));
        }
    }
    find(&uses, rounds)
}

/// Newest first.
fn since_user(request: &Document) -> impl Iterator<Item = Message<'_>> {
    conversation::messages(request).rev().take_while(|message| message.speaker != Speaker::User)
}

/// A conversation's latest calls, so that each request needs only its new messages read.
#[derive(Default)]
pub struct Trail {
    calls: Vec<u64>,
    pub found: Option<Loop>,
}

impl Trail {
    const CALLS: usize = ROUNDS * LONGEST_CYCLE;
    /// A call may come with a thought, a text and a result.
    const MESSAGES: usize = 4 * Self::CALLS;

    /// The trail once `request` has added `new_messages` to the conversation.
    pub fn follow(&self, request: &Document, new_messages: usize) -> Self {
        let (mut calls, mut read) = (Vec::new(), 0);
        for message in since_user(request).take(new_messages.min(Self::MESSAGES)) {
            calls.extend(message.calls().rev().map(|call| call.fingerprint()));
            read += 1;
        }
        calls.extend(self.calls.iter().rev().filter(|_| read == new_messages));
        calls.truncate(Self::CALLS);
        calls.reverse();
        Self { found: find(&calls, ROUNDS).and_then(|_| ending(request, ROUNDS)), calls }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::dialect::Dialect;

    fn tool_use(id: usize, arguments: &str, result: &str) -> Vec<Value> {
        vec![
            json!({"role": "assistant", "tool_calls": [
                {"id": id.to_string(), "function": {"name": "bash", "arguments": arguments}}]}),
            json!({"role": "tool", "tool_call_id": id.to_string(), "content": result}),
        ]
    }

    /// The same must be found in the whole history as turn by turn.
    fn loop_in(turns: impl Iterator<Item = Vec<Value>>) -> Option<(usize, usize)> {
        let (mut messages, mut trail) = (Vec::new(), Trail::default());
        for turn in turns {
            messages.extend(turn.clone());
            let request =
                Document::scan(Dialect::Chat, json!({"messages": messages}).to_string().into()).unwrap();
            trail = trail.follow(&request, turn.len());
            assert_eq!(trail.found, ending(&request, ROUNDS));
        }
        trail.found.map(|found| (found.period, found.rounds))
    }

    /// A letter is a call; a capital is the same call with another result; a dot is the user.
    fn found(history: &str) -> Option<(usize, usize)> {
        loop_in(history.char_indices().map(|(id, letter)| match letter {
            '.' => vec![json!({"role": "user", "content": "go on"})],
            _ => tool_use(id, &letter.to_lowercase().to_string(), &letter.to_string()),
        }))
    }

    /// Whether one command is a loop when each `@` in its result counts up, from 9 to 11.
    fn is_loop(result: &str) -> bool {
        let arguments = |n| json!({"command": "make", "description": format!("Try {n}")}).to_string();
        loop_in((9..12).map(|n| tool_use(n, &arguments(n), &result.replace('@', &n.to_string())))).is_some()
    }

    #[test]
    fn finds_repeats_and_short_cycles() {
        assert_eq!(found(".xaaa"), Some((1, 3)));
        assert_eq!(found(".xabababab"), Some((2, 4)));
        assert_eq!(found(".aabaabaab"), Some((3, 3)));
        assert_eq!(found(&"abcdef".repeat(3)), Some((6, 3)));
    }

    #[test]
    fn progress_or_a_word_from_the_user_is_no_loop() {
        for history in ["", ".aa", ".aaab", ".aaA", ".aa.a", ".aaa.", ".babab", ".abcdefghij"] {
            assert_eq!(found(history), None, "{history}");
        }
    }

    #[test]
    fn ids_and_timings_hide_no_loop() {
        for result in [
            "Chunk ID: 0038@\nWall time: 0.0@ seconds\nProcess exited with code 1\nOriginal token count: @\nOutput:\nno",
            r#"{"output":"no","metadata":{"exit_code":1,"duration_seconds":0.@}}"#,
            "1 failed, 3 passed in 0.@s\nreal\t0m0.0@s\n✗ parses (@ ms)\nTook @µs",
            "2027-01-02T09:30:00.@Z ERROR [09:30:00,@] pid=@ refused",
            "failed\nreq_011CS@hoEeq (ref a3f9c1d@) <Lexer object at 0x7f3a9b@> in /tmp/tmpab@_x/a.py",
            r#"{"error":"busy","requestId":"x-@","timestamp":17000000@}"#,
            "thread 'main' (@) panicked",
            r#"{"chunk_id":"12f1@","wall_time_seconds":0.02@,"exit_code":1,"output":"no"}"#,
            "no rule\n\n<system-reminder>\nNote @\n</system-reminder>",
        ] {
            assert!(is_loop(result), "{result}");
        }
    }

    #[test]
    fn polling_that_makes_progress_or_waits_for_a_command_is_no_loop() {
        for result in [
            "Chunk ID: 0038@\nWall time: 1.0 seconds\nProcess exited with code 0\nOutput:\n@% done",
            "step @/20 after 3s",
            "@ failed in 0.@s",
            "copied 104857@ bytes",
            "last row id: @",
            "ETA @s",
            "@ minutes remaining",
            "error at a.rs:@:14",
            "loss 0.@",
            "Script running with cell ID 7\nWall time 10.0 seconds\nOutput:\n",
            r#"{"chunk_id":"12f1@","wall_time_seconds":10.0,"session_id":4711,"output":""}"#,
            "Chunk ID: ff58@\nWall time: 5.0 seconds\nProcess running with session ID 31630\nOutput:\n",
        ] {
            assert!(!is_loop(result), "{result}");
        }
    }
}
