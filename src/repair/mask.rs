//! Blanks strings and comments in place, so that what is left is code at its own offsets.

use super::language::Grammar;
use crate::validate::keyword::is_word;

const MAX_LINE: usize = 4096;

pub fn blank_comment(text: &mut [u8]) {
    text.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
}

/// A string without spaces keeps its words, since it may name a module or a property. Line breaks go too,
/// which shows that the next line starts inside the string.
pub fn blank_string(text: &mut [u8]) {
    if text.iter().any(u8::is_ascii_whitespace) {
        return text.fill(b' ');
    }
    text.iter_mut().filter(|byte| byte.is_ascii() && !is_word(**byte as char)).for_each(|byte| *byte = b' ');
}

/// Masks code that has no grammar, or that breaks it: a parser recovering from an error loses track of quotes.
pub fn by_scanning(code: &str, language: &str) -> Vec<u8> {
    // A lost quote turns all that follows inside out. Strings of one line each confine that.
    [false, true]
        .into_iter()
        .find_map(|is_by_line| scan(code, language, is_by_line))
        .expect("a line's string may stay open")
}

/// `None` if a string of several lines never ends.
fn scan(code: &str, language: &str, is_by_line: bool) -> Option<Vec<u8>> {
    let line_comment: &[u8] = match language {
        "sql" | "lua" | "haskell" | "hs" | "elm" | "ada" => b"--",
        "lisp" | "clojure" | "clj" | "scheme" | "scm" | "racket" | "el" => b";",
        "python" => b"#",
        "ruby" | "rb" | "perl" | "pl" | "shell" | "bash" | "sh" | "zsh" | "r" => b"# ",
        _ => b"//",
    };
    let (code, grammar) = (code.as_bytes(), Grammar::named(language));
    let mut scan = Scan {
        code,
        masked: code.to_vec(),
        at: 0,
        grammar,
        line_comment,
        holes: Vec::new(),
        last: b';',
        is_by_line,
    };
    while let Some(&byte) = code.get(scan.at) {
        if let Some(length) = scan.comment() {
            blank_comment(&mut scan.masked[scan.at..scan.at + length]);
            scan.at += length;
            continue;
        }
        match scan.literal() {
            Some((opener, text, _)) if scan.at + opener + text == code.len() && !is_by_line => return None,
            Some((opener, text, closer)) => {
                blank_string(&mut scan.masked[scan.at + opener..][..text]);
                scan.at += opener + text + closer;
            }
            // An escaped quote opens nothing; skipping it also keeps the scan linear.
            None => scan.at += 1 + usize::from(byte == b'\\'),
        }
        if !byte.is_ascii_whitespace() {
            scan.last = byte;
        }
    }
    Some(scan.masked)
}

struct Scan<'a> {
    code: &'a [u8],
    masked: Vec<u8>,
    at: usize,
    grammar: Option<Grammar>,
    line_comment: &'a [u8],
    /// For each open brace, whether it is the `${` of a template.
    holes: Vec<bool>,
    /// The first byte of the last token.
    last: u8,
    is_by_line: bool,
}

