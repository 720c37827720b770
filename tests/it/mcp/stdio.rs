//! `steadfast mcp`, before a scripted stdio server.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use tempfile::TempDir;

use super::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mcp_server.sh");

struct Client {
    folder: TempDir,
    process: Child,
    lines: Receiver<String>,
}

impl Client {
    fn start(arguments: &[&str], files: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        files.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_steadfast"));
        command.arg("mcp").args(arguments).current_dir(&folder).process_group(0);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { folder, process, lines }
    }

    /// With the handshake made and the tools listed.
    fn ready(flags: &[&str]) -> Self {
        let mut client = Self::start(&[flags, &["--", SERVER]].concat(), &[]);
        client.shake_hands();
        client.ask("tools/list", json!({}));
        (0..2).for_each(|_| assert!(client.next()["result"].is_object()));
        client
    }

    fn shake_hands(&mut self) {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}));
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    }

    /// A process that has exited is the test's to notice.
    fn send(&mut self, message: Value) {
        let _ = self.process.stdin.as_mut().unwrap().write_all(format!("{message}\r\n").as_bytes());
    }

    fn ask(&mut self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}));
    }

    fn call(&mut self, tool: &str) -> Value {
        self.ask("tools/call", json!({"name": tool}));
        self.next()
    }

    /// Sends a call without waiting for its response.
    fn start_call(&mut self, id: usize, tool: &str) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}}));
    }

    fn count_runs(&self, tool: &str) -> usize {
        self.ran("tools/call").iter().filter(|call| call["params"]["name"] == tool).count()
    }

    fn signal_proxy(&self, signal: &str) {
        let script = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    fn line(&self) -> String {
        self.lines.recv_timeout(ms(100_000)).unwrap()
    }

    fn next(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn file(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }

    fn ran(&self, method: &str) -> Vec<Value> {
        let journal =
            self.file("journal").into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        journal.filter(|message| message["method"].as_str().unwrap_or_default() == method).collect()
    }

    fn signal_server(&self, signal: &str) -> bool {
        let script = format!("kill -{signal} {}", self.file("pids").last().unwrap());
        Command::new("sh").args(["-c", &script]).stderr(Stdio::null()).status().unwrap().success()
    }

    /// The exit code and standard error.
    fn exit(&mut self) -> (Option<i32>, String) {
        wait_until("the stand-in exits", || self.process.try_wait().unwrap().is_some());
        let mut said = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        (self.process.wait().unwrap().code(), said)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn answered() -> Value {
    result(&json!(7), json!({}))
}

#[test]
fn lines_pass_unchanged_and_in_order_and_the_end_of_input_ends_the_server() {
    let mut client = Client::start(&["--", SERVER], &[]);
    client.shake_hands();
    client.ask("tools/call", json!({"name": "log"}));
    drop(client.process.stdin.take());
    assert_eq!(client.exit(), (Some(0), String::new()));
    let expected = [
        r#"{"jsonrpc":"2.0", "id":1,"result":{"protocolVersion":"2025-11-25"}}"#,
        "not JSON",
        r#"{"jsonrpc":"2.0", "method":"notifications/message"}"#,
        r#"{"jsonrpc":"2.0", "id":7,"result":{}}"#,
    ];
    assert_eq!(client.lines.iter().collect::<Vec<_>>(), expected);
    assert!(
        client.file("journal")[1].contains("notifications/initialized") && client.file("pids").len() == 1
    );
}

#[test]
fn a_server_that_dies_is_started_again_and_given_the_same_handshake() {
    let mut client = Client::ready(&[]);
    client.ask("logging/setLevel", json!({"level": "debug"}));
    assert_eq!(client.next(), answered());
    for restarts in 1..=3 {
        assert!(client.signal_server("KILL"));
        wait_until("the session is renewed", || client.ran("tools/list").len() == restarts + 1);
        expect_state_lost(client.call("write"));
        assert_eq!(client.call("write"), answered());
        let counts =
            ["initialize", "notifications/initialized", "logging/setLevel"].map(|it| client.ran(it).len());
        assert_eq!((counts, client.ran("tools/call").len()), ([restarts + 1; 3], restarts));
    }
}

#[test]
fn a_call_that_the_server_dies_in_is_resent_only_if_safe() {
    for (flags, tool, runs) in [
        (&[][..], "read", 2),
        (&[], "write", 1),
        (&["--safe-tool", "write"], "write", 2),
        (&["--ignore-annotations"], "read", 1),
    ] {
        let mut client = Client::ready(flags);
        client.write(&format!("crash-{tool}"), "");
        let response = client.call(tool);
        match runs {
            1 => assert_eq!(response["error"]["data"]["outcome"], "unknown"),
            _ => assert_eq!(response, answered()),
        }
        expect_state_lost(client.call("unlisted"));
        assert_eq!((client.call("write"), client.ran("tools/call").len()), (answered(), runs + 1));
    }
}

#[test]
fn progress_keeps_its_token_across_a_crash() {
    let mut client = Client::ready(&[]);
    client.write("crash-read", "");
    client.ask("tools/call", json!({"name": "read", "_meta": {"progressToken": "p"}}));
    for progress in 1..=2 {
        assert_eq!(client.next()["params"], json!({"progressToken": "p", "progress": progress}));
    }
    assert_eq!(client.next(), answered());
}

#[test]
fn with_no_handshake_a_safe_call_is_resent_too() {
    let mut client = Client::start(&["--", SERVER], &[]);
    client.ask("tools/list", json!({}));
    client.next();
    client.write("crash-read", "");
    assert_eq!((client.call("read"), client.ran("initialize").len()), (answered(), 0));
    expect_state_lost(client.call("write"));
    assert_eq!((client.call("write"), client.count_runs("write")), (answered(), 1));
}

#[test]
fn a_question_is_not_asked_twice_and_a_late_answer_reaches_no_new_process() {
    let mut client = Client::ready(&["--safe-tool", "ask"]);
    client.write("crash-ask", "");
    let old = client.call("ask")["id"].take();
    assert_eq!(client.next()["error"]["data"]["outcome"], "failed");
    let new = client.call("ask")["id"].take();
    assert_eq!(client.next(), answered());
    client.send(result(&old, json!("old")));
    client.send(result(&new, json!("new")));
    assert_eq!(client.call("read"), answered());
    assert_eq!(client.ran(""), [result(&json!(0), json!("new"))]);
}

#[test]
fn a_cancelled_call_is_not_resent() {
    let mut client = Client::ready(&["--safe-tool", "hang"]);
    client.ask("tools/call", json!({"name": "hang"}));
    client.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}));
    wait_until("the server hears of it", || client.ran("notifications/cancelled").len() == 1);
    client.signal_server("KILL");
    wait_until("the session is renewed", || client.ran("tools/list").len() == 2);
    assert_eq!((client.call("read"), client.ran("tools/call").len()), (answered(), 2));
}

