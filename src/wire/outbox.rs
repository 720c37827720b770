use std::ops::Range;

use bytes::{Bytes, BytesMut};

/// A buffer of such a size grows fourfold. Each move copies all of it, and room that is not written to costs nothing.
const FAST_GROWTH: Range<usize> = 8 << 10..4 << 20;

/// Bytes waiting to go out. One piece is kept as it is; several are joined.
#[derive(Default)]
pub struct Outbox {
    only: Bytes,
    joined: BytesMut,
}

impl Outbox {
    pub fn push(&mut self, piece: Bytes) {
        if self.is_empty() {
            self.only = piece;
        } else if !piece.is_empty() {
            let (len, more) = (self.joined.len(), self.only.len() + piece.len());
            if len + more > self.joined.capacity() {
                self.joined.reserve(if FAST_GROWTH.contains(&len) { more.max(3 * len) } else { more });
            }
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&piece);
        }
    }

    pub fn take(&mut self) -> Bytes {
        if self.joined.is_empty() {
            std::mem::take(&mut self.only)
        } else {
            std::mem::take(&mut self.joined).freeze()
        }
    }

    pub fn bytes(&self) -> &[u8] {
        if self.joined.is_empty() { &self.only } else { &self.joined }
    }

    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
