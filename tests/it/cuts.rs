//! Half an answer never passes as whole, wherever the stream is cut.

mod anomalies;
mod endings;
mod tokens;

use crate::support::*;

const LIVE: &str = "stream.hold = 'opening'\nbreaker.failures = 100000";

/// Streams with reasoning, text and a tool call. Each says `first` wherever another generation would differ.
const FIXTURES: [(Dialect, &str); 4] = [
    (Chat, include_str!("../fixtures/chat.sse")),
    (Responses, include_str!("../fixtures/responses.sse")),
    (Messages, include_str!("../fixtures/messages.sse")),
    (Gemini, include_str!("../fixtures/gemini.sse")),
];

/// Offsets at every event boundary, and at seeded random bytes.
fn cut_points(stream: &str) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(7);
    let boundaries = stream.match_indices("\n\n").map(|(at, _)| at + 2);
    boundaries.chain([0]).chain((0..25).map(|_| random.usize(..stream.len()))).collect()
}

/// Cuts each fixture everywhere in three ways, with a differently worded generation behind it.
/// Whatever finishes must be one generation in full; `otherwise` judges the rest.
fn cut_everywhere(hold: &str, otherwise: impl Fn(&Seen, &Seen)) {
    let (provider, proxy) = pair(LIVE);
    for (dialect, first) in FIXTURES {
        let second = first.replace("first", "second");
        let wholes = [first, &second].map(|stream| {
            dialect.read(&Reply { status: 200, body: stream.into(), clean: true, ..Reply::default() })
        });
        for at in cut_points(first) {
            for end in [std::convert::identity, Step::then_close, Step::then_reset] {
                provider.replay([end(Step::sse([&first.as_bytes()[..at]])), Step::sse([&second])]);
                let reply = proxy.send(dialect.ask_stream("hi").header("x-steadfast-hold", hold));
                let (seen, text) = (dialect.read(&reply), reply.text());
                assert!(!(text.contains("first") && text.contains("second")), "joined at {at}: {text}");
                if seen.error.is_some() {
                    otherwise(&seen, &wholes[0]);
                    continue;
                }
                let whole = &wholes[usize::from(text.contains("second"))];
                assert_eq!(seen.whole_text(), whole.text, "{dialect:?} cut at {at}");
                assert_eq!((&seen.reasoning, &seen.arguments), (&whole.reasoning, &whole.arguments));
            }
        }
    }
}

#[test]
fn a_live_stream_is_whole_or_ends_in_an_error_event() {
    cut_everywhere("opening", |seen, whole| assert!(whole.text.starts_with(seen.failed_text())));
}

#[test]
fn holding_tools_never_shows_half_a_call() {
    cut_everywhere("tools", |seen, whole| {
        assert!(whole.text.starts_with(seen.failed_text()));
        assert!(seen.arguments.is_empty() || seen.arguments == whole.arguments, "{seen:?}");
    });
}

#[test]
fn holding_all_hides_every_cut() {
    cut_everywhere("all", |seen, _| panic!("a cut reached the client: {seen:?}"));
}

#[test]
fn any_framing_and_any_split_gives_the_same_bytes() {
    let (provider, proxy) = pair("");
    for (dialect, stream) in FIXTURES {
        let commented = stream.replace("\n\n", "\n\n: still here\n\n");
        let framings =
            [stream.into(), stream.replace('\n', "\r\n"), stream.replace("data: ", "data:"), commented];
        for (stream, size) in framings.iter().flat_map(|it| [(it, 7), (it, 1000)]) {
            for hold in ["opening", "tools", "all"] {
                provider.replay([Step::sse(stream.as_bytes().chunks(size))]);
                let reply = proxy.send(dialect.ask_stream("hi").header("x-steadfast-hold", hold)).expect(200);
                assert_eq!((&reply.text(), provider.count()), (stream, 1), "{dialect:?}, {hold}");
            }
        }
    }
}

