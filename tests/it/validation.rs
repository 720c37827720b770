//! Answers checked against their requests, and asked for again with the complaint.

use crate::support::*;

const ON: &str = "validation = { tool_arguments = true, structured_output = true }";

fn schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})
}

fn ask(dialect: Dialect, stream: bool) -> Request {
    if stream { dialect.ask_stream("Weather?") } else { dialect.ask("Weather?") }
}

fn with_tool(dialect: Dialect, stream: bool, schema: Value) -> Request {
    let tool = match dialect {
        Chat => json!({"type": "function", "function": {"name": "weather", "parameters": schema}}),
        Responses => json!({"type": "function", "name": "weather", "parameters": schema}),
        Messages => json!({"name": "weather", "input_schema": schema}),
        Gemini => json!({"functionDeclarations": [{"name": "weather", "parameters": schema}]}),
    };
    ask(dialect, stream).field("tools", json!([tool]))
}

fn with_format(dialect: Dialect, stream: bool) -> Request {
    let format = json!({"type": "json_schema", "schema": schema()});
    let (field, value) = match dialect {
        Chat => ("response_format", json!({"type": "json_schema", "json_schema": {"schema": schema()}})),
        Responses => ("text", json!({"format": format})),
        Messages => ("output_config", json!({"format": format})),
        Gemini => {
            ("generationConfig", json!({"responseMimeType": "application/json", "responseSchema": schema()}))
        }
    };
    ask(dialect, stream).field(field, value)
}

fn call(name: &str, arguments: &str) -> Answer {
    Answer::from("Looking.").tool(name, arguments)
}

fn good_call() -> Answer {
    call("weather", r#"{"city":"Oslo"}"#).id("good")
}

fn bytes(dialect: Dialect, stream: bool, answer: Answer) -> String {
    if stream { dialect.events(answer).concat() } else { dialect.whole(answer).to_string() }
}

fn step(stream: bool, bytes: String) -> Step {
    if stream { Step::sse([bytes]) } else { Step::json(200, bytes) }
}

fn every_form() -> impl Iterator<Item = (Dialect, bool)> {
    DIALECTS.into_iter().flat_map(|dialect| [(dialect, false), (dialect, true)])
}

/// Plays `bad` and then `good`: the client gets the good bytes alone, and the model gets `complaint`.
fn expect_cure(
    config: &str,
    request: impl Fn(Dialect, bool) -> Request,
    bad: Answer,
    good: Answer,
    complaint: &str,
) {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, config);
    for (dialect, stream) in every_form() {
        let (bad, good) = (bytes(dialect, stream, bad.clone()), bytes(dialect, stream, good.clone()));
        provider.replay([step(stream, bad), step(stream, good.clone())]);
        let request = request(dialect, stream);
        let reply = proxy.send(request.clone()).expect(200);
        assert_eq!(reply.text(), good, "{dialect:?} {stream}");
        assert_eq!(reply.header("x-steadfast-attempts"), Some("2"));
        let [first, second] = &provider.received()[..] else { panic!("{dialect:?} {stream}") };
        assert_eq!(first.body, request.body);
        let mut asked_again = second.json();
        let field = ["messages", "input", "contents"].into_iter().find(|field| asked_again[field].is_array());
        let added = asked_again[field.unwrap()].as_array_mut().unwrap().split_off(1);
        assert_eq!(asked_again, first.json());
        assert!(added.len() == 2 && added[1].to_string().contains(complaint), "{added:?}");
    }
    assert!(!proxy.logs().contains(complaint), "a complaint may quote the answer");
}

