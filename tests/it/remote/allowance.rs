//! The two ends share one allowance, and a call goes only where it was told to.

use super::*;

#[test]
fn the_far_end_retries_the_provider_and_the_near_end_counts_it() {
    let ends = ends("", "");
    ends.provider.replay([Step::error(500, "oops"), Step::reset(), Chat.stream("Hello")]);
    let reply = ends.near.send(Chat.ask_stream("hi"));
    assert_eq!((Chat.read(&reply).whole_text(), reply.attempts()), ("Hello", 3));
    ends.near.expect_outcomes("recovered", 1);
    ends.near.expect_metric("steadfast_upstream_attempts_total", MAIN, 3);
}

#[test]
fn the_smaller_allowance_holds_and_the_two_never_multiply() {
    for (near, far) in [(3, 4), (4, 3)] {
        let limit = |attempts| format!("retry.max_attempts = {attempts}\nbreaker.failures = 1000");
        let ends = ends(&limit(near), &limit(far));
        let cut = Step::sse(Chat.opening("x")).then_reset();
        for (step, says) in [(Step::error(500, "its own words"), "its own words"), (cut, "steadfast")] {
            ends.provider.replay([step]);
            let reply = ends.near.send(Chat.ask_stream("hi"));
            assert!(reply.status >= 500 && reply.text().contains(says), "{reply:?}");
            assert_eq!((ends.provider.count(), reply.attempts()), (3, 3));
            assert_eq!(reply.header("x-should-retry"), Some("false"));
        }
    }
}

#[test]
fn what_the_far_end_has_judged_or_given_up_is_not_asked_again() {
    let continues = "routes.main.prefill = 'partial'\nretry.max_billed_attempts = 2";
    let ends = ends("routes.main.prefill = 'partial'", continues);
    let alone = Proxy::to(&ends.provider, continues);
    let cut = Step::sse(Chat.split("Hello there, and the rest", "and").0).then_close();
    for step in [cut, Chat.stream(""), Step::error(429, "later").header("retry-after", 3600)] {
        let [direct, relayed] = [&alone, &ends.near].map(|proxy| {
            ends.provider.replay([step.clone()]);
            let reply = proxy.send(Chat.ask_stream("hi"));
            (ends.provider.count(), reply.status, reply.header("x-should-retry").is_some(), reply.text())
        });
        assert_eq!(relayed, direct);
    }
}

#[test]
fn the_near_ends_hold_lets_the_far_end_hide_a_providers_cut() {
    let ends = ends("stream.hold = 'all'", "");
    let cut = Step::sse(Chat.split("First words, and the rest", "and").0).then_reset();
    ends.provider.replay([cut, Chat.stream("Second try")]);
    assert_eq!(Chat.read(&ends.near.send(Chat.ask_stream("hi"))).whole_text(), "Second try");
    assert_eq!(ends.provider.count(), 2);
}

#[test]
fn with_no_far_end_a_call_waits_and_never_goes_direct() {
    let direct = Provider::play([Chat.answer("direct")]);
    let ends = ends(&format!("routes.main.url = '{}'", direct.url()), "");
    ends.provider.replay([Chat.answer("relayed")]);
    let target = ends.wire.shut();
    let exchange = ends.near.open(Chat.ask("hi"));
    wait_until("ten attempts are spent", || {
        ends.near.metric("steadfast_upstream_attempts_total", MAIN) > 12.0
    });
    ends.wire.open(target);
    assert!(exchange.finish().expect(200).text().contains("relayed"));

    ends.wire.shut();
    let hasty = format!("routes.main.url = '{}'\nretry.deadline = '50ms'", direct.url());
    let reply = near(&ends.far.via_at(ends.wire.address), &hasty).start().send(Chat.ask("hi"));
    assert!(reply.status >= 502 && reply.text().contains("cannot reach the far end"), "{reply:?}");
    assert_eq!(direct.count(), 0);
}

#[test]
fn a_fallback_serves_when_the_far_end_or_its_provider_does_not() {
    let backup = Provider::play([Chat.answer("backup")]);
    let config =
        format!("routes.main.fallback = ['b']\nroutes.b = {{ url = '{}', via = 'off' }}", backup.url());
    let ends = ends(&config, "");
    ends.provider.replay([Step::error(500, "oops")]);
    let reply = ends.near.send(Chat.ask("hi")).expect(200);
    assert_eq!(reply.header("x-steadfast-route"), Some("b"));
    assert!((1..=5).contains(&ends.provider.count()), "the far end gets half of the ten attempts");
    ends.wire.shut();
    assert!(ends.near.send(Chat.ask("again")).expect(200).text().contains("backup"));
}

#[test]
fn one_file_serves_both_ends_and_edits_once() {
    let provider = Provider::play([Chat.answer("Hello")]);
    let shared = "routes.main.provider = 'kimi'\nroutes.main.models = { a = 'b' }";
    let first = Far::to(&provider, "");
    let far = Far::to(&provider, &format!("{shared}\nvia = '{}'", first.via_at(DeadPort::new().address())));
    near(&far.via, shared).start().send(Chat.ask("hi").field("model", "a")).expect(200);
    let got = provider.last();
    assert_eq!((got.text().matches("prompt_cache_key").count(), &got.json()["model"]), (1, &json!("b")));
}

#[test]
fn the_near_ends_second_key_takes_over_from_a_refused_one() {
    let provider = Provider::play([Step::error(401, "no such key"), Chat.answer("Hello")]);
    let far = Far::to(&provider, "");
    let keyed = near(&far.via, "routes.main.api_key_env = ['A', 'B']").env("A", "sk-a").env("B", "sk-b");
    keyed.start().send(Chat.ask("hi")).expect(200);
    assert_eq!((provider.count(), provider.last().header("authorization")), (2, Some("Bearer sk-b")));
}

#[test]
fn a_providers_cut_is_hidden_as_by_the_proxy_alone_and_its_tokens_are_counted() {
    let ends = ends("", "");
    let alone = Proxy::to(&ends.provider, "");
    for dialect in DIALECTS {
        let answer = |id| Answer::from("Hello").id(id).reasoning("Let me think it over");
        let [direct, relayed] = [&alone, &ends.near].map(|proxy| {
            let gate = Gate::default();
            let cut = Step::sse(dialect.split(answer("first"), "over").0).then_wait(&gate).then_close();
            ends.provider.replay([cut, dialect.stream(answer("second"))]);
            let mut exchange = proxy.open(dialect.ask_stream("hi"));
            exchange.read_until("think");
            gate.open();
            let seen = dialect.read(&exchange.finish());
            (seen.reasoning, seen.text, seen.finished, ends.provider.count())
        });
        assert!(relayed == direct && relayed.2, "{relayed:?} {direct:?}");
    }
    ends.near.expect_outcomes("recovered", 4);
    alone.expect_outcomes("recovered", 4);
    for kind in ["input", "output", "estimated_output", "wasted"] {
        let tokens = [&ends.near, &alone]
            .map(|proxy| proxy.metric("steadfast_tokens_total", &[MAIN[0], ("kind", kind)]));
        assert_eq!(tokens[0], tokens[1], "{kind}");
    }
}
