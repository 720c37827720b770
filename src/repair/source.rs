//! Code that has been parsed once: its masked text, its outline and its syntax errors.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::balance::{self, Balance};
use super::language::Grammar;
use super::outline::{self, Item, Kind, ROOT};
use super::{MAX_CODE, mask};

const MAX_DEPTH: usize = 500;
/// Recovery from errors can take quadratic time on text that is not the language at all.
const MAX_PARSE_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is larger than {MAX_CODE} bytes")]
    TooLarge,
    #[error("nests brackets more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("could not be parsed in {} s; is the language right?", MAX_PARSE_TIME.as_secs())]
    Unparsable,
}

#[derive(Debug)]
pub struct Source {
    /// The code, with `\n` line endings.
    pub text: String,
    /// The same, with strings and comments blanked.
    pub masked: String,
    pub grammar: Option<Grammar>,
    pub items: Vec<Item>,
    /// The first fault that the grammar finds, and its row if it is known.
    pub syntax_error: Option<String>,
    pub error_row: Option<usize>,
    /// Where each row starts, and where the last ends.
    starts: Vec<usize>,
}

impl Source {
    pub fn parse(text: String, language: &str) -> Result<Self, Unreadable> {
        if text.len() > MAX_CODE {
            return Err(Unreadable::TooLarge);
        }
        let mut masked = mask::by_scanning(&text, language);
        if balance::depth(&masked) > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
        let grammar = Grammar::named(language);
        let starts: Vec<usize> =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let mut found = Findings { ends: (1..starts.len()).collect(), error: None };
        if let Some(grammar) = grammar {
            let mut by_grammar = text.clone().into_bytes();
            found.walk(&best_tree(&text, grammar)?, grammar, &text, &mut by_grammar);
            if found.error.is_none() {
                masked = by_grammar;
            }
        }
        let masked = String::from_utf8_lossy(&masked).into_owned();
        let ends = found.error.is_none().then(|| chained(found.ends));
        let (error_row, syntax_error) = found.error.map_or((None, None), |(row, what)| {
            (row, Some(row.map_or(String::new(), |row| format!("line {}: ", row + 1)) + &what))
        });
        let mut source = Self { text, masked, grammar, items: Vec::new(), syntax_error, error_row, starts };
        source.items = outline::items(&source, ends);
        Ok(source)
    }

    pub fn balance(&self) -> Balance {
        Balance::of(&self.masked, self.grammar)
    }

    pub fn row_count(&self) -> usize {
        self.starts.len() - 1
    }

    fn span(&self, rows: Range<usize>) -> Range<usize> {
        let start = |row: usize| self.starts[row.min(self.row_count())];
        start(rows.start)..start(rows.end)
    }

    /// The text of these rows, counted from zero. Rows past the end are empty.
    pub fn lines(&self, rows: Range<usize>) -> &str {
        &self.text[self.span(rows)]
    }

    /// The same, masked.
    pub fn code(&self, rows: Range<usize>) -> &str {
        self.masked.get(self.span(rows)).unwrap_or("")
    }

    pub fn is_in_string(&self, row: usize) -> bool {
        row > 0 && !self.code(row - 1..row).ends_with('\n')
    }

    /// These rows without the blank ones at either end.
    pub fn trimmed(&self, rows: Range<usize>) -> Range<usize> {
        let mut filled = rows.clone().filter(|row| !self.lines(*row..row + 1).trim().is_empty());
        filled.next().map_or(rows.start..rows.start, |first| first..filled.next_back().unwrap_or(first) + 1)
    }

    pub fn head(&self, item: &Item) -> &str {
        self.body(item).lines().find(|line| !line.trim().is_empty()).unwrap_or("")
    }

    pub fn body(&self, item: &Item) -> &str {
        self.lines(item.body())
    }

    pub fn is_root(&self, item: &Item) -> bool {
        std::ptr::eq(item, &self.items[ROOT])
    }

    pub fn parent(&self, item: &Item) -> &Item {
        &self.items[item.parent]
    }

    pub fn children<'s>(&'s self, item: &'s Item) -> impl Iterator<Item = &'s Item> {
        item.children.iter().map(|child| &self.items[*child])
    }

    /// The items inside `item`, at any depth.
    pub fn within(&self, item: &Item) -> &[Item] {
        let rest = item.children.first().map_or(&[][..], |first| &self.items[*first..]);
        &rest[..rest.partition_point(|inner| inner.head < item.rows.end)]
    }

    /// The innermost function around `row`.
    pub fn function_at(&self, row: usize) -> Option<&Item> {
        self.function_index_at(row).map(|index| &self.items[index])
    }

