//! What `auto` holds, and the cuts that it hides.

use crate::support::*;

const MARK: &str = "[steadfast: cut off here, starting again]";

fn with_tools(dialect: Dialect) -> Request {
    dialect.ask_stream("hi").field("tools", json!([{"name": "read"}]))
}

/// A tool turn in which every part says which generation it is from.
fn turn(id: &str) -> Answer {
    let answer =
        Answer::from(&*format!("Reading {id} now.")).id(id).reasoning(&format!("Think {id} through"));
    answer.tool("read", json!({"path": format!("{id} file")}))
}

fn arguments(id: &str) -> String {
    json!({"path": format!("{id} file")}).to_string()
}

#[test]
fn a_tool_turn_is_whole_wherever_it_is_cut() {
    let (provider, proxy) = pair("breaker.failures = 100000");
    for dialect in DIALECTS {
        let events = dialect.events(turn("lost"));
        for at in 0..events.len() {
            for end in [std::convert::identity, Step::then_reset] {
                // In one write, so that the preamble cannot outlast its wait on a busy machine.
                provider.replay([
                    end(Step::sse([events[..at].concat()])),
                    Step::sse([dialect.events(turn("kept")).concat()]),
                ]);
                let seen = dialect.read(&proxy.send(with_tools(dialect)));
                let id = if provider.count() == 1 { "lost" } else { "kept" };
                assert_eq!(
                    (seen.whole_text(), &seen.arguments),
                    (&*turn(id).text, &arguments(id)),
                    "{dialect:?} at {at}"
                );
                let (fragment, reasoning) = seen.reasoning.split_once(MARK).unwrap_or(("", &seen.reasoning));
                assert_eq!(reasoning.trim(), turn(id).reasoning, "{dialect:?} at {at}");
                assert!(turn("lost").reasoning.starts_with(fragment.trim()));
                assert!(provider.received().iter().all(|request| request.body == with_tools(dialect).body));
                crate::continuation::assert_blocks_in_order(&seen);
            }
        }
    }
}

#[test]
fn reasoning_is_live_and_starts_again_as_often_as_it_is_cut() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for dialect in DIALECTS {
        let gate = Gate::default();
        let thinking = |id| Step::sse(dialect.split(turn(id), " through").0);
        let answer = Answer::from("The answer").id("kept").reasoning("At last");
        provider.replay([
            thinking("one").then_wait(&gate).then_reset(),
            thinking("two"),
            dialect.stream(answer),
        ]);
        let mut exchange = proxy.open(dialect.ask_stream("hi"));
        exchange.read_until(" through");
        gate.open();
        let seen = dialect.read(&exchange.finish());
        assert_eq!(seen.whole_text(), "The answer");
        assert_eq!(
            Vec::from_iter(seen.reasoning.split("\n\n").map(str::trim_end)),
            ["Think one through", MARK, "Think two through", MARK, "At last"]
        );
    }
    proxy.expect_metric("steadfast_stream_recoveries_total", &[("route", "main"), ("how", "restart")], 8);
    proxy.expect_outcomes("recovered", 4);
}

/// The model's turn as a client that keeps everything would send it back.
fn sent_back(dialect: Dialect, seen: &Seen) -> Vec<Value> {
    let events = || seen.events.iter();
    match dialect {
        Chat => vec![json!({"role": "assistant", "content": seen.text, "reasoning_content": seen.reasoning})],
        Responses => events().next_back().unwrap()["response"]["output"].as_array().unwrap().clone(),
        Gemini => {
            let parts =
                events().flat_map(|event| event["candidates"][0]["content"]["parts"].as_array().unwrap());
            vec![json!({"role": "model", "parts": parts.collect::<Vec<_>>()})]
        }
        Messages => {
            let mut blocks: Vec<Value> = Vec::new();
            for event in events() {
                blocks.extend(event.get("content_block").cloned());
                for field in ["thinking", "signature", "text"] {
                    if let Some((block, more)) = blocks.last_mut().zip(event["delta"][field].as_str()) {
                        block[field] = json!(block[field].as_str().unwrap().to_owned() + more);
                    }
                }
            }
            vec![json!({"role": "assistant", "content": blocks})]
        }
    }
}

#[test]
fn the_next_turn_is_as_if_there_had_been_no_cut_on_any_replica() {
    let ((provider, proxy), (other_provider, replica)) = (pair(""), pair(""));
    for dialect in DIALECTS {
        let field = ["messages", "input", "messages", "contents"][dialect as usize];
        let next_turn = |steps: Vec<Step>| {
            provider.replay(steps);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("hi")));
            let user = serde_json::from_slice::<Value>(&dialect.ask("hi").body).unwrap()[field][0].clone();
            dialect
                .ask_stream("")
                .field(field, [vec![user.clone()], sent_back(dialect, &seen), vec![user]].concat())
        };
        let kept = dialect.stream(Answer::from("The answer").id("kept").reasoning("At last"));
        let uncut: Value = serde_json::from_slice(&next_turn(vec![kept.clone()]).body).unwrap();
        let cut = Step::sse(dialect.split(turn("lost"), " through").0).then_reset();
        let request = next_turn(vec![cut.clone(), cut, kept]);
        assert!(String::from_utf8_lossy(&request.body).contains(MARK));
        other_provider.replay([dialect.stream("next")]);
        replica.send(request).expect(200);
        assert_eq!(other_provider.last().json(), uncut, "{dialect:?}");
    }
}

