//! What a near end asks of a far end, over HTTP/2.
//!
//! - `POST /call/PATH` carries a client's headers, a [`Position`] and [`Terms`]. Its body is a `difference`, and its
//!   response is `frames`. After a drop the same request is made again, and both bodies go on from where they were.
//! - `POST /report` carries a [`Report`]. It is the only way to end a call, so a lost connection ends none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::attempt::Alternatives;
use crate::core::Attempts;
use crate::provider::Provider;
use crate::route::Route;

/// Ends work together if they agree on this, whatever their releases.
pub const LINK_VERSION: u32 = 1;

pub const CALL_PATH: &str = crate::route::RELAY_PATH;
pub const REPORT_PATH: &str = "/report";

pub static SECRET: HeaderName = HeaderName::from_static("x-steadfast-secret");
/// In requests and responses. This header, the secret and status 426 must stay the same in every link version.
pub static VERSION: HeaderName = HeaderName::from_static("x-steadfast-version");
/// A random number that tells near ends apart.
pub static PEER: HeaderName = HeaderName::from_static("x-steadfast-peer");
pub static POSITION: HeaderName = HeaderName::from_static("x-steadfast-position");
pub static TERMS: HeaderName = HeaderName::from_static("x-steadfast-terms");

/// The far end says something on each call at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// The near end reports each time that it has read this many more bytes of an answer.
pub const REPORT_STEP: usize = 32 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Version {
    pub link: u32,
    pub release: String,
}

impl Version {
    pub fn own() -> Self {
        Self { link: LINK_VERSION, release: env!("CARGO_PKG_VERSION").into() }
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "steadfast {:.32} (link version {})", self.release.escape_debug().to_string(), self.link)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    /// Each near end counts its calls up from zero.
    pub call: u64,
    /// The length of the whole upload.
    pub size: usize,
    /// On a repeated request: how many frames the near end has. The body then waits for the far end's first
    /// heartbeat, and starts at the byte that it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terms {
    pub route: String,
    /// See [`is_redirected`].
    pub is_redirected: bool,
    pub method: String,
    /// The client gave a `Content-Length`, which some servers want even of an empty body.
    pub has_length: bool,
    /// The most that the far end may spend of the request's allowance.
    pub attempts: Attempts,
    pub wait_ms: u64,
    /// Replaces `attempts` and `wait_ms`, which leave the fallbacks a share. An older release ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoff: Option<HandoffTerms>,
}

/// Gives the remote server all that is left of the allowance, since it hands a failure back as soon as one of
/// `alternatives` should be tried.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct HandoffTerms {
    /// Of the whole request, of which `attempts` are left.
    pub max_attempts: u32,
    pub attempts: Attempts,
    pub wait_ms: u64,
    pub alternatives: Alternatives,
}

/// All that a near end still wants. What it leaves out never comes back, so reports may be lost, repeated or late.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// It says nothing of calls from this number on.
    pub next: u64,
    /// Each with the number of frames that have arrived.
    pub open: BTreeMap<u64, u64>,
    /// The calls whose bodies later uploads may refer to.
    pub bases: BTreeSet<u64>,
}

/// Whether a route has a built-in provider's name, and leads to another host.
pub fn is_redirected(route: &Route) -> bool {
    let named = Provider::from_name(&route.name).filter(|provider| provider.url().is_some());
    named.is_some_and(|named| named != Provider::from_host(&route.config.url))
}

pub fn header(value: &impl Serialize) -> HeaderValue {
    let json = serde_json::to_vec(value).expect("the protocol's types are plain data");
    HeaderValue::from_bytes(&json).expect("names and numbers can stand in a header")
}

pub fn read<T: DeserializeOwned>(headers: &HeaderMap, name: &HeaderName) -> Option<T> {
    serde_json::from_slice(headers.get(name)?.as_bytes()).ok()
}
