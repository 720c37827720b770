//! A route with several keys, and conversations that move between accounts.

use crate::support::*;

const TWO_KEYS: &str = "routes.main.api_key_env = ['KEY_A', 'KEY_B']";

fn start(provider: &Provider, config: &str) -> Proxy {
    Launch::to(&provider.url(), TWO_KEYS).config(config).env("KEY_A", "sk-a").env("KEY_B", "sk-b").start()
}

/// The last letter of the key that a request carried.
fn key(request: &Received) -> char {
    let header =
        ["authorization", "x-api-key", "x-goog-api-key"].into_iter().find_map(|name| request.header(name));
    header.unwrap().chars().last().unwrap()
}

fn keys(provider: &Provider) -> String {
    provider.received().iter().map(key).collect()
}

fn by_key(a: Step, b: Step) -> impl FnMut(&Received) -> Step + Send + 'static {
    move |request| if key(request) == 'a' { a.clone() } else { b.clone() }
}

fn in_session(request: Request, session: &str) -> Request {
    request.header("x-steadfast-session", session)
}

fn limited(seconds: f64) -> Step {
    Step::error(429, "slow down").header("retry-after", seconds)
}

fn coded(status: u16, code: &str) -> Step {
    Step::json(status, json!({"error": {"code": code, "message": code}})).header("x-should-retry", "false")
}

#[test]
fn a_limited_spent_or_revoked_key_rests_while_another_serves() {
    let refusals = [
        limited(120.0),
        Step::error(429, "slow down"),
        coded(429, "insufficient_quota"),
        coded(401, "invalid_api_key"),
    ];
    for refusal in refusals {
        let provider = Provider::with(by_key(refusal, Chat.answer("ok")));
        let proxy = start(&provider, "backoff = { initial = '2m', max = '5m' }");
        for session in ["one", "two", "three"] {
            proxy.send(in_session(Chat.ask("hi"), session)).expect(200);
        }
        assert_eq!(keys(&provider), "abbb");
        proxy.expect_log("the key in KEY_A rests for");
        let status = proxy.get("/steadfast/status").expect(200).json();
        let main = status["routes"].as_array().unwrap().iter().find(|route| route["name"] == "main").unwrap();
        let [a, b] = [&main["keys"][0], &main["keys"][1]];
        assert!(a["variable"] == "KEY_A" && a["resting"].is_string() && b["resting"].is_null(), "{main}");
        assert!(!(proxy.logs() + &status.to_string()).contains("sk-a"));
    }
}

#[test]
fn a_conversation_stays_on_its_key_while_new_ones_use_the_rested_one() {
    let provider = Provider::play([limited(0.05), Chat.answer("ok")]);
    let proxy = start(&provider, "");
    let ask = |session: &str| {
        proxy.send(in_session(Chat.ask("hi"), session)).expect(200);
        key(&provider.last())
    };
    assert_eq!(ask("moved"), 'b');
    let mut sessions = 0..;
    wait_until("the first key is used again", || ask(&sessions.next().unwrap().to_string()) == 'a');
    assert_eq!([ask("moved"), ask("new"), ask("moved")], ['b', 'a', 'b']);
}

#[test]
fn a_continuation_moves_to_a_spare_key() {
    let early = || Step::sse(Chat.split("early late", "early").0);
    let in_stream = Chat.event(&json!({"error": {"code": "insufficient_quota", "message": "pay"}}));
    for (first, refusal, expected) in [
        (None, limited(120.0), "aab"),
        (None, coded(429, "insufficient_quota"), "aab"),
        (Some(in_stream), limited(120.0), "ab"),
    ] {
        let gate = Gate::default();
        let interrupted = early().then_wait(&gate).then_each(first).then_close();
        let mut later = by_key(refusal, Chat.stream(" end"));
        let provider = Provider::with(move |it| if it.index == 0 { interrupted.clone() } else { later(it) });
        let proxy = start(&provider, "routes.main.prefill = 'partial'");
        let mut exchange = proxy.open(Chat.ask_stream("hi"));
        exchange.read_until("early");
        gate.open();
        assert_eq!(Chat.read(&exchange.finish()).whole_text(), "early end");
        assert_eq!(keys(&provider), expected);
    }
}

#[test]
fn a_providers_own_trouble_changes_no_key() {
    let provider = Provider::play([Step::error(500, "oops")]);
    let proxy = start(&provider, "retry.max_attempts = 4");
    proxy.send(Chat.ask("hi")).expect(500);
    assert_eq!(keys(&provider), "aaaa");
}

