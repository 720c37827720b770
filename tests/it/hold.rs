//! Holding output back, and keeping the client waiting meanwhile.

mod auto;
mod markers;
mod races;

use crate::support::*;

fn cut_after_content(dialect: Dialect) -> Step {
    Step::sse(dialect.split(Answer::from("early late").id("lost"), "early").0).then_reset()
}

#[test]
fn tools_streams_text_live_and_releases_each_call_when_whole() {
    let (provider, proxy) = pair("stream.hold = 'tools'");
    let answer =
        Answer::from("Looking").tool("read", json!({"one": "a b"})).tool("write", json!({"two": "c d"}));
    for dialect in [Chat, Responses, Messages] {
        let (early, late) = dialect.split(answer.clone(), "two");
        let gate = Gate::default();
        provider.replay([Step::sse(early).then_wait(&gate).then_each(late)]);
        let mut exchange = proxy.open(dialect.ask_stream("hi"));
        // Chat calls may interleave, so none is known to be whole before the finish.
        let so_far = exchange.read_until(if dialect == Chat { "Looking" } else { "one" }).text();
        assert!(so_far.contains("Looking") && !so_far.contains("write"), "{so_far}");
        gate.open();
        assert_eq!(exchange.finish().text(), dialect.events(answer.clone()).concat());
    }
}

#[test]
fn a_cut_tool_call_with_nothing_before_it_is_retried_when_held() {
    let (provider, proxy) = pair("stream.hold = 'tools'");
    for dialect in [Chat, Responses, Messages] {
        let call = |id| Answer::from("").id(id).tool("read", json!({"path": id}));
        provider.replay([Step::sse(dialect.split(call("lost"), "path").0), dialect.stream(call("kept"))]);
        assert_eq!(proxy.send(dialect.ask_stream("hi")).text(), dialect.events(call("kept")).concat());
    }
}

#[test]
fn all_turns_a_cut_into_a_plain_retry() {
    let (provider, proxy) = pair("stream.hold = 'all'");
    for dialect in DIALECTS {
        provider.replay([cut_after_content(dialect), dialect.stream("kept")]);
        let reply = proxy.send(dialect.ask_stream("hi"));
        assert_eq!((reply.text(), reply.attempts()), (dialect.events("kept").concat(), 2));
    }
    proxy.expect_metric("steadfast_stream_recoveries_total", &[("route", "main"), ("how", "restart")], 4);
}

#[test]
fn past_the_cap_a_held_stream_goes_live() {
    let (provider, proxy) = pair("stream = { hold = 'all', max_held = '4KiB' }");
    let (words, gate) = ("word ".repeat(200), Gate::default());
    let (early, _) = Chat.split(&*format!("{words}marker lost"), "marker");
    provider.replay([Step::sse(early).then_wait(&gate).then_reset(), Chat.stream("joined")]);
    let mut exchange = proxy.open(Chat.ask_stream("hi"));
    exchange.read_until("marker");
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).failed_text(), format!("{words}marker"));
}

#[test]
fn a_held_stream_with_side_effects_is_not_run_twice() {
    let (provider, proxy) = pair("stream.hold = 'all'");
    provider.replay([cut_after_content(Responses), Responses.stream("again")]);
    let reply = proxy.send(Responses.ask_stream("hi").field("conversation", "conv_1"));
    assert!(Responses.read(&reply).error.is_some() && provider.count() == 1, "{reply:?}");
}

#[test]
fn an_unknown_hold_header_is_refused_by_name() {
    let (_provider, proxy) = pair("");
    let reply = proxy.send(Chat.ask_stream("hi").header("x-steadfast-hold", "everything")).expect(400);
    assert!(Chat.error_message(&reply).contains("x-steadfast-hold"));
}