impl Scan<'_> {
    /// The length of the comment that starts here.
    fn comment(&self) -> Option<usize> {
        let rest = &self.code[self.at..];
        let after_space = self.code[..self.at].last().is_none_or(u8::is_ascii_whitespace);
        if rest.starts_with(self.line_comment)
            || (self.grammar.is_none() && after_space && rest.starts_with(b"# "))
        {
            return Some(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
        }
        if self.line_comment[0] == b'#' || !rest.starts_with(b"/*") {
            return None;
        }
        let (mut at, mut depth) = (2, 1);
        while depth > 0 && at < rest.len() {
            match &rest[at..] {
                [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
                [b'/', b'*', ..] if self.grammar == Some(Grammar::Rust) => (at, depth) = (at + 2, depth + 1),
                _ => at += 1,
            }
        }
        Some(at)
    }

    /// The lengths of the opener, the text and the closer of the literal that starts here.
    fn literal(&mut self) -> Option<(usize, usize, usize)> {
        use Grammar::{Go, JavaScript, Rust, TypeScript};
        let mut rest = &self.code[self.at..];
        if self.is_by_line && b"\"'`}r".contains(&rest[0]) {
            let line = &rest[..rest.len().min(MAX_LINE)];
            rest = &line[..memchr::memchr(b'\n', line).unwrap_or(line.len())];
        }
        let raw = |opener: usize, closer: &[u8]| {
            let text = memchr::memmem::find(&rest[opener..], closer).unwrap_or(rest.len() - opener);
            Some((opener, text, closer.len().min(rest.len() - opener - text)))
        };
        let quoted = |quote: &[u8], one_line| {
            Some((quote.len(), text_length(&rest[quote.len()..], &[quote], one_line)?, quote.len()))
        };
        match (self.grammar, rest) {
            (Some(JavaScript | TypeScript), [b'{', ..]) => {
                self.holes.push(false);
                None
            }
            (Some(JavaScript | TypeScript), [byte @ (b'`' | b'}'), text @ ..]) => {
                if *byte == b'}' && self.holes.pop() != Some(true) {
                    return None;
                }
                let length = text_length(text, &[b"`", b"${"], false).unwrap_or(text.len());
                let opens_hole = text.get(length) == Some(&b'$');
                self.holes.extend(opens_hole.then_some(true));
                Some((1, length, 1 + usize::from(opens_hole)))
            }
            // A slash starts a pattern where a value is due, and divides elsewhere.
            (Some(JavaScript | TypeScript), [b'/', text @ ..])
                if b"(,=:[!&|?;".contains(&self.last) || self.code[..self.at].ends_with(b"return ") =>
            {
                quoted(b"/", true).filter(|_| !text.starts_with(b">"))
            }
            (Some(Rust), [b'r', b'#' | b'"', ..]) => {
                let hashes = rest[1..].iter().take(255).take_while(|byte| **byte == b'#').count();
                (rest.get(1 + hashes) == Some(&b'"'))
                    .then(|| raw(hashes + 2, &[b"\"", &rest[1..=hashes]].concat()))?
            }
            // Any other `'` is a lifetime, or a character that is no bracket.
            (Some(Rust), [b'\'', b'\\', ..] | [b'\'', _, b'\'', ..]) => quoted(b"'", true),
            (Some(Rust), [b'\'', ..]) => None,
            (Some(Rust), [b'"', ..]) => {
                Some((1, text_length(&rest[1..], &[b"\""], false).unwrap_or(rest.len() - 1), 1))
            }
            (Some(Go), [b'`', ..]) => raw(1, b"`"),
            (_, [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..]) => raw(3, &rest[..3]),
            (_, [b'"' | b'\'' | b'`', ..]) => quoted(&rest[..1], true),
            _ => None,
        }
    }
}

/// How far it is to the first of `closers` that is not escaped. A quote that is not closed opens no string.
fn text_length(text: &[u8], closers: &[&[u8]], one_line: bool) -> Option<usize> {
    let mut at = 0;
    while !closers.iter().any(|closer| text[at.min(text.len())..].starts_with(closer)) {
        match *text.get(at)? {
            b'\\' => at += 2,
            b'\n' if one_line => return None,
            _ => at += 1,
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn masked(code: &str, language: &str) -> String {
        String::from_utf8(by_scanning(code, language)).unwrap()
    }

    #[test]
    fn strings_and_comments_go_and_offsets_stay() {
        assert_eq!(masked("f(\"a (\\\"\", '(') /* {\n*/ // é", "c"), "f(\"     \", ' ')     \n        ");
        assert_eq!(masked("a // b # (\nls /*", "sh"), "a // b    \nls /*");
        assert_eq!(masked("f(x) -- (", "sql"), "f(x)     ");
        assert_eq!(masked("it's (\n'", "haskell"), "it's (\n'");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn any_text_keeps_its_offsets(code in "[\"'`\\\\/*#r${}(é \n]{0,30}") {
            for language in ["javascript", "python", "rust", "go", "c"] {
                let masked = masked(&code, language);
                prop_assert_eq!(masked.len(), code.len());
            }
        }
    }
}
