//! The faults that are put in a function.

use std::ops::Range;

use tree_sitter::Node;

use super::sample::{Sample, descendants};

pub struct Fault {
    pub kind: &'static str,
    /// The file with the fault in it.
    pub code: String,
    pub error: String,
    pub names_line: bool,
}

const KINDS: [&str; 8] = [
    "Bracket lost",
    "Quote lost",
    "Punctuation lost",
    "Name misspelt",
    "Wrong operator",
    "Line lost",
    "Line doubled",
    "Indentation lost",
];

impl Fault {
    pub fn put_in(sample: &Sample, random: &mut fastrand::Rng) -> Self {
        let nodes = descendants(sample.function());
        // Every function has a name to misspell, so this ends.
        let (kind, (bytes, text)) = std::iter::repeat_with(|| {
            let kind = KINDS[random.usize(..KINDS.len())];
            let changes: Vec<_> = nodes.iter().filter_map(|node| change(kind, *node, sample)).collect();
            Some((kind, random.choice(changes)?))
        })
        .flatten()
        .next()
        .expect("the draws never end");
        let mut code = sample.code.clone();
        let line = code[..bytes.start].matches('\n').count() + 1;
        code.replace_range(bytes, &text);
        // A failing test often names no line of the file.
        let names_line = random.u8(..5) > 0;
        let error = if names_line {
            format!("code.{}:{line}: error", sample.language.extension)
        } else {
            "a test fails".into()
        };
        Self { kind, code, error, names_line }
    }
}

/// The bytes to replace so as to give `node` this kind of fault, and their replacement.
fn change(kind: &str, node: Node, sample: &Sample) -> Option<(Range<usize>, String)> {
    let (bytes, token) = (node.byte_range(), node.kind());
    let (text, line) = (&sample.code[bytes.clone()], sample.lines(bytes.clone()));
    let is_statement = (token.ends_with("_statement") || token.ends_with("_declaration"))
        && line.trim() == text
        && !text.contains('\n');
    let start = sample.code[..bytes.start].rfind('\n').map_or(0, |at| at + 1);
    let whole_line = start..start + line.len();
    Some(match (kind, token) {
        ("Bracket lost", ")" | "]" | "}") | ("Punctuation lost", "," | ":" | ";") => (bytes, String::new()),
        ("Quote lost", "string" | "string_literal" | "interpreted_string_literal" | "template_string") => {
            (bytes.end - 1..bytes.end, String::new())
        }
        ("Name misspelt", _) if token.ends_with("identifier") => (bytes, format!("{text}x")),
        ("Wrong operator", "+" | "==" | "===" | "!=" | "&&" | "*") => (bytes, "-".into()),
        ("Line lost", _) if is_statement => (whole_line, String::new()),
        ("Line doubled", _) if is_statement => (whole_line, line.repeat(2)),
        ("Indentation lost", _) if is_statement && sample.language.name == "python" => {
            (whole_line, line.strip_prefix("    ")?.into())
        }
        _ => return None,
    })
}
