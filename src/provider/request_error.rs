//! The allow-list of errors that are provably the caller's, and that no other route would therefore serve.

use crate::dialect::ProviderError;

/// A validator names the problem first and quotes the request afterwards, so only this many characters are read.
const MAX_PREFIX_CHARS: usize = 300;

/// Providers send these for a disabled account or a retired model too, so they prove nothing.
const GENERIC_CODES: [&str; 3] = ["invalid_request_error", "invalid_argument", "invalid_request"];

/// A content policy refusal. Sending the request to another provider would evade it.
const POLICY_PHRASES: [&str; 11] = [
    "content_filter",
    "content filter",
    "content management policy",
    "content policy",
    "usage polic",
    "_policy",
    "moderation",
    "flagged",
    "safety",
    "data_inspection",
    "high risk",
];

/// A policy has been applied to the account or its address, not to this request.
const SUSPENSION_PHRASES: [&str; 7] = [
    "account has been",
    "account was",
    "account is",
    "organization has been",
    "organization was",
    "ip address",
    "your ip",
];

/// The error is about the route or this account, even if it is worded as a validation error.
const ROUTE_PHRASES: [&str; 31] = [
    "model",
    "deployment",
    "account",
    "organization",
    "subscription",
    "project",
    "workspace",
    "tenant",
    "billing",
    "payment",
    "quota",
    "credit",
    "credential",
    "authoriz",
    "authenticat",
    "api key",
    "access token",
    "region",
    "country",
    "upstream",
    "provider",
    "backend",
    "gateway",
    "capacity",
    "unavailable",
    "internal",
    "unexpected error",
    "try again",
    "retry",
    "not supported",
    "unsupported",
];

const VALIDATION_PHRASES: [&str; 22] = [
    "invalid",
    "not valid",
    "validation",
    "malformed",
    "parse",
    "deserializ",
    "required",
    "missing",
    "must ",
    "should ",
    "expected",
    "empty",
    "not permitted",
    "unknown field",
    "unknown parameter",
    "unrecognized",
    "too long",
    "too_long",
    "too large",
    "too_large",
    "too small",
    "too_small",
];

/// Whether `error`, which came with the 4xx `status`, says that the request itself is at fault.
pub fn is_request_error(status: u16, error: &ProviderError) -> bool {
    // An HTML page comes from a firewall or a gateway, which has not read the request as the API would.
    if error.message.trim_start().starts_with('<') {
        return false;
    }
    let message: String = error.message.chars().take(MAX_PREFIX_CHARS).collect();
    let text = normalize_text(&format!("{} {} {message}", error.kind, error.code));
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match status {
        400 | 403 | 413 | 422 if error.is_context_overflow() => true,
        _ if contains_any(&SUSPENSION_PHRASES) => false,
        400 | 403 | 413 | 422 if contains_any(&POLICY_PHRASES) => true,
        _ if contains_any(&ROUTE_PHRASES) => false,
        400 => contains_any(&VALIDATION_PHRASES),
        413 | 422 => true,
        _ => false,
    }
}

/// Whether the message of `error` has a validator's words before the first of `phrases`.
pub fn is_quoted_by_validator(error: &ProviderError, phrases: &[&str]) -> bool {
    let text = normalize_text(&error.message);
    let first_index = phrases.iter().filter_map(|phrase| text.find(phrase)).min();
    first_index.is_some_and(|index| VALIDATION_PHRASES.iter().any(|phrase| text[..index].contains(phrase)))
}

/// `text` in lower case, without the generic codes.
fn normalize_text(text: &str) -> String {
    GENERIC_CODES.iter().fold(text.to_lowercase(), |text, code| text.replace(code, ""))
}
