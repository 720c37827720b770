//! Cuts the middle out of a long tool result. The cut depends on that result and its call alone.

use super::settings::Context;
use super::tokens::{self, Estimate};
use crate::dialect::conversation::amend::Amender;
use crate::dialect::conversation::turns::Answered;
use crate::dialect::conversation::{Part, ToolCall, ToolResult, escaped};

/// Longer arguments are a file's content, not its path.
const LONGEST_PATH_ARGUMENTS: usize = 4096;

/// The limits on results.
#[derive(Debug, Clone, Copy)]
pub struct Truncation<'a>(pub &'a Context);

pub enum Cut<'a> {
    /// A marker takes the place of this part of one text.
    Middle(&'a [u8], Vec<u8>),
    /// One text takes the place of many small ones.
    Whole(Vec<u8>),
}

impl Truncation<'_> {
    /// The limit for this result, unless it is plainly under it: a character takes at least a byte.
    fn of(&self, answered: &Answered) -> Option<usize> {
        let bytes = answered.result.content.raw().len();
        let lowest =
            self.0.max_tool_result_chars.into_iter().chain(self.0.max_instruction_file_chars).min()?;
        let reads_instructions = || answered.call.is_some_and(|call| self.names_instructions(&call));
        let own = self.0.max_instruction_file_chars.filter(|_| bytes > lowest && reads_instructions());
        own.or(self.0.max_tool_result_chars).filter(|limit| bytes > *limit)
    }

    fn names_instructions(&self, call: &ToolCall) -> bool {
        let arguments = call.arguments.raw();
        let is_listed = |word: &[u8]| {
            self.0.instruction_files.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(word))
        };
        let is_separator =
            |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"._-".contains(byte);
        arguments.len() <= LONGEST_PATH_ARGUMENTS && arguments.split(is_separator).any(is_listed)
    }

    /// Of the result once it is cut, without cutting it.
    pub fn tokens(&self, answered: &Answered) -> usize {
        let (result, mut text, mut rest) = (answered.result, Estimate::default(), tokens::FRAMING);
        let mut add = |more: Estimate| {
            text.tokens += more.tokens;
            text.characters += more.characters;
        };
        let has_media = result.parts.iter().any(|part| matches!(part, Part::Media(_)));
        if result.content.is_object() && !has_media {
            add(tokens::of_text(result.content.raw()));
        } else {
            for part in &result.parts {
                match part {
                    Part::Text(text) => add(tokens::of_text(text.escaped())),
                    other => rest += tokens::of_part(other),
                }
            }
        }
        match self.of(answered).filter(|limit| text.characters > *limit) {
            Some(limit) => rest + (text.tokens as u64 * limit as u64 / text.characters as u64) as usize,
            None => rest + text.tokens,
        }
    }

    /// The cut, and how many characters there were. The limit is on all the result's texts together.
    pub fn cut<'a>(&self, answered: &Answered<'a>, amender: &Amender) -> Option<(Cut<'a>, usize)> {
        let (result, limit) = (answered.result, self.of(answered)?);
        let texts = result.texts().map(|text| (escaped::count(text.escaped()), text.escaped()));
        let (mut total, mut text_bytes, mut longest) = (0, 0, (0, &[][..]));
        for (characters, text) in texts {
            (total, text_bytes) = (total + characters, text_bytes + text.len());
            longest = if characters > longest.0 { (characters, text) } else { longest };
        }
        let is_free_form = amender.is_free_form(result);
        // Keys and numbers count once they are more than a wrapper around the text.
        let structure = is_free_form.then(|| result.content.raw().len().saturating_sub(text_bytes));
        total += structure.filter(|structure| *structure > limit / 2).unwrap_or(0);
        let others = total - longest.0;
        if total <= limit {
            None
        } else if others <= limit / 2 {
            let (middle, marker) = middle(longest.1, longest.0, limit - others);
            Some((Cut::Middle(&longest.1[middle], marker), total))
        } else {
            let mut text = flattened(result, is_free_form);
            let characters = escaped::count(&text);
            if characters > limit {
                let (middle, marker) = middle(&text, characters, limit);
                text.splice(middle, marker);
            }
            Some((Cut::Whole(text), characters))
        }
    }
}

/// The part to leave out of a text that is over `limit`, and the marker for it.
pub fn cut_text(text: &[u8], limit: usize) -> Option<(&[u8], Vec<u8>)> {
    let characters = (text.len() > limit).then(|| escaped::count(text)).filter(|count| *count > limit)?;
    let (middle, marker) = middle(text, characters, limit);
    Some((&text[middle], marker))
}

fn flattened(result: &ToolResult, is_free_form: bool) -> Vec<u8> {
    if is_free_form {
        return escaped::encode(&String::from_utf8_lossy(result.content.raw()));
    }
    result.texts().map(|text| text.escaped()).collect::<Vec<_>>().join(&br"\n"[..])
}

/// The bytes to leave out of a text of `characters`, and the marker for them. Head, marker and tail fit the limit,
/// unless it is so small that the marker would take most of it.
fn middle(text: &[u8], characters: usize, limit: usize) -> (std::ops::Range<usize>, Vec<u8>) {
    let marker = |count: usize| format!(r"\n[steadfast cut {count} characters here]\n").into_bytes();
    let kept = limit.saturating_sub(escaped::count(&marker(characters))).max(limit / 2);
    let start = escaped::offset(text, kept.div_ceil(2));
    (start..start + escaped::offset(&text[start..], characters - kept), marker(characters - kept))
}
