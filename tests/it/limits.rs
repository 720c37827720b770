//! Rate and concurrency limits cost time, not attempts. `src/app/simulation/limits.rs` has them at real lengths.

use crate::support::*;

/// As Kimi Code sends it.
fn build_concurrency_error() -> Step {
    let message = "You've reached your concurrent request limit. \
        Please wait for your ongoing requests to finish and try again.";
    Step::json(403, json!({"type": "error", "error": {"type": "permission_error", "message": message}}))
}

#[test]
fn a_limit_is_retried_more_often_than_max_attempts() {
    let (provider, proxy) = pair("retry.max_attempts = 2");
    let refusals = [
        Step::json(429, json!({"error": {"code": "1302", "message": "Rate limit reached for requests"}})),
        build_concurrency_error(),
        Step::error(400, "Detected high-frequency non-compliant requests from you."),
    ];
    for (case, refusal) in refusals.into_iter().enumerate() {
        provider.replay([vec![refusal; 4], vec![Chat.answer("ok")]].concat());
        assert_eq!(proxy.send(Chat.ask("hi").field("model", format!("m{case}"))).expect(200).attempts(), 5);
    }
}

#[test]
fn a_limit_that_outlasts_the_deadline_reaches_the_client_unchanged() {
    let (provider, proxy) = pair("retry.deadline = '200ms'");
    provider.replay([build_concurrency_error()]);
    assert!(proxy.send(Chat.ask("hi")).expect(403).text().contains("concurrent request limit"));
}

#[test]
fn a_limit_under_status_400_does_not_prove_that_nothing_ran() {
    let (provider, proxy) = pair("");
    provider.replay([Step::error(400, "the MCP server said: too many requests")]);
    proxy
        .send(Messages.ask("hi").field("mcp_servers", json!([{"type": "url", "name": "tickets"}])))
        .expect(400);
    assert_eq!(provider.count(), 1);
}

#[test]
fn a_refused_request_leaves_when_the_body_of_another_ends() {
    let ((early, late), gate) = (Chat.split("early late", "early"), Gate::default());
    let first = Step::sse(early).then_wait(&gate).then_each(late);
    let provider = Provider::play([first, build_concurrency_error(), Chat.stream("second")]);
    let proxy = Proxy::to(&provider, "backoff = { initial = '2m', max = '2m' }");
    let mut running = proxy.open(Chat.ask_stream("one"));
    running.read_until("early");
    let refused = proxy.open(Chat.ask_stream("two"));
    proxy.expect_log("queued until a request in flight ends");
    std::thread::sleep(ms(100));
    assert_eq!(provider.count(), 2);
    gate.open();
    assert_eq!(Chat.read(&running.finish()).whole_text(), "early late");
    assert_eq!(Chat.read(&refused.finish()).whole_text(), "second");
}

#[test]
fn a_request_joins_the_queue_once_its_fallback_has_failed() {
    let ((early, late), gate) = (Chat.split("early late", "early"), Gate::default());
    let first = Step::sse(early).then_wait(&gate).then_each(late);
    let provider = Provider::play([first, build_concurrency_error(), Chat.stream("second")]);
    let backup = Provider::play([Step::error(429, "slow down").header("retry-after", 200)]);
    let fallback = format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url());
    let proxy =
        Launch::to(&provider.url(), &fallback).config("backoff = { initial = '2m', max = '2m' }").start();
    let mut running = proxy.open(Chat.ask_stream("one"));
    running.read_until("early");
    let refused = proxy.open(Chat.ask_stream("two"));
    wait_until("the fallback is tried", || backup.count() == 1);
    std::thread::sleep(ms(100));
    gate.open();
    assert_eq!(Chat.read(&running.finish()).whole_text(), "early late");
    assert_eq!(Chat.read(&refused.finish()).whole_text(), "second");
}
