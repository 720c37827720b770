//! Edits a text by ranges, so that every other byte stays as it came.

use std::ops::Range;

use bytes::Bytes;

use super::json::{Json, span_of};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub range: Range<usize>,
    pub with: Bytes,
}

impl Edit {
    pub fn insert(at: usize, with: impl Into<Bytes>) -> Self {
        Self { range: at..at, with: with.into() }
    }

    /// Replaces `value`, which was read from `text`.
    pub fn replace(text: &[u8], value: Json, with: impl Into<Bytes>) -> Self {
        Self { range: value.span_in(text), with: with.into() }
    }

    /// Adds an item to the end of an array, or a `"key":value` pair to the end of an object.
    pub fn append(text: &[u8], container: Json, entry: impl AsRef<[u8]>) -> Self {
        let comma: &[u8] = if container.is_filled() { b"," } else { b"" };
        Self::insert(container.span_in(text).end - 1, [comma, entry.as_ref()].concat())
    }

    /// Sets a member of `object`, whose present value, if any, is `current`.
    pub fn set(text: &[u8], object: Json, key: &str, current: Json, value: &str) -> Self {
        if current.exists() {
            Self::replace(text, current, value.to_owned())
        } else {
            let opening = if object.is_filled() { ",\"" } else { "\"" };
            Self::insert(object.span_in(text).end - 1, [opening, key, "\":", value].concat())
        }
    }

    /// Rewrites `object` without the members that `unwanted` names.
    pub fn without(text: &[u8], object: Json, unwanted: &[&str]) -> Self {
        let kept: Vec<&[u8]> = object
            .members()
            .filter(|(key, _)| !unwanted.iter().any(|name| name.as_bytes() == *key))
            .map(|(key, value)| &text[span_of(key, text).start - 1..value.span_in(text).end])
            .collect();
        Self::replace(text, object, [b"{", &kept.join(&b","[..])[..], b"}"].concat())
    }
}

/// Removes each run of unwanted items of an array in `text`, with one comma for each. If none is kept, none is removed.
pub fn keep_items<'j>(
    text: &[u8],
    items: impl Iterator<Item = Json<'j>>,
    mut is_kept: impl FnMut(usize, Json<'j>) -> bool,
) -> Vec<Edit> {
    let (mut removed, mut unwanted, mut kept_until) = (Vec::new(), None::<Range<usize>>, None);
    for (index, item) in items.enumerate() {
        let span = item.span_in(text);
        if is_kept(index, item) {
            removed.extend(unwanted.take().map(|run| run.start..span.start));
            kept_until = Some(span.end);
        } else {
            unwanted.get_or_insert(span.clone()).end = span.end;
        }
    }
    removed.extend(unwanted.zip(kept_until).map(|(run, start)| start..run.end));
    removed.into_iter().map(|range| Edit { range, with: Bytes::new() }).collect()
}

/// The edited text as pieces that share memory with `text`. Insertions at one place keep their order, and
/// an edit that begins inside a range already replaced is dropped with it.
pub fn apply(text: &Bytes, edits: &[Edit]) -> Vec<Bytes> {
    let mut ordered: Vec<&Edit> = edits.iter().collect();
    ordered.sort_by_key(|edit| (edit.range.start, !edit.range.is_empty(), usize::MAX - edit.range.end));
    let mut pieces = Vec::with_capacity(edits.len() * 2 + 1);
    let mut done = 0;
    for edit in ordered {
        if edit.range.start >= done {
            pieces.extend([text.slice(done..edit.range.start), edit.with.clone()]);
            done = edit.range.end;
        }
    }
    pieces.push(text.slice(done..));
    pieces
}

/// The edited text in one piece, for small texts.
pub fn rewrite(text: &[u8], edits: &[Edit]) -> Vec<u8> {
    apply(&Bytes::copy_from_slice(text), edits).concat()
}
