//! Puts a block of a reply in its place. What the block does not address is kept.
//!
//! The code, and each class in it, is replaced only by a copy that has all of it. Otherwise each of the block's
//! pieces goes to its namesake.

mod counterpart;
pub mod examples;
mod imports;
mod replace;

use super::edit::Edit;
use super::flaw::Flaw;
use super::focus::Target;
use super::likeness::{abridges, same_code};
use super::outline::{Item, Kind, ROOT};
use super::source::Source;
use crate::validate::keyword;

/// Each is compared with the code.
const MAX_PIECES: usize = 500;

pub struct Placing<'a> {
    pub target: &'a Target<'a>,
    pub block: &'a Source,
    /// A test or an example was taken out of the block, so the rest may only serve that.
    pub had_examples: bool,
    /// The reply's other code.
    pub elsewhere: &'a str,
    /// Nothing else in the reply changes the code, so leaving something out may be the repair.
    pub may_delete: bool,
}

impl Placing<'_> {
    pub fn edits(&self) -> Result<Vec<Edit>, Flaw> {
        let edits = self.put(&self.target.code.items[ROOT], &self.block.items[ROOT])?;
        let only_adds = edits.iter().all(|edit| edit.rows.is_empty());
        Ok(if self.had_examples && only_adds { Vec::new() } else { edits })
    }

    fn put(&self, old: &Item, new: &Item) -> Result<Vec<Edit>, Flaw> {
        let holds_functions =
            |source: &Source, item| source.children(item).any(|it| it.kind == Kind::Function);
        let has_members = old.kind == Kind::Type
            || (old.kind == Kind::Value
                && (holds_functions(self.target.code, old) || holds_functions(self.block, new)));
        if has_members && !self.covers(old, new) { self.merge(old, new) } else { self.replace(old, new) }
    }

    fn merge(&self, scope: &Item, new: &Item) -> Result<Vec<Edit>, Flaw> {
        let (code, block) = (self.target.code, self.block);
        let pieces: Vec<&Item> = block.children(new).collect();
        if pieces.len() > MAX_PIECES || (pieces.is_empty() && code.is_root(scope)) {
            return Err(Flaw::LOOSE);
        }
        let pairs = pieces
            .iter()
            .map(|piece| self.counterpart(scope, piece, &pieces))
            .collect::<Result<Vec<_>, _>>()?;
        let anchor = |at: usize| pairs[at].filter(|old| !old.name.is_empty());
        let (old_head, new_head) = (code.head(scope), block.head(new));
        let mut edits = Vec::new();
        if !code.is_root(scope)
            && !same_code(old_head.trim(), new_head.trim())
            && !abridges(new_head, old_head)
        {
            let text = self.reindented(new.head..new.head + 1, new, scope);
            edits.push(Edit { rows: scope.head..scope.head + 1, text });
        }
        for (at, piece) in pieces.iter().enumerate() {
            let is_anchored = (0..pieces.len()).any(|at| anchor(at).is_some()) || !code.is_root(scope);
            match (pairs[at], piece.kind) {
                (Some(old), _) => edits.extend(self.put(old, piece)?),
                (None, Kind::Import) => edits.extend(self.import(scope, piece)?),
                (None, Kind::Statement) if matches!(block.head(piece).trim(), "..." | "…" | "pass") => {}
                (None, Kind::Statement) if is_anchored => return Err(Flaw::ambiguous(block.head(piece))),
                (None, _) if !is_anchored && !self.is_wanted(piece) => return Err(Flaw::LOOSE),
                (None, _) => {
                    let (before, after) =
                        ((0..at).rev().find_map(anchor), (at..pieces.len()).find_map(anchor));
                    edits.push(self.add(scope, piece, before, after)?);
                }
            }
        }
        Ok(edits)
    }

    /// Whether `piece` defines what the code or the rest of the reply uses, and the code lacks.
    fn is_wanted(&self, piece: &Item) -> bool {
        let code = self.target.code;
        // `total = 5` may be a line of a function, or what the program prints.
        let is_missing = || {
            keyword::count(&code.masked, &piece.name) == 0
                || keyword::count(self.target.error, &piece.name) > 0
        };
        code.items.iter().all(|item| item.name != piece.name)
            && (piece.kind != Kind::Value || (self.block.head(piece).contains('=') && is_missing()))
            && [&code.masked, self.elsewhere].iter().any(|text| keyword::count(text, &piece.name) > 0)
    }

    /// Puts a new definition beside the counterpart of the piece `before` or `after` it.
    fn add(
        &self,
        scope: &Item,
        piece: &Item,
        before: Option<&Item>,
        after: Option<&Item>,
    ) -> Result<Edit, Flaw> {
        let (code, block) = (self.target.code, self.block);
        let otherwise = if code.is_root(scope) { self.target.focus } else { code.children(scope).last() };
        let mut neighbour =
            after.or(before).or(otherwise).ok_or_else(|| Flaw::ambiguous(block.head(piece)))?;
        let mut goes_after = after.is_none() && (before.is_some() || !code.is_root(scope));
        // Beside a method that came without its class, only what is called as a member is one.
        let is_called = |text: &str| {
            [".", "::"].iter().any(|dot| keyword::count(text, &format!("{dot}{}", piece.name)) > 0)
        };
        let is_member = keyword::count(block.head(piece), "self") > 0
            || [&block.masked, self.elsewhere, &code.masked].into_iter().any(is_called);
        while !is_member && !std::ptr::eq(code.parent(neighbour), scope) {
            (neighbour, goes_after) = (code.parent(neighbour), false);
        }
        let (text, gap) = (
            self.reindented(piece.rows.clone(), piece, neighbour),
            if piece.body().len() > 1 { "\n" } else { "" },
        );
        let (row, text) = if goes_after {
            (neighbour.rows.end, [gap, &text])
        } else {
            (neighbour.rows.start, [&text, gap])
        };
        Ok(Edit { rows: row..row, text: text.concat() })
    }
}
