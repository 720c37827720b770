//! An SDK that times out and retries gets the generation it has already paid for.

use crate::support::*;

fn try_number(request: &Request, number: usize) -> Request {
    let timed =
        request.clone().header("x-stainless-retry-count", number).header("x-stainless-read-timeout", "0.2");
    if request.headers.get("authorization").is_some() {
        timed
    } else {
        timed.header("authorization", "Bearer sk-a")
    }
}

/// Sends the first try, and leaves as an SDK does when its read timeout passes.
fn time_out(provider: &Provider, proxy: &Proxy, request: &Request) {
    let before = provider.count();
    let exchange = proxy.open(try_number(request, 0));
    provider.wait_for(before + 1);
    std::thread::sleep(ms(250));
    drop(exchange);
    proxy.expect_metric("steadfast_in_flight_requests", MAIN, 0);
}

fn paid_for() -> [(Request, Step, String); 2] {
    [
        (Chat.ask("hi"), Chat.answer("paid for"), Chat.whole("paid for").to_string()),
        (Messages.ask_stream("hi"), Messages.stream("paid for"), Messages.events("paid for").concat()),
    ]
}

const REJOINS: &[(&str, &str)] = &[("route", "main"), ("how", "rejoin")];

#[test]
fn a_declared_retry_gets_the_generation_that_finished_meanwhile() {
    for (request, step, expected) in paid_for() {
        let gate = Gate::default();
        let provider = Provider::play([step.behind(&gate), Step::error(400, "paid twice")]);
        let proxy = Proxy::to(&provider, "");
        time_out(&provider, &proxy, &request);
        gate.open();
        wait_until("the answer is sent", || provider.bytes_sent() == expected.len());
        let retry = proxy.send(try_number(&request, 1));
        assert_eq!((retry.expect(200).text(), provider.count()), (expected, 1));
        proxy.expect_metric("steadfast_stream_recoveries_total", REJOINS, 1);
    }
}

#[test]
fn a_declared_retry_races_a_silent_generation_and_takes_whichever_answers() {
    for (request, step, expected) in paid_for() {
        let provider = Provider::play([Step::stall(), step.clone()]);
        let proxy = Proxy::to(&provider, "");
        time_out(&provider, &proxy, &request);
        let retry = proxy.send(try_number(&request, 1));
        assert_eq!((retry.expect(200).text(), provider.count()), (expected.clone(), 2));
        wait_until("the loser is cancelled", || provider.hangups() == 1);

        let gate = Gate::default();
        provider.replay([step.behind(&gate), Step::stall()]);
        time_out(&provider, &proxy, &request);
        let retry = proxy.open(try_number(&request, 1));
        provider.wait_for(2);
        gate.open();
        assert_eq!(retry.finish().expect(200).text(), expected);
    }
}

#[test]
fn only_the_same_route_key_and_bytes_may_join() {
    let provider = Provider::play([Step::stall(), Chat.answer("own")]);
    let proxy = Proxy::to(&provider, &format!("routes.other.url = '{}'", provider.url()));
    let request = Chat.ask("hi");
    time_out(&provider, &proxy, &request);
    let strangers = [
        try_number(&request, 0),
        try_number(&request.clone().header("authorization", "Bearer sk-b"), 1),
        try_number(&request.clone().header("x-api-key", "sk-b"), 1),
        try_number(&request.clone().route("other"), 1),
        try_number(&Request { target: format!("{}?key=sk-b", request.target), ..request.clone() }, 1),
        try_number(&Chat.ask("ho"), 1),
    ];
    for stranger in strangers {
        assert_eq!(proxy.send(stranger).json(), Chat.whole("own"));
    }
    wait_until("the grace ends and the generation is cancelled", || provider.hangups() == 1);
}

#[test]
fn two_live_identical_requests_are_two_samples() {
    let provider = Provider::play([Step::stall(), Chat.answer("own")]);
    let proxy = Proxy::to(&provider, "");
    let _first = proxy.open(try_number(&Chat.ask("hi"), 0));
    provider.wait_for(1);
    assert_eq!(proxy.send(try_number(&Chat.ask("hi"), 1)).json(), Chat.whole("own"));
}

#[test]
fn a_client_that_has_had_bytes_is_not_waited_for() {
    let provider =
        Provider::play([Step::sse(Chat.split("early late", "early").0).then_stall(), Chat.stream("own")]);
    let proxy = Proxy::to(&provider, "");
    let request = Chat.ask_stream("hi");
    proxy.open(try_number(&request, 0)).read_until("early");
    proxy.expect_outcomes("cancelled", 1);
    assert_eq!(Chat.read(&proxy.send(try_number(&request, 1))).whole_text(), "own");
}