#[test]
fn a_server_that_cannot_start_fails_as_it_would_alone() {
    let mut client = Client::start(&["--", SERVER], &["broken"]);
    client.shake_hands();
    let (code, said) = client.exit();
    assert!(code == Some(3) && said.contains("no API key") && client.file("pids").len() <= 2, "{said}");
    let (code, said) = Client::start(&["--", "./missing"], &[]).exit();
    assert!(code == Some(127) && said.contains("cannot run ./missing"), "{said}");
}

#[test]
fn a_new_process_that_speaks_another_revision_ends_the_stand_in() {
    let mut client = Client::ready(&[]);
    client.write("version", "2025-03-26");
    client.signal_server("KILL");
    assert!(client.exit().1.contains("did not accept the same handshake"));
}

#[test]
fn a_signal_to_the_stand_in_ends_the_server() {
    let mut client = Client::ready(&[]);
    client.signal_proxy("TERM");
    assert_eq!(client.exit().0, Some(143));
    assert!(!client.signal_server("0") && client.file("pids").len() == 1);
}

#[test]
fn after_a_restart_all_changes_that_were_sent_together_are_refused() {
    let mut client = Client::ready(&[]);
    assert_eq!(client.call("write"), answered());
    assert!(client.signal_server("KILL"));
    wait_until("the session is renewed", || client.ran("tools/list").len() == 2);
    assert_eq!(client.call("read"), answered());
    ["put", "write", "write"].into_iter().enumerate().for_each(|(id, tool)| client.start_call(id, tool));
    for _ in 0..3 {
        let refusal = client.next();
        assert_eq!(refusal["error"]["data"]["outcome"], "not_run");
        expect_state_lost(refusal);
    }
    assert_eq!((client.count_runs("put"), client.count_runs("write")), (0, 1));
    assert_eq!(client.call("write"), answered());
}

#[test]
fn a_call_that_always_crashes_the_server_is_retried_once_and_alone() {
    let mut client = Client::ready(&[]);
    client.start_call(1, "crash");
    client.start_call(2, "read");
    wait_until("the call is retried", || client.count_runs("crash") == 2);
    client.start_call(3, "write");
    client.start_call(4, "read");
    let mut responses = [(); 4].map(|()| client.next());
    responses.sort_by_key(|response| response["id"].as_u64());
    let outcomes = responses.each_ref().map(|response| response["error"]["data"]["outcome"].as_str());
    assert_eq!(outcomes, [Some("failed"), None, Some("not_run"), None], "{responses:?}");
    assert_eq!(["crash", "read", "write"].map(|tool| client.count_runs(tool)), [2, 2, 0]);
}

