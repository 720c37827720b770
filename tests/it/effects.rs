//! The allow-lists that decide whether a request is resent, and whether it moves to another account.

mod accounts;
mod agents;

use crate::support::*;

const NO_BREAKER: &str = "breaker.failures = 100000";

/// A response with `text`, whose finish reason is `reason`, or else the dialect's successful one.
pub fn build_response(dialect: Dialect, text: &str, reason: Option<&str>, is_stream: bool) -> Step {
    let mut body = if is_stream { dialect.events(text).concat() } else { dialect.whole(text).to_string() };
    if let Some(reason) = reason {
        let incomplete = format!(r#""status":"incomplete","incomplete_details":{{"reason":"{reason}"}}"#);
        body = body.replace(r#""status":"completed""#, &incomplete);
        body = body.replace("response.completed", "response.incomplete");
        for success in [r#""stop""#, r#""end_turn""#, r#""STOP""#] {
            body = body.replace(success, &format!("{reason:?}"));
        }
    }
    if is_stream { Step::sse([body]) } else { Step::json(200, body) }
}

/// A request whose conversation is `messages`, followed by a user turn.
fn build_request(dialect: Dialect, messages: &[Value]) -> Request {
    let (field, user) = match dialect {
        Chat | Messages => ("messages", json!({"role": "user", "content": "hi"})),
        Responses => ("input", json!({"role": "user", "content": "hi"})),
        Gemini => ("contents", json!({"role": "user", "parts": [{"text": "hi"}]})),
    };
    dialect.ask("").field(field, [messages, &[user]].concat())
}

/// One request for each position at which `dialect` can declare `tool`.
fn declare_tool(dialect: Dialect, tool: Value) -> Vec<(Dialect, Request)> {
    let namespace = json!({"type": "namespace", "name": "group", "tools": [tool]});
    let messages = match dialect {
        Chat => vec![json!({"role": "system", "tools": [tool]})],
        Responses => vec![
            json!({"type": "additional_tools", "role": "developer", "tools": [tool]}),
            json!({"type": "additional_tools", "role": "developer", "tools": [namespace]}),
            json!({"type": "tool_search_output", "call_id": "c", "tools": [tool]}),
            json!({"type": "configuration_update", "tools": {"add": [{"definition": tool}]}}),
        ],
        Messages => vec![json!({"role": "system", "content":
            [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}]})],
        Gemini => vec![],
    };
    let requests = messages.into_iter().map(|message| build_request(dialect, &[message]));
    requests
        .chain([dialect.ask("hi").field("tools", json!([tool]))])
        .map(|request| (dialect, request))
        .collect()
}

/// Asserts how many times each request reaches a provider that resets its first attempt.
#[track_caller]
fn assert_attempt_count(requests: impl IntoIterator<Item = (Dialect, Request)>, expected: usize) {
    let (provider, proxy) = pair(NO_BREAKER);
    for (dialect, request) in requests {
        provider.replay([Step::reset(), dialect.answer("ok")]);
        let status = proxy.send(request.clone()).status;
        let expected_status = if expected == 1 { 502 } else { 200 };
        assert_eq!((provider.count(), status), (expected, expected_status), "{}", provider.last().text());
    }
}

#[test]
fn a_request_with_an_unknown_or_unsafe_tool_is_not_resent_wherever_it_declares_it() {
    let network = json!({"type": "auto", "network_policy": {"type": "a_future_policy"}});
    let tools = [
        (Responses, json!({"type": "mcp", "server_label": "tickets"})),
        (Responses, json!({"type": "send_email", "name": "mail"})),
        (Responses, json!({"type": "code_interpreter", "container": "cntr_1"})),
        (Responses, json!({"type": "code_interpreter", "container": network})),
        (
            Responses,
            json!({"type": "shell", "environment": {"type": "container_reference", "container_id": "c"}}),
        ),
        (Messages, json!({"type": "send_email_20270101", "name": "mail", "input_schema": {}})),
        (Messages, json!({"type": "mcp_toolset", "mcp_server_name": "tickets"})),
        (Chat, json!({"type": "vendor:deploy"})),
        (Gemini, json!({"functionDeclarations": [{"name": "read"}], "sendEmail": {}})),
        (Gemini, json!({"mcpServers": [{"name": "tickets"}]})),
    ];
    assert_attempt_count(tools.into_iter().flat_map(|(dialect, tool)| declare_tool(dialect, tool)), 1);
}

#[test]
fn a_request_with_client_or_read_only_tools_is_resent_wherever_it_declares_them() {
    let tools = [
        (Responses, json!({"type": "custom", "name": "exec", "format": {"type": "grammar"}})),
        (Responses, json!({"type": "function", "name": "mcp", "parameters": {"tools": [{"type": "mcp"}]}})),
        (Responses, json!({"type": "shell", "environment": {"type": "local"}})),
        (Responses, json!({"type": "web_search_preview_2025_03_11"})),
        (Responses, json!({"type": "file_search", "vector_store_ids": ["vs_1"]})),
        (Responses, json!({"type": "code_interpreter", "container": {"type": "auto"}})),
        (Messages, json!({"name": "read", "input_schema": {"type": "object"}})),
        (Messages, json!({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"})),
        (Messages, json!({"type": "tool_search_tool_bm25_20251119", "name": "search"})),
        (Messages, json!({"type": "code_execution_20260120", "name": "code_execution"})),
        (Chat, json!({"function": {"name": "read"}})),
        (Chat, json!({"type": "builtin_function", "function": {"name": "$web_search"}})),
        (
            Gemini,
            json!({"functionDeclarations": [{"name": "read"}], "codeExecution": null, "mcpServers": []}),
        ),
        (Gemini, json!({"google_search": {}, "urlContext": {}, "codeExecution": {}})),
    ];
    assert_attempt_count(tools.into_iter().flat_map(|(dialect, tool)| declare_tool(dialect, tool)), 2);
}

#[test]
fn a_request_that_may_change_stored_state_is_not_resent() {
    let interpreter = json!([{"type": "code_interpreter", "container": {"type": "auto"}}]);
    let shell = json!([{"type": "shell", "environment": {"type": "container_auto"}}]);
    let build_input = |item: Value| build_request(Responses, &[item]);
    let environment = json!({"type": "container_reference", "container_id": "cntr_1"});
    let requests = [
        build_input(json!({"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}))
            .field("tools", interpreter.clone()),
        build_input(json!({"type": "shell_call", "environment": environment})).field("tools", shell),
        build_input(json!({"id": "ci_1"})).field("tools", interpreter.clone()),
        Responses.ask("hi").field("previous_response_id", "resp_1").field("tools", interpreter),
        build_input(json!({"type": "mcp_approval_response", "approval_request_id": "r", "approve": true})),
    ];
    assert_attempt_count(requests.map(|request| (Responses, request)), 1);
}

#[test]
fn a_thread_is_continued_once() {
    let thread = json!({"type": "continue", "previous_message_id": "msg_1"});
    let create = Messages.ask("hi").field("thread", json!({"type": "create"}));
    assert_attempt_count([(Messages, create)], 2);
    assert_attempt_count([(Messages, Messages.ask("hi").field("thread", thread.clone()))], 1);

    let (provider, proxy) = pair("");
    let request = Messages.ask_stream("hi").field("thread", thread);
    let interrupted = Step::sse(Messages.split(Answer::from("ok").reasoning("Let me think"), " me").0);
    provider.replay([interrupted, Messages.stream("ok")]);
    assert!(Messages.read(&proxy.send(request.clone())).error.is_some());
    assert_eq!(provider.count(), 1);
    // A rate-limited request has not run.
    provider.replay([Step::error(429, "slow down").header("retry-after", 0.01), Messages.stream("ok")]);
    assert_eq!(Messages.read(&proxy.send(request)).whole_text(), "ok");
}

#[test]
fn the_client_keeps_its_retries_unless_a_side_effect_is_known() {
    let (provider, proxy) = pair(NO_BREAKER);
    let thread = json!({"type": "continue", "previous_message_id": "msg_1"});
    for (request, expected) in [
        (Messages.ask("hi").field("thread", thread), None),
        (Responses.ask("hi").field("tools", json!([{"type": "a_future_tool"}])), None),
        (
            Responses.ask("hi").field("tools", json!([{"type": "a_future_tool"}, {"type": "mcp"}])),
            Some("false"),
        ),
    ] {
        provider.replay([Step::reset()]);
        assert_eq!((proxy.send(request).header("x-should-retry"), provider.count()), (expected, 1));
    }
}
