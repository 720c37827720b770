//! A cancel halts what runs or waits, and refuses more until the user speaks again.

use super::*;

#[track_caller]
fn expect_refusal(dialect: Dialect, reply: Reply) {
    let reply = reply.expect(400);
    assert!(dialect.error_message(&reply).contains("this session was cancelled"), "{reply:?}");
    assert_eq!(reply.header("x-should-retry"), Some("false"));
}

#[track_caller]
fn expect_all_quiet(proxy: &Proxy, cancelled: usize) {
    proxy.expect_outcomes("cancelled", cancelled);
    proxy.expect_outcomes("failed", 0);
    proxy.expect_metric("steadfast_in_flight_requests", MAIN, 0);
    proxy.expect_metric("steadfast_parked_requests", MAIN, 0);
}

#[test]
fn running_calls_are_halted_in_every_dialect() {
    let (provider, proxy) = pair("routes.main.prefill = 'partial'");
    for (earlier, dialect) in DIALECTS.into_iter().enumerate() {
        let name = format!("{dialect:?}");
        let talk = Talk::named(dialect, &name);
        provider.replay([Step::sse(dialect.split("early late", "early").0).then_stall(), Step::stall()]);
        let mut live = proxy.open(talk.stream());
        live.read_until("early");
        let (unopened, whole) = (proxy.open(talk.stream()), proxy.open(talk.request()));
        provider.wait_for(3);
        let session = latest(&proxy);
        assert!(session["state"] == "running" && session["running"] == 3, "{session}");

        assert_eq!(
            cancel(&proxy, &name).expect(200).json(),
            json!({"sessions": [session["id"]], "halted": 3})
        );
        let cut = live.finish();
        assert_eq!(dialect.read(&cut).failed_text(), "early");
        assert!(cut.text().contains("this session was cancelled"));
        expect_refusal(dialect, unopened.finish());
        expect_refusal(dialect, whole.finish());
        wait_until("the provider is hung up on", || provider.hangups() == 3 * (earlier + 1));
        assert_eq!(provider.count(), 3);
        assert_eq!(latest(&proxy)["state"], "cancelled");
    }
    expect_all_quiet(&proxy, 12);
    proxy.expect_metric("steadfast_upstream_errors_total", MAIN, 0);
}

#[test]
fn waits_in_backoff_behind_the_breaker_and_for_a_rate_limit_are_halted() {
    let slow = "backoff = { initial = '2m', max = '2m' }\nbreaker = { failures = 1, cooldown = '2m' }";
    let limited = Step::error(429, "slow down").header("retry-after", 120);
    for (failure, wait) in [(Step::error(503, "overloaded"), "parked"), (limited, "paced")] {
        let provider = Provider::play([failure]);
        let proxy = Proxy::to(&provider, slow);
        let talk = Talk::named(Chat, "waiting");
        let backing_off = proxy.open(talk.request());
        proxy.expect_log("retrying in");
        let waiting = proxy.open(talk.request());
        wait_until("the second call waits", || status(&proxy)["timeline"][0]["steps"][0]["kind"] == wait);

        assert_eq!(cancel(&proxy, "waiting").json()["halted"], 2);
        expect_refusal(Chat, backing_off.finish());
        expect_refusal(Chat, waiting.finish());
        expect_all_quiet(&proxy, 2);
        assert_eq!(provider.count(), 1);
    }
}

#[test]
fn a_stream_that_is_kept_alive_ends_with_an_error_event() {
    let provider = Provider::play([Step::stall()]);
    let proxy = Proxy::to(&provider, "stream.keepalive_after = '10ms'");
    let mut waiting = proxy.open(Talk::named(Chat, "held").stream());
    waiting.read_until("keep-alive");
    cancel(&proxy, "held").expect(200);
    assert_eq!(Chat.read(&waiting.finish()).error.unwrap()["code"], "session_cancelled");
    expect_all_quiet(&proxy, 1);
}

