//! Where a request carries a key, and how to take one out or put one in.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;

use crate::dialect::Dialect;
use crate::provider::Provider;
use crate::wire::headers::remove_where;

/// It has a secret of its own, so nobody can make the digests of two keys agree.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

fn is_key_header(name: &HeaderName) -> bool {
    matches!(name.as_str(), "authorization" | "x-api-key" | "x-goog-api-key" | "api-key")
}

fn is_key_parameter(pair: &str) -> bool {
    matches!(pair.split('=').next(), Some("key" | "api_key" | "api-key" | "access_token"))
}

/// Every key that the caller sent.
pub fn presented<'a>(headers: &'a HeaderMap, query: Option<&'a str>) -> impl Iterator<Item = Cow<'a, [u8]>> {
    let in_headers = headers.iter().filter(|(name, _)| is_key_header(name)).map(|(_, value)| {
        let bearer = value
            .as_bytes()
            .split_at_checked(7)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        Cow::Borrowed(bearer.map_or(value.as_bytes(), |(_, key)| key.trim_ascii()))
    });
    let pairs = query.into_iter().flat_map(|query| query.split('&')).filter(|pair| is_key_parameter(pair));
    let in_query = pairs.flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()));
    in_headers.chain(in_query.map(|(_, key)| Cow::Owned(key.as_bytes().to_vec())))
}

pub fn remove_keys(headers: &mut HeaderMap) {
    remove_where(headers, is_key_header);
}

/// Moves the key from whichever usual header has it to `name`.
pub fn move_key(name: &HeaderName, headers: &mut HeaderMap) {
    let key = presented(headers, None).find_map(|key| Key::new(str::from_utf8(&key).ok()?));
    if let Some(key) = key {
        remove_keys(headers);
        key.insert(name.clone(), headers);
    }
}

/// Leaves only the headers that are known to hold no secret, for a request to another origin.
pub fn keep_harmless_headers(headers: &mut HeaderMap) {
    const NAMES: &[&str] = &[
        "accept",
        "accept-encoding",
        "accept-language",
        "content-type",
        "content-encoding",
        "idempotency-key",
        "traceparent",
        // The API's version and features.
        "anthropic-version",
        "anthropic-beta",
        "openai-beta",
        // Some providers serve only the clients that they know.
        "user-agent",
        "originator",
        "x-app",
        "x-goog-api-client",
        "x-msh-platform",
        "x-msh-version",
        "x-title",
        // These lead a conversation to its warm cache.
        "session-id",
        "session_id",
        "thread-id",
        "x-session-id",
        "x-session-affinity",
        "x-claude-code-session-id",
    ];
    remove_where(headers, |name| {
        !NAMES.contains(&name.as_str()) && !name.as_str().starts_with("x-stainless-")
    });
}

fn is_harmless_parameter(pair: &str) -> bool {
    matches!(pair.split('=').next(), Some("" | "alt" | "beta" | "api-version"))
}

/// Whether a query has any parameter that is not known to be harmless.
pub fn may_hold_secret(query: &str) -> bool {
    !query.split('&').all(is_harmless_parameter)
}

/// The parameters that are known to hold no secret, for a request to another origin.
pub fn harmless_query(query: &str) -> Option<String> {
    query_where(query, is_harmless_parameter)
}

pub fn query_without_keys(query: &str) -> Option<String> {
    query_where(query, |pair| !is_key_parameter(pair))
}

pub fn query_where(query: &str, is_kept: impl Fn(&str) -> bool) -> Option<String> {
    let kept: Vec<&str> = query.split('&').filter(|pair| is_kept(pair)).collect();
    (!kept.is_empty()).then(|| kept.join("&"))
}

pub fn login(url: &url::Url) -> Option<HeaderValue> {
    let user = Some(url.username()).filter(|user| !user.is_empty())?;
    let pair: Vec<u8> =
        percent_decode_str(&format!("{user}:{}", url.password().unwrap_or_default())).collect();
    secret(&format!("Basic {}", BASE64_STANDARD.encode(pair)))
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// A route's own key.
#[derive(Debug, Clone)]
pub struct Key {
    plain: HeaderValue,
    bearer: HeaderValue,
    /// Tells it from other keys.
    pub digest: u64,
}

impl Key {
    /// `None` if the key cannot stand in a header.
    pub fn new(key: &str) -> Option<Self> {
        Some(Self {
            plain: secret(key)?,
            bearer: secret(&format!("Bearer {key}"))?,
            digest: HASHER.hash_one(key),
        })
    }

    /// Puts the key in place of the caller's.
    pub fn apply(&self, provider: Provider, dialect: Dialect, headers: &mut HeaderMap) {
        // An unknown server gets the key in the header that the caller chose for it.
        let chosen = headers
            .keys()
            .filter(|name| is_key_header(name))
            .min_by_key(|name| *name == header::AUTHORIZATION)
            .cloned();
        remove_keys(headers);
        let name = match (provider.facts().key_header, dialect) {
            (Some(name), _) => HeaderName::from_static(name),
            (None, Dialect::Gemini) => HeaderName::from_static("x-goog-api-key"),
            _ if provider.is_known() => header::AUTHORIZATION,
            (None, Dialect::Messages) => chosen.unwrap_or(HeaderName::from_static("x-api-key")),
            (None, _) => chosen.filter(|name| name == "api-key").unwrap_or(header::AUTHORIZATION),
        };
        self.insert(name, headers);
    }

    fn insert(&self, name: HeaderName, headers: &mut HeaderMap) {
        let value = if name == header::AUTHORIZATION { &self.bearer } else { &self.plain };
        headers.insert(name, value.clone());
    }
}

/// Tells one caller's key from another's.
pub fn digest(headers: &HeaderMap, query: Option<&str>) -> u64 {
    presented(headers, query).map(|key| HASHER.hash_one(key)).fold(0, u64::wrapping_add)
}
