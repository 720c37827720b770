//! Header names, and the rules that HTTP sets for a proxy.

use std::time::{Duration, SystemTime};

use http::header::{self, AsHeaderName};
use http::{HeaderMap, HeaderName};

pub static HOLD: HeaderName = HeaderName::from_static("x-steadfast-hold");
pub static TOKEN: HeaderName = HeaderName::from_static("x-steadfast-token");
pub static ATTEMPTS: HeaderName = HeaderName::from_static("x-steadfast-attempts");
pub static ROUTE: HeaderName = HeaderName::from_static("x-steadfast-route");
pub static REQUEST_ID: HeaderName = HeaderName::from_static("x-steadfast-request-id");
pub static SDK_RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");
pub static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
pub static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Removes what describes one connection rather than the message.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = headers
        .get_all(header::CONNECTION)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    remove_where(headers, |name| {
        named.contains(name)
            || matches!(
                name.as_str(),
                "connection"
                    | "keep-alive"
                    | "proxy-connection"
                    | "proxy-authenticate"
                    | "proxy-authorization"
                    | "te"
                    | "trailer"
                    | "transfer-encoding"
                    | "upgrade"
            )
    });
}

/// One pass over the names is cheaper than hashing each unwanted one.
pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    while let Some(name) = headers.keys().find(|name| unwanted(name)).cloned() {
        headers.remove(name);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Json,
    EventStream,
    Html,
    Other,
}

pub fn media(headers: &HeaderMap) -> Media {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let essence = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    [("application/json", Media::Json), ("text/event-stream", Media::EventStream), ("text/html", Media::Html)]
        .into_iter()
        .find(|(name, _)| essence.eq_ignore_ascii_case(name.as_bytes()))
        .map_or(Media::Other, |(_, media)| media)
}

/// A count of seconds, possibly fractional; `None` if negative or junk. At most a year, so that it can be added to a time.
pub fn seconds(text: &str) -> Option<Duration> {
    const YEAR: f64 = 365.0 * 24.0 * 3600.0;
    let count = text.trim().parse::<f64>().ok().filter(|count| count.is_finite())?;
    Duration::try_from_secs_f64(count.min(YEAR)).ok()
}

/// The wait that a response asks for, in `retry-after-ms` or `Retry-After`.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    text(headers, "retry-after-ms").and_then(seconds).map(|thousandfold| thousandfold / 1000).or_else(|| {
        let value = text(headers, header::RETRY_AFTER)?;
        seconds(value).or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(now).ok())
    })
}
