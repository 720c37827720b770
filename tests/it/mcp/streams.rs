//! Cut streams, and what a server says to its client.

use super::*;

fn question(id: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": {}})
}

#[test]
fn a_stream_cut_at_any_byte_is_resumed_and_the_tool_runs_once() {
    let rig = Rig::new(SESSIONS, "breaker.failures = 1000");
    let events = ["id: e0\ndata: \n\n".into(), numbered("e1", note("half")), numbered("e2", done(&json!(7)))];
    let whole = events.concat();
    for (before, cut) in (events[0].len()..whole.len()).enumerate() {
        let heard = if cut < events[..2].concat().len() { 0 } else { 1 };
        let (early, late) =
            (Step::sse([&whole[..cut]]).then_close(), Step::sse(&events[heard + 1..]).then_stall());
        rig.next("tools/call", |_| early);
        rig.next("GET", |_| late);
        assert_eq!(rig.call("write").expect(200).text(), whole, "cut at {cut}");
        let resumption = &rig.ran("GET")[before];
        assert_eq!(resumption.header("last-event-id"), Some(&*format!("e{heard}")));
        assert_eq!((resumption.header("mcp-session-id"), rig.runs()), (Some("s1"), before + 1));
    }
    let resumed = &[DOCS[0], ("how", "continue")];
    rig.proxy.expect_metric("steadfast_stream_recoveries_total", resumed, rig.runs());
}

#[test]
fn a_server_that_closes_on_purpose_is_polled_at_its_own_pace_and_not_blamed() {
    let rig = Rig::new(SESSIONS, "retry.max_attempts = 2");
    rig.next("tools/call", |_| Step::sse(["id: e0\nretry: 40\ndata: \n\n"]));
    (1..=5).for_each(|n| rig.next("GET", move |_| Step::sse([format!("id: e{n}\ndata: \n\n")])));
    rig.next("GET", |_| Step::sse([event(done(&json!(7)))]));
    expect_done(rig.call("write"));
    assert!(rig.ran("GET").windows(2).all(|polls| polls[1].at - polls[0].at >= ms(40)));
    rig.proxy.expect_metric("steadfast_upstream_errors_total", DOCS, 0);
}

#[test]
fn a_stream_that_cannot_be_resumed_is_asked_again_only_if_safe() {
    let rig = Rig::new(SESSIONS, "");
    for refusal in [Step::error(405, "no"), Step::error(400, "unknown event"), Step::error(404, "gone")] {
        let runs = rig.runs();
        for _ in 0..2 {
            let refusal = refusal.clone();
            rig.next("tools/call", |_| Step::sse([numbered("e1", note("working"))]).then_close());
            rig.next("GET", |_| refusal);
        }
        expect_outcome(rig.call("write"), "unknown");
        expect_done(rig.call("read"));
        assert_eq!(rig.runs(), runs + 3);
    }
}

#[test]
fn resumptions_that_bring_nothing_end_with_the_allowance() {
    let rig = Rig::new(SESSIONS, "retry.max_attempts = 3");
    rig.next("tools/call", |_| Step::sse([numbered("e1", note("working"))]).then_close());
    (0..10).for_each(|_| rig.next("GET", |_| Step::sse([""])));
    expect_outcome(rig.call("write"), "unknown");
    assert_eq!((rig.runs(), rig.ran("GET").len()), (1, 2));
}

#[test]
fn the_stateless_revision_asks_again_and_progress_never_falls() {
    let progress =
        |n: u32| json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": n}});
    let rig = Rig::new(STATELESS, "");
    rig.next("tools/call", move |_| Step::sse([1, 2].map(|n| numbered("e", progress(n)))).then_close());
    rig.next("tools/call", move |_| Step::sse([event(progress(1))]).then_close());
    rig.next("tools/call", move |id| Step::sse([1, 2, 3].map(|n| event(progress(n)))).then(event(done(id))));
    assert_eq!(messages(&rig.call("read")), [progress(1), progress(2), progress(3), done(&json!(7))]);
    assert!(rig.ran("GET").is_empty());
}

#[test]
fn a_question_and_its_answer_pass_while_the_call_runs() {
    let (rig, gate) = (Rig::new(SESSIONS, ""), Gate::default());
    let step = Step::sse([event(question(&json!(0)))]).then_wait(&gate).then(event(done(&json!(7))));
    rig.next("tools/call", |_| step);
    let mut call = rig.proxy.open(rig.tool("write"));
    assert_eq!(messages(call.read_until("\n\n")), [question(&json!(0))]);
    let answer = rig.post(result(&json!(0), json!({"action": "accept"})));
    rig.proxy.send(answer.clone()).expect(202);
    assert_eq!(rig.ran("POST")[0].body, answer.body);
    gate.open();
    expect_done(call.finish());
}

