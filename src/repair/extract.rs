//! Takes the code out of a model's reply.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::edit::normalise;
use super::flaw::Flaw;
use super::hunks;
use super::language::Grammar;
use super::likeness::words;

/// Code, or a diff or SEARCH/REPLACE blocks.
#[derive(Default)]
pub struct Block {
    pub text: String,
    pub has_hunks: bool,
    /// Its fence says so.
    pub is_diff: bool,
    label: String,
}

/// What may be part of the patch to `code`, in order.
pub fn blocks(reply: &str, language: &str, code: &str) -> Result<Vec<Block>, Flaw> {
    static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)\A\s*(//|#|/\*|--) *(file ?(name|path)?\b.*|([a-z]+:? )?\S+\.\w+( \(.*\))? *(\*/)?)\n",
        )
        .expect("a valid pattern")
    });
    let reply = match reply.trim_start().strip_prefix("<think>") {
        Some(thought) => thought.split_once("</think>").map_or("", |(_, answer)| answer),
        None => reply,
    };
    let (mut blocks, prose) = fenced(reply).ok_or(Flaw::Cut)?;
    if blocks.is_empty() && reads_like(reply, code) {
        blocks = vec![Block { text: reply.into(), ..Block::default() }];
    } else if !hunks::read(&prose, false).is_empty() {
        blocks.insert(0, Block { text: prose, ..Block::default() });
    }
    let grammar = Grammar::named(language);
    blocks.retain_mut(|block| {
        block.is_diff = matches!(&*block.label, "diff" | "patch" | "udiff");
        // The code may hold a diff of its own, in a string.
        let is_quoted =
            |line: &str| (line.starts_with("@@ ") || line.ends_with("< SEARCH")) && code.contains(line);
        block.has_hunks = (block.is_diff || !block.text.lines().any(is_quoted))
            && !hunks::read(&block.text, block.is_diff).is_empty();
        let name = FILE_NAME.find(&block.text).filter(|name| !code.contains(name.as_str().trim()));
        block.text = normalise(&block.text[name.map_or(0, |name| name.end())..]);
        let is_ours = grammar.is_none() || block.label.is_empty() || Grammar::named(&block.label).is_some();
        block.has_hunks || (is_ours && !block.is_diff && !block.text.trim().is_empty())
    });
    if blocks.is_empty() { Err(Flaw::NoCode) } else { Ok(blocks) }
}

/// The fenced blocks, and the text outside them. None if a fence was opened and never closed.
fn fenced(reply: &str) -> Option<(Vec<Block>, String)> {
    let (mut blocks, mut prose) = (Vec::new(), String::new());
    // In a list, the fence and its code are both indented.
    let mut open: Option<(Block, &str, usize)> = None;
    for line in reply.split_inclusive('\n') {
        let indent = line.len() - line.trim_start_matches(' ').len();
        // A fence may be opened at the end of a sentence.
        let sentence = line.find(": ```").filter(|_| open.is_none()).map_or(0, |at| at + 1);
        let trimmed = line[sentence..].trim_matches([' ', '\n']);
        let label = trimmed.trim_start_matches(['`', '~']);
        let fence = &trimmed[..trimmed.len() - label.len()];
        match &mut open {
            None if fence.len() >= 3 && !label.contains('`') => {
                let label = label.trim().split([' ', ':', ',']).next().unwrap_or("").to_lowercase();
                open = Some((Block { label, ..Block::default() }, fence, indent));
            }
            None => prose.push_str(line),
            // A deeper fence is in a comment or a string of the code.
            Some((_, opener, depth))
                if label.is_empty() && fence.starts_with(*opener) && indent <= *depth =>
            {
                blocks.extend(open.take().map(|(block, ..)| block));
            }
            Some((block, _, depth)) => block.text.push_str(&line[indent.min(*depth)..]),
        }
    }
    if let Some((block, fence, _)) = open {
        // Or closed at the end of the code's last line.
        blocks.push(Block { text: block.text.trim_end().strip_suffix(fence)?.into(), ..block });
    }
    Some((blocks, prose))
}

/// Whether a text opens and ends in the words of `code`, as no greeting or apology does.
fn reads_like(reply: &str, code: &str) -> bool {
    let known: HashSet<&str> = words(code).collect();
    let is_familiar =
        |line: &str| 2 * words(line).filter(|word| known.contains(word)).count() >= words(line).count();
    let mut lines = reply.lines().filter(|line| !line.trim().is_empty());
    words(reply).next().is_some()
        && lines.next().is_some_and(is_familiar)
        && lines.next_back().is_none_or(is_familiar)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(reply: &str) -> Result<Vec<String>, Flaw> {
        Ok(blocks(reply, "python", "x = 1 +")?.into_iter().map(|block| block.text).collect())
    }

    #[test]
    fn code_is_found_among_prose_and_thoughts() {
        let reply = "<think>\n```\nno\n```\n</think>Was:\n```\na\n```\nNow:\n~~~\nb\n~~~\n```sh\nmake\n```";
        assert_eq!(texts(reply).unwrap(), ["a\n", "b\n"]);
        assert_eq!(texts("````py\n# src/a.py\n```\nx\n```\n````").unwrap(), ["```\nx\n```\n"]);
        assert_eq!(texts("The fix: ```py\nx = 1```\n").unwrap(), ["x = 1\n"]);
        assert_eq!(texts("```py\ndef f("), Err(Flaw::Cut));
        assert_eq!(texts("  x = 1").unwrap(), ["  x = 1\n"]);
        for prose in ["Here is the fix:\nx = 1", "Sorry", "抱歉", "...", ""] {
            assert_eq!(texts(prose), Err(Flaw::NoCode), "{prose}");
        }
    }
}
