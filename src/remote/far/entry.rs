//! One call at the far end: its upload as it arrives, and the frames of its answer until they are acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::core::{Failure, now};
use crate::memory::{Budget, Room};
use crate::remote::protocol::REPORT_STEP;
use crate::wire::outbox::Outbox;

/// Every call has this much room for frames, so that one with a reader goes on however full the budget is.
const LEAST_ROOM: usize = 2 * REPORT_STEP;
/// Far more than a generation takes. A larger download waits for its reader.
const MAX_KEPT: usize = 32 << 20;
/// What keeping a frame costs beside its bytes.
const FRAME_OVERHEAD: usize = 64;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(250);

pub struct Entry {
    state: Mutex<State>,
    pub changed: Notify,
    /// The near end no longer wants it, or has been away for too long.
    pub over: CancellationToken,
    /// Each connection that is reading the response has a clone.
    pub connections: Arc<()>,
    upload_len: usize,
}

struct State {
    upload: Vec<u8>,
    uploaded: usize,
    frames: VecDeque<Bytes>,
    /// The number of the first of `frames`.
    first: u64,
    kept: usize,
    room: Room,
    is_finished: bool,
    last_written: Instant,
}

pub enum Unsent {
    Frames(Bytes),
    NoneYet,
    /// The answer is over, or a newer connection has read beyond this place.
    NoMore,
}

impl Entry {
    pub fn new(upload_len: usize, budget: &Budget) -> Self {
        let state = State {
            upload: Vec::new(),
            uploaded: 0,
            frames: VecDeque::new(),
            first: 0,
            kept: 0,
            room: budget.room(),
            is_finished: false,
            last_written: now(),
        };
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            over: CancellationToken::new(),
            connections: Arc::default(),
            upload_len,
        }
    }

    pub fn upload_len(&self) -> usize {
        self.upload_len
    }

    pub fn uploaded(&self) -> usize {
        self.state.lock().uploaded
    }

    pub fn last_written(&self) -> Instant {
        self.state.lock().last_written
    }

    /// Takes bytes of the upload that begin at `offset`. An old connection may still bring some that are known.
    pub fn receive(&self, offset: usize, bytes: &[u8]) {
        let mut state = self.state.lock();
        let new = state.uploaded.checked_sub(offset).and_then(|known| bytes.get(known..));
        if let Some(new) = new.filter(|_| !state.is_finished) {
            let new = &new[..new.len().min(self.upload_len - state.uploaded)];
            state.upload.extend_from_slice(new);
            state.uploaded += new.len();
            if state.uploaded == self.upload_len {
                self.changed.notify_waiters();
            }
        }
    }

    pub async fn upload(&self) -> Bytes {
        loop {
            let changed = self.changed.notified();
            if self.state.lock().uploaded == self.upload_len {
                return std::mem::take(&mut self.state.lock().upload).into();
            }
            changed.await;
        }
    }

    pub async fn make_room(&self, budget: &Budget) -> Result<(), Failure> {
        let mut room = budget.room();
        room.grow_to(LEAST_ROOM).await?;
        self.state.lock().room = room;
        Ok(())
    }

    /// Waits while there is no room, which also stops the reading of the provider.
    pub async fn write(&self, frame: Bytes) {
        loop {
            let changed = self.changed.notified();
            if self.state.lock().has_room_for(&frame) {
                self.state.lock().push(frame);
                return self.changed.notify_waiters();
            }
            _ = tokio::time::timeout(LOOK_FOR_ROOM_EVERY, changed).await;
        }
    }

    /// The last frame is written whatever the room, since it may be the refusal for want of any.
    pub fn finish(&self, frame: Bytes) {
        let state = &mut *self.state.lock();
        state.push(frame);
        (state.is_finished, state.upload) = (true, Vec::new());
        state.room.shrink_to(state.kept);
        self.changed.notify_waiters();
    }

    pub fn acknowledge(&self, frames: u64) {
        let state = &mut *self.state.lock();
        while state.first < frames
            && let Some(frame) = state.frames.pop_front()
        {
            (state.first, state.kept) = (state.first + 1, state.kept - frame.len() - FRAME_OVERHEAD);
        }
        state.room.shrink_to(state.kept.max(LEAST_ROOM));
        self.changed.notify_waiters();
    }

    /// Some of the frames from number `*next` on, which is moved past them.
    pub fn unsent(&self, next: &mut u64) -> Unsent {
        let state = self.state.lock();
        let skipped = next.checked_sub(state.first).and_then(|skipped| usize::try_from(skipped).ok());
        let Some(skipped) = skipped.filter(|skipped| *skipped <= state.frames.len()) else {
            return Unsent::NoMore;
        };
        let mut batch = Outbox::default();
        for frame in state.frames.range(skipped..) {
            batch.push(frame.clone());
            *next += 1;
            if batch.len() >= REPORT_STEP {
                break;
            }
        }
        match (batch.is_empty(), state.is_finished) {
            (false, _) => Unsent::Frames(batch.take()),
            (true, false) => Unsent::NoneYet,
            (true, true) => Unsent::NoMore,
        }
    }
}

impl State {
    fn has_room_for(&mut self, frame: &Bytes) -> bool {
        let kept = self.kept + frame.len() + FRAME_OVERHEAD;
        kept <= MAX_KEPT && self.room.try_hold(kept)
    }

    fn push(&mut self, frame: Bytes) {
        (self.kept, self.last_written) = (self.kept + frame.len() + FRAME_OVERHEAD, now());
        self.frames.push_back(frame);
    }
}