    pub fn function_index_at(&self, row: usize) -> Option<usize> {
        let last = self.items.partition_point(|item| item.rows.start <= row) - 1;
        let mut around =
            std::iter::successors(Some(last), |at| (*at != ROOT).then(|| self.items[*at].parent));
        around.find(|at| self.items[*at].kind == Kind::Function && self.items[*at].rows.contains(&row))
    }
}

/// What starts on the last row of a node, as a body does after its parameters, belongs with it.
fn chained(mut ends: Vec<usize>) -> Vec<usize> {
    for row in (0..ends.len()).rev() {
        ends[row] = ends[ends[row] - 1];
    }
    ends
}

fn best_tree(text: &str, grammar: Grammar) -> Result<Tree, Unreadable> {
    let deadline = Instant::now() + MAX_PARSE_TIME;
    let mut in_time = |_: &ParseState| {
        if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let mut parsers = grammar.parsers();
    if text.contains("/>") || text.contains("</") {
        parsers.reverse();
    } else {
        parsers.truncate(1);
    }
    let mut first = None;
    for language in parsers {
        let mut parser = Parser::new();
        parser.set_language(&language).expect("the grammars match the tree-sitter version");
        let options = ParseOptions::new().progress_callback(&mut in_time);
        let mut read = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
        let tree = parser.parse_with_options(&mut read, None, Some(options)).ok_or(Unreadable::Unparsable)?;
        if !tree.root_node().has_error() {
            return Ok(tree);
        }
        first.get_or_insert(tree);
    }
    Ok(first.expect("every grammar has a parser"))
}

/// A fault's row, and what it is.
type Fault = (Option<usize>, String);

struct Findings {
    /// For each row, where the nodes that start on it end.
    ends: Vec<usize>,
    error: Option<Fault>,
}

impl Findings {
    /// Visits each node once, without recursion: a chain of operators makes a very deep tree.
    fn walk(&mut self, tree: &Tree, grammar: Grammar, text: &str, masked: &mut [u8]) {
        let mut cursor = tree.walk();
        loop {
            let node = cursor.node();
            if self.error.is_none() {
                self.error = fault(node, text);
            }
            if self.error.is_none() && grammar == Grammar::Python {
                self.error = indentation_fault(node);
            }
            // A list of statements starts with its first, but does not end with it.
            let is_list = node == tree.root_node()
                || node.kind() == "statement_list"
                || (grammar == Grammar::Python && node.kind() == "block");
            let (rows, end) = (self.ends.len(), node.end_position());
            if let Some(known) = self.ends.get_mut(node.start_position().row).filter(|_| !is_list) {
                *known = rows.min(end.row + usize::from(end.column > 0)).max(*known);
            }
            if !blank(node, masked) && cursor.goto_first_child() {
                continue;
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    // A grammar's hidden tokens, such as the end of a line, can be missing unseen.
                    if self.error.is_none() && tree.root_node().has_error() {
                        self.error = Some((None, "a statement is not finished".into()));
                    }
                    return;
                }
            }
        }
    }
}

/// Blanks `node` if it is a comment or the text of a literal. Code inside a template stays.
fn blank(node: Node, masked: &mut [u8]) -> bool {
    let text = &mut masked[node.byte_range()];
    match node.kind() {
        "comment" | "line_comment" | "block_comment" | "hash_bang_line" | "jsx_text" => {
            mask::blank_comment(text)
        }
        "escape_sequence" => text.fill(b' '),
        "string_fragment"
        | "string_content"
        | "regex_pattern"
        | "char_literal"
        | "rune_literal"
        | "interpreted_string_literal_content"
        | "raw_string_literal_content" => mask::blank_string(text),
        _ => return false,
    }
    true
}

fn fault(node: Node, text: &str) -> Option<Fault> {
    let what = if node.is_missing() {
        format!("missing `{}`", node.kind())
    } else if node.is_error() {
        let first_line = text.get(node.byte_range())?.lines().next().unwrap_or("");
        format!("syntax error at or after `{}`", &first_line[..first_line.floor_char_boundary(60)])
    } else {
        return None;
    };
    Some((Some(node.start_position().row), what))
}

