//! Which failures are worth another attempt, and which requests may be sent again.

use crate::support::*;

const NO_BREAKER: &str = "breaker.failures = 1000";

/// Errors that must reach the client at once, as they came.
fn permanent_errors() -> Vec<(u16, Value)> {
    let per_day = json!({"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.01s"},
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]});
    let mut errors = vec![
        (400, json!({"message": "This model's maximum context length is 8192 tokens"})),
        (400, json!({"message": "Invalid timeout; network error; connection reset"})),
        (400, json!({"type": "overloaded_error", "message": "reasoning_content is missing"})),
        (401, json!({"message": "session timeout: log in again"})),
        (402, json!({"type": "billing_error"})),
        (403, json!({"message": "forbidden"})),
        (404, json!({"message": "no such model"})),
        (413, json!({"type": "request_too_large"})),
        (422, json!({"message": "unknown field timeout"})),
        (429, json!({"type": "insufficient_quota"})),
        (429, json!({"type": "exceeded_current_quota_error"})),
        (429, json!({"type": "rate_limit_reached_error", "message": "reached organization TPD rate limit"})),
        (429, per_day.clone()),
    ];
    let codes = "insufficient_quota credit_balance_exhausted organization_spend_limit_exceeded \
        project_spend_limit_exceeded organization_usage_limit_exceeded 1113 1304 1308 1309 1310 1311 1313";
    errors.extend(codes.split(' ').map(|code| (429, json!({"code": code}))));
    for code in ["enforced_spend_limit_reached", "contract_spend_limit_reached"] {
        errors.push((429, json!({"type": "rate_limit_error", "details": {"error_code": code}})));
    }
    let wrapped = errors.into_iter().map(|(status, error)| (status, json!({"error": error})));
    wrapped.chain([(429, json!([{"error": per_day}]))]).collect()
}

#[test]
fn hopeless_errors_return_at_once_and_unchanged() {
    let (provider, proxy) = pair("");
    for (status, body) in permanent_errors() {
        for request in [Chat.ask("hi"), Chat.ask_stream("hi")] {
            provider.replay([Step::json(status, &body).header("x-request-id", "theirs")]);
            let reply = proxy.send(request).expect(status);
            assert_eq!((reply.text(), provider.count()), (body.to_string(), 1));
            assert_eq!(reply.header("x-request-id"), Some("theirs"));
        }
    }
}

