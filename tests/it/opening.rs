//! Until content arrives, any failure of a stream is an ordinary retry.

use crate::support::*;

fn failed_finish(reason: &str) -> String {
    Chat.event(&json!({"id": "lost", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

#[test]
fn the_client_sees_only_the_good_attempt() {
    let (provider, proxy) = pair("");
    let mut failures = 0;
    for dialect in DIALECTS {
        let opened = || Step::sse(dialect.opening("lost")).header("x-request-id", "lost");
        let mut faults = vec![
            opened().then(dialect.overloaded_event()),
            opened().then(dialect.overloaded_event()).then_stall(),
            opened().then_reset(),
            opened().then_close(),
            opened(),
            opened().then(": keep-alive\n\n").then("data: {\"half"),
            Step::sse([""]),
            Step::body(200, "text/html", "<html>Please wait</html>"),
            Step::json(200, json!({"error": {"code": 503, "message": "busy"}})),
        ];
        match dialect {
            Chat => {
                let reasons = ["error", "insufficient_system_resource", "network_error", "aborted"];
                faults.extend(
                    reasons.map(|reason| opened().then(failed_finish(reason)).then("data: [DONE]\n\n")),
                );
                faults.push(opened().then("data: [DONE]\n\n"));
            }
            Responses => {
                faults.push(opened().then(dialect.event(&json!({"type": "error", "code": "server_error"}))))
            }
            Gemini => faults.push(opened().then(r#"{"error":{"code":503,"status":"UNAVAILABLE"}}"#)),
            Messages => {}
        }
        for (case, fault) in faults.into_iter().enumerate() {
            provider.replay([fault, dialect.stream("Hello there")]);
            let reply = proxy.send(dialect.ask_stream("hi")).expect(200);
            assert_eq!(reply.text(), dialect.events("Hello there").concat(), "{dialect:?}, case {case}");
            assert_eq!((reply.attempts(), reply.header("x-request-id")), (2, None));
            failures += 1;
        }
    }
    proxy.expect_metric("steadfast_upstream_errors_total", MAIN, failures);
    proxy.expect_outcomes("recovered", failures);
    proxy.expect_metric("steadfast_stream_cuts_total", MAIN, 0);
}

#[test]
fn heartbeats_are_not_progress() {
    let (provider, proxy) = pair("timeouts.first_token = '400ms'");
    let heartbeats = [
        (Chat, ": OPENROUTER PROCESSING\n\n".to_owned()),
        (Chat, Chat.event(&json!({"choices": [{"index": 0, "delta": {"content": "", "tool_calls": []}}]}))),
        (Messages, Messages.event(&json!({"type": "ping"}))),
        (Responses, Responses.event(&json!({"type": "response.in_progress", "response": {"error": null}}))),
        (Gemini, Gemini.event(&json!({"candidates": [{"content": {"parts": [{"text": ""}]}}]}))),
    ];
    for (dialect, heartbeat) in heartbeats {
        provider.replay([
            Step::sse(dialect.opening("lost")).then_repeat(heartbeat, ms(20)),
            dialect.stream("ok"),
        ]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).whole_text(), "ok");
    }
}

#[test]
fn reasoning_and_tool_calls_count_as_content() {
    let (provider, proxy) = pair("");
    for dialect in DIALECTS {
        for answer in
            [Answer::from("").reasoning("marker"), Answer::from("").tool("ls", json!({"a": "marker"}))]
        {
            provider.replay([Step::sse(dialect.split(answer, "marker").0).then_stall()]);
            proxy.open(dialect.ask_stream("hi").header("x-steadfast-hold", "opening")).read_until("marker");
        }
    }
}

#[test]
fn a_stream_that_never_gets_going_ends_in_a_real_failure() {
    let (provider, proxy) = pair("retry.max_attempts = 2\nbreaker.failures = 1000");
    for dialect in DIALECTS {
        provider.replay([Step::sse(dialect.opening("lost")).then(dialect.overloaded_event())]);
        let reply = proxy.send(dialect.ask_stream("hi"));
        assert!(dialect.read(&reply).error.is_some() && reply.text().contains("Overloaded"), "{reply:?}");
        assert_eq!(provider.count(), 2);
    }
}

#[test]
fn a_stream_that_ends_by_design_without_content_is_an_answer() {
    let (provider, proxy) = pair("");
    let incomplete =
        json!({"type": "response.incomplete", "response": {"status": "incomplete", "error": null}});
    let cases = [
        (Gemini, Gemini.event(&json!({"promptFeedback": {"blockReason": "SAFETY"}}))),
        (Chat, failed_finish("content_filter") + "data: [DONE]\n\n"),
        (Responses, Responses.event(&incomplete)),
    ];
    for (dialect, stream) in cases {
        provider.replay([Step::sse([&stream])]);
        assert_eq!((proxy.send(dialect.ask_stream("hi")).expect(200).text(), provider.count()), (stream, 1));
    }
}

#[test]
fn a_steady_stream_outlasts_every_timeout() {
    let events = Chat.events(&*"word ".repeat(120));
    let slow = events.iter().fold(Step::sse([""]), |step, event| step.then(event).then_pause(ms(50)));
    let provider = Provider::play([slow]);
    let config = "retry.deadline = '100ms'\ntimeouts = { first_token = '2s', idle = '2s', response = '2s' }";
    let proxy = Proxy::to(&provider, config);
    assert_eq!(
        (proxy.send(Chat.ask_stream("hi")).expect(200).text(), provider.count()),
        (events.concat(), 1)
    );
}

#[test]
fn a_stream_under_the_wrong_content_type_still_flows() {
    let (provider, proxy) = pair("");
    for content_type in ["application/json", "text/html", "text/plain"] {
        for dialect in DIALECTS {
            let ((early, late), gate) = (dialect.split("early late", "early"), Gate::default());
            let head = Step::status(200).header("content-type", content_type);
            provider.replay([head.then_each(early).then_wait(&gate).then_each(late)]);
            let mut exchange = proxy.open(dialect.ask_stream("hi"));
            exchange.read_until("early");
            gate.open();
            assert_eq!(exchange.finish().text(), dialect.events("early late").concat());
        }
    }
}
