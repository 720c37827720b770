//! llama.cpp goes on inside reasoning, so a cut there loses nothing and leaves no mark.

use crate::support::*;

const MARK: &str = "[steadfast: cut off here, starting again]";
const DIALECTS: [Dialect; 3] = [Chat, Messages, Responses];

fn with_prefill() -> (Provider, Proxy) {
    pair("routes.main.prefill = 'assistant'\nbreaker.failures = 1000")
}

/// As llama.cpp writes it: reasoning is verbatim, and no block is closed until the answer is over.
fn events(dialect: Dialect, id: &str, reasoning: &str, text: &str) -> Vec<String> {
    let usual = dialect.events(Answer::from(text).id(id).reasoning(reasoning));
    let mut events: Vec<String> = usual
        .iter()
        .map(|event| event.replace("reasoning_summary_text", "reasoning_text").replace("\"signed\"", "\"\""))
        .map(|event| event.replace("summary_text", "reasoning_text").replace("\"summary\"", "\"content\""))
        .collect();
    let late = ["signature_delta", "content_block_stop", "output_item.done", "message_delta", "message_stop"];
    events.sort_by_key(|event| late.iter().chain(&["response.completed"]).any(|name| event.contains(name)));
    events
}

fn cut(dialect: Dialect, id: &str, reasoning: &str) -> Step {
    let mut events = events(dialect, id, reasoning, "");
    let last_word = reasoning.rsplit(' ').next().unwrap();
    events.truncate(events.iter().position(|event| event.contains(last_word)).unwrap() + 1);
    Step::sse(events).then_reset().header("server", "llama.cpp")
}

fn whole(dialect: Dialect, reasoning: &str, text: &str) -> Step {
    Step::sse(events(dialect, "last", reasoning, text)).header("server", "llama.cpp")
}

/// Each block is closed once, and under its own index.
fn assert_two_blocks(seen: &Seen) {
    let indexes = |kind: &str, field: &str| {
        Vec::from_iter(seen.events.iter().filter(|it| it["type"] == kind).map(|it| it[field].clone()))
    };
    let closed =
        [indexes("content_block_stop", "index"), indexes("response.output_item.done", "output_index")];
    assert_eq!(closed.concat(), [0, 1], "{seen:?}");
}

#[test]
fn cut_reasoning_is_sent_back_and_goes_on_in_the_same_block() {
    let (provider, proxy) = with_prefill();
    for dialect in DIALECTS {
        for rest in [" three", ""] {
            provider.replay([
                cut(dialect, "first", "Count one"),
                cut(dialect, "second", " two"),
                whole(dialect, rest, "Done"),
            ]);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("hi")));
            let reasoning = format!("Count one two{rest}");
            assert_eq!((seen.whole_text(), &seen.reasoning), ("Done", &reasoning), "{dialect:?}");
            let sent_back = match dialect {
                Chat => "/messages/1/reasoning_content",
                Messages => "/messages/1/content/0/thinking",
                _ => "/input/1/content/0/text",
            };
            assert_eq!(provider.last().json().pointer(sent_back).unwrap(), "Count one two");
            if dialect != Chat {
                assert_two_blocks(&seen);
            }
            if dialect == Responses {
                let item = &seen.events.last().unwrap()["response"]["output"][0];
                assert_eq!(
                    (&item["id"], &item["content"][0]["text"]),
                    (&json!("rs-first"), &json!(reasoning))
                );
            }
        }
    }
    proxy.expect_metric("steadfast_stream_recoveries_total", &[("route", "main"), ("how", "continue")], 12);
}

#[test]
fn reasoning_that_cannot_be_continued_starts_again_behind_the_mark() {
    for dialect in DIALECTS {
        let failures = [
            (whole(dialect, "Count one again", "Wrong"), ""),
            (Step::error(400, "prefill is incompatible with enable_thinking"), ""),
            (whole(dialect, " and stop", ""), " and stop"),
        ];
        for (failure, shown) in failures {
            let (provider, proxy) = with_prefill();
            provider.replay([cut(dialect, "first", "Count one"), failure, whole(dialect, "Anew", "Done")]);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("hi")));
            let reasoning = format!("Count one{shown}\n\n{MARK}\n\nAnew");
            // On chat, a checksum of whitespace precedes the mark.
            let paragraphs = Vec::from_iter(seen.reasoning.split("\n\n").map(str::trim_end));
            assert_eq!((seen.whole_text(), paragraphs.join("\n\n")), ("Done", reasoning), "{dialect:?}");
            assert_eq!(provider.last().body, dialect.ask_stream("hi").body);
            if dialect == Messages {
                let stops = seen.events.iter().filter(|event| event["type"] == "content_block_stop");
                assert!(stops.enumerate().all(|(index, stop)| stop["index"] == index), "{seen:?}");
            }
        }
    }
}

#[test]
fn another_server_is_not_sent_unfinished_reasoning() {
    let (provider, proxy) = with_prefill();
    let cut = Step::sse(Chat.split(Answer::from("").reasoning("Count one"), " one").0).then_reset();
    provider.replay([cut, whole(Chat, "Anew", "Done")]);
    assert!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).reasoning.contains(MARK));
    assert_eq!(provider.last().body, Chat.ask_stream("hi").body);
}
