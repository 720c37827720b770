//! A server that has forgotten the session.

use super::*;

#[test]
fn calls_that_arrive_together_share_one_handshake_and_keep_their_session_id() {
    let rig = Rig::new(SESSIONS, "");
    for restarts in 1..=3 {
        rig.forget_sessions();
        for reply in rig.proxy.send_all(["read"; 6].map(|it| rig.tool(it))) {
            assert_eq!(reply.header("mcp-session-id"), Some("s1"));
            expect_done(reply);
        }
        let handshakes = rig.ran("initialize");
        assert_eq!((handshakes.len(), rig.runs()), (restarts + 1, restarts * 6));
        assert_eq!(handshakes[restarts].body, handshakes[0].body);
        assert_eq!(rig.ran("notifications/initialized").len(), restarts + 1);
    }
    rig.proxy.send(rig.request("DELETE")).expect(200);
    assert_eq!(rig.ran("DELETE")[0].header("mcp-session-id"), Some("s4"));
}

#[test]
fn a_lost_session_is_known_however_the_server_words_it() {
    let rig = Rig::new(SESSIONS, "");
    for refusal in [
        Step::status(404),
        Step::json(404, error(&json!(7), "Session not found")),
        Step::body(400, "text/plain", "Bad Request: No valid session ID provided"),
        Step::json(400, error(&Value::Null, "Bad Request: Server not initialized")),
    ] {
        let runs = rig.runs();
        rig.server.lock().refusal = Some(refusal);
        rig.forget_sessions();
        expect_state_lost(response(rig.call("write")));
        expect_done(rig.call("write"));
        assert_eq!(rig.runs(), runs + 1);
    }
}

#[test]
fn the_first_call_that_is_not_read_only_in_a_new_session_is_refused() {
    let rig = Rig::new(SESSIONS, "mcp.docs.safe_tools = ['listed']");
    for request in
        [rig.tool("write"), rig.tool("put"), rig.tool("unlisted"), rig.ask("vendor/drop", json!({}))]
    {
        rig.forget_sessions();
        expect_done(rig.call("read"));
        expect_done(rig.call("listed"));
        rig.server.lock().ran.clear();
        let refusal = response(rig.proxy.send(request.clone()));
        assert_eq!(refusal["error"]["data"]["outcome"], "not_run");
        expect_state_lost(refusal);
        assert!(rig.server.lock().ran.is_empty());
        expect_done(rig.proxy.send(request));
    }
}

#[test]
fn a_session_error_during_a_call_makes_its_outcome_unknown() {
    for (is_renewable, body) in [(true, Value::Null), (true, json!(7)), (false, json!(7))] {
        let (rig, gate) = (Rig::new(SESSIONS, ""), Gate::default());
        let step = Step::json(404, error(&body, "Session not found")).behind(&gate);
        rig.next("tools/call", |_| step);
        if !is_renewable {
            rig.next("initialize", |_| Step::error(403, "no more sessions"));
        }
        let call = rig.proxy.open(rig.tool("write"));
        wait_until("the call runs", || rig.runs() == 1);
        std::thread::sleep(ms(1100));
        rig.forget_sessions();
        gate.open();
        expect_outcome(call.finish(), "unknown");
        assert_eq!(rig.runs(), 1);
    }
}

#[test]
fn a_call_that_gets_a_session_error_at_once_is_not_resent_either() {
    let rig = Rig::new(SESSIONS, "");
    rig.next("tools/call", |_| Step::status(404));
    rig.next("ping", |_| Step::status(404));
    expect_state_lost(response(rig.call("write")));
    assert_eq!(rig.runs(), 1);
}

#[test]
fn a_call_that_ran_before_the_restart_is_not_run_in_the_new_session() {
    let rig = Rig::new(SESSIONS, "");
    for (tool, runs) in [("write", 1), ("read", 3)] {
        let gate = Gate::default();
        let step = Step::sse([numbered("e1", note("working"))]).then_wait(&gate).then_reset();
        rig.next("tools/call", |_| step);
        let mut call = rig.proxy.open(rig.tool(tool));
        call.read_until("working");
        rig.forget_sessions();
        expect_done(rig.send("ping", json!({})));
        gate.open();
        if tool == "write" {
            expect_outcome(call.finish(), "unknown")
        } else {
            expect_done(call.finish())
        }
        assert_eq!((rig.runs(), rig.ran("GET").len()), (runs, 0));
    }
}

