//! Requests in the shapes that Codex 0.177, Claude Code 2.1, OpenCode 1.19 and Kimi Code 2.11 send with their default
//! models, after one tool call. The texts are ours.

use super::NO_BREAKER;
use super::accounts::assert_keys_after_rate_limit;
use crate::support::*;

fn build_schema() -> Value {
    json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]})
}

fn build_codex_request() -> Request {
    let build_message = |role: &str, kind: &str| json!({"type": "message", "id": "msg_1", "role": role, "content": [{"type": kind, "text": "Text."}]});
    let functions = json!([
        {"type": "custom", "name": "exec", "description": "Runs a script.", "format": {"type": "grammar"}},
        {"type": "function", "name": "read", "strict": false, "parameters": build_schema()},
    ]);
    let input = json!([
        {"type": "additional_tools", "id": "at_1", "role": "developer",
            "tools": [{"type": "namespace", "name": "functions", "description": "", "tools": functions}]},
        build_message("developer", "input_text"),
        build_message("user", "input_text"),
        build_message("assistant", "output_text"),
        {"type": "custom_tool_call", "id": "ctc_1", "status": "completed", "call_id": "c", "name": "exec",
            "input": "text(await tools.exec_command({cmd: 'ls'}));"},
        {"type": "custom_tool_call_output", "id": "ctco_1", "call_id": "c",
            "output": [{"type": "input_text", "text": "a"}]},
    ]);
    let body = json!({"model": "gpt-6.3-astra", "stream": true, "input": input, "tool_choice": "auto",
        "parallel_tool_calls": false, "reasoning": {"effort": "low", "context": "all_turns"}, "store": false,
        "include": ["reasoning.encrypted_content"], "prompt_cache_key": "s", "text": {"verbosity": "low"},
        "client_metadata": {"turn_id": "t"}});
    Request::post("/main/v1/responses", body)
}

fn build_opencode_request() -> Request {
    let input = json!([
        {"role": "developer", "content": "Rules."},
        {"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Text."}]},
        {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "a"},
    ]);
    let body = json!({"model": "gpt-5.6-terra", "input": input, "text": {"verbosity": "low"}, "store": false,
        "include": ["reasoning.encrypted_content"], "prompt_cache_key": "s", "tool_choice": "auto", "stream": true,
        "tools": [{"type": "function", "name": "read", "parameters": build_schema(), "strict": false}]});
    Request::post("/main/v1/responses", body)
}

/// Claude Code's. OpenCode's differs in having no system message and no `context_management`.
fn build_claude_request() -> Request {
    let cache = json!({"type": "ephemeral"});
    let messages = json!([
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {"role": "system", "content": "Environment.", "output_config": {"effort": "medium"}},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]},
        {"role": "user", "content": [{"tool_use_id": "c", "type": "tool_result", "content": "a",
            "is_error": false, "cache_control": cache}]},
    ]);
    let body = json!({"model": "claude-opus-5-6", "messages": messages, "max_tokens": 128000, "stream": true,
        "system": [{"type": "text", "text": "Rules.", "cache_control": cache}], "metadata": {"user_id": "u"},
        "tools": [{"name": "read", "description": "Reads.", "input_schema": build_schema()}],
        "thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "medium"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}});
    Request::post("/main/v1/messages?beta=true", body)
}

fn build_kimi_request() -> Request {
    let call = json!({"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    let messages = json!([
        {"role": "system", "content": "Rules."},
        {"role": "user", "content": "hi"},
        {"role": "user", "content": "<system-reminder>\nA date.\n</system-reminder>"},
        {"role": "assistant", "content": "Text.", "tool_calls": [call], "reasoning_content": ""},
        {"role": "tool", "tool_call_id": "c", "content": "a"},
    ]);
    let body = json!({"model": "kimi-for-coding", "messages": messages, "prompt_cache_key": "s", "stream": true,
        "tools": [{"type": "function", "function": {"name": "read", "parameters": build_schema()}}],
        "thinking": {"type": "enabled", "keep": "all"}, "stream_options": {"include_usage": true}});
    Request::post("/main/v1/chat/completions", body)
}

fn build_agent_requests() -> [(Dialect, Request); 4] {
    [
        (Responses, build_codex_request()),
        (Responses, build_opencode_request()),
        (Messages, build_claude_request()),
        (Chat, build_kimi_request()),
    ]
}

fn build_call(id: &str, path: Value) -> Answer {
    Answer::from("Reading it now.").id(id).tool("read", json!({"path": path}))
}

#[test]
fn a_default_request_is_retried_and_recovered_after_its_preamble() {
    let (provider, proxy) = pair(NO_BREAKER);
    for (dialect, request) in build_agent_requests() {
        let ((preamble, rest), gate) =
            (dialect.split(build_call("lost", "a".into()), " now."), Gate::default());
        // In Responses the stream ends with the preamble's item, before any sign of the call.
        let marker = if dialect == Responses { "output_item.done" } else { "path" };
        let last_index = rest.iter().position(|event| event.contains(marker)).unwrap();
        let interrupted = Step::sse(preamble).then_wait(&gate).then_each(&rest[..=last_index]).then_reset();
        provider.replay([Step::reset(), interrupted, dialect.stream(build_call("kept", "b".into()))]);
        let mut exchange = proxy.open(request.by_new_caller());
        exchange.read_until(" now.");
        gate.open();
        let seen = dialect.read(&exchange.finish());
        assert_eq!((seen.whole_text(), &*seen.arguments), ("Reading it now.", r#"{"path":"b"}"#));
        assert_eq!(provider.count(), 3);
    }
}

#[test]
fn a_default_request_is_validated() {
    let (provider, proxy) = pair("validation.tool_arguments = true");
    for (dialect, request) in build_agent_requests() {
        provider.replay([json!([]), json!("b")].map(|path| dialect.stream(build_call("id", path))));
        assert_eq!(dialect.read(&proxy.send(request)).arguments, r#"{"path":"b"}"#);
    }
}

#[test]
fn a_default_request_moves_to_the_next_key() {
    assert_keys_after_rate_limit(build_agent_requests(), "ab");
}
