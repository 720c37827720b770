//! Imports have no names of their own, and are known by the names that they bring.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::Placing;
use crate::repair::edit::Edit;
use crate::repair::flaw::Flaw;
use crate::repair::language::Grammar;
use crate::repair::likeness::alike;
use crate::repair::outline::{Item, Kind};
use crate::repair::source::Source;
use crate::validate::keyword;

/// The names that `item` brings, if it is an import, or that the imports directly in it do.
pub fn brought<'s>(source: &'s Source, item: &'s Item) -> HashSet<&'s str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)([\w$*]+)(?:"$| *(?:[,;})]|$)| +from\b)"#).expect("a valid pattern")
    });
    let imports = source.children(item).chain([item]).filter(|it| it.kind == Kind::Import);
    // Go's names are in its strings.
    let text = |it: &Item| {
        if source.grammar == Some(Grammar::Go) { source.body(it) } else { source.code(it.body()) }
    };
    let texts = imports.map(text).filter(|text| !text.starts_with("package"));
    texts.flat_map(|text| NAME.captures_iter(text).map(|found| found.extract::<1>().1[0])).collect()
}

impl Placing<'_> {
    /// Mends or extends an import, adds a new one after the others, or finds that the code has it.
    pub(super) fn import(&self, scope: &Item, piece: &Item) -> Result<Option<Edit>, Flaw> {
        let (code, block) = (self.target.code, self.block);
        let (names, known) = (brought(block, piece), brought(code, scope));
        let is_new =
            names.iter().any(|name| !known.contains(name) && code.children(scope).all(|it| it.name != *name));
        let imports = || code.children(scope).filter(|old| old.kind == Kind::Import);
        let replaced = imports().find(|old| {
            let is_mended = self.target.points_at(old)
                && alike(code.body(old), block.body(piece))
                && self.keeps_imports(old, piece);
            let had = brought(code, old);
            is_mended || (is_new && !had.is_empty() && had.is_subset(&names))
        });
        let first_definition = || code.children(scope).find(|old| old.kind != Kind::Statement);
        let (rows, beside) = match (replaced, imports().last(), first_definition()) {
            (Some(old), ..) => (old.body(), old),
            _ if !is_new => return Ok(None),
            _ if !names.is_disjoint(&known) => return Err(Flaw::ambiguous(block.head(piece))),
            (_, Some(last), _) => (last.rows.end..last.rows.end, last),
            (.., Some(first)) => (first.rows.start..first.rows.start, first),
            _ => return Err(Flaw::ambiguous(block.head(piece))),
        };
        Ok(Some(Edit { rows, text: self.reindented(piece.body(), piece, beside) }))
    }

    /// Whether `new` still brings each name that `old` brought, if the code uses it and the error does not name it.
    pub(super) fn keeps_imports(&self, old: &Item, new: &Item) -> bool {
        let (code, kept) = (self.target.code, brought(self.block, new));
        let user = if old.kind == Kind::Import { (&code.masked, 1) } else { (&self.block.masked, 0) };
        let is_needed = |name: &&str| {
            keyword::count(user.0, name) > user.1 && keyword::count(self.target.error, name) == 0
        };
        !brought(code, old).difference(&kept).any(is_needed)
    }
}
