//! What the configuration says of one route.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::url_secrets::classify_segments;
use crate::core::setting::error::ensure;
use crate::core::setting::{ConfigError, Span};
use crate::dialect::prefill::Prefill;
use crate::provider::Provider;
use crate::upstream::credentials::Key;
use crate::upstream::tls::Roots;
use crate::upstream::{Network, ProxyServer};

/// Begins the name of an MCP server's route, which no model path or fallback can spell.
pub const MCP_PREFIX: &str = "mcp/";

crate::named_enum! {
    /// How a provider is made to keep a stream, so that a cut one can be fetched again.
    pub enum ResumeBy {
        Off = "off",
        Background = "background",
    }
}

/// Serializes without secrets.
#[derive(Debug, Clone, Serialize)]
pub struct RouteSettings {
    #[serde(skip)]
    pub name: String,
    /// False for a built-in route that nothing overrides.
    #[serde(skip)]
    pub is_configured: bool,
    /// Its calls go through `via`, whose far end retries, mends and judges them.
    #[serde(skip)]
    pub is_relayed: bool,
    pub provider: Provider,
    #[serde(serialize_with = "without_secrets")]
    pub url: Url,
    /// Whether `url` may contain a credential.
    #[serde(skip)]
    pub has_secret_url: bool,
    /// All of the route's own keys, each with its variable.
    #[serde(rename = "api_key_env", serialize_with = "variables")]
    pub keys: Vec<(String, Key)>,
    /// The one of them that is sent, and its variable. Each of the others has a variant of the route.
    #[serde(skip)]
    pub key: Option<Key>,
    #[serde(skip)]
    pub api_key_env: Option<String>,
    #[serde(serialize_with = "some_name")]
    pub auth_header: Option<HeaderName>,
    #[serde(skip_serializing_if = "HeaderMap::is_empty", serialize_with = "without_values")]
    pub headers: HeaderMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxyServer>,
    pub ca_file: Option<PathBuf>,
    #[serde(skip)]
    pub extra_roots: Roots,
    #[serde(skip)]
    pub network: Arc<Network>,
    pub prefill: Option<Prefill>,
    pub resume: Option<ResumeBy>,
    /// Each is `ROUTE` or `ROUTE/MODEL`.
    pub fallback: Vec<String>,
    /// The models that any route's `fallback` names on this one.
    #[serde(skip)]
    pub stand_ins: BTreeSet<String>,
    /// Patterns for the models that `/v1` sends here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub serves: Vec<String>,
    pub models: BTreeMap<String, String>,
    #[serde(skip)]
    pub timeouts: Timeouts,
    #[serde(skip)]
    pub cache: Cache,
    /// The user's `retry.patterns`, in lower case.
    #[serde(skip)]
    pub retry_patterns: Vec<String>,
}

impl RouteSettings {
    /// The `NAME` of `[mcp.NAME]`; `None` for a model route.
    pub fn mcp_name(&self) -> Option<&str> {
        self.name.strip_prefix(MCP_PREFIX)
    }

    pub fn holds_credentials(&self) -> bool {
        self.key.is_some()
            || self.has_secret_url
            || self.headers.values().any(HeaderValue::is_sensitive)
            || self.is_relayed
    }

    /// Each fallback's route, and the model that is to stand in there for whichever was asked for.
    pub fn fallbacks(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.fallback.iter().map(|entry| match entry.split_once('/') {
            Some((route, model)) => (route, Some(model)),
            None => (&**entry, None),
        })
    }

    /// The URL without the parts that may hold a key.
    pub fn public_url(&self) -> String {
        public(&self.url)
    }

    /// The segments of the URL's path that may be secrets.
    pub fn list_secret_segments(&self) -> impl Iterator<Item = &str> {
        classify_segments(&self.url).filter(|(_, is_secret)| *is_secret).map(|(segment, _)| segment)
    }

    /// The URL without its login and query, for comparison only: its path may contain a secret.
    pub fn format_base_url(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }
}

fn public(url: &Url) -> String {
    let segments = classify_segments(url).map(|(segment, is_secret)| if is_secret { "***" } else { segment });
    let path = segments.collect::<Vec<_>>().join("/");
    format!("{}://{}{path}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}

fn variables<S: Serializer>(keys: &[(String, Key)], serializer: S) -> Result<S::Ok, S::Error> {
    match keys {
        [] | [_] => keys.first().map(|(variable, _)| variable).serialize(serializer),
        _ => serializer.collect_seq(keys.iter().map(|(variable, _)| variable)),
    }
}

fn some_name<S: Serializer>(name: &Option<HeaderName>, serializer: S) -> Result<S::Ok, S::Error> {
    name.as_ref().map(HeaderName::as_str).serialize(serializer)
}

fn without_values<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(headers.keys().map(|name| (name.as_str(), "(not shown)")))
}

fn without_secrets<S: Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&public(url))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub connect: Span,
    pub first_token: Option<Span>,
    pub idle: Option<Span>,
    pub response: Option<Span>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { connect: Span::secs(5), first_token: None, idle: None, response: None }
    }
}

impl Timeouts {
    pub fn validate(&self) -> Result<(), ConfigError> {
        let spans = [
            ("timeouts.connect", Some(self.connect)),
            ("timeouts.first_token", self.first_token),
            ("timeouts.idle", self.idle),
            ("timeouts.response", self.response),
        ];
        spans.iter().try_for_each(|(key, span)| {
            ensure(span.is_none_or(|span| !span.0.is_zero()), key, "must be above zero")
        })
    }

    /// Long, because models think in silence. A local model gets none: its link cannot die, and it may be very slow.
    pub fn fill_for_remote(&mut self) {
        for (timeout, minutes) in
            [(&mut self.first_token, 10), (&mut self.idle, 10), (&mut self.response, 30)]
        {
            timeout.get_or_insert(Span(Duration::from_secs(60 * minutes)));
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub key: bool,
    pub breakpoints: bool,
    pub life: Span,
}

impl Default for Cache {
    fn default() -> Self {
        Self { key: true, breakpoints: true, life: Span::secs(300) }
    }
}
