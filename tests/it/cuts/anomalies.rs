//! A response that is not recognized is requested once more, and relayed if it comes again.

use super::endings::{DONE, chunk, usage, word};
use crate::support::*;

const HOLDS: [&str; 4] = ["auto", "opening", "tools", "all"];

fn format_call(index: u64, arguments: &str, finish: Value) -> String {
    let call = json!({"index": index, "id": format!("call-{index}"), "function": {"name": "read", "arguments": arguments}});
    chunk(json!({"tool_calls": [call]}), finish)
}

fn format_finish(reason: &str) -> String {
    chunk(json!({}), json!(reason))
}

#[test]
fn a_servers_own_way_to_end_costs_two_generations_once_and_then_one() {
    for prefill in ["off", "ask", "assistant"] {
        let (provider, proxy) = pair(&format!("routes.main.prefill = '{prefill}'\nbreaker.failures = 1000"));
        for ending in [DONE.to_owned(), format_finish("all_done") + &usage(2) + DONE] {
            for hold in HOLDS {
                let request = Chat.ask_stream("hi").header("x-steadfast-hold", hold).by_new_caller();
                for expected_count in [2, 1, 1] {
                    let (ending, stream) = (ending.clone(), word("one") + &word(" two") + &ending);
                    provider.rescript(move |request| match request.json()["messages"][1]["role"].is_null() {
                        true => Step::sse([word("one"), word(" two"), ending.clone()]),
                        false => Step::sse([&ending]),
                    });
                    let reply = proxy.send(request.clone()).expect(200);
                    assert_eq!(
                        (reply.text(), provider.count()),
                        (stream, expected_count),
                        "{prefill} {hold}"
                    );
                }
            }
        }
    }
}

#[test]
fn an_ending_that_does_not_come_again_was_an_interruption() {
    for (prefill, expected) in [("off", None), ("assistant", Some("one two"))] {
        let (provider, proxy) = pair(&format!("routes.main.prefill = '{prefill}'\nbreaker.failures = 1000"));
        for ending in [DONE.to_owned(), format_finish("upstream_timeout") + DONE] {
            provider.replay([Step::sse([word("one"), ending]), Chat.stream(" two")]);
            let seen = Chat.read(&proxy.send(Chat.ask_stream("hi").by_new_caller()));
            match expected {
                Some(text) => assert_eq!(seen.whole_text(), text),
                None => assert_eq!(seen.failed_text(), "one"),
            }
            assert_eq!(provider.count(), 2 + usize::from(expected.is_some()));
        }
    }
}

#[test]
fn an_empty_continuation_confirms_no_ending() {
    let (provider, proxy) = pair("routes.main.prefill = 'assistant'\nbreaker.failures = 1000");
    provider.replay([
        Chat.stream("healthy"),
        Step::sse([word("rm -rf /var/"), DONE.into()]),
        Step::sse([DONE]),
    ]);
    proxy.send(Chat.ask_stream("hi")).expect(200);
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).failed_text(), "rm -rf /var/");
}

#[test]
fn concurrent_and_large_requests_to_a_server_with_no_finish_reasons_succeed() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    provider
        .rescript(|request| Step::sse([word("one").repeat(request.index + 1), DONE.into()]).after(ms(50)));
    let request = Chat.ask_stream(&"long ".repeat(10_000));
    for reply in proxy.send_all(vec![request; 4]) {
        assert!(reply.text().ends_with(&(word("one") + DONE)), "{reply:?}");
    }
    assert!(provider.count() <= 8, "{}", provider.count());
}

#[test]
fn a_tolerated_malformed_event_hides_no_interruption() {
    let (provider, proxy) = pair("routes.main.prefill = 'assistant'\nbreaker.failures = 1000");
    let text = word("one").replace("null", "nul{") + &word(" two");
    provider.replay([Step::sse([text.clone() + &format_finish("stop") + DONE])]);
    proxy.send(Chat.ask_stream("hi")).expect(200);
    for interrupted in [Step::sse([&text]), Step::sse([&text]).then_pause(ms(50)).then_reset()] {
        provider.replay([interrupted]);
        assert!(proxy.send(Chat.ask_stream("hi")).text().contains("\"error\""));
        assert!(provider.received().iter().all(|request| request.json()["messages"][1].is_null()));
    }
}

