//! References to one account's state, on a route with two keys or a fallback.

use super::{NO_BREAKER, build_request, declare_tool};
use crate::support::*;

const GEMINI_FILE: &str = "https://generativelanguage.googleapis.com/v1beta/files/abc";

fn start_with_two_keys(provider: &Provider) -> Proxy {
    let launch = Launch::to(&provider.url(), "routes.main.api_key_env = ['KEY_A', 'KEY_B']");
    launch.config(NO_BREAKER).env("KEY_A", "sk-a").env("KEY_B", "sk-b").start()
}

/// The last letter of each request's key.
fn list_keys(provider: &Provider) -> String {
    let get_key = |request: &Received| {
        let names = ["authorization", "x-api-key", "x-goog-api-key"];
        names.iter().find_map(|name| request.header(name)?.chars().last()).unwrap()
    };
    provider.received().iter().map(get_key).collect()
}

fn build_rate_limit(seconds: f64) -> Step {
    Step::error(429, "slow down").header("retry-after", seconds)
}

fn wrap_block(dialect: Dialect, block: Value) -> (Dialect, Request) {
    let field = if dialect == Gemini { "parts" } else { "content" };
    (dialect, build_request(dialect, &[json!({"role": "user", field: [block]})]))
}

fn wrap_message(dialect: Dialect, message: Value) -> (Dialect, Request) {
    (dialect, build_request(dialect, &[message]))
}

