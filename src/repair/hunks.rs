//! Unified diffs and SEARCH/REPLACE blocks, which both say: where these lines stand, put those.
//!
//! A patch library refuses a model's miscounted hunk, and takes the nearest of several matches without a word.

use std::sync::LazyLock;

use regex::Regex;

use super::edit::{Edit, indentation, shifted};
use super::flaw::Flaw;
use super::focus::Target;

/// Each is a search of the whole code.
const MAX_HUNKS: usize = 100;

#[derive(Default)]
pub struct Hunk<'a> {
    before: Vec<&'a str>,
    after: Vec<&'a str>,
    /// Where a diff says that it starts.
    row: Option<usize>,
}

/// The hunks in `text`, which has none if it is plain code or prose.
pub fn read(text: &str, is_labelled_diff: bool) -> Vec<Hunk<'_>> {
    static SEARCH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?ms)^[<-]{5,9} ?SEARCH *\n(.*?)^={7} *\n(.*?)^[>+]{5,9} ?REPLACE")
            .expect("a valid pattern")
    });
    let replacements = SEARCH.captures_iter(text).map(|found| {
        let (_, [before, after]) = found.extract();
        Hunk { before: before.lines().collect(), after: after.lines().collect(), row: None }
    });
    let mut hunks: Vec<_> = replacements.collect();
    if hunks.is_empty() {
        hunks = read_diff(text, is_labelled_diff);
    }
    // One that looks for nothing makes another file, such as a test.
    hunks.retain(|hunk| hunk.before != hunk.after && (hunk.row.is_some() || !hunk.before.is_empty()));
    hunks
}

fn read_diff(text: &str, is_labelled: bool) -> Vec<Hunk<'_>> {
    let (mut hunks, mut is_open) = (vec![Hunk::default()], is_labelled);
    let mut lines = text.trim_end_matches('\n').lines().peekable();
    while let Some(line) = lines.next() {
        let hunk = hunks.last_mut().expect("there is always one");
        let is_header = line.starts_with("--- ") && lines.peek().is_some_and(|next| next.starts_with("+++ "));
        match line.split_at_checked(1).unwrap_or(("?", line)) {
            _ if line.starts_with("@@") => {
                let number =
                    line.strip_prefix("@@ -").and_then(|rest| rest.split([',', ' ']).next()?.parse().ok());
                hunks.push(Hunk {
                    row: number.and_then(|line: usize| line.checked_sub(1)),
                    ..Hunk::default()
                });
                is_open = true;
            }
            _ if is_header || line.starts_with("diff --git") || line.starts_with("*** ") => is_open = false,
            _ if !is_open || line.starts_with('\\') => {}
            ("-", line) => hunk.before.push(line),
            ("+", line) => hunk.after.push(line),
            (mark, rest) if mark == " " || line.is_empty() || is_labelled => {
                let context = if mark == " " { rest } else { line };
                hunk.before.push(context);
                hunk.after.push(context);
            }
            _ => is_open = false,
        }
    }
    for hunk in &mut hunks {
        // These may be the gap before some prose.
        while hunk.before.len() > 1
            && hunk.before.last() == Some(&"")
            && hunk.after.pop_if(|line| line.is_empty()).is_some()
        {
            hunk.before.pop();
        }
    }
    hunks
}

pub fn edits(target: &Target, hunks: &[Hunk]) -> Result<Vec<Edit>, Flaw> {
    if hunks.len() > MAX_HUNKS {
        return Err(Flaw::Scattered);
    }
    let lines: Vec<&str> = target.code.text.lines().collect();
    hunks.iter().map(|hunk| hunk.edit(target, &lines)).collect()
}

impl Hunk<'_> {
    fn edit(&self, target: &Target, lines: &[&str]) -> Result<Edit, Flaw> {
        let Self { before, after, .. } = self;
        let first = before.iter().position(|line| !line.trim().is_empty()).unwrap_or(0);
        let quoted = before.get(first).copied().unwrap_or("");
        let mut starts = find(lines, before, str::trim_end);
        if starts.is_empty() {
            starts = find(lines, before, str::trim);
        }
        let is_blamed =
            |start: &usize| target.blamed.is_some_and(|row| (*start..start + before.len()).contains(&row));
        let is_in_blamed =
            |start: &usize| target.blamed_function().is_some_and(|function| function.rows.contains(start));
        let signs: [&dyn Fn(&usize) -> bool; 3] =
            [&|start| self.row == Some(*start), &is_blamed, &is_in_blamed];
        for sign in signs {
            if starts.iter().any(sign) {
                starts.retain(sign);
            }
        }
        let start = match starts[..] {
            // A line of `=` in the code cannot be told from the divider.
            _ if self.row.is_none() && after.contains(&"=======") => return Err(Flaw::ambiguous(quoted)),
            [start] => start,
            [] => return Err(Flaw::absent(quoted)),
            _ => return Err(Flaw::ambiguous(quoted)),
        };
        // The context stays as the code has it.
        let same = |(a, b): &(&&str, &&str)| a == b;
        let leading = before.iter().zip(after).take_while(same).count();
        let trailing =
            before[leading..].iter().rev().zip(after[leading..].iter().rev()).take_while(same).count();
        let (from, to) = (indentation(quoted), indentation(lines[start + first]));
        let text = after[leading..after.len() - trailing]
            .iter()
            .map(|line| shifted(line, from, to) + "\n")
            .collect();
        Ok(Edit { rows: start + leading..start + before.len() - trailing, text })
    }
}

/// The rows at which `wanted` stands. More than a few hundred are of no use.
fn find(lines: &[&str], wanted: &[&str], trim: fn(&str) -> &str) -> Vec<usize> {
    let join =
        |lines: &[&str]| lines.iter().flat_map(|line| ["\n", trim(line)]).chain(["\n"]).collect::<String>();
    let (text, needle) = (join(lines), join(wanted));
    let (mut starts, mut searched, mut row) = (Vec::new(), 0, 0);
    while let Some(at) = text[searched..].find(&needle).filter(|_| !wanted.is_empty() && starts.len() < 500) {
        row += text[searched..searched + at].matches('\n').count();
        starts.push(row);
        (searched, row) = (searched + at + 1, row + 1);
    }
    starts
}
