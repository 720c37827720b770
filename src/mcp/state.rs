//! What is remembered of one MCP server: its sessions, and which of its tools are safe to repeat.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;

use super::state_loss::StateLoss;
use super::tools::SafeTools;
use crate::core::{Table, fingerprint};

const MAX_SESSIONS: usize = 2048;
/// How many of a session's latest event ids are known by their streams.
const MAX_EVENTS: usize = 128;
/// For a session's `initialize`, and again for its later set-up. A session with more is not renewed.
const MAX_KEPT: usize = 64 << 10;
const MEMORY: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct McpState {
    /// By the id that the client has.
    sessions: Table<Vec<u8>, Arc<Session>>,
    /// Those with no session, by key and query: each may be shown other tools.
    callers: Table<u64, Arc<Caller>>,
}

impl Default for McpState {
    fn default() -> Self {
        Self { sessions: Table::new(MAX_SESSIONS, MEMORY), callers: Table::new(MAX_SESSIONS, MEMORY) }
    }
}

impl McpState {
    /// One whose handshake was not seen is followed too, but cannot be renewed.
    pub fn session(&self, id: &HeaderValue, now: Instant) -> Arc<Session> {
        self.sessions.update(id.as_bytes().into(), now, || Session::new(id, None), |session| session.clone())
    }

    pub fn begin(&self, id: &HeaderValue, handshake: Handshake, now: Instant) {
        let kept = (handshake.request.len() <= MAX_KEPT)
            .then(|| Handshake { request: Bytes::copy_from_slice(&handshake.request), ..handshake });
        self.sessions.insert(id.as_bytes().into(), Session::new(id, kept), now);
    }

    pub fn forget(&self, session: &Session) {
        self.sessions.remove(&session.client_id.as_bytes().into());
    }

    pub fn sessionless(&self, key: u64, now: Instant) -> Arc<Caller> {
        self.callers.update(key, now, Arc::default, |caller| caller.clone())
    }
}

/// One session's client, or all the clients with no session that look alike.
#[derive(Default)]
pub struct Caller {
    pub tools: Mutex<SafeTools>,
    pub state_loss: StateLoss,
    /// The requests whose connections are open, by id. Clients with no session may use the same id at once.
    pub flights: Mutex<HashMap<Bytes, Vec<SharedFlight>>>,
}

pub type SharedFlight = Arc<Mutex<Flight>>;

/// A client's `initialize`, with a fingerprint of the protocol version that was agreed.
#[derive(Clone)]
pub struct Handshake {
    pub request: Bytes,
    pub version: u64,
}

/// The server's side of a client's session.
#[derive(Clone, Default)]
pub struct Binding {
    pub id: Option<HeaderValue>,
    /// How many handshakes the proxy has made for the client.
    pub renewals: u64,
}

/// The stream that an event came on.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Those of the binding that issued it.
    pub renewals: u64,
    /// The session's listening stream, rather than a request's.
    pub is_listener: bool,
}

/// How far a request has got.
#[derive(Default)]
pub struct Flight {
    pub may_have_run: bool,
    /// When the latest attempt began. `None` if it is known not to have reached the server.
    pub sent_at: Option<Instant>,
    /// The id that the server knows it by, if not the client's.
    pub alias: Option<String>,
    /// The session in which a run that gave no answer may still be going on.
    pub running_in: Option<HeaderValue>,
    /// The pause that the server wants before its stream is taken up again.
    pub retry: Option<Duration>,
    pub is_cancelled: bool,
    /// The server has put a question to the client, which a second run would put again.
    pub has_asked: bool,
    /// The tools have been listed afresh for this request's sake.
    pub has_relisted: bool,
}

pub struct Session {
    pub client_id: HeaderValue,
    pub caller: Arc<Caller>,
    /// Held during a new handshake, so that there is one.
    pub renewing: tokio::sync::Mutex<()>,
    pub state: Mutex<SessionState>,
}

#[derive(Default)]
pub struct SessionState {
    pub binding: Binding,
    /// `None` if the session must not be renewed.
    pub handshake: Option<Handshake>,
    /// The requests that set the log level and subscribed to resources, by subject.
    pub setup: BTreeMap<u64, Bytes>,
    /// By the fingerprint of the event's id, newest first.
    events: VecDeque<(u64, Origin)>,
}

impl Session {
    fn new(id: &HeaderValue, handshake: Option<Handshake>) -> Arc<Self> {
        let client_id = detached(id);
        let binding = Binding { id: Some(client_id.clone()), renewals: 0 };
        let state = Mutex::new(SessionState { binding, handshake, ..SessionState::default() });
        Arc::new(Self { client_id, caller: Arc::default(), renewing: Default::default(), state })
    }

    pub fn note_event(&self, id: &HeaderValue, origin: Origin) {
        let events = &mut self.state.lock().events;
        events.truncate(MAX_EVENTS - 1);
        events.push_front((fingerprint(id.as_bytes()), origin));
    }

    /// An id that is not remembered is taken for a request's, until there has been a renewal. After one it may be
    /// any session's, so it is taken for an old listening stream's, which starts afresh.
    pub fn origin_of(&self, id: &HeaderValue) -> Origin {
        let (state, id) = (self.state.lock(), fingerprint(id.as_bytes()));
        let unknown = Origin { renewals: 0, is_listener: state.binding.renewals > 0 };
        state.events.iter().find(|(known, _)| *known == id).map_or(unknown, |(_, origin)| *origin)
    }

    /// Keeps `request` to be sent again after a new handshake; `None` takes the subject's back.
    pub fn keep_setup(&self, subject: u64, request: Option<&[u8]>) {
        let mut state = self.state.lock();
        state.setup.remove(&subject);
        let Some(request) = request else { return };
        if state.setup.values().map(Bytes::len).sum::<usize>() + request.len() > MAX_KEPT {
            state.handshake = None;
        } else {
            state.setup.insert(subject, Bytes::copy_from_slice(request));
        }
    }
}

/// A copy that does not keep a connection's whole buffer alive.
pub fn detached(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).expect("it is a header's value")
}
