//! What is known of each conversation: counts and fingerprints, never its text.

mod account;
pub mod cache_break;
pub mod halt;
pub mod layer;
pub mod loops;
mod report;
mod run;
mod system_prompt;
mod thread;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus::IntCounter;

pub use account::{Admission, Caller, Ending, Session, Turn};
pub use report::{BreakReport, RunReport, SessionState, SessionStatus};
pub use run::{Run, RunOutcome, RunPhase, RunStatus};

use self::cache_break::{BreakCause, Outline};
use crate::core::{fingerprint, fingerprint_after};
use crate::dialect::session::SessionId;
use crate::telemetry::metrics::{Family, Metrics};

const MAX_SESSIONS: usize = 1024;

const CACHE_BREAKS: Family = Family {
    name: "cache_breaks_total",
    labels: &["route", "cause"],
    help: "Turns that broke the previous turn's prefix.",
};
pub const GUARD_ACTIONS: Family = Family {
    name: "guard_actions_total",
    labels: &["route", "action"],
    help: "What the context and workflow guards did.",
};

/// A route's sessions, and their counters.
pub struct State {
    pub sessions: Sessions,
    pub cache_breaks: [IntCounter; BreakCause::ALL.len()],
    loops_noticed: IntCounter,
}

impl State {
    pub fn new(route: &str, metrics: &Metrics) -> Self {
        Self {
            sessions: Sessions::default(),
            cache_breaks: BreakCause::ALL.map(|cause| metrics.counter(&CACHE_BREAKS, &[route, cause.name()])),
            loops_noticed: metrics.counter(&GUARD_ACTIONS, &[route, "loop_noticed"]),
        }
    }
}

/// Identifies a session on this proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionKey {
    /// A hash of a route, a caller's key and a session's id.
    base: u64,
    /// For an unnamed session, `base` combined with its first system prompt. Otherwise equal to `base`.
    full: u64,
}

impl SessionKey {
    pub fn new(route: &str, credential: u64, id: SessionId) -> Self {
        let base = fingerprint_after(fingerprint(route.as_bytes()) ^ credential, &id.digest);
        Self { base, full: base }
    }
}

impl std::fmt::Display for SessionKey {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:012x}", self.full >> 16)
    }
}

/// One route's sessions. Unlike a `Table`, it never forgets one whose call is running, which could not then be
/// cancelled, and a flood of single calls does not push out the conversations.
#[derive(Default)]
pub struct Sessions(Mutex<Index>);

#[derive(Default)]
struct Index {
    sessions: HashMap<SessionKey, Arc<Session>>,
    /// How many were too busy to be forgotten when room was last made.
    busy: usize,
}

impl Sessions {
    /// The key of a request that has no session name. Conversations with the same opening are told apart by their
    /// system prompts. A prompt that is new in mid-conversation belongs to the session whose history it continues.
    pub fn resolve_unnamed_key(&self, key: SessionKey, request: &Outline) -> SessionKey {
        let full = request.list_system_texts().into_iter().fold(key.base, system_prompt::hash_without_times);
        let key = SessionKey { full, ..key };
        if request.is_first_turn {
            return key;
        }
        let candidates: Vec<_> = {
            let sessions = &self.0.lock().sessions;
            if sessions.contains_key(&key) {
                return key;
            }
            sessions.values().filter(|session| session.key.base == key.base).cloned().collect()
        };
        let scored = candidates.iter().filter_map(|it| Some((it.score_continuation(request)?, it.key)));
        scored.max_by_key(|(score, _)| *score).map_or(key, |(_, key)| key)
    }

    pub fn open(&self, key: SessionKey, now: Instant, create: impl FnOnce() -> Session) -> Arc<Session> {
        let mut index = self.0.lock();
        if let Some(session) = index.sessions.get(&key).filter(|session| !session.has_expired(now)) {
            return session.clone();
        } else if index.sessions.len() >= MAX_SESSIONS + index.busy {
            index.make_room(now);
        }
        index.sessions.entry(key).insert_entry(Arc::new(create())).get().clone()
    }

    pub fn all(&self, now: Instant) -> Vec<Arc<Session>> {
        self.0.lock().sessions.values().filter(|session| !session.has_expired(now)).cloned().collect()
    }
}

impl Index {
    fn make_room(&mut self, now: Instant) {
        self.sessions.retain(|_, session| !session.has_expired(now));
        let unused = self.sessions.values().filter(|session| Arc::strong_count(session) == 1);
        let mut ranked: Vec<_> = unused.map(|session| (session.worth(), session.key)).collect();
        self.busy = self.sessions.len() - ranked.len();
        let excess = ranked.len().saturating_sub(MAX_SESSIONS * 3 / 4);
        if excess > 0 {
            for (_, key) in ranked.select_nth_unstable_by_key(excess, |(worth, _)| *worth).0 {
                self.sessions.remove(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::call::CallStats;
    use crate::core::Usage;
    use crate::dialect::session::Opening;
    use crate::dialect::{Dialect, Document};

    const SECOND: Duration = Duration::from_secs(1);

    fn open(sessions: &Sessions, now: Instant) -> Arc<Session> {
        let id = SessionId::named(b"name");
        let key = SessionKey::new("route", 0, id);
        sessions.open(key, now, || Session::new(key, id, None, String::new(), now))
    }

    /// Makes a call whose messages have these roles, and returns whether it was let in.
    fn call(sessions: &Sessions, roles: &[&str], now: Instant) -> bool {
        let messages: Vec<_> =
            roles.iter().map(|role| serde_json::json!({"role": role, "content": "x"})).collect();
        let body = serde_json::json!({"messages": messages}).to_string();
        let request = Document::scan(Dialect::Chat, body.into()).unwrap();
        let outline = Outline::new(&request, Opening::of(Dialect::Chat, &request), "m", b"");
        let ending = Ending { is_answered: true, usage: Usage::default(), last_usage: Usage::default() };
        let caller = Caller { stats: Arc::new(CallStats::begin()), is_stream: false };
        let admitted = open(sessions, now).admit(&outline, caller, Duration::MAX, now);
        admitted.map(|call| call.turn.end(ending, || false, now)).is_ok()
    }

    #[test]
    fn the_same_words_lift_a_cancel_only_after_a_quiet_while() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        assert!(call(&sessions, &["user"], start));
        open(&sessions, start).cancel("a test", start);
        for seconds in [1, 25, 50] {
            assert!(!call(&sessions, &["user"], start + seconds * SECOND));
        }
        assert!(!call(&sessions, &["user", "assistant", "tool"], start + 100 * SECOND));
        assert!(call(&sessions, &["user"], start + 131 * SECOND));
    }

    #[test]
    fn an_idle_session_is_forgotten() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        let after = |hours: u32| start + hours * 3600 * SECOND;
        call(&sessions, &["user"], start);
        assert_eq!([11, 13].map(|hours| sessions.all(after(hours)).len()), [1, 0]);
        call(&sessions, &["user"], after(13));
        assert_eq!(open(&sessions, after(13)).report("route", after(13)).turns, 1);
    }
}
