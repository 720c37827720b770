//! How long a client would wait in silence before it tried again by itself.

use std::time::Duration;

use super::Settings;
use crate::call::{Call, Request};
use crate::dialect::Dialect;
use crate::wire::headers;

/// What OpenCode, Codex and Claude Code allow.
const AGENTS_PATIENCE: Duration = Duration::from_secs(300);
/// A longer timeout is as good as none, and would overflow the clock.
const LONGEST_DECLARED: Duration = Duration::from_secs(365 * 24 * 3600);
/// A client that is about to leave is given this long to do so, since its own retry starts a race.
const TIME_TO_LEAVE: Duration = Duration::from_millis(250);

/// The timeout that an official SDK declares. Node's is rounded down to seconds.
pub fn declared_timeout(request: &Request) -> Option<Duration> {
    let declared = |name| headers::text(&request.head.headers, name).and_then(headers::seconds);
    let timeout = declared("x-stainless-read-timeout").or_else(|| declared("x-stainless-timeout"))?;
    Some(timeout.min(LONGEST_DECLARED))
}

/// An SDK whose timeout is set on its client may declare none. Keep-alives would switch that timer off.
pub fn has_hidden_timeout(request: &Request) -> bool {
    request.head.headers.contains_key(&headers::SDK_RETRY_COUNT) && declared_timeout(request).is_none()
}

/// After this much silence a fresh attempt races a stream, so that our keep-alives cost its client no time.
pub fn longest_silence(call: &Call, is_open: bool) -> Duration {
    let request = &*call.request;
    // Node's HTTP client, and the Anthropic SDKs once a stream is open, give up by then whatever they declare.
    let is_capped = || {
        headers::text(&request.head.headers, "x-stainless-lang") == Some("js")
            || is_open && call.endpoint().dialect == Dialect::Messages
    };
    let declared = declared_timeout(request).filter(|timeout| !timeout.is_zero());
    let patience =
        declared.filter(|timeout| *timeout < AGENTS_PATIENCE || !is_capped()).unwrap_or(AGENTS_PATIENCE);
    let is_kept_waiting = is_open || call.route.settings::<Settings>().keepalive_after.0 < patience;
    if is_kept_waiting { patience - (patience / 100) } else { patience + TIME_TO_LEAVE }
}
