//! Tells a test or an example of use from the repair that it stands beside.

use std::sync::LazyLock;

use regex::Regex;

use super::MAX_PIECES;
use super::imports::brought;
use crate::repair::focus::Target;
use crate::repair::likeness::{alike, distance, same_code};
use crate::repair::outline::{Item, Kind, ROOT};
use crate::repair::source::Source;
use crate::validate::keyword;

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(main$|[Tt]ests?($|[_A-Z])|Example|Benchmark)|Tests?$").expect("a valid pattern")
});

/// `block` without the tests that the code does not have and, unless `keeps_statements`, without the statements
/// that end it. `None` if it has neither.
pub fn without_examples(target: &Target, block: &Source, keeps_statements: bool) -> Option<String> {
    let code = target.code;
    let pieces: Vec<&Item> = block.children(&block.items[ROOT]).collect();
    if pieces.len() > MAX_PIECES {
        return None;
    }
    let top = || code.children(&code.items[ROOT]);
    // A changed last statement is the code's own in a copy of the whole code, or after a changed signature.
    let ends_like_code = pieces.iter().filter(|piece| !piece.name.is_empty()).any(|piece| {
        let shows_it = |old: &Item| {
            same_code(code.body(old), block.body(piece)) || distance(code.head(old), block.head(piece)) > 0
        };
        piece.kind != Kind::Value && top().any(|old| old.name == piece.name && shows_it(old))
    });
    let is_foreign = |piece: &Item| {
        let is_its = |old: &Item| {
            let (was, is) = (code.body(old), block.body(piece));
            if piece.kind == Kind::Type {
                return block.children(piece).any(|it| {
                    it.kind == Kind::Function && code.children(old).any(|old| old.name == it.name)
                });
            }
            let is_last = matches!(piece.kind, Kind::Statement | Kind::Value);
            same_code(was, is) || ((!is_last || ends_like_code || target.points_at(old)) && alike(was, is))
        };
        let is_placed = |old: &&Item| old.parent == ROOT || piece.kind == Kind::Function;
        !code.within(&code.items[ROOT]).iter().filter(is_placed).any(|old| {
            old.name == piece.name && (is_its(old) || (!old.name.is_empty() && target.points_at(old)))
        })
    };
    let is_called = |piece: &Item| {
        let mut callers = pieces.iter().filter(|it| it.kind == Kind::Function && !TEST.is_match(&it.name));
        callers.any(|it| keyword::count(block.code(it.body()), &piece.name) > 0 && it.name != piece.name)
    };
    let is_test = |piece: &Item| {
        let is_marked = keyword::count(block.code(piece.rows.start..piece.head), "test") > 0;
        piece.kind != Kind::Value
            && (TEST.is_match(&piece.name) || is_marked)
            && is_foreign(piece)
            && !is_called(piece)
    };
    let is_use = |piece: &Item| {
        let exports =
            ["export", "module.exports", "__all__"].iter().any(|it| block.head(piece).starts_with(it));
        matches!(piece.kind, Kind::Statement | Kind::Value)
            && !keeps_statements
            && !exports
            && is_foreign(piece)
    };
    let is_in_tail = |piece: &&&Item| piece.kind == Kind::Import || is_test(piece) || is_use(piece);
    let mut tail = pieces.len() - pieces.iter().rev().take_while(is_in_tail).count();
    // Imports and constants alone are no example.
    if !pieces[tail..].iter().any(|piece| piece.kind == Kind::Statement || is_test(piece)) {
        tail = pieces.len();
    }
    let (mut examples, rest): (Vec<&Item>, Vec<&Item>) =
        pieces[..tail].iter().partition(|piece| is_test(piece));
    examples.extend(&pieces[tail..]);
    examples.first()?;

    // What only the examples need goes with them.
    let text = |items: &[&Item]| {
        items
            .iter()
            .filter(|it| it.kind != Kind::Import)
            .map(|it| block.code(it.rows.clone()))
            .collect::<String>()
    };
    let (used, kept, known) = (text(&examples), text(&rest), brought(code, &code.items[ROOT]));
    let is_theirs = |name: &&str| {
        !known.contains(name) && keyword::count(&used, name) > 0 && keyword::count(&kept, name) == 0
    };
    let is_their_import =
        |piece: &&Item| piece.kind == Kind::Import && brought(block, piece).iter().any(is_theirs);
    examples.extend(rest.into_iter().filter(is_their_import));

    let end = if tail == pieces.len() {
        block.row_count()
    } else {
        pieces[..tail].last().map_or(0, |piece| piece.rows.end)
    };
    let mut is_kept = vec![true; block.row_count()];
    examples.iter().for_each(|piece| is_kept[piece.rows.clone()].fill(false));
    Some((0..end).filter(|row| is_kept[*row]).map(|row| block.lines(row..row + 1)).collect())
}
