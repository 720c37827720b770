//! Line differences, and putting a change back into text as its owner saved it.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use super::flaw::Flaw;
use super::source::Source;

const BOM: &str = "\u{feff}";
/// Lines on each side of a change in a unified diff.
const CONTEXT: usize = 3;

/// Some old lines, and the new ones in their place.
pub type Change = (Range<usize>, Range<usize>);

/// Code as it is worked on: no byte-order mark, and `\n` after every line.
pub fn normalise(saved: &str) -> String {
    saved.strip_prefix(BOM).unwrap_or(saved).lines().flat_map(|line| [line, "\n"]).collect()
}

fn changes(old: &[&str], new: &[&str]) -> Vec<Change> {
    let mut input = InternedInput::default();
    input.update_before(old.iter().copied());
    input.update_after(new.iter().copied());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_no_heuristic(&input);
    let widen = |lines: Range<u32>| lines.start as usize..lines.end as usize;
    diff.hunks().map(|hunk| (widen(hunk.before), widen(hunk.after))).collect()
}

fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// New text for some rows of the code.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub rows: Range<usize>,
    pub text: String,
}

/// `code` with the edits of some blocks. An edit gives way to one of a block before it that has the same rows.
pub fn apply<'e>(code: &Source, blocks: impl Iterator<Item = &'e Vec<Edit>>) -> Result<String, Flaw> {
    let mut edits: Vec<&Edit> = Vec::new();
    for block in blocks {
        let clash = |a: &Edit, b: &Edit| a == b || (a.rows.start < b.rows.end && b.rows.start < a.rows.end);
        let free: Vec<_> =
            block.iter().filter(|edit| !edits.iter().any(|taken| clash(taken, edit))).collect();
        edits.extend(free);
    }
    edits.sort_by_key(|edit| (edit.rows.start, edit.rows.end));
    let (mut text, mut copied) = (String::new(), 0);
    for edit in edits {
        if edit.rows.start < copied {
            return Err(Flaw::ambiguous(edit.text.lines().next().unwrap_or("")));
        }
        text.extend([code.lines(copied..edit.rows.start), &edit.text]);
        copied = edit.rows.end;
    }
    Ok(text + code.lines(copied..code.row_count()))
}

pub fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `line`, moved as far as from one indentation to the other.
pub fn shifted(line: &str, from: &str, to: &str) -> String {
    let (missing, excess) = (to.strip_suffix(from).unwrap_or(""), from.strip_prefix(to).unwrap_or(""));
    [if line.trim().is_empty() { "" } else { missing }, line.strip_prefix(excess).unwrap_or(line)].concat()
}

/// Each run of rows that differs in more than white space: the old rows, and the new ones in their place.
pub fn differences(
    old: &Source,
    old_rows: Range<usize>,
    new: &Source,
    new_rows: Range<usize>,
) -> Vec<Change> {
    fn filled(source: &Source, rows: Range<usize>) -> (Vec<usize>, Vec<&str>) {
        rows.map(|row| (row, source.lines(row..row + 1).trim())).filter(|(_, line)| !line.is_empty()).unzip()
    }
    let ((old_rows, old), (new_rows, new)) = (filled(old, old_rows), filled(new, new_rows));
    let rows = |all: &[usize], part: Range<usize>| {
        if part.is_empty() { 0..0 } else { all[part.start]..all[part.end - 1] + 1 }
    };
    changes(&old, &new).into_iter().map(|(gone, put)| (rows(&old_rows, gone), rows(&new_rows, put))).collect()
}

/// Lines added, removed or replaced. A replaced line counts once.
pub fn lines_changed(old: &str, new: &str) -> usize {
    changes(&split(old), &split(new)).iter().map(|(gone, put)| gone.len().max(put.len())).sum()
}

