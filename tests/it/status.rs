//! `steadfast status`, `steadfast cancel` and the shell completions.

mod waits;

use crate::support::*;

/// Whether the command succeeded, and all that it printed.
fn command(launch: Launch, args: &[&str]) -> (bool, String) {
    let mut process = launch.spawn(args);
    (process.wait_for_exit().success(), process.stdout() + &process.logs())
}

fn ask(proxy: &Proxy, args: &[&str]) -> (bool, String) {
    command(Launch::new("").env("STEADFAST_LISTEN", &proxy.addresses()[0].to_string()), args)
}

/// The words of the line that holds `mark`.
#[track_caller]
fn row<'a>(text: &'a str, mark: &str) -> Vec<&'a str> {
    let line = text.lines().find(|line| line.contains(mark));
    line.unwrap_or_else(|| panic!("no {mark:?} in:\n{text}")).split_whitespace().collect()
}

fn turn(session: &str, messages: &[Value]) -> Request {
    Chat.ask_stream("").field("messages", messages).header("x-steadfast-session", session)
}

fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[test]
fn status_shows_routes_sessions_and_why_the_cache_missed() {
    let provider = Provider::play([Step::error(503, "busy"), Chat.stream("Hello")]);
    let proxy = Proxy::to(&provider, "");
    assert_eq!(
        ask(&proxy, &["status"]),
        (true, "The proxy is up, and no call has come through it.\n".into())
    );

    let first = [said("system", "It is noon."), said("user", "secret task")];
    let second =
        [said("system", "It is night."), first[1].clone(), said("assistant", "Hello"), said("user", "more")];
    proxy.send(turn("nightly", &first)).expect(200);
    proxy.expect_outcomes("recovered", 1);
    proxy.send(turn("nightly", &second)).expect(200);
    proxy.expect_outcomes("ok", 1);

    let (_, text) = ask(&proxy, &["status"]);
    assert_eq!(row(&text, "closed"), ["main", "closed", "0", "0", "1", "1", "0", "1", "60%"]);
    let session = row(&text, "nightly");
    assert_eq!(session[1..5], ["idle", "main", "m", "2"]);
    assert_eq!(session[6..], ["200", "14", "60%", "1", "nightly"]);
    assert!(text.contains("cache break at turn 2: system prompt changed"), "{text}");
    assert!(!text.contains("secret") && !text.contains("ollama"), "{text}");

    let json: Value = serde_json::from_str(&ask(&proxy, &["status", "--json"]).1).unwrap();
    assert_eq!(json["sessions"][0]["id"], session[0]);
}

#[test]
fn status_shows_a_loop() {
    let provider = Provider::play([Chat.stream("Hello")]);
    let proxy = Proxy::to(&provider, "");
    let mut messages = vec![said("user", "go")];
    for id in ["a", "b", "c", "d", "e", "f"] {
        let call = json!({"id": id, "type": "function", "function": {"name": "ls", "arguments": "{}"}});
        messages.push(json!({"role": "assistant", "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": "same"}));
    }
    proxy.send(turn("stuck", &messages)).expect(200);
    assert_eq!(row(&ask(&proxy, &["status"]).1, "loop:").join(" "), "loop: 1 call repeated 6 times");
}

#[test]
fn status_shows_a_runs_progress_and_counts_the_sessions_left_out() {
    let provider = Provider::play([Chat.stream("Hello")]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Chat.ask_stream("hi")).expect(200);
    let mut status = proxy.get("/steadfast/status").json();
    status["session_count"] = json!(3);
    status["sessions"][0]["run"] = json!({"phase": "exploring", "iteration": 3, "reads": 2,
        "checkpoint": false, "plan": false, "elapsed_ms": 3_725_000, "outcome": null});
    provider.replay([Step::json(200, status)]);
    let (_, text) = command(Launch::new(""), &["status", "--listen", &provider.address.to_string()]);
    assert!(
        text.ends_with("  run: exploring, iteration 3, 2 reads, 1:02:05\nand 2 older sessions\n"),
        "{text}"
    );
}

#[test]
fn a_callers_words_cannot_drive_the_terminal() {
    let provider = Provider::play([Chat.stream("Hello")]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Chat.ask_stream("hi").field("model", "evil\x1b[2J\u{9b}\u{202e}\nline")).expect(200);
    let (_, text) = ask(&proxy, &["status"]);
    assert!(text.contains("evil") && !text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text}");
    assert!(!text.contains("\nline"), "{text}");
}

#[test]
fn cancel_halts_one_session_by_its_name_or_id() {
    let provider = Provider::play([Step::stall()]);
    let proxy = Proxy::to(&provider, "");
    let [odd, plain] = ["a/b?c #%", "plain"].map(|name| proxy.open(turn(name, &[said("user", "hi")])));
    provider.wait_for(2);

    let (is_done, text) = ask(&proxy, &["cancel", "a/b?c #%"]);
    assert!(is_done && text.contains("halted 1 call."), "{text}");
    assert!(Chat.read(&odd.finish()).error.is_some() && plain.is_silent());
    let (_, text) = ask(&proxy, &["status"]);
    assert_eq!([row(&text, "a/b?c")[1], row(&text, "plain")[1]], ["cancelled", "running"]);

    assert!(ask(&proxy, &["cancel", &row(&text, "plain")[0][..6]]).0);
    assert!(Chat.read(&plain.finish()).error.is_some());
    let (is_done, text) = ask(&proxy, &["cancel", "nobody"]);
    assert!(!is_done && text.contains("no session has this id"), "{text}");
}

#[test]
fn the_access_token_comes_from_the_proxys_own_configuration() {
    let guarded = || Launch::new("access_token_env = 'TOKEN'").env("TOKEN", "open-sesame");
    let proxy = guarded().start();
    let (is_shown, text) = ask(&proxy, &["status"]);
    assert!(!is_shown && text.contains("access token"), "{text}");
    let address = proxy.addresses()[0].to_string();
    assert!(command(guarded(), &["status", "--config", "steadfast.toml", "--listen", &address]).0);
}

#[test]
fn something_other_than_the_proxy_is_reported_as_such() {
    let dead = DeadPort::new();
    let [page, missing] =
        [200, 404].map(|status| Provider::play([Step::body(status, "text/html", "\x1b[2J")]));
    for (address, words) in
        [(dead.address(), "no proxy answers"), (page.address, "--listen"), (missing.address, "--listen")]
    {
        let (is_shown, text) = command(Launch::new(""), &["status", "--listen", &address.to_string()]);
        assert!(!is_shown && text.contains(words) && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn each_shell_has_completions() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let (is_printed, script) = command(Launch::new(""), &["completions", shell]);
        assert!(is_printed && ["doctor", "key-env", "upstream"].iter().all(|word| script.contains(word)));
    }
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_and_flags() {
    let (_, script) = command(Launch::new(""), &["completions", "bash"]);
    let complete = |words: &str, at: usize| {
        let typed = format!("COMP_WORDS=({words}); COMP_CWORD={at}");
        let ask = r#"_steadfast steadfast "${COMP_WORDS[COMP_CWORD]}" ""; echo "${COMPREPLY[@]}""#;
        let bash =
            std::process::Command::new("bash").arg("-c").arg(format!("{script}\n{typed}; {ask}")).output();
        String::from_utf8(bash.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("steadfast doc", 1), "doctor\n");
    assert_eq!(complete("steadfast doctor --ca", 2), "--cache\n");
}