#[test]
fn a_limit_on_one_model_leaves_the_key_to_the_others() {
    let provider = Provider::play([limited(120.0), Chat.answer("ok")]);
    let proxy = start(&provider, "");
    proxy.send(Chat.ask("hi")).expect(200);
    proxy.send(Chat.ask("hi").field("model", "other")).expect(200);
    assert_eq!(keys(&provider), "aba");
}

#[test]
fn when_all_keys_are_limited_the_one_that_wakes_first_is_waited_for() {
    let provider = Provider::play([limited(0.2), limited(120.0), Chat.answer("ok")]);
    start(&provider, "").send(Chat.ask("hi")).expect(200);
    assert_eq!(keys(&provider), "aba");
}

#[test]
fn when_all_keys_are_spent_the_fallback_or_the_client_hears_at_once() {
    let provider = Provider::play([coded(429, "insufficient_quota")]);
    let proxy = start(&provider, "");
    assert_eq!(Chat.error_message(&proxy.send(Chat.ask("hi")).expect(429)), "insufficient_quota");
    assert_eq!(keys(&provider), "ab");
    // A resting key is still asked when there is no other, so new credit is found at once.
    provider.replay([Chat.answer("ok")]);
    proxy.send(Chat.ask("hi")).expect(200);

    provider.replay([coded(429, "insufficient_quota")]);
    let backup = Provider::play([Chat.answer("ok")]);
    let proxy = start(
        &provider,
        &format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url()),
    );
    assert_eq!([(); 2].map(|()| proxy.send(Chat.ask("hi")).expect(200).attempts()), [3, 2]);
}

#[test]
fn a_request_for_something_stored_waits_for_its_own_key() {
    let provider = Provider::play([limited(0.05), Responses.answer("ok")]);
    start(&provider, "").send(Responses.ask("hi").field("previous_response_id", "resp_1")).expect(200);
    assert_eq!(keys(&provider), "aa");
}

#[test]
fn stored_history_is_found_under_the_key_that_has_it() {
    let provider = Provider::with(by_key(coded(400, "previous_response_not_found"), Responses.answer("ok")));
    let proxy = start(&provider, "");
    let request = Responses.ask("hi").field("previous_response_id", "resp_1");
    proxy.send(request.clone()).expect(200);
    assert_eq!(keys(&provider), "ab");
    provider.replay([coded(400, "previous_response_not_found")]);
    assert_eq!(proxy.send(request).expect(400).attempts(), 2);
}

#[test]
fn stored_history_follows_a_conversation_that_began_on_the_fallback() {
    let (provider, backup) =
        (Provider::play([coded(404, "thread_not_found")]), Provider::play([Messages.answer("ok")]));
    let proxy = Proxy::to(
        &provider,
        &format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url()),
    );
    let next_turn =
        Messages.ask("and?").field("thread", json!({"type": "continue", "previous_message_id": "m1"}));
    proxy.send(next_turn.clone()).expect(404);
    assert_eq!(backup.count(), 0, "it has never served, so it cannot have the history");
    provider.replay([Step::error(402, "pay"), coded(404, "thread_not_found")]);
    proxy.send(Messages.ask("hi").field("thread", json!({"type": "create"}))).expect(200);
    assert_eq!(proxy.send(next_turn).expect(200).header("x-steadfast-route"), Some("backup"));
}

