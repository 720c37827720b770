use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

crate::named_enum! {
    /// Why an attempt failed. The names are the `reason` in logs and metrics.
    pub enum Cause {
        Connect = "connect",
        Dns = "dns",
        Tls = "tls",
        Certificate = "certificate",
        /// The connection dropped before any response.
        Reset = "reset",
        /// The response stopped before its end.
        Cut = "cut",
        Timeout = "timeout",
        RateLimit = "rate_limit",
        Quota = "quota",
        /// The provider says that it cannot serve anyone just now.
        Overloaded = "overloaded",
        Server = "server",
        /// Status 200 with something other than an answer.
        Garbage = "garbage",
        /// A whole answer that failed a check, and is asked for again with the complaint.
        Invalid = "invalid",
        /// The provider will never accept this request.
        Rejected = "rejected",
        /// Not sent, because the breaker is open.
        BreakerOpen = "breaker_open",
        /// The proxy's own refusal.
        Refused = "refused",
    }
}

crate::named_enum! {
    /// The groups of causes that `retry.on` chooses from.
    pub enum Class {
        Network = "network",
        Timeout = "timeout",
        RateLimit = "rate_limit",
        Server = "server",
    }
}

impl Cause {
    /// `None` for what a retry cannot cure.
    pub fn class(self) -> Option<Class> {
        match self {
            Self::Connect | Self::Dns | Self::Tls | Self::Reset | Self::Cut => Some(Class::Network),
            Self::Timeout => Some(Class::Timeout),
            Self::RateLimit => Some(Class::RateLimit),
            Self::Overloaded | Self::Server | Self::Garbage => Some(Class::Server),
            Self::Certificate
            | Self::Quota
            | Self::Rejected
            | Self::BreakerOpen
            | Self::Refused
            | Self::Invalid => None,
        }
    }

    /// Whether an attempt was made.
    pub fn is_upstream(self) -> bool {
        !matches!(self, Self::BreakerOpen | Self::Refused)
    }

    pub fn is_drop(self) -> bool {
        matches!(self, Self::Reset | Self::Cut)
    }

    pub fn is_unreachable(self) -> bool {
        matches!(self, Self::Connect | Self::Dns | Self::Tls | Self::Reset)
    }
}

/// What a provider's error holds against an attempt. Unless that is the request, it may be served another way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Blame {
    Request,
    Key,
    /// The provider, or its model.
    Route,
    /// Reasoning in the conversation that was encrypted or signed for another account.
    SealedReasoning,
}

/// A provider's whole response.
#[derive(Debug, Clone)]
pub struct Received {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    /// One that the proxy wrote in the provider's place.
    pub fn json(status: StatusCode, body: Bytes) -> Self {
        let headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Self { status, headers, body }
    }
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: Cause,
    pub blame: Blame,
    /// Our own words, free of keys and prompts, so that they may be logged.
    pub message: String,
    /// The status and error code of our own error, used when there is no `response`.
    pub status: StatusCode,
    pub code: &'static str,
    /// The provider's error, to be passed on as it came.
    pub response: Option<Box<Received>>,
    /// The event that tells of this failure in a stream that is already open.
    pub event: Option<Box<Bytes>>,
    /// The least wait that the provider asked for.
    pub wait: Option<Duration>,
    /// The provider may have acted on the request.
    pub may_have_run: bool,
    /// The provider may have charged for it.
    pub billed: bool,
    /// No connection was made because this machine has no network, so the address is not to blame.
    pub is_offline: bool,
    /// The allowance has room for a changed request.
    pub may_be_amended: bool,
    /// A client's own retry would be wasted or unsafe.
    pub is_final: bool,
    /// Set for an answer that ended properly but was of no use. Answers that are odd in one way have one number.
    pub oddity: Option<u64>,
    /// The far end of a link has retried and given up, having spent this much. It is not asked again.
    pub relayed: Option<Attempts>,
    /// The remote server has stopped early, so that the client proxy can try something else. The attempts are
    /// charged already, and the same target may be sent the request again.
    pub handoff: Option<Handoff>,
    /// The provider says that too many requests are in flight.
    pub is_concurrency_limit: bool,
}

/// What the client proxy of a link should change before the next attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handoff {
    Key,
    Route,
}

/// A number of attempts, and how many of them may be charged for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Attempts {
    pub all: u32,
    pub billed: u32,
}

impl Attempts {
    pub fn less(self, other: Self) -> Self {
        Self { all: self.all.saturating_sub(other.all), billed: self.billed.saturating_sub(other.billed) }
    }
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        use Cause::*;
        Self {
            cause,
            blame: Blame::Request,
            message: message.into(),
            status: match cause {
                Timeout => StatusCode::GATEWAY_TIMEOUT,
                RateLimit | Quota => StatusCode::TOO_MANY_REQUESTS,
                Overloaded | BreakerOpen => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_GATEWAY,
            },
            code: cause.name(),
            response: None,
            event: None,
            wait: None,
            may_have_run: !matches!(
                cause,
                Connect | Dns | Tls | Certificate | RateLimit | Quota | BreakerOpen | Refused
            ),
            billed: false,
            is_offline: false,
            may_be_amended: false,
            is_final: false,
            oddity: None,
            relayed: None,
            handoff: None,
            is_concurrency_limit: false,
        }
    }

    /// The proxy's own answer to a request that it will not relay.
    pub fn refusal(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, ..Self::new(Cause::Refused, message) }
    }

    pub fn timeout(waiting_for: &str, limit: Duration) -> Self {
        Self {
            billed: true,
            ..Self::new(Cause::Timeout, format!("timed out after {limit:?} waiting for {waiting_for}"))
        }
    }

    /// Makes an untrusted certificate a connection failure, which is retried.
    pub fn retry_certificate_error(&mut self) {
        if self.cause == Cause::Certificate {
            self.cause = Cause::Tls;
        }
    }

    /// Whether this is the proxy's own verdict on the request or its answer, which asking again will not change.
    pub fn is_our_last_word(&self) -> bool {
        self.is_final && matches!(self.cause, Cause::Invalid | Cause::Refused)
    }

    /// Whether the connection failed, and not the generation behind it.
    pub fn is_of_connection(&self) -> bool {
        self.doubts_connection() && self.oddity.is_none()
    }

    /// Whether the connection that failed, and those pooled beside it, may be dead.
    pub fn doubts_connection(&self) -> bool {
        self.cause.is_drop() || self.cause == Cause::Timeout && self.response.is_none()
    }

    /// The status that the client is given.
    pub fn client_status(&self) -> StatusCode {
        self.response.as_ref().map_or(self.status, |response| response.status)
    }
}
