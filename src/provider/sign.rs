//! What an error's codes and words say of it: by the table of providers, then by rules for any server.

use super::Provider;
use super::request_error::is_quoted_by_validator;
use crate::dialect::ProviderError;

/// Both kinds are in lower case.
pub enum Sign {
    /// The error's code or type is one of these.
    Codes(&'static [&'static str]),
    /// Its message holds one of these.
    Words(&'static [&'static str]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// The key has no credit left, or has reached a cap that is hours from clearing.
    Spent,
    Limited,
    ConcurrencyLimited,
    Busy,
    /// This route or model cannot serve the request, though another might.
    Unfit,
    /// The conversation holds reasoning that was encrypted or signed for another account.
    Sealed,
    /// The caller's own, with the status that it stands for.
    Mistake(u16),
}

/// A longer message probably quotes the request, whose words must not be taken for the provider's.
const LONGEST_OWN_MESSAGE: usize = 1000;

const NO_CREDIT: [&str; 12] = [
    "insufficient balance",
    "insufficient account balance",
    "insufficient credit",
    "insufficient funds",
    "insufficient_user_quota",
    "balance is too low",
    "balance is insufficient",
    "out of credits",
    "used all available credits",
    "spending limit",
    "余额不足",
    "额度不足",
];

const LONG_PERIODS: [&str; 9] = [
    "per day",
    "per-day",
    "per_day",
    "daily",
    "weekly",
    "monthly",
    "per month",
    "usage limit reached",
    "limit will reset at",
];

const SHORT_PERIODS: [&str; 5] = ["per min", "per-min", "per_min", "per sec", "concurren"];

const CONCURRENCY_PHRASES: [&str; 6] =
    ["concurren", "parallel request", "simultaneous", "in flight", "in-flight", "并发"];

/// Some providers send a limit with status 400 or 403. A validation error could name a field such as
/// `rate_limit`, so only complete phrases count.
const LIMIT_PHRASES: [&str; 19] = [
    "concurrent request limit",
    "concurrency limit",
    "concurrency exceeded",
    "concurrent requests limit",
    "concurrent requests exceeded",
    "concurrent requests reached",
    "number of concurrent requests",
    "too many concurrent",
    "too many parallel requests",
    "too many simultaneous",
    "too many requests",
    "rate limit exceeded",
    "rate limit reached",
    "rate_limit_exceeded",
    "rate_limit_error",
    "rate limited",
    "throttlingexception",
    "high-frequency",
    "过于频繁",
];

/// Parts of codes, for an error that has no status of its own. The first match counts.
const CODE_PARTS: [(&[&str], Meaning); 6] = [
    (&["rate_limit", "ratelimit", "too_many_requests", "throttl", "resource_exhausted"], Meaning::Limited),
    (&["overloaded", "unavailable"], Meaning::Busy),
    (&["authentication", "api_key", "apikey", "unauthenticated", "unauthorized"], Meaning::Mistake(401)),
    (&["permission", "forbidden"], Meaning::Mistake(403)),
    (&["not_found"], Meaning::Mistake(404)),
    (
        &[
            "invalid",
            "badrequest",
            "bad_request",
            "unsupported",
            "mismatch",
            "too_large",
            "too_small",
            "too_long",
            "context_length",
            "exceed_context",
            "content_filter",
            "_policy",
            "image",
        ],
        Meaning::Mistake(400),
    ),
];

/// An error's codes and words, in lower case.
pub struct Signs<'a> {
    error: &'a ProviderError<'a>,
    codes: [String; 3],
    words: String,
}

impl<'a> Signs<'a> {
    pub fn of(error: &'a ProviderError) -> Self {
        let detail = error.details.get("error_code").text().unwrap_or_default();
        let is_own = error.message.len() <= LONGEST_OWN_MESSAGE;
        Self {
            codes: [&error.code, &error.kind, &detail].map(|code| code.to_ascii_lowercase()),
            words: if is_own { error.words() } else { String::new() },
            error,
        }
    }

    /// What holds whatever the status. `names_wait` says that the provider has told when to come back.
    pub fn meaning(&self, provider: Provider, status: u16, names_wait: bool) -> Option<Meaning> {
        let is_limit = status == 429 || matches!(status, 400 | 403) && self.names_limit();
        let is_cap = || is_limit && !names_wait && self.says(&LONG_PERIODS) && !self.says(&SHORT_PERIODS);
        self.listed(provider)
            .or_else(|| (self.says(&NO_CREDIT) && !(status == 402 && names_wait)).then_some(Meaning::Spent))
            .or_else(|| (self.has_daily_violation() || is_cap()).then_some(Meaning::Spent))
            .or_else(|| ((is_limit || status == 413) && self.never_fits()).then_some(Meaning::Unfit))
            .or_else(|| is_limit.then_some(Meaning::Limited))
    }

    /// A validator may quote such a phrase from the request, and a batch may have "too many requests" in it.
    fn names_limit(&self) -> bool {
        self.says(&LIMIT_PHRASES)
            && !self.says(&["batch"])
            && !is_quoted_by_validator(self.error, &LIMIT_PHRASES)
    }

    pub fn is_about_concurrency(&self, provider: Provider) -> bool {
        self.listed(provider) == Some(Meaning::ConcurrencyLimited) || self.says(&CONCURRENCY_PHRASES)
    }

    /// Words are more exact than the codes that providers borrow from each other, so they come first.
    pub fn listed(&self, provider: Provider) -> Option<Meaning> {
        let everyones = Provider::ALL.into_iter().flat_map(|it| it.facts().errors);
        let found = provider.facts().own_errors.iter().chain(everyones).filter(|(sign, _)| match sign {
            Sign::Codes(codes) => self.codes.iter().any(|code| codes.contains(&code.as_str())),
            Sign::Words(phrases) => self.says(phrases),
        });
        found.min_by_key(|(sign, _)| matches!(sign, Sign::Codes(_))).map(|(_, meaning)| *meaning)
    }

    /// A guess from the look of its codes.
    pub fn by_code_parts(&self) -> Option<Meaning> {
        self.codes.iter().find_map(|code| {
            let found = CODE_PARTS.iter().find(|(parts, _)| parts.iter().any(|part| code.contains(part)));
            found.map(|(_, meaning)| *meaning)
        })
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    /// Gemini's daily cap comes with a short `retryDelay` that is not to be believed.
    fn has_daily_violation(&self) -> bool {
        let violations = self.error.details.items().flat_map(|entry| entry.get("violations").items());
        let mut ids = violations.filter_map(|violation| violation.get("quotaId").text());
        ids.any(|id| id.contains("PerDay") || id.contains("Daily"))
    }

    /// As in "Limit 30000, Requested 41000": no wait makes room for it.
    fn never_fits(&self) -> bool {
        let number_after = |label: &str| {
            self.words.split(label).skip(1).find_map(|rest| {
                let number = rest.trim_start_matches([' ', ':', '=']).split([' ', '.']).next()?;
                number.replace(',', "").parse::<u64>().ok()
            })
        };
        match (number_after("limit"), number_after("requested")) {
            (Some(limit), Some(requested)) => requested > limit,
            _ => self.says(&["request too large for"]),
        }
    }
}