#[test]
fn a_server_that_sends_finish_reasons_has_been_interrupted_when_it_sends_none() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for ending in [DONE.to_owned(), usage(1) + DONE] {
        let request = Chat.ask_stream("hi").by_new_caller();
        provider.replay([Chat.stream("healthy")]);
        proxy.send(request.clone()).expect(200);
        provider.replay([Step::sse([word("one"), ending])]);
        assert_eq!((Chat.read(&proxy.send(request)).failed_text(), provider.count()), ("one", 1));
    }
}

#[test]
fn truncated_arguments_are_retried_however_the_stream_ends() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    let truncated = format_call(0, r#"{"path":"a"#, Value::Null);
    let complete = Chat.stream(Answer::from("").tool("read", json!({"path": "ab"})));
    for ending in [usage(5) + DONE, DONE.into(), format_finish("tool_calls") + DONE, format_finish("stop")] {
        for hold in ["auto", "tools", "all"] {
            provider.replay([Step::sse([&truncated, &ending]), complete.clone()]);
            let seen = Chat.read(&proxy.send(Chat.ask_stream("hi").header("x-steadfast-hold", hold)));
            assert_eq!((seen.whole_text(), &*seen.arguments), ("", r#"{"path":"ab"}"#), "{hold} {ending}");
        }
    }
    provider.replay([Step::sse([truncated, usage(5), DONE.into()])]);
    assert_eq!((proxy.send(Chat.ask_stream("hi")).status, provider.count()), (502, 2));
    for dialect in [Chat, Responses] {
        let answer = |arguments: &str| dialect.answer(Answer::from("").tool("read", arguments));
        provider.replay([answer(r#"{"path":"a"#), answer(r#"{"path":"ab"}"#)]);
        assert!(proxy.send(dialect.ask("hi")).text().contains(r#"ab\"}"#));
    }
}

#[test]
fn truncated_arguments_that_were_streamed_live_end_in_an_error() {
    let (provider, proxy) = pair("");
    for dialect in [Chat, Responses, Messages] {
        provider.replay([dialect.stream(Answer::from("").tool("read", r#"{"path":"a"#))]);
        let seen = dialect
            .read(&proxy.send(dialect.ask_stream("hi").field("tool_choice", "required").by_new_caller()));
        assert!(seen.error.is_some() && !seen.finished, "{seen:?}");
    }
}

#[test]
fn a_call_that_an_aggregator_says_has_reached_the_token_limit_is_not_retried() {
    let finish = format_finish("tool_calls")
        .replace(r#""index""#, r#""native_finish_reason":"max_output_tokens","index""#);
    let stream = format_call(0, r#"{"path":"a"#, Value::Null) + &finish + DONE;
    let provider = Provider::play([Step::sse([&stream])]);
    assert_eq!((Proxy::to(&provider, "").send(Chat.ask_stream("hi")).text(), provider.count()), (stream, 1));
}

#[test]
fn a_finish_on_each_parallel_call_hides_no_reset_between_them() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    let gemini_call = |name| {
        let parts = json!([{"functionCall": {"name": name, "args": {}}}]);
        Gemini.event(&json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    };
    let finish = || json!("tool_calls");
    for (dialect, first, second) in [
        (Chat, format_call(0, "{}", finish()), format_call(1, "{}", finish()) + DONE),
        (
            Chat,
            format_call(0, "{}", Value::Null) + &format_finish("tool_calls"),
            format_call(1, "{}", finish()) + DONE,
        ),
        (Chat, format_call(0, "{}", finish()) + &usage(3), format_call(1, "{}", finish()) + DONE),
        (Gemini, gemini_call("a"), gemini_call("b")),
    ] {
        provider.replay([Step::sse([&first]).then_reset(), Step::sse([&first, &second])]);
        assert_eq!(proxy.send(dialect.ask_stream("hi")).text(), first + &second);
    }
}

#[test]
fn an_unknown_finish_reason_is_retried_in_each_dialect() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for (dialect, normal, unknown) in [
        (Chat, r#""stop""#, r#""timeout""#),
        (Messages, "end_turn", "server_error"),
        (Responses, r#""completed""#, r#""cancelled""#),
        (Gemini, "STOP", "MALFORMED_FUNCTION_CALL"),
        (Gemini, "STOP", "OTHER"),
    ] {
        let stream = dialect.events("").concat().replace(normal, unknown);
        let body = dialect.whole("half").to_string().replace(normal, unknown);
        for (request, failed, healthy, bytes) in [
            (dialect.ask_stream("hi"), Step::sse([&stream]), dialect.stream("complete"), stream),
            (dialect.ask("hi"), Step::json(200, &body), dialect.answer("complete"), body),
        ] {
            provider.replay([failed.clone(), healthy]);
            assert!(proxy.send(request.clone().by_new_caller()).text().contains("complete\""), "{dialect:?}");
            assert_eq!(provider.count(), 2, "{dialect:?}");
            provider.replay([failed]);
            assert_eq!(
                (proxy.send(request.by_new_caller()).expect(200).text(), provider.count()),
                (bytes, 2)
            );
        }
    }
}

#[test]
fn a_json_completion_that_is_labelled_as_a_stream_costs_one_generation() {
    let (provider, proxy) = pair("");
    for dialect in DIALECTS {
        let body = dialect.whole("all of it").to_string();
        for step in [Step::sse([&body]), Step::body(200, "text/event-stream", &body)] {
            provider.replay([step]);
            assert_eq!(
                (proxy.send(dialect.ask("hi")).expect(200).text(), provider.count()),
                (body.clone(), 1)
            );
        }
    }
}

#[test]
fn a_body_in_an_unknown_format_is_relayed_the_second_time() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    let malformed = word("one").replace("null", "nul{") + &format_finish("stop") + DONE;
    for (content_type, body) in [
        ("text/event-stream", "data: {\"token\":\"one\"}\n\ndata: {\"is_done\":true}\n\n"),
        ("text/event-stream", "data: {\"token\":\"one\"}\n\ndata: [DONE]\n\n"),
        ("text/event-stream", "one two"),
        ("text/event-stream", &malformed),
        ("application/x-ndjson", "{\"token\":\"one\"}\n{\"is_done\":true}\n"),
    ] {
        provider.replay([Step::status(200).header("content-type", content_type).then(body)]);
        assert_eq!((&*proxy.send(Chat.ask_stream("hi")).expect(200).text(), provider.count()), (body, 2));
    }
    provider.replay([Step::sse(["<html>Log in to this network</html>"])]);
    assert_eq!((proxy.send(Chat.ask_stream("hi")).status, provider.count()), (502, 2));
}

#[test]
fn a_finish_reason_that_names_a_missing_tool_call_is_retried() {
    let (provider, proxy) = pair("");
    let empty = Messages.events("").concat().replace("end_turn", "tool_use");
    provider.replay([Step::sse([empty]), Messages.stream(Answer::from("").tool("read", json!({})))]);
    assert_eq!(Messages.read(&proxy.send(Messages.ask_stream("hi"))).arguments, "{}");
}

#[test]
fn an_empty_legacy_call_is_no_tool_call() {
    let (provider, proxy) = pair("routes.main.prefill = 'assistant'");
    let ending = chunk(json!({"function_call": {"name": "", "arguments": ""}}), json!("stop")) + DONE;
    provider.replay([Step::sse([word("one")]).then_reset(), Step::sse([ending])]);
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).failed_text(), "one");
}

#[test]
fn an_error_field_is_the_providers_error() {
    let error = json!({"code": 400, "message": "the request exceeds the available context size"});
    let provider = Provider::play([Step::sse([format!("error: {error}\n\n"), DONE.into()])]);
    let seen = Chat.read(&Proxy::to(&provider, "").send(Chat.ask_stream("hi")));
    assert_eq!((&seen.error.unwrap()["message"], provider.count()), (&error["message"], 1));
}
