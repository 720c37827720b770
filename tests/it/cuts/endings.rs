//! Healthy answers in odd forms arrive unchanged, and odd forms hide no cut.

use crate::support::*;

pub const DONE: &str = "data: [DONE]\n\n";

pub fn chunk(delta: Value, finish: Value) -> String {
    Chat.event(&json!({"id": "a", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
}

pub fn word(text: &str) -> String {
    chunk(json!({"content": text}), Value::Null)
}

pub fn usage(output: u64) -> String {
    Chat.event(&json!({"id": "a", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": output}}))
}

fn gemini(part: Value, finish: Option<&str>) -> String {
    Gemini.event(
        &json!({"responseId": "a", "candidates": [{"content": {"parts": [part]}, "finishReason": finish}]}),
    )
}

/// Streams that say that they are finished, and go on.
fn early_finishes() -> [(Dialect, String); 5] {
    let stop = |delta| chunk(delta, json!("stop"));
    let code = gemini(json!({"executableCode": {"code": "1"}}), Some("STOP"));
    [
        (Chat, stop(json!({"role": "assistant"})) + &word("one") + &word(" two")),
        (Chat, stop(json!({"content": "one"})) + &word(" two")),
        (Chat, stop(json!({"reasoning_content": "hm"})) + &word("one") + &word(" two")),
        (Chat, stop(json!({"content": "one"})) + &stop(json!({"content": " two"}))),
        (Gemini, code + &gemini(json!({"text": "one two"}), None)),
    ]
}

#[track_caller]
fn expect_unchanged(provider: &Provider, proxy: &Proxy, dialect: Dialect, stream: &str) {
    for (hold, size) in [("auto", 9), ("auto", 9999), ("opening", 50), ("tools", 50), ("all", 50)] {
        provider.replay([Step::sse(stream.as_bytes().chunks(size))]);
        let reply = proxy.send(dialect.ask_stream("hi").header("x-steadfast-hold", hold)).expect(200);
        assert_eq!((&*reply.text(), provider.count()), (stream, 1), "{hold}");
    }
}

#[test]
fn content_after_a_finish_reopens_the_answer() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for (dialect, early) in early_finishes() {
        for cut in [Step::sse([&early]).then_reset(), Step::sse([&early]).then(dialect.overloaded_event())] {
            provider.replay([cut.clone()]);
            let reply = proxy.send(dialect.ask_stream("hi"));
            assert!(dialect.read(&reply).error.is_some() && !reply.text().contains("[DONE]"), "{reply:?}");
            provider.replay([cut, dialect.stream("whole")]);
            let held = proxy.send(dialect.ask_stream("hi").header("x-steadfast-hold", "all"));
            assert_eq!(dialect.read(&held).whole_text(), "whole");
        }
        let rest = match dialect {
            Chat => word(" three") + DONE,
            _ => gemini(json!({"text": " three"}), Some("STOP")),
        };
        expect_unchanged(&provider, &proxy, dialect, &(early + &rest));
    }
}

#[test]
fn gemini_has_not_finished_while_its_code_runs() {
    let stream = gemini(json!({"executableCode": {"code": "1"}}), Some("STOP"));
    let provider = Provider::play([Step::sse([stream])]);
    assert!(Gemini.read(&Proxy::to(&provider, "").send(Gemini.ask_stream("hi"))).error.is_some());
}

#[test]
fn odd_but_whole_streams_arrive_unchanged_for_one_generation() {
    let (provider, proxy) = pair("");
    let call = Messages.whole(Answer::from("").tool("roll", json!({"sides": 6})));
    let in_one_event = Messages.event(&json!({"type": "message_start", "message": call}))
        + &Messages.event(&json!({"type": "message_stop"}));
    let only_the_end = Responses.event(&json!({"type": "response.completed", "response":
        {"status": "completed", "output": Responses.whole("all of it")["output"]}}));
    let mut cases = vec![
        (Messages, in_one_event),
        (Responses, only_the_end),
        (Chat, word("one") + &word(" two") + &usage(2) + DONE),
    ];
    let answer = Answer::from("one two").reasoning("hm").tool("read", json!({"a": "b c"}));
    for dialect in DIALECTS {
        let stream = dialect.events(answer.clone()).concat();
        cases.push((dialect, stream.replace("\n\n", "\n").replace("\r\n\r\n", "\r\n")));
    }
    for (dialect, stream) in cases {
        expect_unchanged(&provider, &proxy, dialect, &stream);
    }
}

#[test]
fn events_without_blank_lines_flow_live_and_a_cut_among_them_is_told() {
    let gate = Gate::default();
    let lines = [word("one"), word(" two"), word(" three")].map(|event| event.replace("\n\n", "\n"));
    let provider = Provider::play([Step::sse(lines).then_wait(&gate).then_reset()]);
    let proxy = Proxy::to(&provider, "");
    let mut exchange = proxy.open(Chat.ask_stream("hi"));
    exchange.read_until("three");
    gate.open();
    assert!(exchange.finish().text().contains("}\n\ndata: {\"error\""));
}

#[test]
fn usage_is_an_ending_only_after_the_last_content() {
    let (provider, proxy) = pair("");
    for stream in [
        word("one") + &usage(1) + &word(" two") + DONE,
        word("one") + &usage(1),
        word("one") + &usage(0) + DONE,
    ] {
        provider.replay([Step::sse([stream]), Chat.stream("one two three")]);
        let request = Chat.ask_stream("hi").header("x-steadfast-hold", "all").by_new_caller();
        assert_eq!(Chat.read(&proxy.send(request)).whole_text(), "one two three");
    }
}

#[test]
fn the_same_missing_finish_is_paid_for_twice_and_then_relayed() {
    let (provider, proxy) = pair("");
    let unfinished = |answer: Answer| {
        let events = Chat.events(answer);
        events[..events.len() - 3].concat() + DONE
    };
    let calling = unfinished(Answer::from("").tool("read", json!({"a": "b"})));
    provider.replay([Step::sse([&calling])]);
    assert_eq!((proxy.send(Chat.ask_stream("hi")).text(), provider.count()), (calling, 2));
    provider.replay([Step::sse([unfinished("half an".into())])]);
    let reply = proxy.send(Chat.ask_stream("hi").header("x-steadfast-hold", "all"));
    assert_eq!((reply.text(), provider.count()), (unfinished("half an".into()), 2));
}

fn uncounted(text: String) -> String {
    text.replace("_tokens\":7", "_tokens\":0")
        .replace("_tokens\":1}", "_tokens\":0}")
        .replace("Count\":7", "Count\":0")
}

#[test]
fn an_empty_stop_is_asked_for_once_more_and_then_passed_as_it_came() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    let (once, single_try) = pair("retry.max_attempts = 1");
    for dialect in DIALECTS {
        let (stream, body) =
            (uncounted(dialect.events("").concat()), uncounted(dialect.whole("").to_string()));
        let cases = [
            (dialect.ask_stream("hi"), Step::sse([&stream]), dialect.stream("words"), stream),
            (dialect.ask("hi"), Step::json(200, &body), dialect.answer("words"), body),
        ];
        for (request, empty, good, bytes) in cases {
            provider.replay([empty.clone(), good]);
            assert!(proxy.send(request.clone()).text().contains("words"), "{dialect:?}");
            provider.replay([empty.clone()]);
            assert_eq!(
                (proxy.send(request.clone()).expect(200).text(), provider.count()),
                (bytes.clone(), 2)
            );
            once.replay([empty]);
            assert_eq!(single_try.send(request).expect(200).text(), bytes);
        }
    }
    let out_of_tokens = chunk(json!({}), json!("length")) + DONE;
    expect_unchanged(&provider, &proxy, Chat, &out_of_tokens);
    expect_unchanged(&provider, &proxy, Chat, &Chat.events("").concat());
}

#[test]
fn the_same_odd_body_twice_is_handed_over_and_a_broken_one_never() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    provider.rescript(|request| Step::json(200, json!({"id": request.index, "choices": []})));
    assert_eq!(proxy.send(Chat.ask("hi")).expect(200).json(), json!({"id": 1, "choices": []}));
    provider.replay([Step::json(200, r#"{"choices":[{"message":{"content":"hal"#)]);
    assert_eq!((proxy.send(Chat.ask("hi")).status, provider.count()), (502, 5));
}

#[test]
fn json_that_comes_after_the_stream_was_promised_is_sent_as_events() {
    let (provider, proxy) = pair("stream.keepalive_after = '20ms'");
    let answer = Answer::from("one two").tool("read", json!({"a": "b"}));
    for dialect in DIALECTS {
        let gate = Gate::default();
        provider.replay([dialect.answer(answer.clone()).behind(&gate)]);
        let mut exchange = proxy.open(dialect.ask_stream("hi"));
        exchange.read_more();
        gate.open();
        let seen = dialect.read(&exchange.finish());
        assert_eq!((seen.whole_text(), &*seen.arguments, provider.count()), ("one two", r#"{"a":"b"}"#, 1));
    }
    proxy.expect_outcomes("ok", 4);
}

#[test]
fn a_vendors_error_under_200_is_no_answer() {
    let (provider, proxy) = pair("");
    let error =
        |code| json!({"id": "a", "choices": null, "base_resp": {"status_code": code, "status_msg": "why"}});
    provider.replay([Step::json(200, json!({"base_resp": {"status_code": 1002}})), Chat.answer("good")]);
    assert_eq!(proxy.send(Chat.ask("hi")).json(), Chat.whole("good"));
    for (request, step) in [
        (Chat.ask("hi"), Step::json(200, error(1008))),
        (Chat.ask_stream("hi"), Step::sse([Chat.event(&error(1008))])),
    ] {
        provider.replay([step]);
        assert!(proxy.send(request).text().contains("why") && provider.count() == 1);
    }
}