/// Asserts which keys each request uses when its first attempt is rate-limited.
#[track_caller]
pub fn assert_keys_after_rate_limit(requests: impl IntoIterator<Item = (Dialect, Request)>, expected: &str) {
    for (dialect, request) in requests {
        let is_stream = String::from_utf8_lossy(&request.body).contains(r#""stream":true"#);
        let success = if is_stream { dialect.stream("ok") } else { dialect.answer("ok") };
        let provider = Provider::play([build_rate_limit(0.01), success]);
        start_with_two_keys(&provider).send(request).expect(200);
        assert_eq!(list_keys(&provider), expected, "{}", provider.last().text());
    }
}

#[test]
fn a_request_with_an_account_scoped_or_unknown_reference_stays_on_its_key() {
    let file = json!({"type": "document", "source": {"type": "file", "file_id": "file_1"}});
    let image = json!({"type": "input_image", "file_id": "file_1"});
    let search = json!({"type": "web_search_result", "encrypted_content": "x", "url": "https://a.example"});
    let requests = [
        wrap_block(Responses, json!({"type": "input_file", "file_id": "file_1"})),
        wrap_block(Responses, json!({"type": "input_video_reference", "video_id": "video_1"})),
        wrap_block(Responses, json!({"type": "input_image", "asset_id": "asset_1"})),
        wrap_message(Responses, json!({"type": "function_call_output", "call_id": "c", "output": [image]})),
        wrap_message(Responses, json!({"type": "item_reference", "id": "msg_1"})),
        wrap_message(Responses, json!({"id": "msg_1"})),
        wrap_message(Responses, json!({"type": "reasoning", "id": "rs_1", "summary": []})),
        wrap_message(Responses, json!({"type": "image_generation_call", "id": "ig_1"})),
        wrap_message(Responses, json!({"type": "a_future_item", "handle": "h"})),
        wrap_block(Messages, json!({"type": "tool_result", "tool_use_id": "t", "content": [file]})),
        wrap_block(Messages, json!({"type": "container_upload", "file_id": "file_1"})),
        wrap_block(Messages, json!({"type": "web_search_tool_result", "content": [search]})),
        (Messages, Messages.ask("hi").field("resumption", json!({"type": "enabled", "token": "t"}))),
        wrap_block(Chat, json!({"type": "file", "file": {"file_id": "file_1"}})),
        wrap_block(Chat, json!({"type": "video_url", "video_url": {"url": "ms://file_1"}})),
        wrap_message(Chat, json!({"role": "assistant", "audio": {"id": "audio_1"}})),
        wrap_block(Gemini, json!({"fileData": {"fileUri": GEMINI_FILE}})),
        wrap_block(Gemini, json!({"functionResponse": {"parts": [{"file_data": {"file_uri": "gs://b/a"}}]}})),
        (Gemini, Gemini.ask("hi").field("tools", json!([{"fileSearch": {"fileSearchStoreNames": ["s"]}}]))),
        (Chat, Chat.ask("hi").field("tools", json!([{"type": "a_future_tool"}]))),
    ];
    let interpreter = json!({"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["f"]}});
    let tools = [json!({"type": "file_search", "vector_store_ids": ["vs_1"]}), interpreter];
    let declared = tools.into_iter().flat_map(|tool| declare_tool(Responses, tool));
    assert_keys_after_rate_limit(requests.into_iter().chain(declared), "aa");
}

#[test]
fn a_self_contained_request_moves_to_the_next_key() {
    let arguments = json!({"file_id": "1", "type": "anything", "url": "gs://b/a"});
    let search = json!({"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}});
    let requests = [
        wrap_block(
            Responses,
            json!({"type": "input_image", "file_id": null, "image_url": "data:image/png;base64,AA"}),
        ),
        wrap_block(Responses, json!({"type": "input_text", "text": arguments.to_string()})),
        (Responses, build_request(Responses, &[search]).field("store", false)),
        wrap_block(Messages, json!({"type": "tool_use", "id": "t", "name": "read", "input": arguments})),
        wrap_block(
            Messages,
            json!({"type": "image", "source": {"type": "url", "url": "https://a.example/files/a"}}),
        ),
        wrap_message(Chat, json!({"role": "tool", "tool_call_id": "c", "message_id": "m", "content": "x"})),
        wrap_block(Gemini, json!({"functionResponse": {"id": "c", "name": "read", "response": arguments}})),
        wrap_block(Gemini, json!({"fileData": {"fileUri": "https://www.youtube.com/watch?v=abc"}})),
        (
            Responses,
            Responses.ask("hi").field("tools", json!([{"type": "mcp", "server_url": "https://a.example"}])),
        ),
    ];
    assert_keys_after_rate_limit(requests, "ab");
}

#[test]
fn a_file_is_found_under_the_key_that_uploaded_it() {
    let message = "You do not have permission to access the File abc or it may not exist.";
    let denied =
        Step::json(403, json!({"error": {"code": 403, "message": message, "status": "PERMISSION_DENIED"}}));
    let provider = Provider::play([build_rate_limit(0.01), Gemini.answer("ok"), denied, Gemini.answer("ok")]);
    let proxy = start_with_two_keys(&provider);
    let (_, with_file) = wrap_block(Gemini, json!({"fileData": {"fileUri": GEMINI_FILE}}));
    for request in [Gemini.ask("hi"), with_file] {
        proxy.send(request.header("x-steadfast-session", "one")).expect(200);
    }
    assert_eq!(list_keys(&provider), "abba");
}

#[test]
fn a_foreign_signature_in_gemini_chat_is_replaced() {
    let provider = Provider::with(|request| match request.index {
        0 => build_rate_limit(120.0),
        _ if request.text().contains("foreign") => Step::error(400, "Corrupted thought signature."),
        _ => Chat.answer("ok"),
    });
    let build_turn = |signature: &str| {
        let extra = json!({"google": {"thought_signature": signature}});
        let call =
            json!({"id": "c", "type": "function", "function": {"name": "read"}, "extra_content": extra});
        json!({"role": "assistant", "tool_calls": [call], "extra_content": extra})
    };
    start_with_two_keys(&provider).send(build_request(Chat, &[build_turn("foreign")])).expect(200);
    assert_eq!(provider.last().json()["messages"][0], build_turn("skip_thought_signature_validator"));
}

#[test]
fn the_turn_after_a_stored_stream_goes_to_the_fallback_that_stored_it() {
    let build_thread = |id: &str| json!({"type": "continue", "previous_message_id": id});
    for dialect in [Responses, Messages] {
        let (primary, backup) = (Provider::play([Step::error(402, "pay")]), Provider::play([Step::reset()]));
        let config = format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url());
        let proxy = Proxy::to(&primary, &config);
        let mut request =
            dialect.ask_stream("hi").field("tools", json!([{"type": "custom", "name": "read"}]));
        if dialect == Messages {
            request = request.field("thread", json!({"type": "create"}));
        }
        for id in ["stored_1", "stored_2", "stored_3"] {
            // The call stays buffered until the client has had the response's head.
            let (start, rest) =
                dialect.split(Answer::from("").id(id).tool("read", r#"{"path":"a"}"#), "path");
            let gate = Gate::default();
            backup.replay([Step::sse(start).then_wait(&gate).then_each(rest)]);
            let mut exchange = proxy.open(request.clone());
            assert_eq!(exchange.head().status, 200, "{dialect:?} {id}");
            gate.open();
            assert!(dialect.read(&exchange.finish()).finished);
            request = match dialect {
                Messages => request.field("thread", build_thread(id)),
                _ => request.field("previous_response_id", id),
            };
        }
        assert_eq!(primary.count(), 1, "{dialect:?}");
    }
}
