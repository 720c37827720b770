//! One verdict for each error that a provider sends: by the user's patterns, its codes and words, then its status.

use super::Provider;
use super::request_error::is_request_error;
use super::sign::{Meaning, Signs};
use crate::core::{Blame, Cause, Failure};
use crate::dialect::{Complaint, ProviderError};

/// What a gateway says when its own upstream failed.
const GATEWAY_WORDS: [(&[&str], Cause); 3] = [
    (&["unable to connect", "econnrefused"], Cause::Overloaded),
    (
        &[
            "was there a typo",
            "fetch failed",
            "enotfound",
            "socket hang up",
            "connection reset",
            "network error",
        ],
        Cause::Server,
    ),
    (&["etimedout", "timeout"], Cause::Timeout),
];

/// Local servers answer 500 to requests that they will never take.
const REFUSAL_WORDS: [&str; 6] =
    ["not supported", "unsupported", "cannot use", " requires ", "failed to parse", "invalid_request"];

/// Google, xAI and some gateways refuse a key with status 400.
const INVALID_KEY_PHRASES: [&str; 5] =
    ["api key not valid", "api key expired", "invalid api key", "incorrect api key", "invalid_api_key"];

/// What an error is judged by, besides itself.
pub struct VerdictRules<'a> {
    pub provider: Provider,
    /// The key is the route's own, so its refusal is not the caller's mistake.
    pub holds_key: bool,
    /// The user's `retry.patterns`, in lower case.
    pub patterns: &'a [String],
    /// The failure of the request's previous attempt.
    pub earlier: Option<&'a Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub cause: Cause,
    pub blame: Blame,
    /// One of the user's patterns asks for a retry.
    pub is_users: bool,
    pub is_concurrency_limit: bool,
    /// The error is of a kind that a provider sends before it acts on a request.
    pub precedes_execution: bool,
}

impl VerdictRules<'_> {
    /// Whether `text` contains one of the user's `retry.patterns`.
    pub fn matches_pattern(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.patterns.iter().any(|pattern| text.contains(pattern))
    }
}

/// `names_wait` says that the provider has told when to come back.
pub fn verdict(status: u16, error: &ProviderError, names_wait: bool, rules: &VerdictRules) -> Verdict {
    let signs = Signs::of(error);
    let meaning = signs.meaning(rules.provider, status, names_wait);
    let (cause, blame) = match (meaning, status) {
        (Some(Meaning::Spent), _) => (Cause::Quota, Blame::Key),
        // A proper status says more than a code that another server may use for something else.
        (_, 401) => (Cause::Rejected, Blame::Key),
        (Some(Meaning::Limited | Meaning::ConcurrencyLimited), _) => (Cause::RateLimit, Blame::Key),
        (Some(Meaning::Unfit), ..=500) => (Cause::Rejected, Blame::Route),
        (Some(Meaning::Sealed), ..=500) => (Cause::Rejected, Blame::SealedReasoning),
        (Some(Meaning::Mistake(400)), 400) => (Cause::Rejected, Blame::Request),
        _ => by_status(status, error, &signs, names_wait, rules),
    };
    let precedes_execution = match (cause, blame) {
        // These may pass on the error that a hosted tool met half way.
        _ if status == 424 => false,
        (Cause::RateLimit, _) | (Cause::Rejected, Blame::Key) => status != 400,
        (Cause::Quota, _) | (Cause::Rejected, Blame::SealedReasoning) => true,
        _ => meaning == Some(Meaning::Unfit),
    };
    let is_callers_key = cause == Cause::Rejected && blame == Blame::Key && !rules.holds_key;
    let blame = if is_callers_key { Blame::Request } else { blame };
    let is_users = rules.matches_pattern(&error.words());
    let (cause, blame) =
        if is_users && cause.class().is_none() { (Cause::Server, Blame::Route) } else { (cause, blame) };
    let is_concurrency_limit = cause == Cause::RateLimit && signs.is_about_concurrency(rules.provider);
    Verdict { cause, blame, is_users, is_concurrency_limit, precedes_execution }
}

fn by_status(
    status: u16,
    error: &ProviderError,
    signs: &Signs,
    names_wait: bool,
    rules: &VerdictRules,
) -> (Cause, Blame) {
    let is_repeat = || {
        let earlier = rules.earlier.filter(|earlier| earlier.status == status);
        earlier.is_some_and(|earlier| Complaint::of(earlier).message == error.message)
    };
    match status {
        402 if names_wait => (Cause::RateLimit, Blame::Key),
        402 => (Cause::Quota, Blame::Key),
        429 => (Cause::RateLimit, Blame::Key),
        400 if signs.says(&INVALID_KEY_PHRASES) => (Cause::Rejected, Blame::Key),
        403 if signs.says(&["api key", "api_key"]) => (Cause::Rejected, Blame::Key),
        403 if signs.says(&["suspended"]) && rules.holds_key => (Cause::Rejected, Blame::Key),
        408 | 504 | 524 => (Cause::Timeout, Blame::Route),
        498 | 502 | 503 | 521..=523 | 529 => (Cause::Overloaded, Blame::Route),
        500 if error.is_context_overflow() => (Cause::Rejected, Blame::Request),
        // Words alone are weak evidence, so it has to be said twice.
        500 if signs.says(&REFUSAL_WORDS) && is_repeat() => (Cause::Rejected, Blame::Route),
        424 | 440..=450 | 452..=499 | 501 | 505 => {
            match GATEWAY_WORDS.iter().find(|(phrases, _)| signs.says(phrases)) {
                Some((_, cause)) => (*cause, Blame::Route),
                None => (Cause::Rejected, Blame::Route),
            }
        }
        500.. => (Cause::Server, Blame::Route),
        _ if is_request_error(status, error) => (Cause::Rejected, Blame::Request),
        _ => (Cause::Rejected, Blame::Route),
    }
}

/// The status that an error under status 200 stands for, if it says anything of itself.
pub fn implied_status(error: &ProviderError, provider: Provider) -> Option<u16> {
    let signs = Signs::of(error);
    let stated = [&error.code, &error.kind]
        .into_iter()
        .find_map(|code| code.parse().ok().filter(|status| (400..600).contains(status)));
    stated.or_else(|| {
        Some(match signs.listed(provider).or_else(|| signs.by_code_parts())? {
            Meaning::Spent | Meaning::Limited | Meaning::ConcurrencyLimited => 429,
            Meaning::Busy => 503,
            Meaning::Unfit | Meaning::Sealed => 400,
            Meaning::Mistake(status) => status,
        })
    })
}
