//! Replaces an item with its new version, if that leaves nothing out.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Placing;
use crate::repair::balance;
use crate::repair::edit::{Change, Edit, differences, indentation, shifted};
use crate::repair::flaw::Flaw;
use crate::repair::language::Grammar;
use crate::repair::likeness::{abridges, alike, has_placeholder, is_misspelling, same_code, words};
use crate::repair::outline::{Item, Kind, is_decorator};
use crate::repair::source::Source;
use crate::validate::keyword;

/// More lines than this, gone with no reason given, were forgotten and not deleted.
const MAX_UNEXPLAINED: usize = 2;

impl Placing<'_> {
    /// Whether `new` has every line of `old`, or an edit of it, apart from lines that it means to delete.
    pub(super) fn covers(&self, old: &Item, new: &Item) -> bool {
        static IS_SPARE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(?i)unused|(never|not) used|duplicate|redefin|redeclar|already|multiple")
                .expect("a valid pattern")
        });
        let (target, code) = (self.target, self.target.code);
        let changes = differences(code, old.body(), self.block, new.body());
        let is_meant = |(gone, put): &Change| {
            let (was, is) = (code.lines(gone.clone()), self.block.lines(put.clone()));
            let is_inside = |item: &Item| item.head < gone.start && gone.end < item.rows.end;
            let is_renamed = |it: &Item| {
                gone.len() == 1
                    && (target.blamed == Some(it.head)
                        || words(is).any(|word| is_misspelling(word, &it.name)))
            };
            let is_lost = |it: &&Item| {
                matches!(it.kind, Kind::Function | Kind::Type)
                    && !words(&it.name).all(|word| keyword::count(is, word) > 0)
                    && !is_renamed(it)
            };
            let from = code.items.partition_point(|it| it.head < gone.start).max(1);
            let mut definitions =
                code.items[from..].iter().take_while(|it| it.head < gone.end).filter(is_lost).peekable();
            let is_edit = gone.len() <= put.len() && alike(was, is) && definitions.peek().is_none();
            if gone.is_empty() || is_edit || code.function_at(gone.start).is_some_and(is_inside) {
                return true;
            }
            let is_spare =
                |name: &str| IS_SPARE.is_match(target.error) && keyword::count(target.error, name) > 0;
            let is_small = gone.len() <= put.len() + MAX_UNEXPLAINED;
            self.may_delete
                && match definitions.peek() {
                    Some(_) => {
                        definitions.all(|it| is_spare(&it.name) || (gone.len() == 1 && put.len() == 1))
                    }
                    None if target.blamed.is_some_and(|row| gone.contains(&row)) => is_small,
                    None => {
                        is_small
                            && (words(was).any(is_spare)
                                || (is_inside(old) && (changes.len() == 1 || gone.len() <= put.len())))
                    }
                }
        };
        let lost: usize = changes.iter().map(|(gone, put)| gone.len().saturating_sub(put.len())).sum();
        let is_unrelated = changes.iter().any(|(gone, _)| *gone == code.trimmed(old.body()))
            && !alike(code.body(old), self.block.body(new));
        2 * lost <= old.body().len()
            && !is_unrelated
            && !has_placeholder(self.block.body(new), code.body(old))
            && changes.iter().all(is_meant)
            && self.keeps_imports(old, new)
    }

    pub(super) fn replace(&self, old: &Item, new: &Item) -> Result<Vec<Edit>, Flaw> {
        let code = self.target.code;
        let mut rows = code.trimmed(old.body());
        let text = self.reindented(self.block.trimmed(new.body()), new, old);
        // In broken code a function may seem to run on over the next ones, and those must not go with it.
        let is_cut = |(gone, put): &Change| {
            let is_blamed = self.target.blamed.is_some_and(|row| gone.contains(&row));
            gone.len() > put.len() + MAX_UNEXPLAINED
                && (code.syntax_error.is_some() || (gone.end == rows.end && !is_blamed))
        };
        if old.kind == Kind::Function
            && differences(code, rows.clone(), self.block, new.body()).iter().any(is_cut)
        {
            return Err(Flaw::Fragment("the end of the function"));
        }
        if followers(code, rows.clone()) > followers(self.block, new.body()) {
            return Err(Flaw::Fragment("the other code on its last line"));
        }
        // A bracket that was alone on its line has left that line blank.
        let is_blank = |row: usize| code.lines(row..row + 1).trim().is_empty();
        let (next, closer) = (code.lines(rows.end..rows.end + 1), text.lines().last().unwrap_or(""));
        let has_lost_closer = balance::unclosed(code.code(rows.clone())) > 0
            && closer.trim().len() == 1
            && code.lines(rows.end - 1..rows.end).trim_end() != closer;
        if has_lost_closer
            && next.strip_suffix('\n') == Some(indentation(closer))
            && (next != "\n" || is_blank(rows.end + 1))
        {
            rows.end += 1;
        }
        // A lost last statement has left the blank line before it, so the gap below is wider than the one above.
        let gap_above = (0..old.rows.start).rev().take_while(|row| is_blank(*row)).count();
        let goes_on = text.strip_prefix(code.lines(rows.clone())).is_some_and(|more| more.starts_with('\n'));
        if goes_on && rows.end < code.row_count() && (rows.end..=rows.end + gap_above).all(is_blank) {
            rows.end += 1;
        }
        if code.grammar == Some(Grammar::Python) {
            rows.end = self.end_with_strays(rows.clone(), &text);
        }
        let was = code.lines(rows.clone());
        let text = if code.is_root(old) { text } else { with_edges_of(was, text, old.kind) };
        let body = (!same_code(was, &text)).then_some(Edit { rows, text });
        Ok(self.new_lead(old, new).into_iter().chain(body).collect())
    }

    /// A Python line that lost its indentation has left its function, and the reply takes it back in.
    fn end_with_strays(&self, rows: Range<usize>, text: &str) -> usize {
        let code = self.target.code;
        let count = |text: &str, line: &str| text.lines().filter(|other| other.trim() == line).count();
        let mut end = rows.end;
        for row in rows.end..code.row_count().min(rows.end + text.lines().count()) {
            match code.lines(row..row + 1).trim() {
                "" if code.syntax_error.is_some() || self.target.blamed > Some(row) => {}
                line if !line.is_empty() && count(text, line) > count(code.lines(rows.start..end), line) => {
                    end = row + 1
                }
                _ => break,
            }
        }
        end
    }

    /// Models drop the comments above a definition, and add notes of their own. So only an edit of the comments is
    /// taken, and decorators that say something new.
    fn new_lead(&self, old: &Item, new: &Item) -> Option<Edit> {
        let (rows, was) = (old.rows.start..old.head, self.target.code.lines(old.rows.start..old.head));
        let mut text = self.reindented(new.rows.start..new.head, new, old);
        if text.lines().count() < rows.len() || !alike(was, &text) {
            let split = |lead: &str| {
                lead.split_inclusive('\n')
                    .take_while(|it| !is_decorator(it.trim()))
                    .map(str::len)
                    .sum::<usize>()
            };
            let ((comments, old), (_, new)) = (was.split_at(split(was)), text.split_at(split(&text)));
            if new.is_empty() || abridges(new, old) {
                return None;
            }
            text = [comments, new].concat();
        }
        (!same_code(was, &text)).then_some(Edit { rows, text })
    }

    /// These rows of the block, moved as far as from the indentation of `new` to that of `old`.
    pub(super) fn reindented(&self, rows: Range<usize>, new: &Item, old: &Item) -> String {
        let (code, block) = (self.target.code, self.block);
        let (from, to) = (indentation(block.head(new)), indentation(code.head(old)));
        let known: HashSet<&str> = code.lines(old.rows.clone()).lines().collect();
        let line = |row: usize| block.lines(row..row + 1).trim_end_matches('\n');
        // Sometimes only the first line has lost its indentation, or that is the very fault.
        let rest = || (new.head + 1..new.rows.end).filter(|row| !block.is_in_string(*row)).map(line);
        let old_second = code.children(old).next().map(|it| indentation(code.head(it)));
        let fit = |to: &str| {
            let lines: Vec<String> = rest().map(|it| shifted(it, from, to)).collect();
            (
                lines.iter().filter(|it| known.contains(it.as_str())).count(),
                lines.first().map(|it| indentation(it)) == old_second,
            )
        };
        let stays = from != to && fit(from) > fit(to);
        let moved = |row: usize| {
            let (as_is, moved) = (line(row), shifted(line(row), from, to));
            let is_kept = match block.is_in_string(row) {
                // A string's lines are data, but a docstring's move with the code.
                true => {
                    known.contains(as_is)
                        || !(known.contains(&*moved) || indentation(as_is).len() > from.len())
                }
                false => stays && (row > new.head || code.is_root(old) || from.len() > to.len()),
            };
            (if is_kept { as_is.to_owned() } else { moved }) + "\n"
        };
        rows.map(moved).collect()
    }
}

