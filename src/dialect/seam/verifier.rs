//! Decides whether a recovery's stream may replace the original one. Every strategy is verified here.
//!
//! Nothing of the new stream is delivered before it is verified, so until then it can neither complete a response
//! nor win a hedge.

use super::text_join::TextJoin;
use crate::dialect::resume::{Means, Resume};
use crate::dialect::transcript::{escaped, unescaped};
use crate::dialect::{Block, BlockKind, Dialect, Finish, Progress, prose};
use crate::wire::json::Json;

/// Why a recovery's stream cannot be joined to what the client has.
#[derive(Debug, PartialEq, Eq)]
pub enum Unjoinable {
    /// It has no content, and the same request might have some.
    Empty,
    /// The model was asked for its tool call, and made none.
    NoCall,
    /// The model continued its reasoning, and then stopped.
    NoAnswer,
    /// Its text is not known to follow from the client's.
    Text(&'static str),
    Because(&'static str),
}

pub struct Verifier {
    means: Means,
    join: TextJoin,
    /// The names of the tool calls that it must make. An empty name stands for any tool.
    required_calls: Vec<Vec<u8>>,
    is_call_certain: bool,
    /// The original stream is still open, and may be silent only because its server buffers a tool call.
    may_lose_call: bool,
    was_in_sentence: bool,
    /// The delivered text is known to be complete, so that a tool call may follow it directly.
    is_text_complete: bool,
    /// The new text has a visible character.
    has_new_text: bool,
    is_verified: bool,
}

impl Verifier {
    pub fn new(dialect: Dialect, resume: &Resume) -> Self {
        let (means, delivered) = (resume.means, resume.said());
        let kind = if means == Means::ReasonOn { BlockKind::Reasoning } else { BlockKind::Text };
        let text = unescaped(&delivered.joined(kind));
        let is_new_answer = matches!(means, Means::Restart | Means::ReasonOn);
        Self {
            join: match means {
                Means::Prefill => TextJoin::after_prefill(&text, dialect == Dialect::Messages),
                Means::OverlapPrefill => {
                    TextJoin::after_overlap_prefill(&delivered.split_overlap().unwrap_or_default().1)
                }
                Means::ReasonOn => TextJoin::after_trusted_prefill(&text),
                Means::Ask => TextJoin::after_asking(&text),
                Means::Fetch | Means::Restart | Means::CallAgain => TextJoin::default(),
            },
            required_calls: match means {
                // The client has no text that announces a call, so a new answer is free to choose its own. It may
                // not displace a call that is still being written, unless it makes one.
                _ if is_new_answer => {
                    Vec::from_iter((resume.is_hedge && !resume.begun_calls.is_empty()).then(Vec::new))
                }
                Means::CallAgain if resume.begun_calls.is_empty() => vec![Vec::new()],
                _ => resume.begun_calls.clone(),
            },
            is_call_certain: !resume.begun_calls.is_empty(),
            may_lose_call: resume.is_hedge && resume.has_tools && !is_new_answer,
            was_in_sentence: text
                .trim_end_matches(' ')
                .ends_with(|last: char| last.is_alphanumeric() || last == ','),
            is_text_complete: !resume.begun_calls.is_empty()
                || !matches!(means, Means::Prefill | Means::Ask)
                || prose::ends_sentence(&text)
                || delivered.blocks.last().is_some_and(|last| last.is_closed || last.is_sealed),
            has_new_text: false,
            // A fetched stream is the original generation, and only its numbering is checked.
            is_verified: means == Means::Fetch,
            means,
        }
    }

    pub fn is_verified(&self) -> bool {
        self.is_verified
    }

    /// Returns what the client gets of a delta of the new stream's text. Both are escaped for JSON.
    pub fn push_text(&mut self, delta: &[u8]) -> Result<Vec<u8>, Unjoinable> {
        let text = match self.means {
            Means::CallAgain => Vec::new(),
            Means::ReasonOn => delta.to_vec(),
            _ => self.push_continued(delta)?,
        };
        if !self.has_new_text
            && let Some(first) = unescaped(&text).chars().find(|letter| is_visible(*letter))
        {
            self.has_new_text = true;
            // A preamble is complete before its tool call begins.
            self.may_lose_call &= !self.was_in_sentence || first.is_uppercase();
        }
        self.is_text_complete |= self.means == Means::Ask && self.join.has_repeated_overlap();
        Ok(text)
    }

    /// Returns what the client gets of a delta that continues its last block. Both are escaped for JSON.
    pub fn push_continued(&mut self, delta: &[u8]) -> Result<Vec<u8>, Unjoinable> {
        if self.join.is_accepted() {
            return Ok(delta.to_vec());
        }
        let quoted = super::quoted(delta);
        let text = Json::at(&quoted, 0..quoted.len()).text();
        Ok(escaped(&self.join.push_delta(&text.ok_or(Unjoinable::Text("the join splits a character"))?)?))
    }

    /// To be called after each event of `stream`, which is the new stream as the provider sent it.
    pub fn check_event(&mut self, stream: &Progress) -> Result<(), Unjoinable> {
        let has_answer = stream.so_far.has_answer;
        if self.means == Means::ReasonOn && !has_answer && stream.finish == Some(Finish::Normal) {
            return Err(Unjoinable::NoAnswer);
        }
        let adds_to_answer = !matches!(self.means, Means::Fetch | Means::Restart | Means::ReasonOn);
        if adds_to_answer && stream.finished && stream.implies_tool_call && !stream.so_far.has_tool_call {
            return Err(Unjoinable::Because(
                "the continuation's finish reason names a tool call that it lacks",
            ));
        }
        if stream.finished {
            return self.check_end(stream);
        } else if stream.so_far.has_tool_call || has_answer && self.means == Means::ReasonOn {
            self.join.finish()?;
        }
        self.is_verified = self.is_verified || self.join.is_accepted() && self.check_content(stream).is_ok();
        Ok(())
    }

    /// To be called when `stream` will bring no more content.
    pub fn check_end(&mut self, stream: &Progress) -> Result<(), Unjoinable> {
        if !self.is_verified {
            self.join.finish()?;
            self.check_content(stream)?;
            self.is_verified = true;
        }
        Ok(())
    }

    fn check_content(&self, stream: &Progress) -> Result<(), Unjoinable> {
        let has_call = stream.so_far.has_tool_call;
        if !self.has_required_calls(stream) {
            return Err(match self.means {
                Means::CallAgain if self.is_call_certain => Unjoinable::NoCall,
                _ => Unjoinable::Because("the continuation omits a tool call"),
            });
        }
        let is_blank =
            |block: &Block| block.kind == BlockKind::Text && !unescaped(&block.text).contains(is_visible);
        let is_all_blank = || stream.transcript.as_ref().is_some_and(|it| it.blocks.iter().all(is_blank));
        match self.means {
            Means::Restart | Means::ReasonOn if !stream.so_far.has_words || is_all_blank() => {
                Err(Unjoinable::Empty)
            }
            Means::Restart | Means::ReasonOn => Ok(()),
            _ if has_call && (self.has_new_text || self.is_text_complete) => Ok(()),
            _ if has_call => Err(Unjoinable::Text("the continuation calls a tool after unfinished text")),
            _ if !self.has_new_text => Err(Unjoinable::Because("the continuation is empty")),
            _ if self.may_lose_call => {
                Err(Unjoinable::Because("the original stream may be writing a tool call"))
            }
            _ => Ok(()),
        }
    }

    fn has_required_calls(&self, stream: &Progress) -> bool {
        if self.required_calls.is_empty() {
            return true;
        }
        let names = stream.get_call_names();
        let count = |names: &[Vec<u8>], name: &Vec<u8>| names.iter().filter(|other| *other == name).count();
        let is_made =
            |name: &Vec<u8>| name.is_empty() || count(&names, name) >= count(&self.required_calls, name);
        names.len() >= self.required_calls.len() && self.required_calls.iter().all(is_made)
    }
}

fn is_visible(letter: char) -> bool {
    !letter.is_whitespace()
        && !letter.is_control()
        && !matches!(letter, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}
