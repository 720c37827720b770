//! What travels down the stack, and what comes back up.

mod event_reader;
pub mod layer;
pub mod plain;
mod pulse;
pub mod stall;
mod stats;
mod trace;

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::Stream;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{Either, Full};

pub use event_reader::EventReader;
pub use layer::{Below, Next};
pub use pulse::Pulse;
pub use stats::{CallStats, Conversation};

use crate::core::Failure;
use crate::dialect::resume::Resume;
use crate::dialect::session::SessionId;
use crate::dialect::{Document, Endpoint};
use crate::route::{Route, Snapshot};
use crate::upstream::{ConcurrencySlot, Connection};
use crate::wire::splice::Edit;

/// A client's body, or one that the proxy wrote itself.
pub type RequestBody = Either<hyper::body::Incoming, Full<Bytes>>;

/// Digests of a key and of a model's name.
pub type KeyAndModel = (u64, u64);

/// A request's head, matched to its route.
pub struct Head {
    pub snapshot: Arc<Snapshot>,
    pub route: Arc<Route>,
    pub stats: Arc<CallStats>,
    pub endpoint: Endpoint,
    pub method: Method,
    /// What follows the route's name.
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    /// Set if the body had to be read to choose the route. It makes the request without a second scan.
    pub read_early: Option<Box<dyn FnOnce(Head) -> Request + Send + Sync>>,
}

impl Head {
    pub fn new(
        snapshot: Arc<Snapshot>,
        route: Arc<Route>,
        method: Method,
        path: String,
        query: Option<String>,
        headers: HeaderMap,
    ) -> Self {
        let (stats, endpoint) = (Arc::new(CallStats::begin()), Endpoint::of(&method, &path, &headers));
        Self { snapshot, route, stats, endpoint, method, path, query, headers, read_early: None }
    }
}

/// A request whose body is still to be read.
pub struct Inbound {
    pub head: Head,
    pub body: RequestBody,
}

/// A request, read and scanned. It never changes.
pub struct Request {
    pub head: Head,
    /// As it came, compressed or not.
    pub body: Bytes,
    /// For generations and computations whose body is a JSON object.
    pub document: Option<Document>,
    /// As the client named it; empty if it named none.
    pub model: String,
    /// Tells callers' keys apart without holding them.
    pub credential: u64,
    pub wants_events: bool,
    /// Running it twice has no side effect.
    pub is_repeatable: bool,
    pub hold: Option<Hold>,
    pub session: OnceLock<SessionId>,
    /// What a feature's layer needs to know of a request that the same feature made.
    pub extensions: http::Extensions,
}

impl Request {
    /// The body, if this is a generation that could be scanned.
    pub fn generation(&self) -> Option<&Document> {
        self.document.as_ref().filter(|_| self.head.endpoint.kind == crate::dialect::Kind::Generation)
    }

    /// The body of an answer to this request, without its compression.
    pub async fn plain(&self, headers: &HeaderMap, answer: &Bytes, limit: usize) -> std::io::Result<Bytes> {
        self.head.snapshot.memory.plain_answer(headers, answer, limit).await
    }

    pub fn session(&self) -> Option<SessionId> {
        let (head, document) = (&self.head, self.generation()?);
        Some(*self.session.get_or_init(|| SessionId::of(head.endpoint.dialect, &head.headers, document)))
    }
}

/// A request on its way down. Clones share their plan until one of them changes it.
#[derive(Clone)]
pub struct Call(Arc<Plan>);

/// A request, with what the layers above have decided.
#[derive(Clone)]
pub struct Plan {
    pub request: Arc<Request>,
    /// The request's own route, or a fallback.
    pub route: Arc<Route>,
    /// Ranges of the request's document.
    pub edits: Vec<Edit>,
    /// Set when this call continues a cut stream.
    pub resume: Option<Arc<Resume>>,
    /// It may not move to another route, since it belongs with an answer that this one began. It may use another
    /// of the route's keys, unless it refers to something that one account has stored.
    pub is_pinned: bool,
    /// Set by a layer that asks again for an answer; the planner decides if it may.
    pub resend: Option<Arc<Resend>>,
    /// Below the planner: how many attempts the request has made before this one.
    pub attempt: u32,
    /// Below the planner: the failure that this attempt follows.
    pub earlier: Option<Arc<Failure>>,
    /// Below the planner: this attempt's slot, which its response body takes over.
    pub slot: Option<ConcurrencySlot>,
    pub connection: Connection,
    pub hold: Hold,
    /// Below the planner: an earlier attempt is still running.
    pub is_hedge: bool,
}

/// Why a layer above the planner sends a request down again.
#[derive(Clone)]
pub enum Resend {
    /// The answer that came up has failed since: it was cut, or did not pass a check.
    After(Failure),
    /// The request has been changed so as to cure this refusal.
    Amended(Failure),
    /// The server closed its stream on purpose, and wants to be asked again after this long.
    Poll(std::time::Duration),
    /// The answer that came up has stalled, and is still being read.
    BesideStall,
}

impl Deref for Call {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Plan {
        Arc::make_mut(&mut self.0)
    }
}

impl Call {
    pub fn new(request: Request) -> Self {
        Self(Arc::new(Plan {
            route: request.head.route.clone(),
            connection: if request.is_repeatable { Connection::Pooled } else { Connection::Recent },
            request: Arc::new(request),
            edits: Vec::new(),
            resume: None,
            is_pinned: false,
            resend: None,
            attempt: 0,
            earlier: None,
            slot: None,
            hold: Hold::Opening,
            is_hedge: false,
        }))
    }

    pub fn again(mut self, why: Resend) -> Self {
        self.resend = Some(Arc::new(why));
        self
    }

    pub fn pinned_to(mut self, route: &Arc<Route>) -> Self {
        (self.route, self.is_pinned) = (route.clone(), true);
        self
    }

    pub fn stats(&self) -> &Arc<CallStats> {
        &self.request.head.stats
    }

    pub fn endpoint(&self) -> Endpoint {
        self.request.head.endpoint
    }

    pub fn model_key(&self) -> u64 {
        self.route.model_key(&self.request.model)
    }

    pub fn key_and_model(&self) -> KeyAndModel {
        (self.request.credential, self.model_key())
    }
}

pub struct Reply<B = Body> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: B,
}

impl<B> Reply<B> {
    pub fn map<C>(self, change: impl FnOnce(B) -> C) -> Reply<C> {
        Reply { status: self.status, headers: self.headers, body: change(self.body) }
    }
}

/// A response's body, ready for the client.
pub enum Body {
    Whole(Bytes),
    /// Whole events for the client. A failure ends it with the dialect's error event.
    Stream(Flow),
    /// Bytes for the client. A failure breaks the connection.
    Opaque(Flow),
}

pub type Outcome<B = Body> = Result<Reply<B>, Failure>;

/// Bytes for the client. A failure is the last item.
pub type Flow = Pin<Box<dyn Stream<Item = Result<Bytes, Failure>> + Send>>;

crate::named_enum! {
    pub enum Hold {
        /// Reasoning and prose go live, and tool calls once the answer is whole.
        Auto = "auto",
        Opening = "opening",
        Tools = "tools",
        All = "all",
    }
}
