//! Reads a provider's error, in any dialect's shape or a vendor's own.

use std::borrow::Cow;

use crate::wire::json::Json;

/// The error object in a body or event, wherever its dialect keeps it. Parts it lacks are empty.
#[derive(Debug, Default)]
pub struct ProviderError<'a> {
    pub kind: Cow<'a, str>,
    pub code: Cow<'a, str>,
    /// The whole body when that is not JSON. May quote a key or prompt, so it goes only to the caller.
    pub message: Cow<'a, str>,
    pub details: Json<'a>,
    /// The words of an aggregator's own upstream.
    passed_on: Cow<'a, str>,
}

impl<'a> ProviderError<'a> {
    /// Error bodies are small; more than this is not read.
    pub const MAX_LEN: usize = 1 << 20;

    pub fn read(body: &'a [u8]) -> Self {
        let Ok(root) = Json::parse(body) else {
            return Self { message: String::from_utf8_lossy(body), ..Self::default() };
        };
        let root = unwrapped(root);
        let places = [
            root.get("error"),
            root.get("response").get("error"),
            root.get("choices").first().get("error"),
            root.get("base_resp"),
            root.get("errors").first(),
            root.get("detail"),
        ];
        let place = places.into_iter().find(|place| place.is_filled()).unwrap_or(root);
        // Where the error is a bare message, its codes stand beside it.
        let error = if place.is_object() { place } else { root };
        let first = |keys: &[&str]| keys.iter().find_map(|key| word(error.get(key)));
        Self {
            kind: first(&["type", "status"]).unwrap_or_default(),
            code: first(&["code", "status_code", "error_code"]).unwrap_or_default(),
            message: place.text().or_else(|| first(&MESSAGE_KEYS)).unwrap_or_default(),
            details: error.get("details"),
            passed_on: error.get("metadata").get("raw").text().unwrap_or_default(),
        }
    }

    /// Whether a body or event that holds no part of an answer is an error, in a dialect's shape or a vendor's own.
    pub fn is_in(body: &[u8]) -> bool {
        let Ok(root) = Json::parse(body).map(unwrapped) else { return false };
        let [error, errors, base, success, object, code, error_code, status] =
            root.pick(["error", "errors", "base_resp", "success", "object", "code", "error_code", "status"]);
        let is_bad = |code: Json| word(code).is_some_and(|code| !is_success(&code));
        let is_explained = || MESSAGE_KEYS.iter().any(|key| root.get(key).is_string());
        error.is_filled()
            || errors.is_filled()
            || is_bad(base.get("status_code"))
            || success.raw() == b"false"
            || object.is("error")
            || (is_bad(code) || is_bad(error_code) || is_failing_status(status)) && is_explained()
    }

    /// All that it says, in lower case.
    pub fn words(&self) -> String {
        format!("{} {} {} {}", self.kind, self.code, self.message, self.passed_on).to_lowercase()
    }

    pub fn is_context_overflow(&self) -> bool {
        tells_of_overflow(&self.words())
    }
}

const MESSAGE_KEYS: [&str; 4] = ["message", "msg", "status_msg", "error_msg"];

/// A string or a whole number.
fn word(value: Json<'_>) -> Option<Cow<'_, str>> {
    value.text().or_else(|| value.number().map(|number| number.to_string().into()))
}

fn is_success(code: &str) -> bool {
    ["", "0", "200", "ok", "success"].iter().any(|good| code.eq_ignore_ascii_case(good))
}

fn is_failing_status(status: Json) -> bool {
    word(status).is_some_and(|status| status == "error" || status.parse().is_ok_and(|it: u16| it >= 400))
}

pub fn tells_of_overflow(words: &str) -> bool {
    const SIGNS: [&str; 10] = [
        "context_length_exceeded",
        "exceed_context_size",
        "context length",
        "context window",
        "context size",
        "context limit",
        "prompt is too long",
        "exceeded model token limit",
        "input token length too long",
        "exceeds the maximum number of tokens",
    ];
    SIGNS.iter().any(|sign| words.contains(sign))
}

/// Gemini can wrap an error in a one-item array.
pub fn unwrapped(root: Json) -> Json {
    if root.is_array() { root.first() } else { root }
}