/// How many times more code follows a closing brace on the last of these rows.
fn followers(source: &Source, rows: Range<usize>) -> usize {
    let last = source.code(source.trimmed(rows)).lines().last().unwrap_or("");
    last.split('}').skip(1).filter(|rest| words(rest).next().is_some()).count()
}

/// A reply may lack the `export` before a definition, a class's bases, or the comma after a method. They are kept,
/// unless to remove them is all that it does.
fn with_edges_of(was: &str, text: String, kind: Kind) -> String {
    let mut kept = text.clone();
    let [old_head, new_head] = [was, &text].map(|text| text.lines().next().unwrap_or(""));
    let export = ["export default ", "export "].into_iter().find(|it| old_head.trim_start().starts_with(it));
    if kind == Kind::Type
        && abridges(new_head, old_head)
        && new_head.ends_with([':', '{'])
        && old_head.ends_with([':', '{'])
    {
        kept.replace_range(..new_head.len(), old_head);
    } else if let Some(export) = export.filter(|_| !new_head.trim_start().starts_with("export")) {
        kept.insert_str(indentation(new_head).len(), export);
    }
    if kept.ends_with("}\n") && (was.ends_with("},\n") || was.ends_with("};\n")) {
        kept.insert_str(kept.len() - 1, &was[was.len() - 2..was.len() - 1]);
    }
    // Dropping a comma by chance must not make a quotation look like a change.
    if same_code(was, &kept) && kind == Kind::Type { text } else { kept }
}