#[test]
fn a_cut_ends_in_the_error_that_agents_retry() {
    let (provider, proxy) = pair(LIVE);
    for dialect in DIALECTS {
        provider.replay([Step::sse(dialect.split("early late", "early").0).then_reset()]);
        let reply = proxy.send(dialect.ask_stream("hi")).expect(200);
        let seen = dialect.read(&reply);
        assert_eq!((seen.failed_text(), provider.count()), ("early", 1));
        let last = seen.events.last().unwrap();
        match dialect {
            Chat => assert_eq!(last["error"]["type"], "server_error"),
            Responses => {
                assert_eq!(last["type"], "response.failed");
                assert_eq!(last["response"]["error"]["code"], "server_error");
            }
            Messages => {
                assert!(["api_error", "overloaded_error"].map(Value::from).contains(&last["error"]["type"]))
            }
            Gemini => assert!(reply.text().contains(r#"data: {"error":"#)),
        }
        assert!(!reply.text().contains("[DONE]"));
    }
    proxy.expect_metric("steadfast_stream_cuts_total", MAIN, 4);
    proxy.expect_outcomes("failed", 4);
}

#[test]
fn an_error_event_after_content_reaches_the_sdk_once() {
    let (provider, proxy) = pair(LIVE);
    for dialect in DIALECTS {
        provider.replay([Step::sse(dialect.split("early late", "early").0).then(dialect.overloaded_event())]);
        let reply = proxy.send(dialect.ask_stream("hi"));
        let seen = dialect.read(&reply);
        assert_eq!(seen.failed_text(), "early");
        assert_eq!(seen.events.iter().filter(|event| event["error"].is_object()).count(), 1);
        assert!(reply.text().contains("Overloaded"), "the provider's words are lost: {reply:?}");
    }
}

#[test]
fn a_stall_after_content_is_a_cut_despite_heartbeats() {
    let (provider, proxy) = pair(&format!("{LIVE}\ntimeouts.idle = '200ms'"));
    let ping = Messages.event(&json!({"type": "ping"}));
    for (dialect, heartbeat) in [(Chat, ": keep-alive\n\n"), (Messages, &ping), (Gemini, "")] {
        provider.replay([Step::sse(dialect.split("early late", "early").0).then_repeat(heartbeat, ms(20))]);
        assert_eq!(dialect.read(&proxy.send(dialect.ask_stream("hi"))).failed_text(), "early");
    }
}

#[test]
fn false_endings_are_cuts() {
    let (provider, proxy) = pair(LIVE);
    let choice = |index, reason: Value| {
        Chat.event(&json!({"choices": [{"index": index, "delta": {"content": ""}, "finish_reason": reason}]}))
    };
    let endings = [
        (Chat, "data: [DONE]\n\n".to_owned()),
        (Chat, choice(0, json!("error")) + "data: [DONE]\n\n"),
        (Chat, choice(0, json!("")) + "data: [DONE]\n\n"),
        (Messages, Messages.event(&json!({"type": "message_stop"}))),
    ];
    for (dialect, ending) in endings {
        let interrupted = Step::sse(dialect.split("early late", "early").0).then(&ending);
        provider.replay([interrupted, dialect.stream("early late")]);
        let reply = proxy.send(dialect.ask_stream("hi"));
        let before_done = Reply { body: reply.text().split("data: [DONE]").next().unwrap().into(), ..reply };
        assert!(dialect.read(&before_done).error.is_some(), "{before_done:?}");
    }
    let one_of_two = choice(1, Value::Null) + &choice(0, json!("stop"));
    provider.replay([Step::sse(Chat.split("early late", "early").0).then(one_of_two)]);
    assert!(Chat.read(&proxy.send(Chat.ask_stream("hi").field("n", 2))).error.is_some());
}

#[test]
fn a_finished_answer_is_a_success_without_its_last_framing() {
    let (provider, proxy) = pair(&format!("{LIVE}\ntimeouts.idle = '500ms'"));
    let finishes =
        [(Chat, "\"stop\""), (Responses, "response.completed"), (Messages, "end_turn"), (Gemini, "STOP")];
    for (dialect, finish) in finishes {
        let stream = dialect.split("all there", finish).0.concat();
        let steps = [
            Step::sse([stream.trim_end()]),
            Step::sse([&stream]).then_reset(),
            Step::sse([&stream]).then_stall(),
        ];
        for step in steps {
            provider.replay([step]);
            let reply = proxy.send(dialect.ask_stream("hi"));
            assert_eq!((dialect.read(&reply).whole_text(), provider.count()), ("all there", 1));
            assert!(
                reply.text().replace('\r', "").ends_with("\n\n"),
                "SDKs drop an unended event: {reply:?}"
            );
        }
    }
    proxy.expect_outcomes("ok", 12);
}

#[test]
fn a_hopeless_failure_after_content_raises_and_keeps_its_code() {
    let (provider, proxy) = pair(LIVE);
    for code in ["invalid_prompt", "insufficient_quota"] {
        let error = json!({"code": code, "message": "their words"});
        let events = [
            (Responses, json!({"type": "response.failed", "response": {"status": "failed", "error": error}})),
            (Responses, json!({"type": "error", "code": code, "message": "their words"})),
            (Chat, json!({"choices": [{"index": 0, "finish_reason": "error", "error": error}]})),
        ];
        for (dialect, event) in events {
            provider.replay([Step::sse(dialect.split("early late", "early").0).then(dialect.event(&event))]);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("hi")));
            assert_eq!(seen.failed_text(), "early");
            let raised = seen.error.unwrap();
            assert_eq!((&raised["code"], &raised["message"]), (&error["code"], &error["message"]));
        }
    }
}
