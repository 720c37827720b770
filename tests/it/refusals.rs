//! A final error of the proxy's own costs no more generations, whatever the agent does next.

use crate::support::*;

/// A provider whose every answer fails validation, and a request to it.
fn hopeless(dialect: Dialect, config: &str) -> (Provider, Proxy, Request) {
    let provider = Provider::with(move |request| {
        if request.json()["stream"] == true { dialect.stream("not JSON") } else { dialect.answer("not JSON") }
    });
    let proxy = Launch::to(&provider.url(), "validation.structured_output = true").config(config).start();
    let format = json!({"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}}});
    let field = if dialect == Messages { "output_config" } else { "text" };
    (provider, proxy, dialect.ask_stream("hi").field(field, format))
}

#[test]
fn an_agent_that_asks_again_in_other_words_gets_the_same_refusal() {
    let (provider, proxy, request) = hopeless(Messages, "");
    let request = request.header("x-claude-code-session-id", "one");
    let said = |texts: &[&str]| {
        let blocks: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        request.clone().field("messages", json!([{"role": "user", "content": blocks}]))
    };
    let first = proxy.send(request.clone()).expect(422).text();
    let rewritten = [
        request.clone(),
        request.clone().field("model", "other").field("stream", false),
        said(&["<system-reminder>note</system-reminder>", "hi"]),
    ];
    for again in rewritten {
        assert_eq!(proxy.send(again).expect(422).text(), first);
    }
    assert_eq!(provider.count(), 3);
    proxy.send(said(&["hi", "try harder"])).expect(422);
    assert_eq!(provider.count(), 6);
}

#[test]
fn claude_codes_second_try_gets_the_status_at_which_it_stops() {
    let (provider, proxy, request) = hopeless(Messages, "");
    let request = request.header("x-claude-code-session-id", "one").header("user-agent", "claude-cli/2.1.0");
    let first = proxy.send(request.clone()).expect(422).text();
    assert_eq!((proxy.send(request).expect(424).text(), provider.count()), (first, 3));
}

#[test]
fn a_program_that_asks_again_gets_a_new_try() {
    let (provider, proxy, request) = hopeless(Responses, "");
    let from_sdk =
        request.clone().field("prompt_cache_key", "one").header("user-agent", "OpenAI/Python 3.0.0");
    for request in [&request, &request, &from_sdk, &from_sdk] {
        assert_eq!(proxy.send(request.clone()).expect(422).attempts(), 3);
    }
    assert_eq!(provider.count(), 12);
}

#[test]
fn in_a_responses_stream_it_has_the_code_at_which_codex_stops() {
    let (provider, proxy, request) = hopeless(Responses, "stream.keepalive_after = '1ms'");
    let gate = Gate::default();
    provider.replay([Responses.stream("not JSON").behind(&gate)]);
    let mut exchange = proxy.open(request);
    exchange.head();
    gate.open();
    let text = exchange.finish().text();
    let event: Value = serde_json::from_str(text.rsplit("data: ").next().unwrap()).unwrap();
    assert_eq!(
        [&event["response"]["error"]["code"], &event["error"]["code"]],
        ["invalid_prompt", "invalid_answer"]
    );
}
