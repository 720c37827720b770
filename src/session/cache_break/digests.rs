//! Fingerprints of a prompt's parts, of bounded size, which can tell where a later prompt differs.

use std::ops::Range;

use super::Change;
use crate::core::{fingerprint, fingerprint_after};
use crate::dialect::Document;
use crate::dialect::cache_hints::has_cache_control;
use crate::dialect::session::words_after;
use crate::wire::json::Json;

/// A longer text or history is cut into larger pieces, not more.
const MAX_PIECES: usize = 128;
const SMALLEST_BLOCK: usize = 32;
const MAX_TOOLS: usize = 512;

fn short(bytes: &[u8]) -> u32 {
    fingerprint(bytes) as u32
}

fn piece_size(len: usize) -> usize {
    len.div_ceil(MAX_PIECES).next_power_of_two()
}

pub struct Blocks {
    size: usize,
    digests: Box<[u32]>,
}

impl Blocks {
    pub fn of(text: &[u8]) -> Self {
        let size = piece_size(text.len()).max(SMALLEST_BLOCK);
        Self { size, digests: text.chunks(size).map(short).collect() }
    }

    /// Where the first block that differs begins.
    pub fn first_difference(&self, text: &[u8]) -> usize {
        let blocks = text.chunks(self.size).zip(&self.digests);
        blocks.take_while(|(block, digest)| short(block) == **digest).count() * self.size
    }
}

pub struct Tools(Box<[u32]>);

impl Tools {
    pub fn of(tools: Json) -> Self {
        let digest = |tool: Json| {
            let members = tool.members().filter(|(key, _)| *key != b"cache_control");
            members.fold(0, |digest, (_, value)| fingerprint_after(digest, value.raw())) as u32
        };
        // Gemini lists all its functions inside one tool.
        let declared = |tool| {
            let names = ["functionDeclarations", "function_declarations"];
            let functions = names.into_iter().map(|name| Json::get(tool, name)).find(|list| list.is_array());
            functions.unwrap_or_default().items().chain(functions.is_none().then_some(tool))
        };
        Self(tools.items().flat_map(declared).take(MAX_TOOLS).map(digest).collect())
    }

    pub fn change_to(&self, later: &Self) -> Option<Change> {
        let tool = self.0.iter().zip(&later.0).take_while(|(a, b)| a == b).count();
        let sorted = |tools: &Self| {
            let mut digests = tools.0.clone();
            digests.sort_unstable();
            digests
        };
        if self.0 == later.0 {
            None
        } else if sorted(self) == sorted(later) {
            Some(Change::ToolOrder { tool })
        } else {
            Some(Change::Tools { tool, before: self.0.len(), after: later.0.len() })
        }
    }
}

/// The messages of a request that follow its system prompt.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub request: &'a Document,
    pub first: usize,
}

impl<'a> History<'a> {
    pub fn len(self) -> usize {
        self.request.messages().len() - self.first
    }

    /// The messages in `range`, which lie side by side in the request.
    pub fn bytes(self, range: Range<usize>) -> &'a [u8] {
        let text = self.request.text();
        let span = |index| self.request.message(self.first + index).span_in(text);
        if range.is_empty() { &[] } else { &text[span(range.start).start..span(range.end - 1).end] }
    }

    fn has_marker(self, range: Range<usize>) -> bool {
        has_cache_control(self.bytes(range))
    }

    fn digest(self, range: Range<usize>, is_marked: bool) -> u32 {
        if !is_marked {
            return self.request.digest(self.first + range.start..self.first + range.end) as u32;
        }
        let words = range.map(|index| self.request.message(self.first + index)).fold(0, words_after);
        short(&words.to_le_bytes())
    }
}

/// Neighbouring messages, hashed as bytes. Those that hold a cache marker are hashed by their words, since the
/// next turn will have moved it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Group {
    digest: u32,
    is_marked: bool,
}

