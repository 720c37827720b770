//! The marker of abandoned reasoning is removed only where the proxy wrote it, and never makes a request invalid.

use crate::support::*;

const MARK: &str = "[steadfast: cut off here, starting again]";

fn build_request(dialect: Dialect, assistant: Value) -> Request {
    let user = json!({"role": "user", "content": "hi"});
    dialect.ask("").field("messages", json!([user, assistant, user]))
}

/// Returns the chat reasoning "lost", abandoned by a proxy and followed by "kept".
pub fn receive_restarted_reasoning() -> String {
    let interrupted =
        Step::sse(Chat.split(Answer::from("").reasoning("lost"), "lost").0).then_pause(ms(50)).then_reset();
    let provider = Provider::play([interrupted, Chat.stream(Answer::from("a").reasoning("kept"))]);
    let reasoning = Chat.read(&Proxy::to(&provider, "").send(Chat.ask_stream("hi"))).reasoning;
    assert!(reasoning.contains(MARK), "{reasoning}");
    reasoning
}

fn build_signed_turn(thinking: &str) -> Value {
    let blocks =
        json!([{"type": "thinking", "thinking": thinking, "signature": "s"}, {"type": "text", "text": "a"}]);
    json!({"role": "assistant", "content": blocks})
}

#[test]
fn a_quoted_marker_and_a_message_that_would_be_left_empty_are_unchanged() {
    let (provider, proxy) = pair("");
    let paragraph = format!("It writes:\n\n{MARK}\n\nand starts again");
    let details = json!([{"type": "reasoning.text", "text": paragraph, "signature": "s"}]);
    for (dialect, assistant) in [
        (Messages, build_signed_turn(&paragraph)),
        (Messages, build_signed_turn(&format!("It writes {MARK} there"))),
        (
            Chat,
            json!({"role": "assistant", "content": "a", "reasoning_content": format!("It writes {MARK} there")}),
        ),
        (
            Chat,
            json!({"role": "assistant", "content": "a", "reasoning": paragraph, "reasoning_details": details}),
        ),
        (
            Chat,
            json!({"role": "assistant", "content": "", "reasoning_content": receive_restarted_reasoning().replace("kept", "")}),
        ),
    ] {
        let request = build_request(dialect, assistant);
        provider.replay([dialect.answer("ok")]);
        proxy.send(request.clone()).expect(200);
        assert_eq!((provider.last().body, provider.count()), (request.body, 1));
    }
}

#[test]
fn a_history_that_is_rejected_is_sent_in_the_form_that_the_provider_accepts() {
    let merged = build_signed_turn(&format!("lost\n\n{MARK}\n\nkept"));
    let mut unsigned = build_signed_turn(&format!("lost\n\n{MARK}\n\n"));
    unsigned["content"][0]["signature"] = json!("");
    for (sent, accepted) in [(merged, build_signed_turn("kept")), (unsigned.clone(), unsigned)] {
        let (provider, proxy) = pair("");
        for expected_count in [2, 1] {
            let accepted = accepted.clone();
            provider.rescript(move |request| match request.json()["messages"][1] == accepted {
                true => Messages.answer("ok"),
                false => Step::error(400, "messages.1.content.0: invalid block"),
            });
            proxy.send(build_request(Messages, sent.clone())).expect(200);
            assert_eq!(provider.count(), expected_count);
        }
    }
}

#[test]
fn a_request_that_is_invalid_in_each_form_gets_its_first_error() {
    let (provider, proxy) = pair("");
    let assistant =
        json!({"role": "assistant", "content": "a", "reasoning_content": receive_restarted_reasoning()});
    for (message, expected_count) in [("invalid temperature", 2), ("prompt is too long", 1)] {
        provider.replay([Step::error(400, message), Step::error(400, "another error")]);
        assert!(proxy.send(build_request(Chat, assistant.clone())).expect(400).text().contains(message));
        assert_eq!(provider.count(), expected_count);
    }
}
