//! What the far end says of an answer, beside its bytes.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use crate::core::{Attempts, Blame, Cause, Failure, Handoff, Received, Usage};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// Data follows. `len` is its length, if that is known.
    Head { head: Head, len: Option<u64>, tally: Tally },
    /// The last frame, with or without a head before it.
    End { failure: Option<Box<Loss>>, tally: Tally },
    /// The upload could not be rebuilt, and nothing was sent to the provider.
    BaseLost,
}

/// What the call has cost so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub attempts: u32,
    pub failures: u32,
    /// Of the allowance.
    pub spent: Attempts,
    /// The tokens that the answer's own bytes do not tell of.
    pub hidden: Usage,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    status: u16,
    headers: Vec<(String, Octets)>,
}

/// The failure with which the far end gave up.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    cause: String,
    blame: Blame,
    message: String,
    /// What a client is told if its answer has not begun, and if it has.
    response: (Head, Octets),
    event: Option<Octets>,
    wait_ms: Option<u64>,
    may_have_run: bool,
    is_final: bool,
    /// With the milliseconds that are left of the deadline.
    #[serde(default)]
    handoff: Option<(Handoff, u64)>,
    /// `response` is the remote server's own wording, not the provider's.
    #[serde(default)]
    is_local_error: bool,
}

/// Bytes as the characters of the same numbers, so that text stays text.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Octets(String);

impl Octets {
    fn new(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().map(char::from).collect())
    }

    fn bytes(&self) -> Option<Bytes> {
        self.0.chars().map(|char| u8::try_from(char).ok()).collect()
    }
}

impl Head {
    pub fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), Octets::new(value.as_bytes())));
        Self { status: status.as_u16(), headers: headers.collect() }
    }

    pub fn parts(&self) -> Option<(StatusCode, HeaderMap)> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let value = HeaderValue::from_maybe_shared(value.bytes()?).ok()?;
            headers.try_append(HeaderName::try_from(name).ok()?, value).ok()?;
        }
        Some((StatusCode::from_u16(self.status).ok()?, headers))
    }
}

impl Loss {
    pub fn new(failure: &Failure, response: &Received, wait_left: Duration) -> Self {
        Self {
            cause: failure.cause.name().into(),
            blame: failure.blame,
            message: failure.message.clone(),
            response: (Head::new(response.status, &response.headers), Octets::new(&response.body)),
            event: failure.event.as_ref().map(|event| Octets::new(event)),
            wait_ms: failure.wait.map(millis),
            may_have_run: failure.may_have_run,
            is_final: failure.is_final,
            handoff: failure.handoff.map(|handoff| (handoff, millis(wait_left))),
            is_local_error: failure.response.is_none(),
        }
    }

    /// What is left of the deadline, if this is a handoff.
    pub fn get_wait_left(&self) -> Option<Duration> {
        self.handoff.map(|(_, wait_left_ms)| Duration::from_millis(wait_left_ms))
    }

    pub fn failure(&self, spent: Attempts) -> Option<Failure> {
        let (status, headers) = self.response.0.parts()?;
        // A later release may know more causes.
        let cause = Cause::from_name(&self.cause).unwrap_or(Cause::Server);
        // Without a response it ranks below a provider's error. Only a refusal has a code that this end cannot derive.
        let is_derivable = self.is_local_error && cause != Cause::Refused;
        let response = Received { status, headers, body: self.response.1.bytes()? };
        let prefix = if is_derivable { "" } else { "at the far end: " };
        Some(Failure {
            status,
            // A fallback may not need this remote server, or may not meet its limit.
            blame: if cause == Cause::Refused { Blame::Route } else { self.blame },
            response: (!is_derivable).then(|| Box::new(response)),
            event: self.event.as_ref().and_then(Octets::bytes).map(Box::new),
            wait: self.wait_ms.map(Duration::from_millis),
            may_have_run: self.may_have_run,
            is_final: self.is_final,
            relayed: self.handoff.is_none().then_some(spent),
            handoff: self.handoff.map(|(handoff, _)| handoff),
            ..Failure::new(cause, format!("{prefix}{}", self.message))
        })
    }
}

pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
