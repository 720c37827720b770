//! A response that runs in the background is fetched again, and generated once.

use crate::support::*;

fn answer() -> Answer {
    Answer::from("One two three").id("resp_1").reasoning("Think first").tool("read", json!({"a": "b c"}))
}

#[test]
fn a_stream_cut_anywhere_arrives_as_if_uncut() {
    let events = Responses.events(answer());
    let cases = [
        ("", Responses.ask_stream("hi").field("background", true)),
        ("routes.main.resume = 'background'", Responses.ask_stream("hi")),
    ];
    for (settings, request) in cases {
        let (provider, proxy) = pair(&format!("breaker.failures = 1000\n{settings}"));
        for at in 1..events.len() {
            let stored = events.clone();
            provider.rescript(move |request| match request.target.split_once("starting_after=") {
                _ if request.method == "POST" => Step::sse(&stored[..at]).then_reset(),
                Some((_, last)) => Step::sse(&stored[last.parse::<usize>().unwrap() + 1..]),
                None => Step::sse(&stored),
            });
            let seen = Responses.read(&proxy.send(request.clone().header("authorization", "Bearer sk-a")));
            let passed = seen.events.iter().filter(|event| event["type"] != "keepalive");
            assert_eq!(Vec::from_iter(passed.map(|event| Responses.event(event))), events, "cut at {at}");
            let [post, get] = &provider.received()[..] else { panic!("{:?}", provider.received()) };
            assert_eq!(post.json()["background"], true);
            assert!(
                get.method == "GET" && get.target.starts_with("/v1/responses/resp_1?stream=true"),
                "{get:?}"
            );
            assert_eq!(get.header("authorization"), Some("Bearer sk-a"));
        }
        let output = [("route", "main"), ("kind", "output")];
        proxy.expect_metric("steadfast_tokens_total", &output, 7 * (events.len() - 1));
    }
}

#[test]
fn events_that_are_sent_twice_reach_the_client_once() {
    let provider =
        Provider::play([Step::sse(Responses.split(answer(), " two").0), Responses.stream(answer())]);
    let seen =
        Responses.read(&Proxy::to(&provider, "").send(Responses.ask_stream("hi").field("background", true)));
    assert_eq!(seen.whole_text(), "One two three");
}

#[test]
fn a_clients_own_background_response_is_never_generated_twice() {
    let provider =
        Provider::play([Step::sse(Responses.split(answer(), "Think").0), Step::error(404, "gone")]);
    let seen =
        Responses.read(&Proxy::to(&provider, "").send(Responses.ask_stream("hi").field("background", true)));
    assert_eq!((seen.failed_text(), provider.count()), ("", 2));
}

#[test]
fn what_the_proxy_put_in_the_background_is_cancelled_when_the_client_leaves() {
    let stalled = Step::sse(Responses.split(answer(), "Think").0).then_stall();
    let provider = Provider::play([stalled, Step::json(200, json!({"status": "cancelled"}))]);
    let proxy = Proxy::to(&provider, "routes.main.resume = 'background'");
    proxy.open(Responses.ask_stream("hi")).read_until("Think");
    provider.wait_for(2);
    assert_eq!((&*provider.last().method, &*provider.last().target), ("POST", "/v1/responses/resp_1/cancel"));
}

#[test]
fn a_response_that_may_not_be_stored_is_left_alone() {
    let provider = Provider::play([Responses.stream("ok")]);
    let request = Responses.ask_stream("hi").field("store", false);
    Proxy::to(&provider, "routes.main.resume = 'background'").send(request.clone()).expect(200);
    assert_eq!(provider.last().body, request.body);
}

#[test]
fn the_number_on_a_keepalive_is_no_cursor() {
    let (early, late) = Responses.split("w0 w1 w2 w3 w4", "w1");
    let keepalive = Responses.event(&json!({"type": "keepalive", "sequence_number": early.len() + 1}));
    let provider = Provider::play([Step::sse(&early).then(keepalive).then_reset(), Step::sse(late)]);
    let proxy = Proxy::to(&provider, "routes.main.resume = 'background'");
    assert_eq!(Responses.read(&proxy.send(Responses.ask_stream("hi"))).whole_text(), "w0 w1 w2 w3 w4");
    assert!(provider.last().target.ends_with(&format!("starting_after={}", early.len() - 1)));
    assert_eq!(provider.received()[0].json()["store"], true);
}

#[test]
fn a_fetched_stream_that_skips_events_is_not_joined() {
    let (early, late) = Responses.split("w0 w1 w2 w3 w4", "w1");
    let provider = Provider::play([Step::sse(early).then_reset(), Step::sse(&late[1..])]);
    let request = Responses.ask_stream("hi").field("background", true);
    assert_eq!(Responses.read(&Proxy::to(&provider, "").send(request)).failed_text(), "w0 w1");
}

#[test]
fn a_keepalive_may_take_a_number_of_the_stream() {
    let (early, late) = Responses.split("w0 w1 w2 w3", "w1");
    let keepalive = Responses.event(&json!({"type": "keepalive", "sequence_number": early.len()}));
    let provider = Provider::play([Step::sse(early).then(keepalive).then_reset(), Step::sse(&late[1..])]);
    let request = Responses.ask_stream("hi").field("background", true);
    assert_eq!(Responses.read(&Proxy::to(&provider, "").send(request)).whole_text(), "w0 w1 w3");
}
