//! Where the conversations are that have left their route's first key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Target, memory};
use crate::call::{Call, Request};
use crate::core::{Table, fingerprint, now};
use crate::dialect::session::SessionId;

/// A conversation stays on a fallback this long, the usual life of a prompt cache, then tries its own route again.
const STAY: Duration = Duration::from_secs(300);
/// What a provider has stored of a conversation outlasts its cache.
pub const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Detour {
    pub service: u64,
    pub account: u64,
    since: Instant,
}

pub struct Detours {
    /// Until one is taken, a request needs no look-up.
    has_any: AtomicBool,
    /// By session and by the model asked for, since an agent's side calls share its session.
    by_conversation: Table<(SessionId, u64), Detour>,
    /// By the id of an answer that its provider has stored.
    by_answer: Table<u64, Detour>,
    services_used: Table<u64, ()>,
}

impl Detour {
    fn to(target: &Target, now: Instant) -> Self {
        Self { service: target.service(), account: target.account(), since: now }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        now - self.since < STAY
    }
}

impl Default for Detours {
    fn default() -> Self {
        Self {
            has_any: AtomicBool::new(false),
            by_conversation: Table::new(16_384, REMEMBERED),
            by_answer: Table::new(65_536, REMEMBERED),
            services_used: Table::new(1024, REMEMBERED),
        }
    }
}

/// Also for a request that works on a conversation without being a turn of it, such as a compaction.
pub fn session(request: &Request) -> Option<SessionId> {
    let document = request.document.as_ref().filter(|document| document.messages().len() > 0);
    let head = &request.head;
    request.session().or_else(|| Some(SessionId::of(head.endpoint.dialect, &head.headers, document?)))
}

fn conversation(request: &Request) -> Option<(SessionId, u64)> {
    Some((session(request)?, fingerprint(request.model.as_bytes())))
}

impl Detours {
    pub fn of(&self, request: &Request, now: Instant) -> Option<Detour> {
        let document = request.document.as_ref().filter(|_| self.has_any.load(Relaxed))?;
        if let Some(id) = request.head.endpoint.dialect.previous_answer(document) {
            return self.by_answer.get(&fingerprint(id), now);
        }
        // A first turn has no cache to keep.
        let under_way = conversation(request).filter(|(id, _)| id.is_named || document.messages().len() > 2);
        self.by_conversation.get(&under_way?, now)
    }

    pub fn note(&self, served_by: &Target, request: &Request, now: Instant) {
        let is_home = Arc::ptr_eq(&served_by.route, &request.head.route);
        if is_home && !self.has_any.load(Relaxed) {
            return;
        }
        let Some(conversation) = conversation(request) else { return };
        if is_home {
            self.by_conversation.remove(&conversation);
            return;
        }
        let here = Detour::to(served_by, now);
        self.has_any.store(true, Relaxed);
        self.services_used.insert(here.service, (), now);
        let arrive = |detour: &mut Detour| {
            let is_same_stay = detour.service == here.service && detour.is_fresh(now);
            *detour = Detour { since: if is_same_stay { detour.since } else { now }, ..here };
        };
        self.by_conversation.update(conversation, now, || here, arrive);
    }

    /// Whether a fallback has served for this route, and so may hold the history of one of its conversations.
    pub fn has_used(&self, target: &Target, now: Instant) -> bool {
        self.services_used.get(&target.service(), now).is_some()
    }
}

/// Notes that the answer with this id is stored where `call` was sent.
pub fn note_stored_answer(call: &Call, id: &[u8]) {
    let (detours, now) = (&memory(&call.request.head.route).detours, now());
    detours.by_answer.insert(fingerprint(id), Detour::to(&Target::new(&call.route, &call.request), now), now);
}