/// Reads until two keep-alives have come, and checks that this dialect's clients count and accept them.
fn expect_keep_alives(dialect: Dialect, exchange: &mut Exchange) {
    assert!(exchange.read_more() && exchange.read_more());
    let so_far = exchange.head();
    assert!(so_far.status == 200 && so_far.header("content-type").unwrap().starts_with("text/event-stream"));
    let text = so_far.text();
    match dialect {
        Responses => assert!(text.contains("data:"), "Codex does not count comments: {text}"),
        Gemini => assert!(!text.lines().any(|line| line.starts_with(':')), "Gemini's SDK fails on comments"),
        Messages => assert!(text.contains("event: ping"), "{text}"),
        Chat => {}
    }
}

#[test]
fn a_long_wait_gets_keep_alives_and_then_one_answer() {
    let (provider, proxy) = pair("stream = { hold = 'all', keepalive_after = '50ms' }");
    for dialect in DIALECTS {
        let gate = Gate::default();
        let held = Step::sse(dialect.split(Answer::from("early late").id("lost"), "early").0);
        provider.replay([
            held.then_wait(&gate).then_reset(),
            Step::error(503, "busy"),
            dialect.stream("kept"),
        ]);
        let mut exchange = proxy.open(dialect.ask_stream("hi"));
        expect_keep_alives(dialect, &mut exchange);
        gate.open();
        let reply = exchange.finish();
        assert!(reply.text().ends_with(&dialect.events("kept").concat()), "{reply:?}");
        assert!(!reply.text().contains("early"));
    }
}

#[test]
fn a_failure_after_keep_alives_is_an_error_event_in_the_providers_words() {
    let (provider, proxy) = pair("stream.keepalive_after = '50ms'");
    for dialect in DIALECTS {
        let gate = Gate::default();
        provider.replay([Step::error(400, "prompt is too long").behind(&gate)]);
        let mut exchange = proxy.open(dialect.ask_stream("hi"));
        expect_keep_alives(dialect, &mut exchange);
        gate.open();
        let seen = dialect.read(&exchange.finish());
        assert_eq!(seen.failed_text(), "");
        assert!(seen.error.unwrap().to_string().contains("prompt is too long"));
    }
    proxy.expect_outcomes("failed", 4);
}

#[test]
fn a_held_tool_call_gets_keep_alives_too() {
    let (provider, proxy) = pair("stream = { hold = 'tools', keepalive_after = '50ms' }");
    let answer = Answer::from("Writing").tool("write", json!({"early": "and late"}));
    provider.replay([Step::sse(Messages.split(answer, "early").0).then_stall()]);
    let mut exchange = proxy.open(Messages.ask_stream("hi"));
    let pings = |reply: &Reply| reply.text().matches("event: ping").count();
    let before = pings(exchange.read_until("content_block_stop"));
    while pings(exchange.head()) < before + 2 {
        assert!(exchange.read_more());
    }
}

#[test]
fn a_real_status_is_kept_for_whole_answers_and_short_waits() {
    let late_error = Step::error(400, "no").after(ms(300));
    for (config, request) in
        [("stream.keepalive_after = '20ms'", Chat.ask("hi")), ("", Chat.ask_stream("hi"))]
    {
        let provider = Provider::play([late_error.clone()]);
        Proxy::to(&provider, config).send(request).expect(400);
    }
}

#[test]
fn an_outage_that_never_ends_is_a_real_status_or_an_error_event() {
    let (provider, proxy) = pair("retry.deadline = '2s'\nstream.keepalive_after = '20ms'");
    provider.replay([Chat.answer("warm"), Step::error(503, "gone for good")]);
    proxy.send(Chat.ask("hi")).expect(200);
    let waiting = DIALECTS.map(|it| (it, proxy.open(it.ask("hi")), proxy.open(it.ask_stream("hi"))));
    for (dialect, whole, mut stream) in waiting {
        expect_keep_alives(dialect, &mut stream);
        let seen = dialect.read(&stream.finish());
        assert_eq!(seen.failed_text(), "");
        assert!(seen.error.unwrap().to_string().contains("gone for good"), "{dialect:?}");
        assert!(whole.finish().expect(503).text().contains("gone for good"), "{dialect:?}");
    }
}
