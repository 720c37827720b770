//! Counts brackets and likely missing semicolons in masked code.

use serde::Serialize;

use super::language::Grammar;
use crate::validate::keyword::is_word;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pair {
    pub open: usize,
    pub close: usize,
    pub missing_close: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Balance {
    pub paren: Pair,
    pub brace: Pair,
    pub bracket: Pair,
    pub semicolon_heuristic_missing: usize,
}

impl Balance {
    pub fn of(masked: &str, grammar: Option<Grammar>) -> Self {
        let pair = |open, close| {
            let [open, close] =
                [open, close].map(|byte| memchr::memchr_iter(byte, masked.as_bytes()).count());
            Pair { open, close, missing_close: open.saturating_sub(close) }
        };
        let uses_semicolons = match grammar {
            Some(grammar) => !matches!(grammar, Grammar::Python | Grammar::Go),
            None => masked.lines().any(|line| line.trim_end().ends_with(';')),
        };
        Self {
            paren: pair(b'(', b')'),
            brace: pair(b'{', b'}'),
            bracket: pair(b'[', b']'),
            semicolon_heuristic_missing: if uses_semicolons {
                missing_semicolons(masked, grammar)
            } else {
                0
            },
        }
    }

    /// Each kind of bracket, with its opening character.
    pub fn pairs(&self) -> [(char, Pair); 3] {
        [('(', self.paren), ('{', self.brace), ('[', self.bracket)]
    }
}

/// The deepest nesting of brackets of any kind.
pub fn depth(masked: &[u8]) -> usize {
    let levels = masked.iter().scan(0usize, |level, byte| {
        *level = level.saturating_add_signed(step(*byte));
        Some(*level)
    });
    levels.max().unwrap_or(0)
}

/// How many more brackets are opened than closed.
pub fn unclosed(masked: &str) -> isize {
    masked.bytes().map(step).sum()
}

/// What follows the bracket that closes the one at the start.
pub fn after_brackets(masked: &str) -> &str {
    let mut level = 0;
    let closer = masked.bytes().position(|byte| {
        level += step(byte);
        level == 0
    });
    closer.map_or("", |at| masked[at + 1..].trim_start())
}

fn step(byte: u8) -> isize {
    isize::from(b"({[".contains(&byte)) - isize::from(b")}]".contains(&byte))
}

/// Lines that read as a finished statement and end without a semicolon.
fn missing_semicolons(masked: &str, grammar: Option<Grammar>) -> usize {
    let mut lines = masked.lines().map(str::trim).filter(|line| !line.is_empty()).peekable();
    let mut missing = 0;
    while let Some(line) = lines.next() {
        let next = lines.peek().copied().unwrap_or("");
        let first = line.split(|c| !is_word(c)).next().unwrap_or("");
        let declares = matches!(first, "let" | "const" | "var" | "return" | "throw" | "import" | "use");
        let opens_block =
            matches!(first, "if" | "else" | "for" | "while" | "switch" | "fn" | "function" | "pub");
        let is_property = line[first.len()..].starts_with(": ");
        let acts = !first.is_empty()
            && !opens_block
            && !is_property
            && (line.ends_with(')') || line.contains(" = "));
        let finished = line.ends_with(|c| is_word(c) || ")]\"'`".contains(c));
        let goes_on = next.starts_with(|c| ".,?:+-*/&|={)]".contains(c));
        let is_block_value = grammar == Some(Grammar::Rust) && next.starts_with('}') && first != "let";
        missing += usize::from((declares || acts) && finished && !goes_on && !is_block_value);
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_are_missed_only_after_finished_statements() {
        let missing = |code, grammar| Balance::of(code, grammar).semicolon_heuristic_missing;
        let script = "const a = 1\nif (a)\n  f(a)\nconst b = list\n  .map(g);\nh({\n  key: v()\n});\n";
        assert_eq!(missing(script, Some(Grammar::JavaScript)), 2);
        assert_eq!(missing("fn f() -> u8 {\n let a = 1\n g(a)\n}", Some(Grammar::Rust)), 1);
        assert_eq!(missing("a = 1\nf(a)\n", Some(Grammar::Python)), 0);
        assert_eq!(missing("int a = 1\nf(a);\n", None), 1);
        assert_eq!(missing("a = 1\nf(a)\n", None), 0);
    }
}