/// Python's grammar takes an empty body and a stray indent, though Python does not.
fn indentation_fault(node: Node) -> Option<Fault> {
    if !matches!(node.kind(), "module" | "block") || node.has_error() {
        return None;
    }
    let at = |node: Node, what: &str| Some((Some(node.start_position().row), what.to_owned()));
    let (mut column, mut last_row) = (None, None);
    for child in node.children(&mut node.walk()) {
        let start = child.start_position();
        let starts_line = last_row.replace(child.end_position().row) < Some(start.row);
        if starts_line && !child.is_extra() && *column.get_or_insert(start.column) != start.column {
            return at(child, "the indentation does not match the lines before");
        }
    }
    at(node, "expected an indented block").filter(|_| node.kind() == "block" && column.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Valid programs with brackets in every kind of string and comment; `target` is on lines 4 to 6 or so.
    const SAMPLES: [(&str, &str); 5] = [
        (
            "typescript",
            "function first(a: string) {\n  return a + \"({[\"; // )\n}\nexport async function target(b: number) {\n  \
             return g(`( ${h(b)} {`, /[(]\\{/, ['[']); /* { */\n}\nconst last = (c) => {\n  return <p>it's {c}</p>;\n};\n",
        ),
        (
            "javascript",
            "class A {\n  first() { return '{'; }\n\n  target(b) {\n    return g(b, [\"((\"]); // [\n  }\n  \
             last() {\n    return 1;\n  }\n}\n",
        ),
        (
            "python",
            "def first(a):\n    \"\"\"doc (\"\"\"\n    return a // 2  #(\ndef target(b):\n    x = g(f\"{b} [\", ['{'])\n    \
             return x\ndef last():\n    pass\n",
        ),
        (
            "rust",
            "fn first<'a>(a: &'a str) -> char {\n    '('\n}\npub fn target(b: u8) {\n    g(r#\"{ \"(\"#, [b]); /* /* { */ ( */\n}\n\
             fn last() {}\n",
        ),
        (
            "go",
            "package p\nfunc first() rune { return '{' }\n\nfunc (s *S) target(b int) {\n\tg(`(`, m[b], \"[\") // {\n}\n\
             func last() {}\n",
        ),
    ];

    fn parse(code: &str, language: &str) -> Source {
        Source::parse(code.into(), language).unwrap()
    }

    #[test]
    fn strings_and_comments_do_not_count() {
        for (language, code) in SAMPLES {
            let source = parse(code, language);
            assert_eq!(source.syntax_error, None, "{language}");
            assert!(source.balance().pairs().iter().all(|(_, p)| p.open == p.close), "{}", source.masked);
            let names: Vec<_> = source
                .items
                .iter()
                .filter(|it| it.kind == Kind::Function)
                .map(|f| f.name.trim_start_matches("S."))
                .collect();
            assert_eq!(names, ["first", "target", "last"], "{language}");
        }
    }

    #[test]
    fn any_dropped_closer_is_counted_and_the_function_is_still_found() {
        for (language, code) in SAMPLES {
            let whole = parse(code, language);
            for (at, closer) in whole.masked.match_indices([')', '}', ']']) {
                if code[at..].starts_with("} {`")
                    || code[at..].starts_with("} [\"")
                    || code[at..].starts_with("}</")
                {
                    continue; // Without these the string itself has no end.
                }
                let text = format!("{} {}", &code[..at], &code[at + 1..]);
                let broken = parse(&text, language);
                assert!(broken.syntax_error.is_some(), "{text}");
                let missing = broken.balance().pairs().map(|(_, pair)| pair.open as i32 - pair.close as i32);
                assert_eq!(
                    missing,
                    [")", "}", "]"].map(|c| i32::from(c == closer)),
                    "{text}\n{}",
                    broken.masked
                );
                let target = broken.items.iter().find(|f| f.name.ends_with("target")).expect(&text);
                assert!(target.body() == (3..6) || target.body() == (3..5), "{text}\n{target:?}");
            }
        }
    }

    #[test]
    fn python_must_be_indented_as_python_wants() {
        for code in [
            "def f():\nreturn 1\n",
            "def f():\n    # nothing\nx = 1\n",
            "def f():\n    a = 1\n      return a\n",
            "def f():\n    a = 1\n  return a\n",
            "import os\n def f():\n    pass\n",
        ] {
            assert!(parse(code, "python").syntax_error.is_some(), "{code}");
        }
        for code in [
            "if a: b; c\nelse: d\n",
            "def f():\n  # one\n\ta = 1; \\\n b = 2\n# two\n\treturn (a,\n b)\n",
            "    def method(self):\n        pass\n    x = 1\n",
            "match a:\n    case 1:\n        pass\n    case _:\n        pass\n",
        ] {
            assert_eq!(parse(code, "python").syntax_error, None, "{code}");
        }
    }

    #[test]
    fn oversized_and_deep_code_is_refused_but_long_chains_are_not() {
        assert_eq!(Source::parse("x".repeat(MAX_CODE + 1), "go").unwrap_err(), Unreadable::TooLarge);
        assert_eq!(Source::parse("([{".repeat(100_000), "rust").unwrap_err(), Unreadable::TooDeep);
        assert_eq!(parse(&format!("x = 1{}", " + 1".repeat(20_000)), "python").syntax_error, None);
    }
}
