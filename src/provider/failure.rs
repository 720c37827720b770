//! A provider's error, wherever it came, as a `Failure`.

use std::time::SystemTime;

use bytes::Bytes;
use http::StatusCode;

use super::verdict::{VerdictRules, implied_status, verdict};
use super::wait::wait_in_body;
use crate::core::{Cause, Failure, Received};
use crate::dialect::ProviderError;
use crate::wire::{coding, headers};

/// Groq's refusal of a request that it has no room for.
const CAPACITY_EXCEEDED: u16 = 498;
/// Marks a challenge page that Cloudflare sends in place of forwarding the request.
const CHALLENGE_HEADER: &str = "cf-mitigated";

pub fn failure_from_response(response: Received, rules: &VerdictRules) -> Failure {
    let body = coding::decode(&response.headers, &response.body, ProviderError::MAX_LEN).unwrap_or_default();
    let error = ProviderError::read(&body[..body.len().min(ProviderError::MAX_LEN)]);
    let status = response.status;
    let wait = headers::retry_after(&response.headers, SystemTime::now()).max(wait_in_body(&error));
    let verdict = verdict(status.as_u16(), &error, wait.is_some(), rules);
    let failure = Failure::new(verdict.cause, format!("the provider answered {}", status.as_u16()));
    let was_turned_away = status == CAPACITY_EXCEEDED
        || status.is_client_error()
            && (verdict.precedes_execution || response.headers.contains_key(CHALLENGE_HEADER));
    Failure {
        status,
        wait,
        blame: verdict.blame,
        // Words in a server error are no proof that nothing ran.
        may_have_run: !was_turned_away,
        is_concurrency_limit: verdict.is_concurrency_limit,
        is_final: !verdict.is_users
            && headers::text(&response.headers, &headers::SHOULD_RETRY) == Some("false"),
        response: Some(Box::new(response)),
        ..failure
    }
}

/// For an error in a 200's body or stream. If the client is told of it, that is with the status it stands for.
pub fn failure_under_200(body: &[u8], rules: &VerdictRules) -> Failure {
    let error = ProviderError::read(body);
    let (implied, wait) = (implied_status(&error, rules.provider), wait_in_body(&error));
    // One that says nothing of itself is worth a retry, but is no sign of an outage.
    let judged_as = implied.filter(|status| *status != 502).unwrap_or(500);
    let verdict = verdict(judged_as, &error, wait.is_some(), rules);
    let stated =
        implied.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(StatusCode::BAD_GATEWAY);
    // Agents would ask again after a server error.
    let status = match verdict.cause {
        Cause::Quota if stated.is_server_error() => StatusCode::TOO_MANY_REQUESTS,
        Cause::Rejected if stated.is_server_error() => StatusCode::BAD_REQUEST,
        _ => stated,
    };
    let has_words = !error.message.is_empty();
    Failure {
        status,
        wait,
        blame: verdict.blame,
        response: has_words.then(|| Box::new(Received::json(status, Bytes::copy_from_slice(body)))),
        // It was accepted, whatever it says now.
        may_have_run: true,
        is_concurrency_limit: verdict.is_concurrency_limit,
        ..Failure::new(verdict.cause, "the provider reported a failure under status 200")
    }
}
