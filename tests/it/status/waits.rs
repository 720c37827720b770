//! What each call waits for, in the status and under `run`.

use tempfile::TempDir;

use super::*;

fn limited() -> Step {
    Step::error(429, "slow down").header("retry-after", 115)
}

/// The status, once `is_ready` holds for it.
#[track_caller]
fn status_when(proxy: &Proxy, is_ready: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    let is_reached = eventually(|| {
        status = proxy.get("/steadfast/status").json();
        is_ready(&status)
    });
    assert!(is_reached, "{status}");
    status
}

fn main_route(status: &Value) -> &Value {
    status["routes"].as_array().unwrap().iter().find(|route| route["name"] == "main").unwrap()
}

#[test]
fn a_wait_is_named_and_counted_while_it_lasts_and_a_client_that_leaves_gave_up() {
    let provider = Provider::play([limited()]);
    let proxy = Proxy::to(&provider, "");
    let first = proxy.open(turn("first", &[said("user", "hi")]));
    status_when(&proxy, |status| status["calls"][0]["next_try_ms"].is_u64());
    let _second = proxy.open(turn("second", &[said("user", "hi")]));
    let _sessionless = proxy.open(Request::get("/main/v1/models"));
    status_when(&proxy, |status| {
        status["calls"][2]["doing"] == "waiting" && main_route(status)["waited_ms"] != 0
    });

    let (_, text) = ask(&proxy, &["status"]);
    assert_eq!([row(&text, "first")[1], row(&text, "second")[1]], ["waiting"; 2]);
    for words in
        ["\n  rate limited, next try in ", "\n  rate limited, queued for its turn (for ", "main: rate"]
    {
        assert!(text.contains(words), "{text}");
    }

    drop(first);
    assert!(ask(&proxy, &["cancel", "second"]).0);
    let status = status_when(&proxy, |status| main_route(status)["requests"]["cancelled"] == 2);
    let gave_up =
        status["timeline"].as_array().unwrap().iter().filter(|course| course["client_gave_up"] == true);
    assert!(gave_up.count() == 1 && main_route(&status)["given_up"] == 1, "{status}");
    assert!(ask(&proxy, &["status"]).1.contains("a client gave up"));
}

#[test]
fn a_silence_is_timed_from_the_last_token() {
    let gate = Gate::default();
    let events = Chat.events("one two three four five");
    let provider = Provider::play([Step::sse(&events[..2]).then_wait(&gate).then_repeat(&events[2], ms(20))]);
    let proxy = Proxy::to(&provider, "");
    let mut exchange = proxy.open(Chat.ask_stream("hi"));
    exchange.read_until("one");
    let text = |status: &Value| status["calls"][0]["text"].as_str().unwrap_or_default().to_owned();
    status_when(&proxy, |status| text(status).starts_with("no token for"));
    gate.open();
    status_when(&proxy, |status| text(status) == "receiving tokens");
}

#[test]
fn requests_that_the_proxy_refuses_have_a_row_each() {
    let provider = Provider::play([Chat.answer("Hi")]);
    let config = "max_body = '1KiB'\naccess_token_env = 'TOKEN'";
    let proxy = Launch::to(&provider.url(), config).env("TOKEN", "open-sesame").start();
    let send = |request: Request| proxy.send(request.header("x-steadfast-token", "open-sesame"));
    send(Chat.ask(&"x".repeat(2000))).expect(413);
    send(Chat.ask("hi").route("mian")).expect(404);
    (0..100)
        .for_each(|_| _ = proxy.send(Chat.ask("hi").header("authorization", "Bearer SECRET")).expect(401));
    proxy.get("/").expect(401);
    let status = send(Request::get("/steadfast/status")).json();
    let errors: Vec<_> =
        status["timeline"].as_array().unwrap().iter().map(|it| &it["error"]["status"]).collect();
    assert!(
        errors.len() == 3 && [401, 404, 413].iter().all(|code| errors.contains(&&json!(code))),
        "{status}"
    );
    assert!(!status.to_string().contains("SECRET"));
}