/// A conversation with one step for each seal, and the refusal that a foreign seal gets.
fn sealed(dialect: Dialect, seals: &[&str]) -> (Request, Step) {
    let step = |seal: &&str| match dialect {
        Responses => json!({"type": "reasoning", "summary": [], "encrypted_content": seal}),
        Messages => json!({"role": "assistant", "content": [
            {"type": "thinking", "thinking": "hm", "signature": seal}, {"type": "text", "text": "kept"}]}),
        Gemini => json!({"role": "model", "parts": [{"text": "kept", "thoughtSignature": seal}]}),
        Chat => json!({"role": "assistant", "content": "kept", "reasoning_details": [{"data": seal}]}),
    };
    let (field, words) = match dialect {
        Responses => ("input", "The encrypted content gAAA could not be verified."),
        Messages => ("messages", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        Gemini => ("contents", "Corrupted thought signature."),
        Chat => ("messages", "Invalid `signature` in `thinking` block"),
    };
    let user = json!({"role": "user", "content": "kept"});
    let turns: Vec<_> =
        seals.iter().flat_map(|seal| [user.clone(), step(seal)]).chain([user.clone()]).collect();
    (in_session(dialect.ask("hi").field(field, turns), "one"), Step::error(400, words))
}

#[test]
fn reasoning_that_an_account_cannot_read_is_left_out_on_moving_and_on_returning() {
    for dialect in DIALECTS {
        let (_, refusal) = sealed(dialect, &[]);
        let accounts = move |limited_key: char, wait: f64| {
            let refusal = refusal.clone();
            move |request: &Received| match (key(request), request.text()) {
                (key, _) if key == limited_key => limited(wait),
                ('a', text) if text.contains("seal-b") => refusal.clone(),
                ('b', text) if text.contains("seal-a") => refusal.clone(),
                _ => dialect.answer("ok"),
            }
        };
        let provider = Provider::with(accounts('a', 0.05));
        let proxy = start(&provider, "");
        let ask = |seals: &[&str]| proxy.send(sealed(dialect, seals).0).expect(200).attempts();
        assert_eq!(ask(&["seal-a"]), 3, "{dialect:?}");
        assert_eq!(ask(&["seal-a", "seal-b"]), 1, "{dialect:?}: the refusal is remembered");
        let sent = provider.last().json().to_string();
        let said = sealed(dialect, &["", ""]).0.body;
        assert!(sent.contains("seal-b"), "its own reasoning is kept: {sent}");
        assert_eq!(sent.matches("kept").count(), String::from_utf8_lossy(&said).matches("kept").count());
        provider.rescript(accounts('b', 120.0));
        assert_eq!(ask(&["seal-a", "seal-b"]), 3, "{dialect:?}");
    }
}

#[test]
fn a_compacted_history_is_never_dropped_but_waits_for_its_account() {
    let provider =
        Provider::play([limited(0.2), coded(400, "invalid_encrypted_content"), Responses.answer("ok")]);
    let request =
        Responses.ask("hi").field("input", json!([{"type": "compaction", "encrypted_content": "all"}]));
    start(&provider, "").send(request.clone()).expect(200);
    assert_eq!((keys(&provider), &provider.last().body), ("aba".into(), &request.body));
}

#[test]
fn leaving_out_reasoning_agrees_with_the_guards_edits() {
    let provider = Provider::play([coded(400, "invalid_encrypted_content"), Responses.answer("ok")]);
    let proxy = start(&provider, "context.max_tool_result_chars = 1000");
    let input = json!([
        {"role": "user", "content": "hi"},
        {"type": "reasoning", "encrypted_content": "seal"},
        {"type": "function_call", "call_id": "c", "name": "run", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "long ".repeat(2000)},
    ]);
    proxy.send(Responses.ask("hi").field("input", input)).expect(200);
    let sent = provider.last();
    assert_eq!(sent.json()["input"].as_array().unwrap().len(), 3);
    assert!(sent.body.len() < 3000 && !sent.text().contains("seal"), "{}", sent.text());
}

#[test]
fn the_turn_after_a_stored_answer_goes_where_it_is_stored() {
    let answer = || Answer::from("ok").id("stored_1");
    let threaded = |request: Request| request.field("thread", json!({"type": "create"}));
    let follow =
        Messages.ask("and?").field("thread", json!({"type": "continue", "previous_message_id": "stored_1"}));
    let next_response = |id| Responses.ask("and?").field("previous_response_id", id);
    for (first, step, next) in [
        (Responses.ask("hi"), Responses.answer(answer()), next_response("stored_1")),
        (Responses.ask_stream("hi"), Responses.stream(answer()), next_response("stored_1")),
        (threaded(Messages.ask_stream("hi")), Messages.stream(answer()), follow),
    ] {
        let provider = Provider::with(by_key(coded(429, "insufficient_quota"), step));
        let proxy = start(&provider, "");
        proxy.send(first).expect(200);
        proxy.send(next).expect(200);
        proxy.send(next_response("another")).expect(429);
        assert_eq!(keys(&provider), "abba");
    }
}

#[test]
fn each_round_of_limited_keys_ends_with_a_backoff() {
    let provider = Provider::with(|_| {
        // Longer than the rest of the other key.
        std::thread::sleep(ms(150));
        Step::error(429, "slow down").header("retry-after-ms", 1)
    });
    let proxy = start(&provider, "backoff = { initial = '2m', max = '2m' }");
    let _waiting = proxy.open(Chat.ask("hi"));
    proxy.expect_log("exponential backoff");
    assert_eq!(keys(&provider), "ab");
}

#[test]
fn an_error_that_a_hosted_tool_may_have_met_does_not_change_the_key() {
    let expired = json!({"error": {"type": "authentication_error", "message": "the token has expired"}});
    for error in [
        Step::error(424, "the MCP server said: insufficient funds"),
        Step::error(400, "the MCP server said: invalid API key"),
        Step::json(200, expired),
    ] {
        let provider = Provider::play([error]);
        start(&provider, "").send(Responses.ask("hi").field("tools", json!([{"type": "mcp"}])));
        assert_eq!(keys(&provider), "a");
    }
}
