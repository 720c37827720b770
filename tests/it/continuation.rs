//! Where the provider has a prefill contract, a cut answer goes on from where the client is.

mod ask;
mod background;
mod reasoning;
mod verification;

use crate::support::*;

const CUTS_STAY_LIVE: &str = "stream.hold = 'opening'\nbreaker.failures = 1000";

fn with_prefill(prefill: &str) -> (Provider, Proxy) {
    pair(&format!("{CUTS_STAY_LIVE}\nroutes.main.prefill = '{prefill}'"))
}

fn cut(dialect: Dialect, answer: impl Into<Answer>, after: &str) -> Step {
    Step::sse(dialect.split(answer, after).0).then_reset()
}

fn rest(dialect: Dialect, text: &str) -> Step {
    dialect.stream(Answer::from(text).id("gen-2"))
}

fn last_message(provider: &Provider) -> Value {
    provider.last().json()["messages"].as_array().unwrap().last().unwrap().clone()
}

/// The text of the last message sent, whether it is a string or blocks.
fn prefill(provider: &Provider) -> String {
    let message = last_message(provider);
    assert_eq!(message["role"], "assistant");
    let blocks = message["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
    blocks.chain([&message["content"]]).filter_map(Value::as_str).collect()
}

#[test]
fn each_chat_contract_is_asked_in_its_own_way() {
    let contracts = [
        ("partial", vec![("/messages/1/partial", true)]),
        ("prefix", vec![("/messages/1/prefix", true)]),
        ("vllm", vec![("/continue_final_message", true), ("/add_generation_prompt", false)]),
        ("assistant", vec![]),
    ];
    for (contract, flags) in contracts {
        let (provider, proxy) = with_prefill(contract);
        provider.replay([cut(Chat, "One \"two\"\n三 lost", "三"), rest(Chat, " four")]);
        let seen = Chat.read(&proxy.send(Chat.ask_stream("count")));
        assert_eq!(seen.whole_text(), "One \"two\"\n三 four");
        assert_eq!(prefill(&provider), "One \"two\"\n三");
        for (flag, value) in flags {
            assert_eq!(provider.last().json().pointer(flag), Some(&value.into()), "{contract}");
        }
        proxy.expect_metric(
            "steadfast_stream_recoveries_total",
            &[("route", "main"), ("how", "continue")],
            1,
        );
        proxy.expect_outcomes("recovered", 1);
    }
}

#[test]
fn every_kind_of_cut_is_continued_again_and_again() {
    for (dialect, contract) in [(Chat, "partial"), (Messages, "assistant")] {
        let config = format!("{CUTS_STAY_LIVE}\nroutes.main.prefill = '{contract}'\ntimeouts.idle = '500ms'");
        let (provider, proxy) = pair(&format!("{config}\nretry.max_billed_attempts = 10"));
        let words = |text: &str| Step::sse(dialect.split(Answer::from(text).id("other"), text).0);
        provider.replay([
            words(" one").then("data: {\"half").then_reset(),
            Step::error(503, "busy"),
            words(" two"),
            Step::sse(dialect.opening("empty")).then_reset(),
            words(" three").then(dialect.overloaded_event()),
            words(" four").then_stall(),
            rest(dialect, " five"),
        ]);
        assert_eq!(
            dialect.read(&proxy.send(dialect.ask_stream("count"))).whole_text(),
            " one two three four five"
        );
        assert_eq!(prefill(&provider), " one two three four");
        assert_eq!(provider.last().json()["messages"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_cut_at_any_event_loses_and_repeats_nothing() {
    for (dialect, contract) in [(Chat, "partial"), (Messages, "assistant")] {
        let (provider, proxy) = with_prefill(contract);
        let (text, arguments) = ("I will look now.", json!({"path": "a b"}));
        let events = dialect.events(Answer::from(text).tool("read", &arguments));
        for at in 0..events.len() {
            let (first, arguments) = (Step::sse(&events[..at]).then_reset(), arguments.clone());
            let expected = arguments.to_string();
            provider.rescript(move |request| {
                let sent = request.json()["messages"][1]["content"].clone();
                let sent = sent.as_str().or(sent[0]["text"].as_str()).unwrap_or("");
                let rest = Answer::from(&text[sent.len()..]).id("gen-2").tool("read", &arguments);
                if request.index == 0 { first.clone() } else { dialect.stream(rest) }
            });
            let seen =
                dialect.read(&proxy.send(dialect.ask_stream("hi").header("x-steadfast-hold", "tools")));
            if seen.error.is_none() || seen.arguments.is_empty() {
                assert_eq!(seen.whole_text(), text, "{dialect:?} cut at {at}");
            }
            assert_eq!(seen.arguments, expected);
            assert_blocks_in_order(&seen);
        }
    }
}

/// Messages blocks start, grow and stop one at a time, numbered from 0.
#[track_caller]
pub fn assert_blocks_in_order(seen: &Seen) {
    let (mut next, mut open) = (0, false);
    for event in seen.events.iter().filter(|event| event["index"].is_number()) {
        assert_eq!(
            (&event["index"], open),
            (&json!(next), event["type"] != "content_block_start"),
            "{seen:?}"
        );
        open = event["type"] != "content_block_stop";
        next += usize::from(!open);
    }
    assert!(!open, "{seen:?}");
}

#[test]
fn finished_reasoning_goes_back_with_the_prefill() {
    let answer = Answer::from("early late").reasoning("Think first");
    let (provider, proxy) = with_prefill("partial");
    provider.replay([cut(Chat, answer.clone(), "early"), rest(Chat, " end")]);
    let seen = Chat.read(&proxy.send(Chat.ask_stream("hi")));
    assert_eq!((seen.whole_text(), &*seen.reasoning), ("early end", "Think first"));
    assert_eq!(last_message(&provider)["reasoning_content"], "Think first");

    let (provider, proxy) = with_prefill("assistant");
    provider.replay([cut(Messages, answer, "early"), rest(Messages, " end")]);
    let seen = Messages.read(&proxy.send(Messages.ask_stream("hi")));
    assert_eq!(seen.whole_text(), "early end");
    let thinking = json!({"type": "thinking", "thinking": "Think first", "signature": "signed"});
    assert_eq!(last_message(&provider)["content"][0], thinking);
    assert_blocks_in_order(&seen);
}

#[test]
fn trailing_whitespace_is_neither_sent_to_claude_nor_doubled() {
    let (provider, proxy) = with_prefill("assistant");
    provider.replay([cut(Messages, "Title\n\n lost", "Title"), rest(Messages, "\n\nBody")]);
    assert_eq!(Messages.read(&proxy.send(Messages.ask_stream("hi"))).whole_text(), "Title\n\nBody");
    assert_eq!(prefill(&provider), "Title");
}

#[test]
fn a_clients_own_prefill_is_extended() {
    let (provider, proxy) = with_prefill("partial");
    provider.replay([cut(Chat, " upon lost", " upon"), rest(Chat, " a time")]);
    let messages =
        json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Once", "partial": true}]);
    let seen = Chat.read(&proxy.send(Chat.ask_stream("").field("messages", messages)));
    if provider.count() == 1 {
        assert_eq!(seen.failed_text(), " upon");
    } else {
        assert_eq!((seen.whole_text(), &*prefill(&provider)), (" upon a time", "Once upon"));
    }
}

#[test]
fn what_cannot_be_continued_ends_in_an_error() {
    let thinking = Answer::from("late").reasoning("early on");
    let calling = Answer::from("text").tool("read", json!({"early": "and late"}));
    for (dialect, contract) in [(Chat, "partial"), (Messages, "assistant")] {
        let (provider, proxy) = with_prefill(contract);
        let ask = dialect.ask_stream("hi");
        let mut cases = vec![(ask.clone(), thinking.clone()), (ask.clone(), calling.clone())];
        let unfit = match dialect {
            Chat => vec![("n", json!(2)), ("response_format", json!({"type": "json_object"}))],
            _ => vec![("mcp_servers", json!([{"type": "url", "name": "tickets"}]))],
        };
        cases.extend(
            unfit.into_iter().map(|(name, value)| (ask.clone().field(name, value), "early late".into())),
        );
        for (case, (request, answer)) in cases.into_iter().enumerate() {
            provider.replay([cut(dialect, answer, "early"), rest(dialect, " joined")]);
            dialect.read(&proxy.send(request)).failed_text();
            assert_eq!(provider.count(), 1, "{dialect:?}, case {case}");
        }
    }
}

#[test]
fn prefill_is_on_by_default_only_where_it_is_documented() {
    let cases = [
        ("moonshot", Chat, "kimi-k2", true),
        ("deepseek", Chat, "deepseek-chat", true),
        ("anthropic", Messages, "claude-sonnet-4-5-20250929", true),
        ("anthropic", Messages, "claude-3-7-sonnet-latest", true),
        ("anthropic", Messages, "claude-opus-4-20250514", true),
        ("moonshot", Responses, "kimi-k2", false),
        ("openai", Chat, "gpt-5", false),
        ("ollama", Chat, "llama3", false),
        ("generic", Messages, "claude-sonnet-4-5", false),
    ];
    for (name, dialect, model, continued) in cases {
        let provider = Provider::play([cut(dialect, "early late", "early"), rest(dialect, " end")]);
        let proxy =
            Launch::to(&format!("{}/v1", provider.url()), &format!("routes.main.provider = '{name}'"))
                .start();
        let seen = dialect.read(&proxy.send(dialect.ask_stream("hi").field("model", model)));
        assert_eq!((seen.error.is_none(), provider.count() == 2), (continued, continued), "{name} {model}");
        if name == "deepseek" {
            assert!(provider.last().target.starts_with("/beta/"), "{}", provider.last().target);
        }
    }
}

#[test]
fn a_refusal_is_learnt_and_the_client_hears_of_the_cut() {
    let (provider, proxy) = with_prefill("assistant");
    for expected_requests in [2, 1] {
        let refusal = Step::error(400, "This model does not support assistant message prefill");
        provider.replay([cut(Messages, "early late", "early"), refusal]);
        let reply = proxy.send(Messages.ask_stream("hi"));
        assert_eq!((Messages.read(&reply).failed_text(), provider.count()), ("early", expected_requests));
        assert!(!reply.text().contains("does not support"), "{reply:?}");
    }
    provider.replay([cut(Messages, "early late", "early"), rest(Messages, " end")]);
    let other_model = Messages.ask_stream("hi").field("model", "other");
    assert_eq!(Messages.read(&proxy.send(other_model)).whole_text(), "early end");
}

#[test]
fn a_server_that_starts_over_is_not_joined() {
    let (provider, proxy) = with_prefill("assistant");
    let text = "The quick brown fox jumps over the lazy dog";
    provider.replay([cut(Chat, text, " over"), rest(Chat, text)]);
    let seen = Chat.read(&proxy.send(Chat.ask_stream("hi")));
    assert!(seen.error.is_some() || seen.text == text, "{seen:?}");
}

#[test]
fn continuing_draws_on_the_one_allowance_and_never_fails_over() {
    let backup = Provider::play([rest(Chat, " joined")]);
    let provider =
        Provider::play([Step::reset(), cut(Chat, "early late", "early"), Step::error(503, "busy")]);
    let config = format!(
        "retry.max_attempts = 5\nroutes.main = {{ prefill = 'partial', fallback = ['backup'] }}\n\
         routes.backup = {{ url = '{}', prefill = 'partial' }}",
        backup.url()
    );
    let proxy = Proxy::to(&provider, &config);
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).failed_text(), "early");
    assert_eq!((provider.count(), backup.count()), (5, 0));
}

#[test]
fn a_continued_responses_stream_equals_the_uncut_one() {
    let (provider, proxy) = with_prefill("assistant");
    let inputs = [json!("count"), json!([{"role": "user", "content": "count"}])];
    for input in inputs {
        let whole = Answer::from("One two three four");
        // The provider counts the two words of the prefill as input.
        let rest = Responses.events(Answer::from(" three four").id("gen-2")).concat();
        let rest =
            rest.replace(r#"_tokens":100"#, r#"_tokens":102"#).replace(r#"_tokens":7"#, r#"_tokens":5"#);
        provider.replay([cut(Responses, whole.clone(), "two"), Step::sse([rest])]);
        let seen = Responses.read(&proxy.send(Responses.ask_stream("").field("input", input)));
        let asked = provider.last();
        provider.replay([Responses.stream(whole)]);
        assert_eq!(seen.events, Responses.read(&proxy.send(Responses.ask_stream("count"))).events);
        let said = json!([{"type": "output_text", "text": "One two"}]);
        let said = json!({"type": "message", "role": "assistant", "content": said});
        assert_eq!(asked.json()["input"], json!([{"role": "user", "content": "count"}, said]));
    }
}

#[test]
fn usage_and_the_token_limit_cover_the_whole_answer() {
    let (provider, proxy) = with_prefill("assistant");
    let usage = |dialect: Dialect| {
        provider.replay([cut(dialect, "one two three lost", "three"), rest(dialect, " four")]);
        let seen = dialect.read(&proxy.send(dialect.ask_stream("hi").field("max_tokens", 50)));
        assert_eq!(provider.last().json()["max_tokens"], 47);
        seen.events.iter().rev().find_map(|event| event.get("usage")).unwrap().clone()
    };
    let chat = usage(Chat);
    assert_eq!(["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| &chat[name]), [97, 10, 107]);
    assert_eq!(usage(Messages)["output_tokens"], 10);
}

#[test]
fn a_continuation_reads_the_prompt_cache_only_if_there_is_one() {
    let (provider, proxy) = pair("routes.main.provider = 'anthropic'");
    let (cached, _) = Messages.split("early late", "early");
    let uncached =
        cached.concat().replace(r#""cache_read_input_tokens":60"#, r#""cache_read_input_tokens":0"#);
    for (stream, is_marked) in [(cached.concat(), true), (uncached, false)] {
        provider.replay([Step::sse([stream]).then_reset(), rest(Messages, " end")]);
        let seen = Messages.read(&proxy.send(Messages.ask_stream("hi").field("model", "claude-haiku-4-5")));
        assert_eq!(seen.whole_text(), "early end");
        assert_eq!(provider.last().text().contains("cache_control"), is_marked);
    }
}

#[test]
fn the_client_is_kept_waiting_while_a_continuation_thinks() {
    let (provider, proxy) = pair("routes.main.prefill = 'partial'\nstream.keepalive_after = '100ms'");
    for hold in ["opening", "tools"] {
        let thinking = Chat.split(Answer::from("lost").reasoning("thinking again"), "again").0;
        provider.replay([cut(Chat, "early late", "early"), Step::sse(thinking).then_stall()]);
        let mut exchange = proxy.open(Chat.ask_stream("hi").header("x-steadfast-hold", hold));
        provider.wait_for(2);
        while exchange.head().text().matches(": keep-alive").count() < 4 {
            assert!(exchange.read_more());
        }
    }
}

#[test]
fn a_short_opening_that_is_repeated_is_a_new_start() {
    for dialect in [Chat, Responses, Messages] {
        let (provider, proxy) = with_prefill("assistant");
        provider.replay([cut(dialect, "Hello lost", "Hello"), rest(dialect, "Hello the rest.")]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).failed_text(), "Hello");
    }
}

#[test]
fn one_callers_refusal_says_nothing_of_others() {
    let (provider, proxy) = with_prefill("partial");
    let with_key = |key: &str| Chat.ask_stream("hi").header("authorization", format!("Bearer {key}"));
    for (refusal, next_key) in [("content_filter", "a"), ("partial mode is not for this account", "b")] {
        provider.replay([cut(Chat, "early late", "early"), Step::error(400, refusal)]);
        Chat.read(&proxy.send(with_key("a"))).failed_text();
        provider.replay([cut(Chat, "early late", "early"), rest(Chat, " end")]);
        assert_eq!(Chat.read(&proxy.send(with_key(next_key))).whole_text(), "early end");
    }
}

#[test]
fn no_prefill_is_sent_that_is_known_to_be_refused_or_has_nowhere_to_go() {
    let (provider, proxy) = with_prefill("prefix");
    let bare =
        Request::post("/main/v1/chat/completions", json!({"model": "m", "stream": true, "input": "hi"}));
    for request in [Chat.ask_stream("hi").field("tools", json!([{"name": "read"}])), bare] {
        provider.replay([cut(Chat, "early late", "early"), rest(Chat, " end")]);
        assert_eq!((Chat.read(&proxy.send(request)).failed_text(), provider.count()), ("early", 1));
    }
}