#[test]
fn an_answer_that_has_finished_is_left_whole() {
    let (gate, (finished, rest)) = (Gate::default(), Chat.split("All done", "\"stop\""));
    let provider = Provider::play([Step::sse(finished).then_wait(&gate).then_each(rest)]);
    let proxy = Proxy::to(&provider, "");
    let mut exchange = proxy.open(Talk::named(Chat, "late").stream());
    exchange.read_until("\"stop\"");
    cancel(&proxy, "late").expect(200);
    gate.open();
    assert_eq!(Chat.read(&exchange.finish()).whole_text(), "All done");
    proxy.expect_outcomes("ok", 1);
}

#[test]
fn calls_are_refused_until_the_user_speaks_again() {
    let (provider, proxy) = answering("");
    for (dialect, is_named) in DIALECTS.into_iter().flat_map(|dialect| [(dialect, true), (dialect, false)]) {
        let name = format!("{dialect:?}");
        let mut talk = if is_named { Talk::named(dialect, &name) } else { Talk::new(dialect, &name) };
        talk.hear("Which build?").say("the nightly one").send(&proxy);
        assert_eq!(cancel(&proxy, latest(&proxy)["id"].as_str().unwrap()).json()["halted"], 0);
        let sent = provider.count();

        expect_refusal(dialect, proxy.send(talk.request()));
        expect_refusal(dialect, proxy.send(talk.clone().hear("Half an ans").request()));
        expect_refusal(dialect, proxy.send(talk.advance().stream()));
        expect_refusal(dialect, proxy.send(talk.say("<system-reminder>go on</system-reminder>").request()));
        talk.history[1] = Entry::Assistant("[cleared]".into());
        expect_refusal(dialect, proxy.send(talk.advance().request()));
        assert_eq!(provider.count(), sent);

        talk.say("carry on").send(&proxy);
        talk.advance().send(&proxy);
        assert_eq!(latest(&proxy)["state"], "idle");
    }
}

#[test]
fn a_sub_agent_does_not_speak_for_the_user() {
    let (_provider, proxy) = answering("");
    let main = Talk::named(Chat, "team");
    let asked = |task: &str, tools| Talk { history: vec![Entry::User(task.into())], tools, ..main.clone() };
    let mut helper = asked("search here", vec!["read"]);
    main.send(&proxy);
    helper.send(&proxy);
    cancel(&proxy, "team").expect(200);
    for talk in [
        helper.clone(),
        helper.advance().clone(),
        asked("search there", vec!["read"]),
        asked("a title", vec![]),
    ] {
        expect_refusal(Chat, proxy.send(talk.request()));
    }
    let twin = asked("search everywhere", main.tools.clone()).request();
    expect_refusal(Chat, proxy.send(twin.header("x-claude-code-agent-id", "twin")));
    // The user clears the conversation and begins another.
    asked("a new task", main.tools.clone()).send(&proxy);
}

#[test]
fn the_user_may_replace_the_message_that_was_cancelled() {
    let (_provider, proxy) = answering("");
    let mut talk = Talk::named(Messages, "edited");
    talk.hear("Which one?").say("this").send(&proxy);
    cancel(&proxy, "edited").expect(200);
    talk.history.pop();
    talk.say("that").send(&proxy);
}

#[test]
fn other_sessions_go_on() {
    let gate = Gate::default();
    let provider = Provider::play([Chat.answer("Done").behind(&gate)]);
    let proxy = Proxy::to(&provider, "");
    let with_key = |key: &str| proxy.open(Talk::named(Chat, "same").request().header("authorization", key));
    let first = with_key("Bearer a");
    provider.wait_for(1);
    let id = latest(&proxy)["id"].as_str().unwrap().to_uppercase();
    let second = with_key("Bearer b");
    provider.wait_for(2);
    assert_eq!(cancel(&proxy, &id[..8]).expect(200).json()["halted"], 1);
    expect_refusal(Chat, first.finish());
    gate.open();
    second.finish().expect(200);
}

