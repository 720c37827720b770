//! How long a client would go on retrying with no proxy.

use std::time::{Duration, Instant};

use http::header;

use crate::call::Head;
use crate::wire::headers;

/// Ten retries whose backoff doubles from 0.5 s to 32 s, with up to 25% of jitter.
const CLAUDE_CODE_RETRY_WINDOW: Duration = Duration::from_secs(200);

/// Whether `x-should-retry: false` would stop this client sooner than its own retries would end. The official SDKs
/// make two retries within seconds, and the other agents ignore the header.
pub fn is_within_retry_window(head: &Head, now: Instant) -> bool {
    headers::text(&head.headers, header::USER_AGENT).is_some_and(|agent| agent.starts_with("claude-cli/"))
        && now < head.stats.started + CLAUDE_CODE_RETRY_WINDOW
}
