//! What is sent again, and above all what is not.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::*;

/// Every way to lose the answer to a call that the server has read.
fn losses() -> Vec<Step> {
    let cut_json =
        || Step::status(200).header("content-type", "application/json").then(r#"{"jsonrpc":"2.0","#);
    vec![
        Step::reset(),
        Step::close(),
        cut_json(),
        cut_json().then_reset(),
        Step::body(200, "text/html", "<h1>Sign in</h1>"),
        Step::json(200, ""),
        Step::sse([""]),
        Step::sse([event(note("working"))]).then_close(),
        Step::sse(["data: {\"jsonrpc\":\"2.0\",\"id\":7,\"res"]).then_reset(),
        Step::status(404).then("{").then_close(),
        Step::body(502, "text/html", "Bad Gateway"),
        Step::body(504, "text/html", "Gateway Timeout"),
        Step::error(408, "slow"),
        Step::error(424, "upstream: socket hang up"),
        Step::json(500, error(&Value::Null, "Error handling POST request")),
        Step::error(503, "busy"),
        Step::error(498, "no capacity"),
    ]
}

#[test]
fn a_call_with_side_effects_runs_once_and_its_outcome_is_unknown() {
    for revision in [SESSIONS, STATELESS] {
        let rig = Rig::new(revision, "");
        for (before, loss) in losses().into_iter().enumerate() {
            rig.next("tools/call", |_| loss);
            expect_outcome(rig.call("write"), "unknown");
            assert_eq!(rig.runs(), before + 1);
        }
        rig.proxy.expect_metric("steadfast_retries_total", DOCS, 0);
        rig.proxy.expect_metric("steadfast_upstream_errors_total", DOCS, losses().len());
        rig.proxy.expect_metric(
            "steadfast_requests_total",
            &[DOCS[0], ("outcome", "failed")],
            losses().len(),
        );
    }
}

#[test]
fn a_safe_call_is_resent_under_a_new_id_and_answered_under_its_own() {
    for (revision, tool) in [(SESSIONS, "read"), (STATELESS, "put"), (SESSIONS, "listed")] {
        let rig = Rig::new(revision, "mcp.docs.safe_tools = ['listed']");
        for (before, loss) in losses().into_iter().enumerate() {
            rig.next("tools/call", |_| loss);
            expect_done(rig.call(tool));
            let [first, second] = &rig.ran("tools/call")[2 * before..] else { panic!("not two attempts") };
            let new_id = second.json()["id"].to_string();
            assert_ne!(new_id, "7");
            assert_eq!(second.text().replace(&new_id, "7"), first.text());
        }
        rig.proxy.expect_metric("steadfast_retries_total", DOCS, losses().len());
        rig.proxy.expect_metric(
            "steadfast_requests_total",
            &[DOCS[0], ("outcome", "recovered")],
            losses().len(),
        );
    }
}

#[test]
fn a_call_that_times_out_is_resent_only_if_safe() {
    let rig = Rig::new(SESSIONS, "mcp.docs.timeouts = { response = '2s', idle = '100ms' }");
    for silence in [Step::stall(), Step::sse([event(note("working"))]).then_stall()] {
        let (runs, again) = (rig.runs(), silence.clone());
        rig.next("tools/call", |_| silence);
        expect_outcome(rig.call("write"), "unknown");
        rig.next("tools/call", |_| again);
        expect_done(rig.call("read"));
        assert_eq!(rig.runs(), runs + 3);
    }
}

#[test]
fn lists_and_reads_are_retried_but_unknown_methods_and_batches_are_not() {
    let rig = Rig::new(SESSIONS, "");
    for method in ["resources/list", "resources/read", "prompts/get", "ping"] {
        rig.next(method, |_| Step::reset());
        rig.next(method, |_| Step::error(429, "slow down"));
        rig.next(method, |_| Step::error(503, "busy"));
        let reply = rig.send(method, json!({}));
        assert_eq!(reply.attempts(), 4);
        expect_done(reply);
    }
    rig.next("vendor/deploy", |_| Step::reset());
    expect_outcome(rig.send("vendor/deploy", json!({})), "unknown");
    rig.next("POST", |_| Step::reset());
    let batch =
        rig.proxy.send(rig.post(json!([{"jsonrpc": "2.0", "id": 1, "method": "tools/call"}]))).expect(502);
    assert_eq!(batch.json()["error"]["data"]["outcome"], "unknown");
    assert_eq!((rig.ran("vendor/deploy").len(), rig.ran("POST").len()), (1, 1));
}

#[test]
fn the_servers_own_errors_pass_unchanged_after_one_run() {
    let rig = Rig::new(SESSIONS, "");
    let under_id = |message| error(&json!(7), message).to_string();
    for (before, (tool, status, body)) in [
        ("read", 200, under_id("timeout")),
        ("read", 401, "who are you?".into()),
        ("write", 429, "the API behind the second step is busy".into()),
        ("write", 500, under_id("the tool crashed")),
        // These look like a lost session, and come from the tool.
        ("write", 404, r#"{"detail":"Not Found"}"#.into()),
        ("write", 404, under_id("Session not found")),
        ("write", 400, under_id("the browser session is closed")),
        ("read", 404, under_id("no such page")),
    ]
    .into_iter()
    .enumerate()
    {
        let step = Step::json(status, &body).header("www-authenticate", "Bearer");
        rig.next("tools/call", |_| step);
        let reply = rig.call(tool).expect(status);
        assert_eq!((reply.text(), reply.header("www-authenticate")), (body, Some("Bearer")));
        assert_eq!((rig.runs(), rig.ran("initialize").len()), (before + 1, 1));
    }
}

#[test]
fn annotations_count_only_while_they_are_trusted_and_current() {
    let is_resent = |rig: &Rig, request: Request| {
        let runs = rig.runs();
        rig.next("tools/call", |_| Step::reset());
        rig.proxy.send(request);
        rig.runs() > runs + 1
    };
    let distrustful = Rig::new(SESSIONS, "mcp.docs = { trust_annotations = false, safe_tools = ['put'] }");
    assert!(!is_resent(&distrustful, distrustful.tool("read")));
    assert!(is_resent(&distrustful, distrustful.tool("put")));

    let rig = Rig::new(STATELESS, "");
    assert!(!is_resent(&rig, rig.tool("read").header("authorization", "Bearer another")));
    assert!(!is_resent(&rig, rig.tool("READ")));
    rig.next("tools/list", |id| Step::sse([event(result(id, tools(false)))]));
    rig.send("tools/list", json!({}));
    assert!(!is_resent(&rig, rig.tool("read")));
    assert!(is_resent(&rig, rig.tool("put")));

    // The change is announced while the call runs.
    let (runs, changed) =
        (rig.runs(), json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
    rig.next("tools/call", |_| Step::sse([event(changed)]).then_close());
    expect_outcome(rig.call("put"), "unknown");
    assert_eq!(rig.runs(), runs + 1);
}

#[test]
fn a_tool_that_loses_its_annotation_during_a_backoff_is_not_resent() {
    let (rig, gate) = (Rig::new(SESSIONS, ""), Gate::default());
    let step = Step::error(503, "busy").behind(&gate);
    rig.next("tools/call", |_| step);
    let call = rig.proxy.open(rig.tool("read"));
    wait_until("the call runs", || rig.runs() == 1);
    rig.next("tools/list", |id| Step::json(200, result(id, tools(false))));
    rig.send("tools/list", json!({}));
    gate.open();
    expect_outcome(call.finish(), "unknown");
    assert_eq!(rig.runs(), 1);
}

#[test]
fn a_call_that_never_left_is_retried_as_it_was() {
    let (mut rig, port) = Rig::down(STATELESS, "retry.max_attempts = 100000");
    let call = rig.proxy.open(rig.tool("write"));
    rig.proxy.expect_log("attempt 3/");
    rig.start(port);
    expect_done(call.finish());
    assert_eq!(
        rig.ran("tools/call").iter().map(|run| &run.body).collect::<Vec<_>>(),
        [&rig.tool("write").body]
    );
}

#[test]
fn a_call_that_cannot_leave_in_time_is_reported_as_not_run() {
    let (rig, _port) = Rig::down(STATELESS, "retry.max_attempts = 100000\nmcp.docs.send_within = '100ms'");
    expect_outcome(rig.call("write"), "not_run");
}

#[test]
fn a_waiting_call_never_leaves_once_it_is_cancelled() {
    for session in [None, Some("s1")] {
        let (mut rig, port) = Rig::down(SESSIONS, "retry.max_attempts = 100000");
        rig.session = session.map(Into::into);
        rig.server.lock().sessions.push("s1".into());
        let call = rig.proxy.open(rig.tool("write"));
        rig.proxy.expect_log("attempt 2/");
        rig.cancel();
        rig.start(port);
        expect_outcome(call.finish(), "not_run");
        assert_eq!(rig.runs(), 0);
    }
}

#[test]
fn a_call_never_leaves_if_it_is_cancelled_while_its_connection_is_being_made() {
    let socks = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("mcp.docs.proxy = 'socks5h://{}'", socks.local_addr().unwrap());
    let (rig, _port) = Rig::down(SESSIONS, &config);
    let call = rig.proxy.open(rig.tool("write"));
    let (mut dialled, _) = socks.accept().unwrap();
    // The cancellation's own connections are closed at once.
    std::thread::spawn(move || socks.incoming().for_each(drop));
    rig.cancel();
    for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        assert!(dialled.read(&mut [0; 64]).unwrap() > 0);
        dialled.write_all(answer).unwrap();
    }
    let sent = std::thread::spawn(move || dialled.read(&mut [0; 64]).unwrap_or(0));
    expect_outcome(call.finish(), "not_run");
    drop(rig);
    assert_eq!(sent.join().unwrap(), 0);
}

#[test]
fn a_cancellation_names_the_id_that_the_server_knows() {
    let rig = Rig::new(SESSIONS, "");
    rig.next("tools/call", |_| Step::reset());
    rig.next("tools/call", |_| Step::stall());
    let _call = rig.proxy.open(rig.tool("read"));
    wait_until("the call is resent", || rig.runs() == 2);
    rig.cancel();
    let cancelled = rig.ran("notifications/cancelled")[1].json();
    assert_eq!(cancelled["params"]["requestId"], rig.ran("tools/call")[1].json()["id"]);
}

#[test]
fn in_a_session_a_resend_cancels_the_run_before_it_and_has_its_own_progress_token() {
    for (revision, cancelled) in [(SESSIONS, 2), (STATELESS, 0)] {
        let rig = Rig::new(revision, "");
        (0..2).for_each(|_| rig.next("tools/call", |_| Step::reset()));
        expect_done(rig.send("tools/call", json!({"name": "read", "_meta": {"progressToken": 5}})));
        let values = |method, path| {
            rig.ran(method).iter().map(|it| it.json().pointer(path).cloned()).collect::<Vec<_>>()
        };
        assert_eq!(
            values("notifications/cancelled", "/params/requestId"),
            values("tools/call", "/id")[..cancelled]
        );
        let mut tokens = values("tools/call", "/params/_meta/progressToken");
        tokens.dedup();
        assert_eq!(tokens.len(), cancelled + 1);
    }
}

#[test]
fn a_stale_list_is_fetched_again_before_a_resend_and_a_newer_list_replaces_it() {
    let rig = Rig::new(STATELESS, "");
    let list = |is_read_safe, ttl: u32| {
        let mut list = tools(is_read_safe);
        list["ttlMs"] = ttl.into();
        rig.next("tools/list", move |id| Step::json(200, result(id, list)));
    };
    let meta = json!({"io.modelcontextprotocol/protocolVersion": STATELESS});
    let call = || {
        rig.next("tools/call", |_| Step::reset());
        let request = rig.ask("tools/call", json!({"name": "read", "_meta": meta}));
        rig.proxy.send(request.header("mcp-method", "tools/call").header("mcp-name", "read"))
    };
    list(true, 0);
    rig.send("tools/list", json!({}));
    list(true, 0);
    expect_done(call());
    let ours = &rig.ran("tools/list")[2];
    assert_eq!([ours.header("mcp-method"), ours.header("mcp-name")], [Some("tools/list"), None]);
    assert_eq!(ours.json()["params"]["_meta"], meta);
    list(false, 0);
    expect_outcome(call(), "unknown");

    list(true, 600_000);
    rig.send("tools/list", json!({}));
    expect_done(call());
    rig.next("tools/list", |id| Step::json(200, result(id, json!({"tools": []}))));
    rig.send("tools/list", json!({}));
    expect_outcome(call(), "unknown");
    assert_eq!((rig.runs(), rig.ran("tools/list").len()), (6, 6));
}

#[test]
fn one_allowance_covers_errors_and_cut_streams() {
    let rig = Rig::new(STATELESS, "retry.max_attempts = 4\nbreaker.failures = 100");
    for _ in 0..5 {
        rig.next("tools/call", |_| Step::sse([event(note("working"))]).then_close());
        rig.next("tools/call", |_| Step::error(500, "oops"));
    }
    expect_outcome(rig.call("read"), "failed");
    assert_eq!(rig.runs(), 4);
    rig.proxy.expect_metric("steadfast_upstream_errors_total", DOCS, 4);
}

#[test]
fn calls_wait_out_an_outage_behind_the_breaker() {
    let rig = Rig::new(SESSIONS, "retry.max_attempts = 4\nbreaker.failures = 2");
    (0..9).for_each(|_| rig.next("tools/call", |_| Step::error(503, "busy")));
    rig.proxy.send_all((0..2).map(|_| rig.tool("read"))).into_iter().for_each(expect_done);
    assert!(rig.proxy.metric("steadfast_breaker_trips_total", DOCS) >= 1.0);
}
