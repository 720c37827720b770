//! The lines of conversation in one session: the agent's own, its sub-agents', and side requests.

use std::sync::Arc;
use std::time::Instant;

use super::Run;
use super::cache_break::{Change, Outline, Shape};

const MAX_THREADS: usize = 16;

pub struct Thread {
    pub id: u64,
    pub shape: Arc<Shape>,
    pub turns: u64,
    pub running: usize,
    pub last_began: Instant,
    /// Of its last turn that reported any.
    pub input_tokens: u64,
    /// A change, and its turn, that no answer has yet put a cost on.
    pub unsettled: Option<(u64, Change)>,
    pub run: Option<Arc<Run>>,
}

/// A thread as a request found it.
pub struct LastTurn {
    pub thread: u64,
    pub shape: Arc<Shape>,
    pub began: Instant,
    pub is_running: bool,
}

/// Oldest first.
#[derive(Default)]
pub struct Threads {
    kept: Vec<Thread>,
    pub count: u64,
}

impl Threads {
    pub fn find(&self, request: &Outline) -> Option<LastTurn> {
        let kin = self.kept.iter().filter_map(|thread| Some((thread.shape.kinship(request)?, thread)));
        let fit =
            |thread: &Thread| (thread.shape.is_continued_by(request), thread.running == 0, thread.last_began);
        let closest = kin.max_by(|a, b| a.0.cmp(&b.0).then_with(|| fit(a.1).cmp(&fit(b.1))));
        closest.map(|(_, thread)| LastTurn {
            thread: thread.id,
            shape: thread.shape.clone(),
            began: thread.last_began,
            is_running: thread.running > 0,
        })
    }

    pub fn get(&mut self, id: u64) -> Option<&mut Thread> {
        self.kept.iter_mut().find(|thread| thread.id == id)
    }

    /// The thread `id` with its new shape, or a new thread, unless the same request has just begun one.
    pub fn advance(&mut self, id: Option<u64>, shape: Arc<Shape>, now: Instant) -> &mut Thread {
        let index = self.kept.iter().position(|thread| Some(thread.id) == id);
        let twin = || self.kept.iter().position(|thread| thread.shape.is_same_request(&shape));
        let index = index.or_else(twin).unwrap_or_else(|| self.add(shape.clone(), now));
        let thread = &mut self.kept[index];
        (thread.shape, thread.last_began) = (shape, now);
        thread.turns += 1;
        thread.running += 1;
        thread
    }

    /// The one that the user talks to: sub-agents come later, and side requests have no tools.
    pub fn main(&self) -> Option<&Thread> {
        self.kept.iter().find(|thread| thread.shape.has_tools()).or(self.kept.first())
    }

    /// The one that says most about what the session is doing now.
    pub fn busiest(&self) -> Option<&Thread> {
        self.kept.iter().max_by_key(|thread| (thread.shape.has_tools(), thread.last_began))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.kept.iter()
    }

    fn add(&mut self, shape: Arc<Shape>, now: Instant) -> usize {
        if self.kept.len() == MAX_THREADS {
            let main = self.main().map(|thread| thread.id);
            // Single calls make way for each other, but not at the price of the newest.
            let worth = |thread: &&Thread| {
                let is_promising = thread.turns > 1 || thread.id + MAX_THREADS as u64 / 2 > self.count;
                (Some(thread.id) == main, thread.running > 0, is_promising, thread.last_began)
            };
            let least = self.kept.iter().min_by_key(worth).map(|thread| thread.id);
            self.kept.retain(|thread| Some(thread.id) != least);
        }
        self.count += 1;
        self.kept.reserve_exact(1);
        self.kept.push(Thread {
            id: self.count,
            shape,
            turns: 0,
            running: 0,
            last_began: now,
            input_tokens: 0,
            unsettled: None,
            run: None,
        });
        self.kept.len() - 1
    }
}