#[test]
fn a_running_session_outlives_a_change_or_the_removal_of_its_route() {
    let (provider, other) = (Provider::play([Step::stall()]), Provider::play([Step::stall()]));
    let mut proxy = Proxy::to(&provider, &format!("routes.extra.url = '{}'", provider.url()));
    let moved = proxy.open(turn("moved", &[said("user", "hi")]));
    let removed = proxy.open(turn("removed", &[said("user", "hi")]).route("extra"));
    provider.wait_for(2);
    proxy.replace_config(&format!("routes.main.url = '{}'", other.url()));
    proxy.expect_log("reloaded");
    let status = status_when(&proxy, |status| main_route(status)["upstream"] == other.url());
    assert_eq!(status["session_count"], 2);
    for (name, exchange) in [("moved", moved), ("removed", removed)] {
        assert!(ask(&proxy, &["cancel", name]).1.contains("halted 1 call"));
        assert!(Chat.read(&exchange.finish()).error.is_some());
    }
    proxy.signal("TERM");
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn following_prints_each_change() {
    let provider = Provider::play([limited()]);
    let proxy = Proxy::to(&provider, "");
    let follower =
        Launch::new("").spawn(&["status", "--follow", "--listen", &proxy.addresses()[0].to_string()]);
    let sees = |words| wait_until(words, || follower.stdout().contains(words));
    sees("no call has come");
    let _call = proxy.open(Chat.ask("hi"));
    sees("rate limited, next try in");
    drop(proxy);
    sees("no proxy answers");
}

/// A `run` whose program only waits, and its proxy's address.
#[cfg(unix)]
fn run_in(home: &TempDir, provider: &Provider) -> (Proxy, std::net::SocketAddr) {
    let folder = home.path().to_str().unwrap();
    let launch = Launch::to(&provider.url(), "").env("HOME", folder).env("TMPDIR", folder);
    let script = ": >started; while [ -e started ]; do /bin/sleep 0.1; done";
    let run = launch.spawn(&["run", "--config", "steadfast.toml", "--", "/bin/sh", "-c", script]);
    wait_until("the program starts", || run.path("started").exists());
    let address = run.logs().split("status at http://").nth(1).unwrap().split(',').next().unwrap().parse();
    (run, address.unwrap())
}

#[cfg(unix)]
#[test]
fn status_and_cancel_find_the_proxies_of_run() {
    let (home, provider, unused) =
        (TempDir::new().unwrap(), Provider::play([Step::stall()]), DeadPort::new());
    let user = || Launch::new("").env("HOME", home.path().to_str().unwrap());
    let ask = |args: &[&str]| command(user().env("STEADFAST_LISTEN", &unused.address().to_string()), args);
    let [(mut first, first_at), (second, second_at)] = [(); 2].map(|()| run_in(&home, &provider));
    let call = |name, address| turn(name, &[said("user", "hi")]).open(address);
    let (twin, other_twin, only) = (call("twin", first_at), call("twin", second_at), call("only", second_at));
    provider.wait_for(3);

    let (_, text) = ask(&["status"]);
    assert!(text.matches("run sh in ").count() == 2 && !text.contains("serve"), "{text}");
    assert!(text.contains(&format!("at {first_at}\n")) && text.contains("only"), "{text}");
    assert_eq!(ask(&["status", "--json"]).1.lines().count(), 2);

    let (is_done, text) = ask(&["cancel", "twin"]);
    assert!(!is_done && text.contains("choose with --listen") && twin.is_silent(), "{text}");
    assert!(ask(&["cancel", "only"]).0 && Chat.read(&only.finish()).error.is_some());
    assert!(ask(&["cancel", "twin", "--listen", &first_at.to_string()]).0);
    assert!(Chat.read(&twin.finish()).error.is_some() && other_twin.is_silent());
    assert!(ask(&["cancel", "nobody"]).1.contains("no session has this id"));

    std::fs::remove_file(first.path("started")).unwrap();
    first.wait_for_exit();
    assert!(first.logs().contains("cost: unknown for 1 call"), "{}", first.logs());
    drop(second);
    assert!(ask(&["status"]).1.contains("no proxy answers"));
    assert_eq!(std::fs::read_dir(home.path().join(".local/state/steadfast/running-1")).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn run_announces_a_long_wait_in_a_line_when_the_screen_is_not_the_programs() {
    let (home, provider) = (TempDir::new().unwrap(), Provider::play([limited()]));
    let (run, address) = run_in(&home, &provider);
    let _call = Chat.ask_stream("hi").open(address);
    assert!(run.expect_log("steadfast: rate limited, next try in").ends_with(" s"));
    assert!(!run.logs().contains('\x1b'));
}

#[test]
fn keys_are_named_by_their_variables_with_their_rest() {
    let provider = Provider::play([limited(), Chat.answer("Hi")]);
    let launch = Launch::to(&provider.url(), "routes.main.api_key_env = ['KEY_A', 'KEY_B']");
    let proxy = launch.env("KEY_A", "SECRET-a").env("KEY_B", "SECRET-b").start();
    proxy.send(Chat.ask("hi")).expect(200);
    let (_, text) = ask(&proxy, &["status"]);
    assert!(text.matches("main: key KEY_").count() == 2 && !text.contains("SECRET"), "{text}");
    assert!(text.contains(" is ready") && text.contains(" s (rate_limit)"), "{text}");
}