/// The library's own printer does not mark a missing last line break, which `patch` needs.
pub fn unified_diff(old: &str, new: &str, file: &str) -> String {
    let (old, new, mut diff) = (split(old), split(new), String::new());
    let marked = |mark: &str, lines: &[&str]| -> String {
        let ending = |line: &str| if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
        lines.iter().flat_map(|line| [mark, line, ending(line)]).collect()
    };
    for hunk in changes(&old, &new).chunk_by(|a, b| b.0.start - a.0.end <= 2 * CONTEXT) {
        let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
        let (before, after) = (first.0.start.min(CONTEXT), (old.len() - last.0.end).min(CONTEXT));
        let span =
            |start: usize, end: usize| format!("{},{}", start - before + 1, end - start + before + after);
        diff += &format!("@@ -{} +{} @@\n", span(first.0.start, last.0.end), span(first.1.start, last.1.end));
        let mut shown = first.0.start - before;
        for (gone, put) in hunk {
            diff.extend([
                marked(" ", &old[shown..gone.start]),
                marked("-", &old[gone.clone()]),
                marked("+", &new[put.clone()]),
            ]);
            shown = gone.end;
        }
        diff += &marked(" ", &old[shown..shown + after]);
    }
    if diff.is_empty() { diff } else { format!("--- {file}\n+++ {file}\n{diff}") }
}

/// The normalised text `new` in the form of `saved`. Unchanged lines keep their own endings.
pub fn restyle(saved: &str, new: &str) -> String {
    let body = saved.strip_prefix(BOM).unwrap_or(saved);
    let usual = if 2 * body.matches("\r\n").count() > body.matches('\n').count() { "\r\n" } else { "\n" };
    let saved_lines = split(body);
    let (old_lines, new_lines): (Vec<&str>, Vec<&str>) = (body.lines().collect(), new.lines().collect());
    // For each new line, the old one that it is.
    let (mut origins, mut kept) = (Vec::new(), 0);
    for (gone, put) in changes(&old_lines, &new_lines) {
        origins.extend((kept..gone.start).map(Some).chain(put.map(|_| None)));
        kept = gone.end;
    }
    origins.extend((kept..old_lines.len()).map(Some));
    let mut out = saved[..saved.len() - body.len()].to_owned();
    let mut ending = "";
    for (line, origin) in new_lines.into_iter().zip(origins) {
        let own = origin.map(|index| &saved_lines[index][old_lines[index].len()..]);
        out.extend([ending, line]);
        ending = own.filter(|own| !own.is_empty()).unwrap_or(usual);
    }
    if body.ends_with('\n') {
        out.push_str(ending);
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn endings_and_the_byte_order_mark_are_kept() {
        assert_eq!(restyle("\u{feff}a\r\nb\nc\r\nd", "a\nb\nX\nd\ne\n"), "\u{feff}a\r\nb\nX\r\nd\r\ne");
        assert_eq!(restyle("a\nb\n", "a\n"), "a\n");
    }

    #[test]
    fn a_diff_has_counted_hunks_and_marks_a_missing_line_break() {
        let diff = unified_diff(
            "1\n2\n3\n4\nx\n6\n7\n8\n9\n10\n11\n12\nend",
            "1\n2\n3\n4\n6\n7\n8\n9\n10\n11\n12\nnew\nend",
            "f",
        );
        let expected = "--- f\n+++ f\n@@ -2,7 +2,6 @@\n 2\n 3\n 4\n-x\n 6\n 7\n 8\n\
            @@ -10,4 +9,5 @@\n 10\n 11\n 12\n+new\n end\n\\ No newline at end of file\n";
        assert_eq!(diff, expected);
    }

    #[test]
    fn a_replaced_line_counts_once() {
        assert_eq!(lines_changed("a\nb\nc\nd\n", "a\nB\nc\nd\ne\nf\n"), 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_change_gives_back_the_saved_bytes(saved in "\u{feff}?[ab\r\n]{0,24}") {
            prop_assume!(!saved.contains("\r\r\n") && !saved.ends_with('\r'));
            prop_assert_eq!(restyle(&saved, &normalise(&saved)), saved);
        }
    }
}
