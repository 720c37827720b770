//! Finds the item of the code that a piece of a reply stands for.

use super::Placing;
use crate::repair::balance;
use crate::repair::flaw::Flaw;
use crate::repair::likeness::{alike, distance, is_misspelling, words};
use crate::repair::outline::{Item, Kind};
use crate::validate::keyword;

impl<'a> Placing<'a> {
    /// `None` if `piece` is new to `scope`.
    pub(super) fn counterpart(
        &self,
        scope: &'a Item,
        piece: &Item,
        siblings: &[&Item],
    ) -> Result<Option<&'a Item>, Flaw> {
        let (code, block) = (self.target.code, self.block);
        if piece.name.is_empty() {
            return Ok(code.children(scope).find(|old| self.is_quoted(old, piece)));
        }
        let ambiguous = || Flaw::ambiguous(block.head(piece));
        let is_child = |old: &Item| std::ptr::eq(code.parent(old), scope);
        let is_alike = |old: &Item| alike(code.body(old), block.body(piece));
        let is_field = |old: &Item| code.function_at(old.head).is_none() && is_alike(old);
        // A method may come without its class, so namesakes at any depth count. Local variables do not.
        let is_namesake = |old: &&Item| {
            old.name == piece.name
                && (is_child(old) || (old.kind == piece.kind && (old.kind != Kind::Value || is_field(old))))
        };
        let mut found: Vec<&Item> = code.within(scope).iter().filter(is_namesake).collect();
        if !code.is_root(scope) || piece.kind == Kind::Value {
            narrow(&mut found, is_child);
        }
        // A type may have several `impl` blocks.
        let members: Vec<&str> =
            block.children(piece).filter(|it| it.kind == Kind::Function).map(|it| &*it.name).collect();
        narrow(&mut found, |old| {
            piece.kind == Kind::Type && code.children(old).any(|it| members.contains(&&*it.name))
        });

        let twins: Vec<_> = siblings.iter().filter(|other| other.name == piece.name).collect();
        let misnamed = self
            .misnamed(scope, piece)
            .filter(|old| old.name.is_empty() || siblings.iter().all(|it| it.name != old.name));
        let is_likely = |old: &&Item| is_child(old) || self.target.points_at(old);
        let is_rival = misnamed.is_some_and(|old| self.target.points_at(old) || !found.iter().any(is_likely));
        let old = match found[..] {
            [] => {
                let mut blocks =
                    code.items.iter().filter(|other| !code.is_root(other) && other.name == scope.name);
                let is_elsewhere = blocks.any(|it| code.children(it).any(|old| old.name == piece.name));
                return if is_elsewhere { Err(ambiguous()) } else { Ok(misnamed) };
            }
            _ if is_rival => {
                return misnamed
                    .filter(|old| self.target.points_at(old) && is_misspelling(&old.name, &piece.name))
                    .map(Some)
                    .ok_or_else(ambiguous);
            }
            // A getter and its setter, or overloads, come in their order.
            _ if twins.len() == found.len() => {
                found[twins.iter().filter(|twin| twin.head < piece.head).count()]
            }
            _ => self.choose(&found, piece).ok_or_else(ambiguous)?,
        };
        // It may be a new helper, or a test's stand-in, that only shares the name.
        let is_doubtful =
            (!is_child(old) || self.had_examples) && !is_alike(old) && !self.target.points_at(old);
        if is_doubtful { Err(ambiguous()) } else { Ok(Some(old)) }
    }

    /// The one of several namesakes that the error is about, unless the text speaks for another.
    fn choose(&self, namesakes: &[&'a Item], piece: &Item) -> Option<&'a Item> {
        let (target, code, block) = (self.target, self.target.code, self.block);
        let mut ranked: Vec<_> =
            namesakes.iter().map(|old| (distance(code.body(old), block.body(piece)), *old)).collect();
        ranked.sort_by_key(|(distance, old)| (*distance, !self.is_quoted(old, piece)));
        let (least, closest) = ranked[0];
        let only = |sign: &dyn Fn(&Item) -> bool| {
            let mut marked = ranked.iter().filter(|(_, old)| sign(old));
            marked.next().filter(|_| marked.next().is_none()).copied()
        };
        let has_signature = |old: &Item| words(code.head(old)).eq(words(block.head(piece)));
        // A compiler notices a missing bracket only later, perhaps in another namesake.
        let suspect = only(&|old| balance::unclosed(code.code(old.body())) != 0)
            .or_else(|| only(&|old| target.points_at(old)))
            .or_else(|| only(&|old| keyword::count(target.error, &code.parent(old).name) > 0));
        let is_contradicted = |&(distance, old): &(usize, &Item)| {
            let is_other_overload =
                has_signature(closest) && !has_signature(old) && target.blamed != Some(old.head);
            least < distance && (is_other_overload || distance > 2 * least + 4)
        };
        match suspect {
            Some(suspect) if !is_contradicted(&suspect) => Some(suspect.1),
            _ if self.is_quoted(closest, piece) => Some(closest),
            Some(_) => None,
            None => only(&has_signature).filter(|(distance, _)| *distance == least).map(|(_, old)| old),
        }
    }

    /// The function that `piece` is but for a misspelt name or a broken first line.
    fn misnamed(&self, scope: &Item, piece: &Item) -> Option<&'a Item> {
        let code = self.target.code;
        code.within(scope).iter().find(|old| {
            old.name != piece.name
                && old.body().len() == piece.body().len()
                && (self.target.blamed == Some(old.head) || is_misspelling(&old.name, &piece.name))
                && distance(code.body(old), self.block.body(piece)) <= 2
                && keyword::count(&code.masked, &old.name) <= 1
                && piece.kind != Kind::Value
        })
    }

    fn is_quoted(&self, old: &Item, piece: &Item) -> bool {
        self.target.code.body(old).split_whitespace().eq(self.block.body(piece).split_whitespace())
    }
}

/// Keeps those that fit, unless none does.
fn narrow(items: &mut Vec<&Item>, fits: impl Fn(&Item) -> bool) {
    if items.iter().any(|item| fits(item)) {
        items.retain(|item| fits(item));
    }
}