#[test]
fn an_undeclared_tool_is_asked_for_again() {
    let bad = call("climate", r#"{"city":"Oslo"}"#);
    let complaint = "there is no tool `climate`; the tools are: weather";
    expect_cure(ON, |d, s| with_tool(d, s, schema()), bad, good_call(), complaint);
}

#[test]
fn arguments_that_do_not_fit_are_asked_for_again() {
    let bad = good_call().id("bad").tool("weather", r#"{"city":7}"#);
    expect_cure(ON, |d, s| with_tool(d, s, schema()), bad, good_call(), "at /city: 7 is not of type");
}

#[test]
fn structured_output_must_parse_and_fit() {
    let good = || Answer::from(r#"{"city": "Oslo"}"#);
    expect_cure(ON, with_format, "It is Oslo".into(), good(), "the output is not valid JSON");
    expect_cure(ON, with_format, r#"{"town": "Oslo"}"#.into(), good(), "is a required property");
}

#[test]
fn forbidden_keywords_are_found_across_events_and_behind_escapes() {
    let config = "validation.forbidden_keywords = ['rm -rf']";
    let good = || Answer::from("Use farm -rfc");
    expect_cure(config, ask, "Just rm -rf it".into(), good(), "forbidden keyword `rm -rf`");
    expect_cure(config, ask, call("sh", r#"{"run":"ls\nrm -rf x"}"#), good(), "forbidden keyword `rm -rf`");
}

#[test]
fn arguments_that_do_not_parse_are_quoted_back() {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, ON);
    for (dialect, stream) in [(Chat, false), (Chat, true), (Responses, false), (Responses, true)] {
        let answers = [call("weather", "{city: Oslo}"), good_call()];
        provider.replay(answers.map(|answer| step(stream, bytes(dialect, stream, answer))));
        proxy.send(with_tool(dialect, stream, schema())).expect(200);
        let sent = provider.last().text();
        assert!(sent.contains("weather({city: Oslo})") && sent.contains("are not valid JSON"), "{sent}");
    }
}

#[test]
fn three_bad_answers_end_in_an_error_that_sdks_do_not_retry() {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, ON);
    for (dialect, stream) in every_form() {
        provider.replay([step(stream, bytes(dialect, stream, call("weather", "{}")))]);
        let reply = proxy.send(with_tool(dialect, stream, schema())).expect(422);
        assert!(reply.json()["error"]["message"].as_str().unwrap().contains("is a required property"));
        assert_eq!((provider.count(), reply.header("x-should-retry")), (3, Some("false")));
        assert!(provider.last().text().contains("[1, 1]; they are not falling"));
    }
    proxy.expect_metric("steadfast_retries_total", &[("route", "main"), ("reason", "invalid")], 16);
    proxy.expect_metric("steadfast_breaker_trips_total", &[("route", "main")], 0);
    proxy.expect_metric("steadfast_tokens_total", &[("route", "main"), ("kind", "output")], 8 * 3 * 7);
    assert!(!proxy.logs().contains("required property"));
}

#[test]
fn an_answer_out_of_tokens_is_passed_on_as_that() {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, ON);
    for (dialect, stream) in every_form() {
        let (finished, cut) = match dialect {
            Chat => (r#""stop""#, r#""length""#),
            Responses => (r#""status":"completed""#, r#""status":"incomplete""#),
            Messages => ("end_turn", "max_tokens"),
            Gemini => ("STOP", "MAX_TOKENS"),
        };
        let answer = bytes(dialect, stream, r#"{"city": "Os"#.into()).replace(finished, cut);
        provider.replay([step(stream, answer.clone())]);
        assert_eq!(proxy.send(with_format(dialect, stream)).expect(200).text(), answer);
        assert_eq!(provider.count(), 1);
    }
}

#[test]
fn a_broken_link_and_a_bad_answer_draw_on_one_allowance() {
    let (half, _) = Chat.split(good_call(), "weather");
    let bad = || Chat.stream(call("weather", "{}"));
    let provider = Provider::play([bad(), Step::sse(half).then_reset(), Chat.stream(good_call())]);
    let proxy = Proxy::to(&provider, &format!("{ON}\nretry.max_attempts = 3"));
    assert_eq!(proxy.send(with_tool(Chat, true, schema())).text(), Chat.events(good_call()).concat());
    provider.replay([Step::reset(), bad()]);
    proxy.send(with_tool(Chat, true, schema())).expect(422);
    assert_eq!(provider.count(), 3);
}

#[test]
fn a_stream_that_was_opened_for_keep_alives_ends_with_the_error_event() {
    let gate = Gate::default();
    let provider = Provider::play([Chat.stream(call("weather", "{}")).behind(&gate)]);
    let proxy = Proxy::to(&provider, &format!("{ON}\nstream.keepalive_after = '20ms'"));
    let mut exchange = proxy.open(with_tool(Chat, true, schema()));
    assert_eq!(exchange.head().status, 200);
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).failed_text(), "");
    assert_eq!(provider.count(), 3);
}

#[test]
fn a_request_with_side_effects_is_not_sent_again() {
    let provider = Provider::play([Responses.answer(call("weather", "{}"))]);
    let proxy = Proxy::to(&provider, ON);
    proxy.send(with_tool(Responses, false, schema()).field("conversation", "conv_1")).expect(422);
    assert_eq!(provider.count(), 1);
}

#[test]
fn a_prompt_given_as_a_string_gains_the_complaint_too() {
    let provider = Provider::play([Responses.answer(call("weather", "{}")), Responses.answer(good_call())]);
    Proxy::to(&provider, ON).send(with_tool(Responses, false, schema()).field("input", "Hi")).expect(200);
    let input = &provider.last().json()["input"];
    assert_eq!((&input[0], &input[2]["role"]), (&json!({"role": "user", "content": "Hi"}), &json!("user")));
}

#[test]
fn signed_thinking_is_asked_for_again_with_the_history_unchanged() {
    let answers = [call("weather", "{}"), good_call()];
    let provider = Provider::play(answers.map(|answer| Messages.stream(answer.reasoning("Hmm"))));
    let request = with_tool(Messages, true, schema());
    Proxy::to(&provider, ON).send(request.clone()).expect(200);
    assert_eq!((provider.count(), provider.last().body), (2, request.body));
}

#[test]
fn a_schema_never_fetches_a_url() {
    let schemas = Provider::play([Step::json(200, json!({"type": "string"}))]);
    let provider = Provider::play([Chat.answer(good_call())]);
    let proxy = Proxy::to(&provider, ON);
    for key in ["$ref", "$schema"] {
        proxy
            .send(with_tool(Chat, false, json!({key: format!("{}/schema.json", schemas.url())})))
            .expect(200);
    }
    assert_eq!((schemas.count(), provider.count()), (0, 2));
    proxy.expect_log("schema could not be used");
}

#[test]
fn oversized_and_deep_schemas_are_refused_before_any_call() {
    let provider = Provider::play([Chat.answer(good_call())]);
    let proxy = Proxy::to(&provider, ON);
    let deep = |levels| {
        let request = with_tool(Chat, false, "HERE".into());
        let nested = format!("{}{{}}{}", r#"{"items":"#.repeat(levels), "}".repeat(levels));
        let body = String::from_utf8(request.body.clone()).unwrap().replace(r#""HERE""#, &nested);
        request.body(body)
    };
    let large = with_tool(Chat, false, json!({"description": "x".repeat(600_000)}));
    for (request, cause) in [(deep(200), "nested"), (deep(100_000), "nested"), (large, "larger")] {
        assert!(proxy.send(request).expect(400).text().contains(cause));
    }
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_long_chain_of_references_under_a_deep_answer_ends() {
    let next = |n: usize| json!({"$ref": format!("#/$defs/d{}", n % 301)});
    let mut links: Value = (0..300).map(|n| (format!("d{n}"), json!({"allOf": [next(n + 1)]}))).collect();
    links["d300"] = json!({"type": "object", "properties": {"a": next(0)}});
    let deep = (0..100).fold(json!({}), |inner, _| json!({"a": inner}));
    let provider = Provider::play([Chat.answer(call("weather", &deep.to_string()))]);
    let proxy = Proxy::to(&provider, ON);
    proxy.send(with_tool(Chat, false, json!({"$defs": links, "$ref": "#/$defs/d0"}))).expect(200);
    proxy.expect_log("schema could not be used");
}

#[test]
fn a_call_that_the_request_demands_must_be_there() {
    let demanding = |dialect, stream| {
        let (field, value) = match dialect {
            Chat => ("tool_choice", json!("required")),
            Responses => ("tool_choice", json!({"type": "function", "name": "weather"})),
            Messages => ("tool_choice", json!({"type": "any"})),
            Gemini => ("toolConfig", json!({"functionCallingConfig": {"mode": "ANY"}})),
        };
        with_tool(dialect, stream, schema()).field(field, value)
    };
    expect_cure(ON, demanding, "It is sunny".into(), good_call(), "demands a tool call");
}

#[test]
fn a_call_that_the_agent_would_run_is_not_asked_for_again() {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, ON);
    let mut schema = schema();
    (schema["additionalProperties"], schema["properties"]["days"]) =
        (json!(false), json!({"type": "integer"}));
    for (agent, name, arguments) in [
        ("claude-cli/2.1", "weather", r#"{"city":"Oslo","days":"3"}"#),
        ("claude-cli/2.1", "weather", r#"{"town":"Oslo"}"#),
        ("claude-cli/2.1", "climate", "{}"),
        ("codex_exec/0.177", "weather", r#"{"city":"Oslo","days":null,"why":1}"#),
        ("opencode/1.19", "Weather", r#"{"city":"Oslo"}"#),
    ] {
        for (agent, attempts) in [(agent, 1), ("curl/8", 2)] {
            provider.replay([call(name, arguments), good_call()].map(|answer| Chat.answer(answer)));
            proxy.send(with_tool(Chat, false, schema.clone()).header("user-agent", agent)).expect(200);
            assert_eq!(provider.count(), attempts, "{agent} {name} {arguments}");
        }
    }
}

#[test]
fn nothing_is_held_or_checked_unless_there_is_something_to_check() {
    for (config, request) in [("", with_tool(Chat, true, schema())), (ON, ask(Chat, true))] {
        let gate = Gate::default();
        let (start, rest) = Chat.split(call("climate", "{}"), "Looking");
        let provider = Provider::play([Step::sse(start).then_wait(&gate).then_each(rest)]);
        let proxy = Proxy::to(&provider, config);
        let mut exchange = proxy.open(request);
        exchange.read_until("Looking");
        gate.open();
        assert!(exchange.finish().text().contains("climate"));
    }
}

#[test]
fn what_cannot_be_checked_whole_is_not_passed_on() {
    let provider = Provider::play([Step::reset()]);
    let proxy = Proxy::to(&provider, "validation.forbidden_keywords = ['secret']\nstream.max_held = '2KiB'");
    let (start, _) = Chat.split("A secret it is", "secret");
    let filtered = Chat.event(&json!({"error": {"type": "invalid_request_error", "message": "Filtered"}}));
    let long = Chat.events(&*"secret ".repeat(100));
    for (step, cause) in [
        (Step::sse(start).then(filtered), "Filtered"),
        (Step::sse(&long[..50]).then_stall(), "stream.max_held"),
    ] {
        provider.replay([step]);
        let reply = proxy.send(ask(Chat, true)).text();
        assert!(reply.contains(cause) && !reply.contains("secret"), "{reply}");
    }
}

#[test]
fn geminis_array_stream_is_checked_too() {
    let array = |text| json!([Gemini.whole(text)]).to_string();
    let provider = Provider::play([Step::json(200, array("A secret")), Step::json(200, array("Nothing"))]);
    let proxy = Proxy::to(&provider, "validation.forbidden_keywords = ['secret']");
    let request =
        Request { target: "/main/v1beta/models/m:streamGenerateContent".into(), ..ask(Gemini, false) };
    assert_eq!(proxy.send(request.clone()).expect(200).text(), array("Nothing"));
    provider.replay([Step::json(200, array("A secret").trim_end_matches(']'))]);
    assert!(!proxy.send(request).expect(502).text().contains("secret"));
}

#[test]
fn a_completion_with_an_unknown_finish_reason_is_still_checked() {
    let (provider, proxy) = pair(ON);
    for dialect in [Chat, Messages, Gemini] {
        let truncated =
            crate::effects::build_response(dialect, r#"{"city":"#, Some("a_future_reason"), false);
        provider.replay([truncated, dialect.answer(r#"{"city":"Oslo"}"#)]);
        assert!(proxy.send(with_format(dialect, false)).expect(200).text().contains("Oslo"), "{dialect:?}");
    }
}

#[test]
fn tools_that_messages_declare_are_checked_like_any_other() {
    let (provider, proxy) = pair(ON);
    let function = json!({"type": "function", "name": "weather", "parameters": schema()});
    let namespace = json!({"type": "namespace", "name": "functions", "tools": [function]});
    let definition =
        json!({"type": "tool_definition", "definition": {"name": "weather", "input_schema": schema()}});
    let wrapped = json!({"type": "function", "function": {"name": "weather", "parameters": schema()}});
    for (dialect, declaration) in [
        (Responses, json!({"type": "additional_tools", "role": "developer", "tools": [namespace]})),
        (Responses, json!({"type": "tool_search_output", "tools": [function]})),
        (Messages, json!({"role": "system", "content": [{"type": "tool_addition", "tool": definition}]})),
        (Chat, json!({"role": "system", "tools": [wrapped]})),
    ] {
        let field = if dialect == Responses { "input" } else { "messages" };
        let request =
            ask(dialect, true).field(field, json!([declaration, {"role": "user", "content": "hi"}]));
        let other_tool = json!([{"type": "function", "name": "other"}]);
        for request in [request.clone(), request.field("tools", other_tool)] {
            let arguments = [r#"{"city":7}"#, r#"{"city":"Oslo"}"#];
            provider.replay(arguments.map(|arguments| dialect.stream(call("weather", arguments))));
            let seen = dialect.read(&proxy.send(request));
            assert_eq!((&*seen.arguments, provider.count()), (arguments[1], 2), "{declaration}");
        }
    }
}
