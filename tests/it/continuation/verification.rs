//! A continuation that is empty, omits a tool call, changes whitespace or starts over is never joined.

use super::{cut, last_message, prefill, rest};
use crate::support::*;

const PREFILL: &str = "routes.main.prefill = 'assistant'\nbreaker.failures = 1000";
const PREFILL_DIALECTS: [Dialect; 3] = [Chat, Messages, Responses];

fn with_tools(dialect: Dialect) -> Request {
    dialect.ask_stream("hi").field("tools", json!([{"type": "function", "name": "read"}]))
}

/// Sends a request whose stream is reset inside the last tool call of `answer`, after its text has been delivered.
fn interrupt_last_call(pair: &(Provider, Proxy), dialect: Dialect, answer: Answer, recovery: Step) -> Seen {
    let ((text, calls), gate) = (dialect.split(answer, " now."), Gate::default());
    let calls = calls.iter().take_while(|event| !event.contains("end-of-arguments"));
    pair.0.replay([Step::sse(text).then_wait(&gate).then_each(calls).then_reset(), recovery]);
    let mut exchange = pair.1.open(with_tools(dialect).by_new_caller());
    exchange.read_until(" now.");
    gate.open();
    dialect.read(&exchange.finish())
}

#[test]
fn an_empty_continuation_does_not_complete_the_response() {
    let (provider, proxy) = pair(PREFILL);
    for dialect in PREFILL_DIALECTS {
        // An invisible character is a doubtful join, so two overlapping prefills follow it.
        for (text, request_count) in [("", 2), (" \n", 2), ("\u{3000}\u{200b}", 4)] {
            provider.replay([cut(dialect, "Now run rm -rf /var/ tmp", "/var/"), rest(dialect, text)]);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("hi")));
            assert_eq!(
                (seen.failed_text(), provider.count()),
                ("Now run rm -rf /var/", request_count),
                "{dialect:?}"
            );
        }
    }
}

#[test]
fn an_empty_restart_does_not_complete_the_response() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for dialect in DIALECTS {
        let reasoning = || cut(dialect, Answer::from("lost").reasoning("Think on"), "Think");
        provider.replay([reasoning(), rest(dialect, ""), rest(dialect, "The answer")]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).whole_text(), "The answer");
        provider.replay([reasoning(), rest(dialect, "")]);
        assert_eq!(
            (dialect.read(&proxy.send(dialect.ask_stream("hi"))).failed_text(), provider.count()),
            ("", 3)
        );
    }
}

#[test]
fn a_continuation_must_make_each_tool_call_that_had_begun() {
    let pair = pair(PREFILL);
    let arguments = json!({"path": "a end-of-arguments"});
    let first = Answer::from("Reading both now.").tool("list", json!({})).tool("read", &arguments);
    let call = |name| Answer::from("").id("gen-2").tool(name, json!({}));
    for dialect in PREFILL_DIALECTS {
        for wrong in [Answer::from(" Done."), call("list"), call("list").tool("delete", json!({}))] {
            let seen = interrupt_last_call(&pair, dialect, first.clone(), dialect.stream(wrong));
            assert_eq!((seen.failed_text(), &*seen.arguments), ("Reading both now.", ""), "{dialect:?}");
        }
        let right = dialect.stream(call("list").tool("read", &arguments));
        let seen = interrupt_last_call(&pair, dialect, first.clone(), right);
        assert_eq!((seen.whole_text(), &seen.arguments), ("Reading both now.", &format!("{{}}{arguments}")));
    }
}

#[test]
fn a_hedge_that_lacks_the_call_loses_to_a_server_that_buffers_it() {
    let (provider, proxy) = pair(&format!("{PREFILL}\nstream.hedge_after = '400ms'"));
    for dialect in PREFILL_DIALECTS {
        for hedge in ["", " Done."] {
            let answer = Answer::from("Writing it now.").tool("write", json!({"a": 1}));
            let ((text, call), gate) = (dialect.split(answer, " now."), Gate::default());
            provider.replay([Step::sse(text).then_wait(&gate).then_each(call), rest(dialect, hedge)]);
            let errors = || proxy.metric("steadfast_upstream_errors_total", &[("reason", "garbage")]);
            let error_count = errors();
            let mut exchange = proxy.open(with_tools(dialect));
            exchange.read_until(" now.");
            wait_until("the hedge is rejected", || errors() > error_count);
            gate.open();
            let seen = dialect.read(&exchange.finish());
            assert_eq!(
                (seen.whole_text(), &*seen.arguments),
                ("Writing it now.", r#"{"a":1}"#),
                "{dialect:?}"
            );
        }
    }
}

#[test]
fn a_tool_call_does_not_complete_unfinished_text() {
    let (provider, proxy) = pair(PREFILL);
    for dialect in PREFILL_DIALECTS {
        let call = dialect.stream(Answer::from("").id("gen-2").tool("read", json!({})));
        provider.replay([cut(dialect, "Now run rm -rf /var/ tmp", "/var/"), call]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).failed_text(), "Now run rm -rf /var/");
    }
}

