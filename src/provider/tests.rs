use http::StatusCode;
use serde_json::json;

use super::*;
use crate::core::Blame::{self, Key, Request, Route, SealedReasoning};
use crate::core::Cause::{self, Overloaded, Quota, RateLimit, Rejected, Server};
use crate::core::Received;
use crate::dialect::{Complaint, ProviderError};

const RULES: VerdictRules =
    VerdictRules { provider: Provider::Generic, holds_key: true, patterns: &[], earlier: None };

fn judge(status: u16, body: &str, rules: &VerdictRules) -> (Cause, Blame) {
    let failure = match StatusCode::from_u16(status).unwrap() {
        StatusCode::OK => failure_under_200(body.as_bytes(), rules),
        status => failure_from_response(Received::json(status, body.to_owned().into()), rules),
    };
    (failure.cause, failure.blame)
}

#[test]
fn errors_are_judged_by_codes_and_words_before_status() {
    for (status, code, message, cause, blame) in [
        (429, "insufficient_quota", "You exceeded your current quota", Quota, Key),
        (429, "insufficient_quota", "See https://help.example/error-code#token-limit", RateLimit, Key),
        (429, "1316", "", Quota, Key),
        (429, "1302", "", RateLimit, Key),
        (401, "1002", "Authorization token is invalid", Rejected, Key),
        (429, "", "You exceeded your current quota; usage limit", RateLimit, Key),
        (429, "", "Rate limit exceeded: free-models-per-day", Quota, Key),
        (429, "", "You have reached your weekly limit", Quota, Key),
        (429, "", "Limits are 60 per minute and 1000 per day", RateLimit, Key),
        (
            429,
            "",
            "tokens per day (TPD): Limit 100000, Requested 900. Please try again in 34s.",
            RateLimit,
            Key,
        ),
        (429, "", "Rate limit reached: Limit 30000, Used 29000, Requested 4000.", RateLimit, Key),
        (429, "rate_limit_exceeded", "Request too large: Limit 30000, Requested 41000.", Rejected, Route),
        (
            413,
            "",
            "on tokens per minute (TPM): Limit 6,000, Requested 12,000, please reduce",
            Rejected,
            Route,
        ),
        (400, "", "Your credit balance is too low", Quota, Key),
        (401, "", "Insufficient balance", Quota, Key),
        (500, "", "insufficient balance (1008)", Quota, Key),
        (400, "", &format!("cannot parse: {} insufficient balance", "x".repeat(2000)), Rejected, Request),
        (400, "400", "API key not valid. Please pass a valid API key.", Rejected, Key),
        (403, "403", "Consumer has been suspended.", Rejected, Key),
        (403, "", "Your input was flagged", Rejected, Request),
        (500, "500", "Jinja Exception: roles must alternate", Rejected, Route),
        (500, "exceed_context_size_error", "", Rejected, Request),
        (503, "model_not_found", "no channel is free just now", Overloaded, Route),
        (404, "model_not_found", "", Rejected, Route),
        (400, "invalid_encrypted_content", "", Rejected, SealedReasoning),
        (400, "", "messages.1.content.0: Invalid `signature` in `thinking` block", Rejected, SealedReasoning),
        (400, "", "Connection RESET", Rejected, Route),
        (400, "invalid_request_error", "This organization has been disabled.", Rejected, Route),
        (400, "invalid_request_error", "messages.0.content: Field required", Rejected, Request),
        (400, "", "Invalid model: m", Rejected, Route),
        (400, "", "Invalid API key", Rejected, Key),
        (400, "", "An unexpected error occurred", Rejected, Route),
        (400, "", "Payment method required", Rejected, Route),
        (400, "", "Failed to parse the provider response", Rejected, Route),
        (422, "", "No healthy backend is available", Rejected, Route),
        (403, "", "Your IP address has been flagged", Rejected, Route),
        (400, "", "Your account was closed for violating our usage policies", Rejected, Route),
        (400, "", "Invalid value: 'rate_limit_exceeded'", Rejected, Request),
        (400, "", "Too many requests in one batch: the maximum is 100", Rejected, Route),
        (400, "", "Too many requests: you must wait", RateLimit, Key),
        (400, "", "Maximum concurrent requests exceeded", RateLimit, Key),
        (403, "", "Too many parallel requests", RateLimit, Key),
        (400, "", "This model's maximum context length is 8192 tokens", Rejected, Request),
        (400, "", "rate_limit: Extra inputs are not permitted", Rejected, Request),
        (400, "", "Too many requests, please wait before trying again.", RateLimit, Key),
        (403, "", "Rate limit exceeded: 100 per day", Quota, Key),
        (413, "request_too_large", "", Rejected, Request),
        (413, "", "<html>413 Request Entity Too Large</html>", Rejected, Route),
        (422, "", "timeout is not a field", Rejected, Request),
        (424, "", "upstream: Socket Hang Up", Server, Route),
        (501, "", "not implemented", Rejected, Route),
        (200, "vector_store_timeout", "", Server, Route),
        (200, "image_too_small", "", Rejected, Request),
        (200, "some_new_policy", "", Rejected, Request),
        (200, "server_is_overloaded", "", Overloaded, Route),
    ] {
        let body = json!({"error": {"code": code, "message": message}}).to_string();
        assert_eq!(judge(status, &body, &RULES), (cause, blame), "{status} {body}");
    }
}

#[test]
fn a_providers_own_words_hold_only_on_its_routes() {
    let body = r#"{"error":{"message":"You've reached your usage limit for this period"}}"#;
    assert_eq!(judge(429, body, &VerdictRules { provider: Provider::Kimi, ..RULES }).0, Quota);
    assert_eq!(judge(429, body, &RULES).0, RateLimit);
}

#[test]
fn vendors_own_shapes_are_errors_and_keep_their_words() {
    for (body, cause) in [
        (r#"{"base_resp":{"status_code":1002,"status_msg":"why"}}"#, RateLimit),
        (r#"{"id":"1","choices":null,"base_resp":{"status_code":1008,"status_msg":"why"}}"#, Quota),
        (r#"{"code":401,"msg":"why","success":false}"#, Rejected),
        (r#"{"code":"Throttling.RateQuota","message":"why"}"#, RateLimit),
        (r#"{"error_code":336100,"error_msg":"why"}"#, Server),
        (r#"{"status":"429","msg":"why","body":null}"#, RateLimit),
        (r#"{"object":"error","type":"BadRequestError","message":"why"}"#, Rejected),
        (r#"{"success":false,"errors":[{"code":3040,"message":"why"}]}"#, Server),
        (r#"{"code":"invalid-argument","error":"why"}"#, Rejected),
    ] {
        assert!(ProviderError::is_in(body.as_bytes()), "{body}");
        let failure = failure_under_200(body.as_bytes(), &RULES);
        assert_eq!((failure.cause, &*Complaint::of(&failure).message), (cause, "why"), "{body}");
    }
    for body in [
        r#"{"choices":[],"usage":{},"base_resp":{"status_code":0,"status_msg":""}}"#,
        r#"{"code":0,"message":"Success"}"#,
        r#"{"status":"queued","message":"soon","error":null,"errors":[]}"#,
    ] {
        assert!(!ProviderError::is_in(body.as_bytes()), "{body}");
    }
}