#[test]
fn a_responses_fragment_takes_the_shape_that_its_client_does_not_send_back() {
    let (provider, proxy) = pair("");
    for is_sdk in [false, true] {
        provider
            .replay([Step::sse(Responses.split(turn("lost"), " through").0), Responses.stream(turn("kept"))]);
        let request =
            with_tools(Responses).header(if is_sdk { "x-stainless-lang" } else { "originator" }, "any");
        let seen = Responses.read(&proxy.send(request));
        let is_closed = seen
            .events
            .iter()
            .any(|it| it["type"] == "response.output_item.done" && it["item"]["id"] == "rs-lost");
        let is_listed = seen.events.last().unwrap()["response"]["output"][0]["id"] == "rs-lost";
        assert_eq!((is_closed, is_listed), (is_sdk, !is_sdk));
        assert!(
            seen.events
                .iter()
                .enumerate()
                .all(|(number, event)| event["sequence_number"] == number || event["type"] == "keepalive")
        );
    }
    provider.replay([Responses.stream("next")]);
    proxy.send(Responses.ask_stream("more").field("previous_response_id", "lost")).expect(200);
    assert_eq!(provider.last().json()["previous_response_id"], "kept");
}

#[test]
fn signed_thinking_that_was_abandoned_is_followed_by_a_mark_that_clients_keep() {
    let (first, _) = Messages.split(turn("lost"), "content_block_stop");
    let second = first[2..5].concat().replace("\"index\":0", "\"index\":1");
    let provider = Provider::play([Step::sse(first).then(second), Messages.stream(turn("kept"))]);
    let seen = Messages.read(&Proxy::to(&provider, "").send(with_tools(Messages)));
    let signatures: Vec<_> =
        seen.events.iter().filter_map(|event| event["delta"]["signature"].as_str()).collect();
    assert_eq!(signatures, ["signed", MARK, "signed"]);
}

#[test]
fn a_preamble_goes_out_after_its_wait_and_a_call_only_when_the_answer_is_whole() {
    let (provider, proxy) = pair("stream.keepalive_after = '50ms'");
    for dialect in DIALECTS {
        let (events, gates) = (dialect.events(turn("kept")), [Gate::default(), Gate::default()]);
        let after = |marker: &str| events.iter().position(|event| event.contains(marker)).unwrap() + 1;
        let (text, call) = (after(" now."), after("file"));
        let step = Step::sse(&events[..text]).then_wait(&gates[0]).then_each(&events[text..call]);
        provider.replay([step.then_wait(&gates[1]).then_each(&events[call..])]);
        let mut exchange = proxy.open(with_tools(dialect));
        exchange.read_until(" now.");
        gates[0].open();
        // Keep-alives, and nothing of the call.
        assert!(
            (0..6).all(|_| exchange.read_more()) && !exchange.head().text().contains("path"),
            "{dialect:?}"
        );
        gates[1].open();
        let seen = dialect.read(&exchange.finish());
        let sent = dialect.read(&Reply {
            status: 200,
            body: events.concat().into(),
            clean: true,
            ..Reply::default()
        });
        let without_beats = |seen: Seen| {
            Vec::from_iter(
                seen.events.into_iter().filter(|it| it["type"] != "ping" && it["type"] != "keepalive"),
            )
        };
        assert_eq!(without_beats(seen), without_beats(sent));
    }
}

#[test]
fn a_call_that_is_cut_behind_its_preamble_is_made_again() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for dialect in DIALECTS {
        for makes_call in [true, false] {
            let ((said, rest), gate) = (dialect.split(turn("lost"), " now."), Gate::default());
            let calling = rest.iter().take_while(|event| !event.contains("file"));
            let again = if makes_call { turn("kept") } else { Answer::from("I am done.").id("kept") };
            provider.replay([
                Step::sse(said).then_wait(&gate).then_each(calling).then_reset(),
                dialect.stream(again),
            ]);
            let mut exchange = proxy.open(with_tools(dialect).by_new_caller());
            exchange.read_until(" now.");
            gate.open();
            let seen = dialect.read(&exchange.finish());
            assert!(
                provider.last().text().contains("Reading lost now.")
                    && provider.last().text().contains("tool call")
            );
            assert_eq!(seen.reasoning, "Think lost through");
            if !makes_call {
                // Gemini gives no sign of a call, so its word that there was none is taken at once.
                let asked = if dialect == Gemini { 2 } else { 3 };
                assert_eq!((seen.failed_text(), provider.count()), ("Reading lost now.", asked));
                continue;
            }
            assert_eq!((seen.whole_text(), &seen.arguments), ("Reading lost now.", &arguments("kept")));
            crate::continuation::assert_blocks_in_order(&seen);
            if dialect == Responses {
                let ids: Vec<_> = sent_back(dialect, &seen).iter().map(|item| item["id"].clone()).collect();
                assert_eq!(ids, ["rs-lost", "msg-lost", "rs-kept", "call-kept-0"]);
            }
        }
    }
}