#[test]
fn pipelined_messages_of_any_size_and_kind_keep_their_order_in_both_directions() {
    let large = "x".repeat(5 << 20);
    let messages = [
        json!({"id": 1, "method": "tools/call", "params": {"name": "write", "text": large}}),
        json!({"id": 2, "method": "tools/call", "params": {"name": "commit"}}),
        json!({"id": 0, "result": {}}),
        json!({"method": "notifications/vendor"}),
    ];
    let responses =
        [json!({"id": 1, "result": {"text": large}}), note("next"), json!({"id": 2, "result": {}})];
    let mut client = Client::start(&["--", "sh", "-c", "cat >journal; cat responses"], &[]);
    client.write("responses", &responses.each_ref().map(|response| format!("{response}\n")).concat());
    messages.iter().for_each(|message| client.send(message.clone()));
    drop(client.process.stdin.take());
    assert_eq!(client.exit().0, Some(0));
    assert!(client.file("journal") == messages.map(|message| message.to_string()));
    assert!(client.lines.iter().eq(responses.map(|response| response.to_string())));
}

#[test]
fn every_response_reaches_the_client_when_the_server_exits_right_after_them() {
    let script = r#"cat >journal; sed 's/"method":"ping"/"result":{}/' journal"#;
    let mut client = Client::start(&["--", "sh", "-c", script], &[]);
    (0..2000).for_each(|id| client.send(json!({"id": id, "method": "ping"})));
    drop(client.process.stdin.take());
    assert_eq!(client.exit().0, Some(0));
    let expected = (0..2000).map(|id| json!({"id": id, "result": {}}).to_string());
    assert_eq!(client.lines.iter().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn the_server_gets_the_clients_own_signal_and_unlimited_time_to_exit() {
    let script = r#"flush() { exec >&-; sleep 6; echo "$1" >flushed; exit 5; }
        for name in TERM INT HUP; do trap "flush $name" "$name"; done
        echo '{"method":"ready"}'; read -r _; flush EOF"#;
    let causes = ["TERM", "INT", "HUP", "EOF"];
    let clients = causes.map(|cause| {
        let mut client = Client::start(&["--", "sh", "-c", script], &[]);
        client.line();
        if cause == "EOF" {
            drop(client.process.stdin.take())
        } else {
            client.signal_proxy(cause)
        }
        client
    });
    for (cause, mut client) in causes.into_iter().zip(clients) {
        assert_eq!((client.exit().0, client.file("flushed")), (Some(5), vec![cause.to_owned()]));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn killing_the_proxy_kills_a_server_that_ignores_the_end_of_its_input() {
    let client = Client::start(&["--", "sh", "-c", "echo $$; exec sleep 120"], &[]);
    let path = format!("/proc/{}/stat", client.line());
    client.signal_proxy("KILL");
    wait_until("the server has ended", || {
        fs::read_to_string(&path).map_or(true, |stat| stat.contains(") Z"))
    });
}

#[test]
fn an_oversized_message_fails_only_its_own_call() {
    let mut client = Client::ready(&["--safe-tool", "huge"]);
    let response = client.call("huge");
    assert_eq!(response["id"], 7);
    assert_eq!(response["error"]["data"], json!({"outcome": "failed", "reason": "message_too_large"}));
    assert!(response["error"]["message"].as_str().unwrap().contains("larger than 128MiB"), "{response}");
    let request =
        format!("{{\"method\":\"tools/call\",\"params\":\"{}\",\"id\":8}}\n", "x".repeat(129 << 20));
    client.process.stdin.as_mut().unwrap().write_all(request.as_bytes()).unwrap();
    assert_eq!(client.next()["error"]["data"], json!({"outcome": "not_run", "reason": "message_too_large"}));
    assert_eq!(
        (client.call("write"), client.count_runs("huge"), client.file("pids").len()),
        (answered(), 1, 1)
    );
}

#[test]
fn a_signal_to_the_process_group_reaches_the_server_once() {
    let script = r#"flush() { trap - TERM; sleep 1; echo done >flushed; exit 5; }; trap flush TERM
        read -r _; echo '{"method":"ready"}'; read -r _"#;
    let mut client = Client::start(&["--", "sh", "-c", script], &[]);
    client.send(note("start"));
    client.line();
    let kill = format!("kill -TERM -{}", client.process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!((client.exit().0, client.file("flushed")), (Some(5), vec!["done".to_owned()]));
}

#[test]
fn the_end_of_input_reaches_a_server_that_has_not_answered_the_handshake() {
    let mut client = Client::start(&["--", "sh", "-c", "cat >journal; exit 4"], &[]);
    client.ask("initialize", json!({}));
    drop(client.process.stdin.take());
    assert_eq!((client.exit().0, client.ran("initialize").len()), (Some(4), 1));
}

#[test]
fn the_refusal_of_another_method_does_not_count_for_tool_calls() {
    let mut client = Client::ready(&[]);
    assert!(client.signal_server("KILL"));
    wait_until("the session is renewed", || client.ran("tools/list").len() == 2);
    client.ask("tasks/cancel", json!({}));
    expect_state_lost(client.next());
    client.ask("tasks/cancel", json!({}));
    assert_eq!(client.next(), answered());
    expect_state_lost(client.call("write"));
    assert_eq!((client.call("write"), client.count_runs("write")), (answered(), 1));
}
