//! What a near end still wants of the far end: its open calls, and the bodies that uploads may refer to.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::remote::difference::{Base, common_prefix};
use crate::remote::protocol::Report;

const MAX_BASES: usize = 64;
/// A shorter body would save less than it costs to name.
const SHORTEST_BASE: usize = 512;

#[derive(Default)]
pub struct Ledger {
    next: u64,
    open: BTreeMap<u64, OpenCall>,
    /// The most recently used is last.
    bases: Vec<(Owner, Base)>,
    /// The far end has not been told of the latest change.
    pub has_news: bool,
    /// The process is about to exit, so every report cancels the calls that are still open.
    pub is_shutting_down: bool,
}

struct OpenCall {
    frames: u64,
    base: Option<u64>,
}

/// Whose body it is. Callers never share bases, since an upload's size tells how much two bodies have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub credential: u64,
    pub session: Option<[u8; 16]>,
}

impl Ledger {
    pub fn has_open_calls(&self) -> bool {
        !self.open.is_empty()
    }

    /// The earlier body that begins most like this one: the session's own if it has any. A session may have
    /// several, for its sub-agents and side questions.
    pub fn best_base(&self, owner: Owner, body: &[u8]) -> Option<Base> {
        let has_own = self.bases.iter().any(|(other, _)| *other == owner);
        let fits =
            |other: &Owner| if has_own { *other == owner } else { other.credential == owner.credential };
        let candidates = self.bases.iter().filter(|(other, _)| fits(other) && body.len() >= SHORTEST_BASE);
        candidates.map(|(_, base)| base).max_by_key(|base| common_prefix(&base.body, body)).cloned()
    }

    /// Returns the call's number.
    pub fn open(&mut self, base: Option<&Base>) -> u64 {
        self.open.insert(self.next, OpenCall { frames: 0, base: base.map(|base| base.call) });
        self.next += 1;
        self.next - 1
    }

    pub fn note_frames(&mut self, call: u64, frames: u64) {
        self.open.entry(call).and_modify(|open| open.frames = frames);
        self.has_news = true;
    }

    pub fn close(&mut self, call: u64, was_sent: bool) {
        self.open.remove(&call);
        self.has_news |= was_sent;
    }

    /// The far end has `body`. It takes the place of the turn that it follows, and the oldest make room.
    pub fn keep_base(&mut self, call: u64, owner: Owner, body: Bytes, capacity: usize) {
        if body.len() < SHORTEST_BASE || body.len() > capacity {
            return;
        }
        let used = self.open.get(&call).and_then(|open| open.base);
        self.bases.retain(|(other, base)| {
            Some(base.call) != used
                || *other != owner
                || common_prefix(&base.body, &body) < base.body.len() / 2
        });
        self.bases.push((owner, Base { call, body }));
        let mut size: usize = self.bases.iter().map(|(_, base)| base.body.len()).sum();
        while size > capacity || self.bases.len() > MAX_BASES {
            size -= self.bases.remove(0).1.body.len();
        }
    }

    pub fn forget_bases(&mut self, is_lost: impl Fn(u64) -> bool) {
        self.bases.retain(|(_, base)| !is_lost(base.call));
    }

    pub fn take_report(&mut self) -> Report {
        self.has_news = false;
        let in_use = self.open.values().filter_map(|open| open.base);
        let open = self.open.iter().filter(|_| !self.is_shutting_down);
        Report {
            next: self.next,
            open: open.map(|(call, open)| (*call, open.frames)).collect(),
            bases: self.bases.iter().map(|(_, base)| base.call).chain(in_use).collect(),
        }
    }
}