#[test]
fn a_user_is_not_asked_the_same_question_twice() {
    let rig = Rig::new(SESSIONS, "");
    rig.next("tools/call", |_| Step::sse([event(question(&json!(0)))]).then_close());
    expect_outcome(rig.call("read"), "failed");
    assert_eq!(rig.runs(), 1);
}

#[test]
fn a_late_answer_never_reaches_a_new_sessions_question() {
    let rig = Rig::new(SESSIONS, "");
    let mut asked = Vec::new();
    for _ in 0..3 {
        rig.forget_sessions();
        rig.next("tools/call", |_| Step::sse([event(question(&json!(0)))]).then_stall());
        asked.push(messages(rig.proxy.open(rig.tool("read")).read_until("\n\n"))[0]["id"].clone());
    }
    for (id, action) in [(&json!(0), "accept"), (&asked[0], "accept"), (&asked[2], "decline")] {
        rig.proxy.send(rig.post(result(id, json!({"action": action})))).expect(202);
    }
    let answers: Vec<Value> = rig.ran("POST").iter().map(Received::json).collect();
    assert_eq!(answers, [result(&json!(0), json!({"action": "decline"}))]);
}

#[test]
fn the_listening_stream_outlives_cuts_and_a_restart() {
    let (rig, gate) = (Rig::new(SESSIONS, "retry.max_attempts = 3"), Gate::default());
    (1..=5).for_each(|n| {
        rig.next("GET", move |_| Step::sse([numbered(&format!("e{n}"), note("old"))]).then_close())
    });
    let last = Step::sse([numbered("e6", note("last"))]).then_wait(&gate).then_close();
    rig.next("GET", |_| last);
    let mut stream = rig.proxy.open(rig.request("GET"));
    stream.read_until("last");
    rig.forget_sessions();
    gate.open();
    assert_eq!(messages(stream.read_until("listening")).len(), 7);
    let opened = rig.ran("GET");
    let place = |n: usize| (opened[n].header("mcp-session-id").unwrap(), opened[n].header("last-event-id"));
    assert_eq!([0, 1, 5, 6].map(place), [("s1", None), ("s1", Some("e1")), ("s1", Some("e5")), ("s2", None)]);
}

#[test]
fn a_cut_subscription_breaks_so_that_its_client_knows() {
    let rig = Rig::new(STATELESS, "");
    rig.next("subscriptions/listen", |_| Step::error(503, "starting"));
    rig.next("subscriptions/listen", |_| Step::sse([event(note("changed"))]).then_close());
    let reply = rig.send("subscriptions/listen", json!({}));
    assert_eq!((messages(&reply), reply.clean), (vec![note("changed")], false));
}

#[test]
fn a_resent_subscription_has_a_new_id_which_its_client_never_sees() {
    let changed = |id: &Value| {
        let meta = json!({"io.modelcontextprotocol/subscriptionId": id});
        json!({"jsonrpc": "2.0", "method": "notifications/prompts/list_changed", "params": {"_meta": meta}})
    };
    let rig = Rig::new(STATELESS, "");
    rig.next("subscriptions/listen", |_| Step::reset());
    rig.next("subscriptions/listen", move |id| Step::sse([event(changed(id)), event(done(id))]));
    assert_eq!(messages(&rig.send("subscriptions/listen", json!({}))), [changed(&json!(7)), done(&json!(7))]);
    assert_ne!(rig.ran("subscriptions/listen")[1].json()["id"], 7);
}

#[test]
fn polls_that_bring_only_a_retry_delay_are_no_failures() {
    let rig = Rig::new(SESSIONS, "retry.max_attempts = 2");
    rig.next("tools/call", |_| Step::sse(["id: e0\ndata: \n\n"]));
    (0..12).for_each(|_| rig.next("GET", |_| Step::sse(["retry: 10\n\n"])));
    rig.next("GET", |_| Step::sse([event(done(&json!(7)))]));
    expect_done(rig.call("write"));
    rig.proxy.expect_metric("steadfast_upstream_errors_total", DOCS, 0);
}

#[test]
fn the_retry_delay_holds_for_every_reconnection() {
    let rig = Rig::new(SESSIONS, "");
    rig.next("tools/call", |_| Step::sse(["id: e0\nretry: 80\ndata: \n\n"]).then_close());
    for loss in [Step::reset(), Step::error(503, "busy"), Step::sse([""]).then_close()] {
        rig.next("GET", |_| loss);
    }
    rig.next("GET", |_| Step::sse([event(done(&json!(7)))]));
    expect_done(rig.call("write"));
    let sends = [rig.ran("tools/call"), rig.ran("GET")].concat();
    assert!(sends.len() == 5 && sends.windows(2).all(|pair| pair[1].at - pair[0].at >= ms(80)));
}