#[test]
fn transient_errors_are_retried() {
    let (provider, proxy) = pair("");
    let per_minute = json!({"code": 429, "message": "You exceeded your current quota", "details": [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerMinute"}]}]});
    let errors = [
        (408, json!({})),
        (429, json!({"code": "rate_limit_exceeded"})),
        (429, json!({"type": "engine_overloaded_error"})),
        (429, json!({"type": "rate_limit_reached_error", "message": "reached max RPM: 3"})),
        (429, json!({"code": "1302"})),
        (429, per_minute),
        (498, json!({"code": "capacity_exceeded"})),
        (500, json!({"type": "api_error"})),
        (502, json!(null)),
        (503, json!("busy")),
        (529, json!({"type": "overloaded_error"})),
    ];
    let steps =
        errors.map(|(status, error)| Step::json(status, json!({"error": error}))).into_iter().chain([
            Step::error(402, "credits are held by requests in flight").header("retry-after", "0"),
            Step::body(504, "text/html", "<html>Gateway Time-out</html>"),
            Step::status(503).then("{\"err").then_reset(),
            Step::reset(),
            Step::close(),
        ]);
    for (case, step) in steps.enumerate() {
        provider.replay([step, Chat.answer("ok")]);
        // A model for each case, so that one case's 429 does not pace the next.
        let reply = proxy.send(Chat.ask("hi").field("model", format!("m{case}")));
        assert_eq!((reply.status, reply.attempts(), provider.count()), (200, 2, 2), "case {case}");
    }
}

#[test]
fn garbage_under_status_200_is_retried() {
    let (provider, proxy) = pair("");
    for dialect in DIALECTS {
        let whole = dialect.whole("ok").to_string();
        let half = &whole[..whole.len() / 2];
        let steps = [
            Step::json(200, ""),
            Step::json(200, "\n\n\n"),
            Step::body(200, "text/html", "<html>Please wait</html>"),
            Step::json(200, half),
            Step::json(200, &whole[..whole.len() - 1]),
            Step::status(200).header("content-length", whole.len()).then(half).then_close(),
            Step::status(200).header("content-type", "application/json").then(half).then_reset(),
            Step::json(200, json!({"error": {"code": 502, "message": "upstream failed"}})),
            Step::json(200, json!({"type": "error", "error": {"type": "overloaded_error"}})),
        ];
        for (case, step) in steps.into_iter().enumerate() {
            provider.replay([step, Step::json(200, &whole)]);
            assert_eq!(proxy.send(dialect.ask("hi")).expect(200).text(), whole, "{dialect:?}, case {case}");
        }
    }
}

#[test]
fn garbage_that_never_ends_is_not_passed_as_an_answer() {
    let (provider, proxy) = pair("retry.max_attempts = 2");
    provider.replay([Step::json(200, r#"{"choices":[{"message":{"content":"hal"#)]);
    Chat.error_message(&proxy.send(Chat.ask("hi")).expect(502));
}

#[test]
fn odd_but_finished_answers_are_answers() {
    let (provider, proxy) = pair("");
    for dialect in DIALECTS {
        let alarming =
            "error: fetch failed, ECONNREFUSED, connection reset, timeout {\"error\":{\"code\":500}}";
        let padded = format!("\n\n{}", dialect.whole("ok"));
        let cases = [
            (dialect.ask("hi"), dialect.answer("")),
            (dialect.ask("hi"), dialect.answer(alarming)),
            (dialect.ask("hi"), Step::json(200, padded)),
            (dialect.ask_stream("hi"), dialect.stream("")),
            (dialect.ask_stream("hi"), dialect.stream(alarming)),
            (dialect.ask_stream("hi"), dialect.answer("the server ignores the stream flag")),
            (dialect.ask("hi"), dialect.stream("the server always streams")),
        ];
        for (case, (request, step)) in cases.into_iter().enumerate() {
            provider.replay([step]);
            proxy.send(request).expect(200);
            assert_eq!(provider.count(), 1, "{dialect:?}, case {case}");
        }
    }
}

#[test]
fn other_endpoints_are_not_judged_by_their_bodies() {
    let (provider, proxy) = pair("");
    for body in ["", "<html>", r#"{"error":{"code":500,"message":"a failed batch line: timeout"}}"#] {
        provider.replay([Step::json(200, body)]);
        assert_eq!(proxy.get("/main/v1/files/f1/content").expect(200).text(), body);
        assert_eq!(provider.count(), 1);
    }
}

#[test]
fn error_patterns_match_in_any_letter_case() {
    let (provider, proxy) = pair("retry.patterns = ['Flux Capacitor']");
    let messages = "Unable to connect|Was there a typo in the url?|FETCH FAILED|econnrefused|connect ETIMEDOUT|\
        getaddrinfo ENOTFOUND|Socket hang up|Connection Reset by peer|Network Error|upstream Timeout|flux capacitor";
    for message in messages.split('|') {
        provider.replay([Step::error(200, message), Chat.answer("ok")]);
        assert_eq!(proxy.send(Chat.ask("hi")).expect(200).attempts(), 2, "{message}");
    }
    let spent = json!({"error": {"code": "insufficient_quota", "message": "flux capacitor"}});
    let steps = [
        Step::error(400, "flux capacitor"),
        Step::error(401, "flux capacitor").header("x-should-retry", "false"),
        Step::json(400, json!({"detail": "DEGRADED function: Flux Capacitor"})),
        Step::json(429, spent),
    ];
    for (case, step) in steps.into_iter().enumerate() {
        provider.replay([step, Chat.answer("ok")]);
        assert_eq!(
            proxy.send(Chat.ask("hi")).expect(200).attempts(),
            2,
            "the user's pattern wins, case {case}"
        );
    }
}

#[test]
fn a_callers_error_under_status_200_is_not_retried() {
    let (provider, proxy) = pair("");
    let error = json!({"error": {"code": 400, "type": "invalid_request_error", "message": "bad timeout"}});
    provider.replay([Step::json(200, &error)]);
    assert_eq!((proxy.send(Chat.ask("hi")).json(), provider.count()), (error.clone(), 1));
    provider.replay([Step::sse([Chat.event(&error)])]);
    assert!(proxy.send(Chat.ask_stream("hi")).text().contains("bad timeout"));
    assert_eq!(provider.count(), 1);
}

fn requests_with_side_effects() -> Vec<Request> {
    let mcp = json!([{"type": "mcp", "server_label": "tickets"}]);
    let reference = json!({"type": "container_reference", "container_id": "cntr_1"});
    vec![
        Request::post("/main/v1/files", "{}"),
        Request::post("/main/v1/batches", "{}"),
        Request::post("/main/v1/messages/batches", "{}"),
        Request::post("/main/v1/something/new", "{}"),
        Request::post("/main/v1/threads/t1/messages", "{}"),
        Responses.ask("hi").field("background", true),
        Responses.ask("hi").field("conversation", "conv_1"),
        Responses.ask_stream("hi").field("conversation", json!({"id": "conv_1"})),
        Responses.ask_stream("hi").field("tools", mcp),
        Responses.ask("hi").field("tools", json!([{"type": "code_interpreter", "container": "cntr_1"}])),
        Responses.ask("hi").field("tools", json!([{"type": "shell", "environment": reference}])),
        Messages.ask("hi").field("container", "container_1"),
        Messages.ask_stream("hi").field("container", json!({"id": "container_1", "skills": []})),
        // Not JSON, but Python writes and reads it.
        Responses.ask("").body(r#"{"input":"hi","tools":[{"maximum":Infinity},{"type":"mcp"}]}"#),
        Messages.ask("hi").field("mcp_servers", json!([{"type": "url", "name": "tickets"}])),
    ]
}

#[test]
fn a_request_that_may_have_had_side_effects_is_not_sent_again() {
    let (provider, proxy) = pair(NO_BREAKER);
    for request in requests_with_side_effects() {
        for (step, status) in [(Step::reset(), 502), (Step::error(500, "oops"), 500)] {
            provider.replay([step]);
            proxy.send(request.clone()).expect(status);
            assert_eq!(provider.count(), 1, "{} {}", request.target, String::from_utf8_lossy(&request.body));
        }
    }
}

#[test]
fn a_request_that_did_not_run_is_always_sent_again() {
    let port = DeadPort::new();
    let proxy = Launch::to(&port.url(), &format!("{NO_BREAKER}\nretry.max_attempts = 1000")).start();
    let upload = proxy.open(Request::post("/main/v1/files", "{}"));
    proxy.expect_log("retrying in");
    let provider = port.revive(|request| Step::json(if request.index == 0 { 429 } else { 200 }, "{}"));
    upload.finish().expect(200);
    assert_eq!(provider.count(), 2);
}

#[test]
fn reads_and_plain_generations_are_sent_again() {
    let (provider, proxy) = pair("");
    let function = json!([{"type": "function", "name": "mcp", "parameters": {"type": "mcp"}}]);
    let requests = [
        Request::get("/main/v1/models"),
        Request::post("/main/v1/embeddings", json!({"model": "m", "input": "hi"})),
        Request::post("/main/v1/completions", json!({"model": "m", "prompt": "hi"})),
        Request::post("/main/v1/messages/count_tokens", "{}"),
        Responses.ask("hi").field("background", false).field("conversation", Value::Null),
        Responses.ask("hi").field("previous_response_id", "resp_1").field("tools", function),
        Messages.ask("hi").field("mcp_servers", json!([])),
        Responses
            .ask("hi")
            .field("tools", json!([{"type": "code_interpreter", "container": {"type": "auto"}}])),
        Messages.ask("hi").field("container", json!({"skills": [{"skill_id": "pdf"}]})),
    ];
    for request in requests {
        provider.replay([Step::reset(), Step::json(200, r#"{"id":"1","status":"completed"}"#)]);
        assert_eq!(proxy.send(request.clone()).status, 200, "{}", request.target);
    }
}

#[test]
fn only_the_chosen_kinds_are_retried() {
    let (provider, proxy) = pair("retry.on = ['network']");
    provider.replay([Step::reset(), Step::error(500, "oops"), Chat.answer("ok")]);
    assert_eq!(proxy.send(Chat.ask("hi")).expect(500).attempts(), 2);
}

#[test]
fn other_generating_endpoints_are_retried() {
    let (provider, proxy) = pair(NO_BREAKER);
    let paths = "/v1/responses/compact /v1/images/generations /v1/audio/speech /api/chat /model/a.b-v1:0/converse \
        /model/a/invoke-with-response-stream /v1/projects/p/publishers/anthropic/models/m:streamRawPredict";
    for path in paths.split_whitespace() {
        provider.replay([Step::error(503, "busy"), Step::json(200, "{}")]);
        assert_eq!(
            proxy.send(Request::post(&format!("/main{path}"), "{}")).expect(200).attempts(),
            2,
            "{path}"
        );
    }
}

#[test]
fn a_client_is_forbidden_only_a_retry_that_is_known_to_be_unsafe() {
    let (provider, proxy) = pair(NO_BREAKER);
    let spent = Step::json(429, json!({"error": {"code": "insufficient_quota"}}));
    for (request, step, header) in [
        (Request::post("/main/v1/something/new", "{}"), Step::error(503, "busy"), None),
        (Request::post("/main/agent/invoke", "{}"), Step::reset(), None),
        (Chat.ask("hi"), spent, None),
        (Request::post("/main/v1/batches", "{}"), Step::reset(), Some("false")),
        (Messages.ask("hi").field("container", "container_1"), Step::reset(), Some("false")),
    ] {
        provider.replay([step]);
        let reply = proxy.send(request.clone());
        assert_eq!((reply.header("x-should-retry"), provider.count()), (header, 1), "{}", request.target);
    }
}

#[test]
fn a_server_error_that_sounds_like_a_refusal_is_believed_the_second_time() {
    let (provider, proxy) = pair(NO_BREAKER);
    provider.replay([Step::error(500, "tools param requires --jinja flag")]);
    assert_eq!(proxy.send(Chat.ask("hi")).expect(500).attempts(), 2);
}

#[test]
fn a_failed_response_that_blames_the_request_keeps_its_code() {
    let (provider, proxy) = pair("");
    for code in ["bio_policy", "misalignment_policy_violation", "data_residency_mismatch", "image_too_large"]
    {
        let response = json!({"id": "r", "status": "failed", "error": {"code": code, "message": "no"}});
        let failed = Responses.event(&json!({"type": "response.failed", "response": response}));
        for step in [Step::sse([&failed]), Step::sse(Responses.split("Hello there", "Hello").0).then(&failed)]
        {
            provider.replay([step]);
            let text = proxy.send(Responses.ask_stream("hi")).text();
            assert!(text.contains(code) && !text.contains("server_error"), "{text}");
            assert_eq!(provider.count(), 1, "{code}");
        }
    }
}

#[test]
fn an_error_under_status_200_in_a_vendors_own_shape_is_judged_by_its_code() {
    let (provider, proxy) = pair("");
    let limited = json!({"base_resp": {"status_code": 1002, "status_msg": "rate limit"}});
    let spent =
        json!({"id": "1", "choices": null, "base_resp": {"status_code": 1008, "status_msg": "no money"}});
    let forms = |error: &Value| {
        [
            (Chat.ask("hi"), Step::json(200, error), Chat.answer("ok")),
            (Chat.ask_stream("hi"), Step::json(200, error), Chat.stream("ok")),
            (Chat.ask_stream("hi"), Step::sse([Chat.event(error)]), Chat.stream("ok")),
        ]
    };
    for (request, error, answer) in forms(&limited) {
        provider.replay([error, answer]);
        assert_eq!(proxy.send(request).expect(200).attempts(), 2);
    }
    for (request, error, answer) in forms(&spent) {
        provider.replay([error, answer]);
        let reply = proxy.send(request);
        assert!(reply.text().contains("no money") && provider.count() == 1, "{reply:?}");
    }
}
