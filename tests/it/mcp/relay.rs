//! Plain passage, and the settings.

use super::*;

#[test]
fn bodies_and_headers_pass_as_they_came() {
    let rig = Rig::new(STATELESS, "");
    let id = "123456789012345678901234567890";
    let body = format!(r#"{{ "params":{{"name":"read","x":1.0}} , "method":"tools/call","id":{id} }}"#);
    let answer = format!(r#"{{"result": {{"z":1.0,"a":"\ud800"}}, "id":{id}}}"#);
    for (media, text) in [
        ("application/json", answer.clone()),
        ("application/json", format!("\u{feff}{answer}")),
        ("text/event-stream", format!(": ping\r\n\r\nretry:5\r\ndata:{answer}\r\n\r\n")),
    ] {
        let step = Step::body(200, media, &text).header("x-trace", "t");
        rig.next("tools/call", |_| step);
        let mut request = rig.post(&body).header("mcp-name", "read").header("mcp-param-region", "eu");
        request.target = "/mcp/Docs/?tenant=a%20b".into();
        let reply = rig.proxy.send(request).expect(200);
        assert_eq!((reply.text(), reply.header("x-trace"), reply.attempts()), (text, Some("t"), 1));
        let seen = rig.ran("tools/call").pop().unwrap();
        assert_eq!((seen.text(), &*seen.target), (body.clone(), "/rpc?tenant=a%20b"));
        assert_eq!([seen.header("mcp-name"), seen.header("mcp-param-region")], [Some("read"), Some("eu")]);
        assert_eq!(seen.header("host").unwrap(), rig.provider.as_ref().unwrap().address.to_string());
    }
    rig.proxy.expect_metric("steadfast_requests_total", &[DOCS[0], ("outcome", "ok")], 4);
}

#[test]
fn an_answer_that_is_compressed_anyway_is_read_and_goes_out_plain() {
    let rig = Rig::new(STATELESS, "");
    for media in ["application/json", "text/event-stream"] {
        rig.next("tools/call", |_| Step::reset());
        rig.next("tools/call", move |id| {
            let text = if media == "application/json" { done(id).to_string() } else { event(done(id)) };
            Step::body(200, media, zstd::encode_all(text.as_bytes(), 1).unwrap())
                .header("content-encoding", "zstd")
        });
        let reply = rig.proxy.send(rig.tool("read").header("accept-encoding", "zstd"));
        assert_eq!(reply.header("content-encoding"), None);
        expect_done(reply);
    }
    assert_eq!(rig.ran("tools/call")[0].header("accept-encoding"), Some("identity"));
}

#[test]
fn a_large_result_passes_whole_and_one_past_max_body_is_an_error() {
    let rig = Rig::new(STATELESS, "max_body = '6MiB'");
    let large = |id: &Value, megabytes: usize| result(id, "x".repeat(megabytes << 20).into());
    rig.next("tools/call", move |id| Step::sse([event(large(id, 5))]));
    assert!(response(rig.call("read")) == large(&json!(7), 5));
    rig.next("tools/call", move |id| Step::sse([event(large(id, 7))]));
    rig.next("tools/call", move |id| Step::json(200, large(id, 7)));
    for _ in 0..2 {
        assert!(response(rig.call("read"))["error"]["message"].as_str().unwrap().contains("max_body"));
    }
    let refused = rig.proxy.send(rig.post("x".repeat(7 << 20))).expect(413);
    assert_eq!((&refused.json()["error"]["data"]["outcome"], rig.runs()), (&json!("not_run"), 3));
}

#[test]
fn a_servers_key_is_added_and_secrets_stay_out_of_logs_and_metrics() {
    let provider = Provider::play([Step::reset()]);
    let config = format!("mcp.docs = {{ url = '{}/?token=secret-1', api_key_env = 'KEY' }}", provider.url());
    let proxy = Launch::new(&config).env("KEY", "secret-2").env("RUST_LOG", "trace").start();
    let call = json!({"id": 7, "method": "tools/call", "params": {"name": "secret-3"}});
    let reply = proxy.send(Request::post("/mcp/docs", call).header("mcp-session-id", "secret-4"));
    assert_eq!(provider.last().header("authorization"), Some("Bearer secret-2"));
    assert!(![reply.text(), proxy.logs(), proxy.get("/metrics").text()].concat().contains("secret-"));
}

#[test]
fn only_configured_servers_are_reached_and_only_by_trusted_callers() {
    let rig = Rig::new(STATELESS, "");
    for target in ["/mcp", "/mcp/other", "/mcp/docs/admin", "/docs"] {
        assert!(rig.proxy.get(target).expect(404).text().contains("/mcp/docs"));
    }
    rig.proxy.send(rig.tool("write").header("origin", "https://elsewhere.example")).expect(403);
    assert_eq!(rig.provider.as_ref().unwrap().count(), 1);
}

#[test]
fn check_prints_servers_and_names_their_mistakes() {
    let check = |config: &str| {
        let launch = Launch::new(config).env("STEADFAST_RETRY__DEADLINE", "9s");
        let mut process = launch.spawn(&["check", "--all", "--config", "steadfast.toml"]);
        if process.wait_for_exit().success() { Ok(process.stdout()) } else { Err(process.logs()) }
    };
    let server = "[mcp.docs]\nurl = 'http://127.0.0.1:9/rpc?token=secret'\n";
    let printed =
        check(&format!("{server}safe_tools = ['Find']\nretry = {{ max_attempts = 3, deadline = '1s' }}"));
    let expected = "url = 'http://127.0.0.1:9/rpc'\nsafe_tools = ['Find']\ntrust_annotations = true\n\
                    send_within = '30s'\nretry.max_attempts = 3";
    let printed: toml::Table = printed.unwrap().parse().unwrap();
    assert_eq!(printed["mcp"]["docs"].as_table(), Some(&expected.parse().unwrap()));
    for (config, complaint) in [
        ("mcp.docs.safe_tools = []".into(), "mcp.docs.url"),
        ("mcp.docs = 'http://127.0.0.1:9'".into(), "[mcp.NAME]"),
        (format!("{server}safe_tool = []"), "safe_tools"),
        (format!("{server}fallback = ['openai']"), "mcp.docs.fallback"),
        (format!("{server}send_within = '0s'"), "mcp.docs.send_within"),
        (format!("{server}retry.max_attempts = 0"), "mcp.docs.retry.max_attempts"),
        (format!("default_route = 'mcp/docs'\n{server}"), "default_route"),
    ] {
        let log = check(&config).unwrap_err();
        assert!(log.contains(complaint), "{log}");
    }
}