#[test]
fn a_session_must_be_named_exactly_enough() {
    let (_provider, proxy) = answering("");
    Talk::named(Chat, "night run/2").send(&proxy);
    let id = latest(&proxy)["id"].as_str().unwrap().to_owned();
    for wrong in ["night", &id[..3], &format!("{id}0")] {
        assert_eq!(cancel(&proxy, wrong).expect(404).json()["error"]["code"], "unknown_session");
    }
    proxy.get(&format!("/steadfast/sessions/{id}/cancel")).expect(405);
    assert_eq!(latest(&proxy)["state"], "idle");
    assert_eq!(cancel(&proxy, "night%20run%2F2").expect(200).json()["sessions"], json!([id]));
}

#[test]
fn a_sub_agent_with_a_session_of_its_own_is_halted_with_its_parent() {
    let provider = Provider::play([Chat.answer("Done"), Step::stall()]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Talk::new(Chat, "the task").request().header("x-session-id", "parent")).expect(200);
    let request = Talk::new(Chat, "a part").request().header("x-session-id", "child");
    let child = proxy.open(request.header("x-parent-session-id", "parent"));
    provider.wait_for(2);
    assert_eq!(latest(&proxy)["threads"], 2);
    assert_eq!(cancel(&proxy, "parent").json()["halted"], 1);
    expect_refusal(Chat, child.finish());
}

#[test]
fn unnamed_conversations_with_different_system_prompts_are_cancelled_separately() {
    let suffixes = [
        ["", "", "", ""],
        [" It is 9:58.", " It is 9:59.", " It is 10:00.", " It is 10:01."],
        [" Epoch 1700000001", " Epoch 1700000002", " Epoch 1700000003", " Epoch 1700000004"],
    ];
    for (dialect, suffixes) in DIALECTS.into_iter().flat_map(|dialect| suffixes.map(|it| (dialect, it))) {
        let (_provider, proxy) = answering("");
        let mut talks = [Talk::new(dialect, "begin"), Talk::new(dialect, "begin")];
        let mut first_id = None;
        for (turn, suffix) in suffixes.into_iter().enumerate() {
            if turn == 3 {
                let counts: Vec<_> =
                    sessions(&proxy).iter().map(|session| session["turns"].clone()).collect();
                assert_eq!(counts, [3, 3], "{dialect:?} {suffix}");
                cancel(&proxy, first_id.as_deref().unwrap()).expect(200);
            }
            for (index, talk) in talks.iter_mut().enumerate() {
                talk.system = format!("You are agent {index}. {}{suffix}", "Work with care. ".repeat(10));
                proxy.send(talk.request()).expect(if (turn, index) == (3, 0) { 400 } else { 200 });
                first_id.get_or_insert_with(|| latest(&proxy)["id"].as_str().unwrap().to_owned());
                talk.advance();
            }
        }
    }
}

#[test]
fn a_first_turn_that_is_repeated_with_a_new_time_stays_in_its_session() {
    let (_provider, proxy) = answering("");
    let build_request =
        |time| Talk { system: format!("It is {time}."), ..Talk::new(Chat, "begin") }.request();
    proxy.send(build_request("09:59:59")).expect(200);
    proxy.send(build_request("10:00:01")).expect(200);
    assert_eq!(sessions(&proxy).len(), 1);
}

#[test]
fn a_name_never_takes_precedence_over_an_id() {
    let (_provider, proxy) = answering("");
    Talk::named(Chat, "target").send(&proxy);
    let id = latest(&proxy)["id"].as_str().unwrap().to_owned();
    Talk::named(Chat, &id).send(&proxy);
    Talk::named(Chat, &id[..6]).send(&proxy);
    assert_eq!(cancel(&proxy, &id[..6]).expect(409).json()["error"]["code"], "ambiguous_session");
    assert_eq!(cancel(&proxy, &id).expect(200).json()["sessions"], json!([id]));
    assert_eq!(sessions(&proxy).iter().filter(|session| session["state"] == "cancelled").count(), 1);
}
