//! What a base URL's shape says, which `run` and `doctor` both go by.

use url::Url;

/// Whether the URL is of the kind that providers give for Anthropic's SDKs.
pub fn is_anthropic_style(url: &Url) -> bool {
    url.path().trim_end_matches('/').ends_with("/anthropic")
}

/// What must stand between a route's name and a path such as `/chat/completions`.
pub fn missing_version(url: &Url) -> &'static str {
    if url.path() == "/" || is_anthropic_style(url) { "/v1" } else { "" }
}

pub fn is_same_base(url: &Url, text: &str) -> bool {
    Url::parse(text)
        .is_ok_and(|other| other.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/'))
}