#[test]
fn a_polled_handshake_is_resumed_be_it_the_clients_or_ours() {
    let (mut rig, port) = Rig::down(SESSIONS, "");
    rig.start(port);
    let poll_handshake = |rig: &Rig, session: &'static str| {
        rig.server.lock().sessions = vec![session.into()];
        rig.next("initialize", move |_| Step::sse(["id: e0\ndata: \n\n"]).header("mcp-session-id", session));
        rig.next("GET", |_| Step::sse([event(result(&json!(7), json!({"protocolVersion": SESSIONS})))]));
    };
    poll_handshake(&rig, "a");
    let reply = rig.send("initialize", json!({}));
    rig.session = reply.header("mcp-session-id").map(Into::into);
    assert_eq!(response(reply)["result"]["protocolVersion"], SESSIONS);
    poll_handshake(&rig, "b");
    expect_done(rig.send("prompts/list", json!({})));
    let polls = rig.ran("GET");
    let sessions: Vec<_> = polls.iter().map(|poll| poll.header("mcp-session-id").unwrap()).collect();
    assert_eq!((sessions, rig.ran("initialize").len()), (vec!["a", "b"], 2));
}

#[test]
fn after_a_renewal_a_clients_own_resumption_goes_to_the_live_session() {
    let rig = Rig::new(SESSIONS, "");
    rig.next("GET", |_| Step::sse([numbered("old1", note("a")), numbered("old2", note("b"))]));
    rig.proxy.send(rig.request("GET")).expect(200);
    rig.forget_sessions();
    rig.next("tools/call", |_| Step::sse([numbered("new1", note("working"))]).then_stall());
    rig.proxy.open(rig.tool("read")).read_until("working");
    for (index, (id, sent)) in
        [("new1", Some("new1")), ("old1", None), ("unheard", None)].into_iter().enumerate()
    {
        rig.proxy.open(rig.request("GET").header("last-event-id", id)).read_until("listening");
        let get = &rig.ran("GET")[index + 1];
        assert_eq!((get.header("mcp-session-id"), get.header("last-event-id")), (Some("s2"), sent));
    }
}

#[test]
fn a_client_may_resume_by_itself_but_only_in_its_first_session() {
    let rig = Rig::new(SESSIONS, "");
    let resumption = rig.request("GET").header("last-event-id", "e1");
    rig.next("GET", |_| Step::sse([numbered("e2", done(&json!(7)))]));
    expect_done(rig.proxy.send(resumption.clone()));
    assert_eq!(rig.ran("GET")[0].header("last-event-id"), Some("e1"));
    rig.forget_sessions();
    expect_done(rig.call("read"));
    rig.proxy.send(resumption).expect(404);
}

#[test]
fn leaving_closes_the_servers_stream_and_nothing_follows() {
    let rig = Rig::new(STATELESS, "");
    rig.next("tools/call", |_| Step::sse([event(note("working"))]).then_stall());
    rig.proxy.open(rig.tool("read")).read_until("working");
    wait_until("the server is hung up on", || rig.provider.as_ref().unwrap().hangups() == 1);
    rig.proxy.expect_metric("steadfast_requests_total", &[DOCS[0], ("outcome", "cancelled")], 1);
    rig.proxy.expect_metric("steadfast_in_flight_requests", DOCS, 0);
    assert_eq!(rig.runs(), 1);
}

#[test]
fn listening_does_not_hold_up_a_shutdown() {
    let mut rig = Rig::new(SESSIONS, "drain = '10m'");
    let mut open = rig.proxy.open(rig.request("GET"));
    open.read_until("listening");
    rig.next("GET", |_| Step::stall());
    let _opening = rig.proxy.open(rig.request("GET"));
    wait_until("both have reached the server", || rig.ran("GET").len() == 2);
    rig.proxy.signal("TERM");
    open.finish().expect(200);
    assert!(rig.proxy.wait_for_exit().success());
}

#[test]
fn a_cancelled_calls_stream_is_not_resumed() {
    let (rig, gate) = (Rig::new(SESSIONS, ""), Gate::default());
    let step = Step::sse([numbered("e1", note("working"))]).then_wait(&gate);
    rig.next("tools/call", |_| step);
    let mut call = rig.proxy.open(rig.tool("read"));
    call.read_until("working");
    rig.cancel();
    gate.open();
    assert_eq!(messages(&call.finish().expect(200)), [note("working")]);
    assert_eq!((rig.runs(), rig.ran("GET").len()), (1, 0));
}

#[test]
fn a_silent_listening_stream_is_reopened_if_an_idle_timeout_is_set() {
    let rig = Rig::new(SESSIONS, "timeouts.idle = '50ms'");
    rig.next("GET", |_| Step::sse([""]).then_stall());
    rig.proxy.open(rig.request("GET")).read_until("listening");
    assert!(rig.proxy.metric("steadfast_retries_total", &[DOCS[0], ("reason", "timeout")]) >= 1.0);
}
