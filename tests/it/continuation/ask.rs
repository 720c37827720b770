//! Where there is no prefill, the model is asked to go on, and the seam is checked.

use super::{assert_blocks_in_order, cut, rest};
use crate::support::*;

const ASK: &str = "routes.main.prefill = 'ask'\nbreaker.failures = 1000";
const SAID: &str = "It began well. Then the \"rain\" came lost";

#[test]
fn the_repeated_sentence_is_dropped_and_new_reasoning_is_not_shown() {
    let (provider, proxy) = pair(ASK);
    for dialect in DIALECTS {
        let reply =
            Answer::from("Then the \"rain\" came down hard.").id("gen-2").reasoning("About the request");
        provider
            .replay([cut(dialect, Answer::from(SAID).reasoning("Think"), " came"), dialect.stream(reply)]);
        let seen = dialect.read(&proxy.send(dialect.ask_stream("tell")));
        let whole = "It began well. Then the \"rain\" came down hard.";
        assert_eq!((seen.whole_text(), &*seen.reasoning), (whole, "Think"), "{dialect:?}");
        assert_blocks_in_order(&seen);
        let asked = provider.last().text();
        assert!(asked.contains(r#""It began well. Then the \"rain\" came""#), "{asked}");
        assert!(asked.contains(r#"\n\nThen the \"rain\" came""#), "{asked}");
        if dialect == Responses {
            let output = &seen.events.last().unwrap()["response"]["output"];
            assert_eq!(
                (output.as_array().unwrap().len(), &output[1]["content"][0]["text"]),
                (2, &json!(whole))
            );
        }
    }
}

#[test]
fn a_reply_that_fails_the_check_is_not_joined() {
    let (provider, proxy) = pair(ASK);
    for dialect in DIALECTS {
        for reply in [
            "Then the \"rain\" came",
            "Sure! Then the \"rain\" came down.",
            " down hard.",
            "It began badly.",
            "Then the",
            "",
        ] {
            provider.replay([cut(dialect, SAID, " came"), rest(dialect, reply)]);
            let seen = dialect.read(&proxy.send(dialect.ask_stream("tell").by_new_caller()));
            assert_eq!(
                (seen.failed_text(), provider.count()),
                ("It began well. Then the \"rain\" came", 2),
                "{reply}"
            );
        }
    }
}

#[test]
fn it_is_not_used_in_code_in_a_table_in_a_list_or_after_a_few_characters() {
    let (provider, proxy) = pair(ASK);
    for text in [
        "See:\n```py\nx = marker lost",
        "| a | b |\n| 1 | marker lost",
        "Steps:\n- the marker lost",
        "Steps:\n12. the marker lost",
        "A marker lost",
    ] {
        provider.replay([cut(Chat, text, "marker"), rest(Chat, "x = marker + 1")]);
        Chat.read(&proxy.send(Chat.ask_stream("hi").by_new_caller())).failed_text();
        assert_eq!(provider.count(), 1);
    }
}

#[test]
fn it_is_the_default_for_claude_where_that_takes_no_prefill() {
    let (provider, proxy) = pair("routes.main.provider = 'anthropic'");
    let (on, off) = (json!({"type": "enabled", "budget_tokens": 1024}), json!({"type": "disabled"}));
    for (model, thinking, last_role) in [
        ("claude-opus-4-6@20260101", &off, "user"),
        ("claude-sonnet-5", &off, "user"),
        ("claude-sonnet-4-5", &on, "user"),
        ("claude-sonnet-4-5", &off, "assistant"),
    ] {
        provider.replay([cut(Messages, SAID, " came"), Step::error(400, "no")]);
        proxy.send(Messages.ask_stream("hi").field("model", model).field("thinking", thinking.clone()));
        assert_eq!(super::last_message(&provider)["role"], last_role, "{model}");
    }
}