#[test]
fn a_recovery_returns_signed_thinking_whole_though_it_quotes_the_marker() {
    let (provider, proxy) = pair(PREFILL);
    let thinking = "It writes:\n\n[steadfast: cut off here, starting again]\n\nand restarts";
    provider.replay([
        cut(Messages, Answer::from("early late").reasoning(thinking), "early"),
        rest(Messages, " end"),
    ]);
    assert_eq!(Messages.read(&proxy.send(Messages.ask_stream("hi"))).whole_text(), "early end");
    assert_eq!(last_message(&provider)["content"][0]["thinking"], thinking);
}

#[test]
fn an_empty_hedge_loses_to_a_slow_first_token() {
    let (provider, proxy) = pair("stream.hedge_after = '100ms'\nbreaker.failures = 1000");
    let gate = Gate::default();
    let (finish, end) = Chat.split("", "\"stop\"");
    provider.replay([Chat.stream("slow").behind(&gate), Step::sse(finish).then_pause(ms(50)).then_each(end)]);
    let exchange = proxy.open(Chat.ask_stream("hi"));
    provider.wait_for(3);
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).whole_text(), "slow");
}

#[test]
fn changed_whitespace_or_a_paraphrased_start_is_an_error() {
    let (provider, proxy) = pair(PREFILL);
    for dialect in PREFILL_DIALECTS {
        for (delivered, continuation) in [
            ("if ready:\n    start()\n        ", "\n    stop()"),
            ("The capital of Australia is Syd", "Canberra is the capital."),
        ] {
            let mut events = dialect.opening("gen-1");
            events.push(
                dialect
                    .split("first", "first")
                    .0
                    .pop()
                    .unwrap()
                    .replace("\"first\"", &json!(delivered).to_string()),
            );
            provider.replay([Step::sse(events).then_reset(), rest(dialect, continuation)]);
            assert_eq!(
                dialect.read(&proxy.send(dialect.ask_stream("hi"))).failed_text(),
                delivered,
                "{dialect:?}"
            );
        }
    }
}

#[test]
fn a_doubtful_join_is_proved_by_an_overlap() {
    let (provider, proxy) = pair(PREFILL);
    for dialect in [Chat, Messages] {
        provider.replay([
            cut(dialect, "It uses Java lost", "Java"),
            rest(dialect, "Script."),
            rest(dialect, " JavaScript."),
        ]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).whole_text(), "It uses JavaScript.");
        assert_eq!(prefill(&provider), "It uses");
    }
}

#[test]
fn a_prefill_returns_reasoning_in_the_field_that_brought_it() {
    let (provider, proxy) = pair(PREFILL);
    let events = Chat.split(Answer::from("early late").reasoning("Think"), "early").0;
    provider.replay([
        Step::sse([events.concat().replace("reasoning_content", "reasoning")]).then_reset(),
        rest(Chat, " end"),
    ]);
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).whole_text(), "early end");
    assert_eq!(
        last_message(&provider),
        json!({"role": "assistant", "content": "early", "reasoning": "Think"})
    );
}

#[test]
fn a_request_for_the_call_keeps_the_thinking_block() {
    let pair = pair("");
    let answer =
        Answer::from("Reading it now.").reasoning("Think").tool("read", json!({"a": "b end-of-arguments"}));
    interrupt_last_call(&pair, Messages, answer.clone(), Messages.stream(answer)).whole_text();
    let thinking = json!({"type": "thinking", "thinking": "Think", "signature": "signed"});
    assert_eq!(
        pair.0.last().json()["messages"][1]["content"],
        json!([thinking, {"type": "text", "text": "Reading it now."}])
    );
}

#[test]
fn a_recovery_keeps_the_phase_of_the_message() {
    let (provider, proxy) = pair(PREFILL);
    let events = Responses.split("Early. Late", "Early.").0.concat();
    let events = events.replace(r#""role":"assistant""#, r#""role":"assistant","phase":"commentary""#);
    let call = Answer::from("").id("gen-2").tool("read", json!({}));
    for continuation in [rest(Responses, " end"), Responses.stream(call)] {
        provider.replay([Step::sse([&events]).then_reset(), continuation]);
        let seen = Responses.read(&proxy.send(Responses.ask_stream("hi")));
        assert_eq!(provider.last().json()["input"][1]["phase"], "commentary");
        assert_eq!(seen.events.last().unwrap()["response"]["output"][0]["phase"], "commentary");
    }
}

#[test]
fn the_next_turn_of_a_thread_names_the_message_that_was_completed() {
    let (provider, proxy) = pair("");
    let reasoning = cut(Messages, Answer::from("lost").reasoning("Think on"), "Think");
    provider.replay([reasoning, rest(Messages, "The answer")]);
    let first_turn = Messages.ask_stream("hi").field("thread", json!({"type": "create"}));
    assert_eq!(Messages.read(&proxy.send(first_turn)).whole_text(), "The answer");
    let thread = json!({"type": "continue", "previous_message_id": "gen-1"});
    proxy.send(Messages.ask_stream("more").field("thread", thread)).expect(200);
    assert_eq!(provider.last().json()["thread"]["previous_message_id"], "gen-2");
}