#[test]
fn arguments_that_stop_short_are_asked_for_once_more() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for dialect in [Chat, Responses, Messages] {
        for reasoning in ["", "Think first"] {
            let call = |arguments: &str| {
                dialect.events(Answer::from("").reasoning(reasoning).tool("read", arguments)).concat()
            };
            let (short, whole) = (r#"{"path":"a b"#, r#"{"path":"a b"}"#);
            for second in [whole, short] {
                provider.replay([Step::sse([call(short)]), Step::sse([call(second)])]);
                let seen = dialect.read(&proxy.send(with_tools(dialect)));
                assert_eq!((seen.whole_text(), &*seen.arguments, provider.count()), ("", second, 2));
            }
        }
    }
    let out_of_tokens = Chat
        .events(Answer::from("").tool("read", "{\"a\":"))
        .concat()
        .replace(":\"tool_calls\"", ":\"length\"");
    provider.replay([Step::sse([&out_of_tokens])]);
    assert_eq!((proxy.send(with_tools(Chat)).text(), provider.count()), (out_of_tokens, 1));
}

#[test]
fn a_forced_tool_streams_live() {
    let (provider, proxy) = pair("");
    let choices = [
        (Chat, "tool_choice", json!({"type": "function", "function": {"name": "read"}})),
        (Responses, "tool_choice", json!("required")),
        (Messages, "tool_choice", json!({"type": "tool", "name": "read"})),
        (Gemini, "toolConfig", json!({"functionCallingConfig": {"mode": "ANY"}})),
    ];
    for (dialect, field, choice) in choices {
        provider.replay([Step::sse(dialect.split(turn("live"), "path").0).then_stall()]);
        proxy.open(with_tools(dialect).field(field, choice)).read_until("path");
    }
}

#[test]
fn cuts_that_keep_reaching_a_client_hold_its_answers_and_nobody_elses() {
    let (provider, proxy) = pair("breaker.failures = 1000");
    for dialect in DIALECTS {
        let ask = || dialect.ask_stream("hi").header("x-api-key", format!("key for {dialect:?}"));
        let early = || Step::sse(dialect.split(Answer::from("early late").reasoning("Think"), "early").0);
        for _ in 0..2 {
            provider.replay([early().then_reset()]);
            assert_eq!(dialect.read(&proxy.send(ask())).failed_text(), "early");
        }
        let gate = Gate::default();
        provider.replay([early().then_wait(&gate).then_reset(), dialect.stream("all of it")]);
        let mut exchange = proxy.open(ask());
        exchange.read_until("Think");
        gate.open();
        assert_eq!(dialect.read(&exchange.finish()).whole_text(), "all of it");
        provider.replay([early().then_stall()]);
        proxy.open(dialect.ask_stream("hi")).read_until("early");
    }
}

#[test]
fn a_restart_may_come_from_a_fallback() {
    let backup = Provider::play([Chat.stream(turn("kept"))]);
    let provider =
        Provider::play([Step::sse(Chat.split(turn("lost"), " through").0), Step::error(503, "down")]);
    let proxy = Proxy::to(
        &provider,
        &format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url()),
    );
    assert_eq!(Chat.read(&proxy.send(with_tools(Chat))).whole_text(), "Reading kept now.");
}

#[test]
fn a_prefill_that_leaves_out_the_call_is_followed_by_asking_for_it() {
    let ((said, rest), gate) = (Chat.split(turn("lost"), " now."), Gate::default());
    let cut = Step::sse(said).then_wait(&gate).then(&rest[0]).then_reset();
    let provider = Provider::play([cut, Chat.stream(""), Chat.stream(turn("kept"))]);
    let proxy = Proxy::to(&provider, "routes.main.prefill = 'partial'");
    let mut exchange = proxy.open(with_tools(Chat));
    exchange.read_until(" now.");
    gate.open();
    let seen = Chat.read(&exchange.finish());
    assert_eq!((seen.whole_text(), &seen.arguments), ("Reading lost now.", &arguments("kept")));
}

#[test]
fn a_fragment_goes_though_a_guard_edits_the_same_history() {
    let (provider, proxy) = pair("context.max_tool_result_chars = 200");
    provider.replay([Chat.answer("ok")]);
    let call = json!({"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": "hi"},
        {"role": "assistant", "reasoning_content": super::markers::receive_restarted_reasoning(), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "x".repeat(1000)},
    ]);
    proxy.send(Chat.ask("").field("messages", messages)).expect(200);
    let sent = provider.last().json()["messages"].take();
    assert_eq!(sent[1]["reasoning_content"], "kept");
    assert!(sent[2]["content"].as_str().unwrap().contains("[steadfast cut "));
}