#[derive(PartialEq, Eq)]
enum Likeness {
    Identical,
    /// The same apart from cache markers, as far as can be told.
    Alike,
    Different,
}

impl Group {
    fn of(history: History, range: Range<usize>) -> Self {
        let is_marked = history.has_marker(range.clone());
        Self { digest: history.digest(range, is_marked), is_marked }
    }

    fn compare(self, history: History, range: Range<usize>) -> Likeness {
        match (self.digest == history.digest(range.clone(), self.is_marked), self.is_marked) {
            (true, false) => Likeness::Identical,
            (true, true) => Likeness::Alike,
            (false, false) if history.has_marker(range) => Likeness::Alike,
            (false, _) => Likeness::Different,
        }
    }
}

#[derive(Default, PartialEq, Eq)]
pub struct Messages {
    pub len: usize,
    groups: Vec<Group>,
}

impl Messages {
    /// The digests of `history`, and the first of these messages that it has changed, from one pass over it.
    /// A history that only goes back to an earlier point has changed none.
    pub fn follow(&self, history: History) -> (Self, Option<Range<usize>>) {
        let len = history.len();
        let count = len.div_ceil(piece_size(len));
        let mut later = Self { len, groups: Vec::with_capacity(count) };
        let mut edit = Some(self.range(0)).filter(|first| first.end > len && len > 0);
        for index in 0..count.max(self.groups.len()) {
            let (before, now) = (self.range(index), later.range(index));
            let earlier = self.groups.get(index).filter(|_| edit.is_none() && before.end <= len);
            let likeness = earlier.map(|group| group.compare(history, before.clone()));
            if index < count {
                let kept = earlier.filter(|_| likeness == Some(Likeness::Identical) && before == now);
                later.groups.push(kept.copied().unwrap_or_else(|| Group::of(history, now)));
            }
            if likeness == Some(Likeness::Different) {
                edit = Some(before);
            }
        }
        (later, edit)
    }

    /// Whether `history` has the last of these messages, a call and its result, in the same place.
    pub fn is_continued_by(&self, history: History) -> bool {
        let is_kept = |(index, group): (usize, &Group)| {
            group.compare(history, self.range(index)) != Likeness::Different
        };
        self.len <= history.len() && self.groups.iter().enumerate().rev().take(2).all(is_kept)
    }

    fn range(&self, group: usize) -> Range<usize> {
        let size = piece_size(self.len);
        group * size..self.len.min((group + 1) * size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    fn follow(earlier: &Messages, words: &[u32]) -> (Messages, Option<Range<usize>>) {
        let messages: Vec<_> = words.iter().map(|word| format!(r#"{{"content":"{word}"}}"#)).collect();
        let body = format!(r#"{{"messages":[{}]}}"#, messages.join(","));
        earlier.follow(History { request: &Document::scan(Dialect::Chat, body.into()).unwrap(), first: 0 })
    }

    #[test]
    fn an_edit_is_found_wherever_it_is_and_growth_is_none() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut words, mut digests) = (Vec::new(), Messages::default());
        while words.len() < 1100 {
            let known = words.len();
            words.extend((0..random.usize(0..30)).map(|_| random.u32(..)));
            let edited = (known > 0 && random.bool()).then(|| random.usize(..known));
            edited.inspect(|&index| words[index] ^= 1);
            let (later, found) = follow(&digests, &words);
            assert_eq!(found.is_some(), edited.is_some());
            if let Some((found, edited)) = found.zip(edited) {
                assert!(found.contains(&edited) && found.len() <= (known / 64).max(1), "{found:?} {edited}");
            }
            assert!(later == follow(&Messages::default(), &words).0 && later.groups.len() <= MAX_PIECES);
            digests = later;
        }
        assert_eq!(follow(&digests, &words[..500]).1, None);
        assert_eq!(follow(&digests, &[1, 2]).1, Some(0..16));
    }
}
