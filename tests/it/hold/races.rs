//! A stalled stream is raced, and keep-alives never cost a client its own retry.

use crate::support::*;

const HEDGE: &str = "stream.hedge_after = '150ms'\nbreaker.failures = 1000";

fn thinking(dialect: Dialect) -> (Step, Vec<String>) {
    let (early, late) = dialect.split(Answer::from("old answer").id("old").reasoning("early late"), "early");
    (Step::sse([early.concat()]), late)
}

fn fresh(dialect: Dialect) -> Step {
    Step::sse([dialect.events(Answer::from("new answer").id("new").reasoning("again")).concat()])
}

#[test]
fn a_stall_is_raced_and_the_first_to_speak_wins() {
    let (provider, proxy) = pair(HEDGE);
    for (round, dialect) in DIALECTS.into_iter().enumerate() {
        let (early, late) = thinking(dialect);
        provider.replay([early.clone().then_repeat(": busy\n\n", ms(20)), fresh(dialect)]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).whole_text(), "new answer");
        wait_until("the loser is cancelled", || provider.hangups() > round);

        for racer in [Step::stall(), Step::error(400, "no")] {
            let gate = Gate::default();
            provider.replay([early.clone().then_wait(&gate).then(late.concat()), racer]);
            let exchange = proxy.open(dialect.ask_stream("hi"));
            provider.wait_for(2);
            gate.open();
            let seen = dialect.read(&exchange.finish());
            assert_eq!((seen.whole_text(), &*seen.reasoning), ("old answer", "early late"));
        }
    }
}

#[test]
fn a_stall_in_prose_is_raced_only_where_it_can_be_continued() {
    let (early, late) = Chat.split("early late", "early");
    let provider = Provider::play([Step::sse([early.concat()]).then_stall(), Chat.stream(" end")]);
    let proxy = Proxy::to(&provider, &format!("{HEDGE}\nroutes.main.prefill = 'partial'"));
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).whole_text(), "early end");

    let provider =
        Provider::play([Step::sse([early.concat()]).then_pause(ms(600)).then(late.concat()), Step::stall()]);
    let seen = Chat.read(&Proxy::to(&provider, HEDGE).send(Chat.ask_stream("hi")));
    assert_eq!(seen.whole_text(), "early late");
}

#[test]
fn races_are_paid_attempts() {
    let (gate, (early, late)) = (Gate::default(), thinking(Chat));
    let provider = Provider::play([early.then_wait(&gate).then(late.concat()), Step::stall()]);
    let proxy = Proxy::to(&provider, "stream.hedge_after = '50ms'\nretry.max_billed_attempts = 3");
    let exchange = proxy.open(Chat.ask_stream("hi"));
    provider.wait_for(3);
    std::thread::sleep(ms(300));
    gate.open();
    assert_eq!((Chat.read(&exchange.finish()).whole_text(), provider.count()), ("old answer", 3));
}

#[test]
fn a_held_call_is_raced_by_the_time_that_its_client_would_give_up() {
    let call = |id| Answer::from("").id(id).reasoning("Think").tool("read", json!({"path": id}));
    let provider =
        Provider::play([Step::sse(Chat.split(call("old"), "path").0).then_stall(), Chat.stream(call("new"))]);
    let proxy = Proxy::to(&provider, "stream.hedge_after = 'off'");
    let reply = proxy.send(Chat.ask_stream("hi").header("x-stainless-read-timeout", "0.5"));
    assert_eq!(Chat.read(&reply).arguments, r#"{"path":"new"}"#);
}

#[test]
fn a_providers_comments_are_no_life_to_codex() {
    let provider =
        Provider::play([Step::sse([""]).then_repeat(": busy\n\n", ms(20)), Responses.stream("fresh")]);
    let reply =
        Proxy::to(&provider, "").send(Responses.ask_stream("hi").header("x-stainless-read-timeout", "0.5"));
    assert_eq!(Responses.read(&reply).whole_text(), "fresh");
}

#[test]
fn a_silent_attempt_gets_no_keep_alives_if_they_would_cost_its_client_a_retry() {
    let cases = [
        ("", Responses.ask_stream("hi").field("conversation", "conv_1")),
        ("retry.max_attempts = 1", Chat.ask_stream("hi")),
        ("retry.on = ['network']", Chat.ask_stream("hi")),
        ("", Chat.ask_stream("hi").header("x-stainless-retry-count", 0)),
    ];
    let provider = Provider::play([Step::stall()]);
    let proxies = cases
        .each_ref()
        .map(|(settings, _)| Proxy::to(&provider, &format!("stream.keepalive_after = '20ms'\n{settings}")));
    let exchanges: Vec<_> =
        proxies.iter().zip(cases).map(|(proxy, (_, request))| proxy.open(request)).collect();
    provider.wait_for(4);
    let mut kept_waiting = proxies[0].open(Chat.ask_stream("hi"));
    assert!((0..10).all(|_| kept_waiting.read_more()));
    assert_eq!(Vec::from_iter(exchanges.iter().map(Exchange::is_silent)), [true; 4]);
}