#[test]
fn the_new_session_gets_the_old_ones_settings_and_the_callers_present_key() {
    let rig = Rig::new(SESSIONS, "");
    for (method, params) in [
        ("logging/setLevel", json!({"level": "debug"})),
        ("logging/setLevel", json!({"level": "error"})),
        ("resources/subscribe", json!({"uri": "file:///kept"})),
        ("resources/subscribe", json!({"uri": "file:///dropped"})),
        ("resources/unsubscribe", json!({"uri": "file:///dropped"})),
    ] {
        expect_done(rig.send(method, params));
    }
    rig.forget_sessions();
    rig.server.lock().ran.clear();
    expect_done(rig.proxy.send(rig.tool("read").header("authorization", "Bearer refreshed")));
    let params = |method| rig.ran(method).iter().map(|run| run.json()["params"].clone()).collect::<Vec<_>>();
    assert_eq!(params("logging/setLevel"), [json!({"level": "error"})]);
    assert_eq!(params("resources/subscribe"), [json!({"uri": "file:///kept"})]);
    assert_eq!(rig.ran("initialize")[0].header("authorization"), Some("Bearer refreshed"));
}

#[test]
fn the_new_server_is_asked_again_which_tools_are_safe() {
    let rig = Rig::new(SESSIONS, "");
    rig.forget_sessions();
    rig.next("tools/list", |id| Step::json(200, result(id, json!({"tools": [], "nextCursor": "two"}))));
    rig.next("tools/list", |id| Step::json(200, result(id, tools(false))));
    expect_state_lost(response(rig.call("read")));
    rig.next("tools/call", |_| Step::reset());
    expect_outcome(rig.call("read"), "unknown");
    assert_eq!((rig.runs(), &rig.ran("tools/list")[2].json()["params"]), (1, &json!({"cursor": "two"})));
    rig.next("tools/call", |_| Step::reset());
    expect_done(rig.call("put"));
}

#[test]
fn the_client_gets_the_404_when_no_like_session_can_be_had() {
    let other_version: Scripted =
        Box::new(|id| Step::json(200, result(id, json!({"protocolVersion": "2025-03-26"}))));
    for handshake in [other_version, Box::new(|_| Step::error(403, "no more sessions"))] {
        let rig = Rig::new(SESSIONS, "");
        rig.forget_sessions();
        rig.next("initialize", handshake);
        assert_eq!(rig.call("read").expect(404).json(), error(&Value::Null, "Session not found"));
        // Nor is there a handshake for a session that began before the proxy did.
        rig.proxy.send(rig.ask("prompts/list", json!({})).header("mcp-session-id", "older")).expect(404);
        assert_eq!((rig.runs(), rig.ran("initialize").len()), (0, 2));
    }
}

#[test]
fn a_handshake_that_fails_for_now_does_not_cost_the_session() {
    let rig = Rig::new(SESSIONS, "retry.max_attempts = 2");
    rig.forget_sessions();
    rig.next("initialize", |_| Step::error(503, "starting"));
    expect_outcome(rig.call("read"), "not_run");
    expect_done(rig.call("read"));
    assert_eq!(rig.runs(), 1);
}

#[test]
fn a_server_with_no_listening_stream_keeps_its_session() {
    let rig = Rig::new(SESSIONS, "");
    for status in [405, 404] {
        rig.next("GET", move |_| Step::body(status, "text/html", "Cannot GET /rpc"));
        assert_eq!(rig.proxy.send(rig.request("GET")).expect(status).text(), "Cannot GET /rpc");
    }
    assert_eq!(rig.ran("initialize").len(), 1);
}

#[test]
fn a_session_that_its_client_ended_stays_ended() {
    let rig = Rig::new(SESSIONS, "");
    rig.forget_sessions();
    rig.cancel();
    rig.proxy.send(rig.request("DELETE")).expect(200);
    rig.call("read").expect(404);
    assert_eq!(rig.ran("initialize").len(), 1);
}

#[test]
fn a_renewed_session_outlives_a_reload() {
    let mut rig = Rig::new(SESSIONS, "");
    rig.forget_sessions();
    expect_done(rig.call("read"));
    rig.proxy.edit_config("mcp.docs.safe_tools = ['write']");
    rig.proxy.expect_log("reloaded");
    rig.next("tools/call", |_| Step::reset());
    expect_done(rig.call("write"));
    assert_eq!(rig.ran("initialize").len(), 2);
}
