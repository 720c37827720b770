//! The status JSON and the page's files. `tests/page` has the page in a browser.

use super::*;

const OWN_PATHS: [&str; 4] = ["/", "/steadfast/page.css", "/steadfast/page.js", "/steadfast/status"];

fn steps(course: &Value) -> Vec<String> {
    let word = |step: &Value| {
        let fields = ["route", "kind", "reason", "status"].map(|field| step[field].to_string());
        fields.join(" ").replace('"', "").replace(" null", "")
    };
    course["steps"].as_array().unwrap().iter().map(word).collect()
}

#[test]
fn the_timeline_shows_each_attempt_of_a_request_that_failed() {
    let provider = Provider::play([
        Chat.answer("Fine"),
        Step::error(500, "oops"),
        Step::reset(),
        Chat.answer("Late"),
        Step::error(404, "no"),
    ]);
    let proxy = Proxy::to(&provider, "");
    let talk = Talk::named(Chat, "unlucky");
    talk.send(&proxy);
    assert_eq!(status(&proxy)["timeline"], json!([]));
    let recovered = proxy.send(talk.request()).expect(200);
    proxy.get("/main/v1/models").expect(404);
    proxy.expect_outcomes("ok|recovered|failed", 3);

    let status = status(&proxy);
    let [failed, hidden] = &status["timeline"].as_array().unwrap()[..] else { panic!("{status}") };
    assert!(failed["outcome"] == "failed" && failed["session"].is_null(), "{failed}");
    assert_eq!(steps(failed), ["main attempt rejected 404"]);
    assert!(hidden["outcome"] == "recovered" && hidden["failures"] == 2, "{hidden}");
    assert_eq!(hidden["request"], recovered.header("x-steadfast-request-id").unwrap());
    assert_eq!(hidden["session"], status["sessions"][0]["id"]);
    let expected =
        ["main attempt server 500", "main backoff", "main attempt reset", "main backoff", "main attempt"];
    assert_eq!(steps(hidden), expected);

    let route = status["routes"].as_array().unwrap().iter().find(|route| route["name"] == "main").unwrap();
    assert_eq!(route["requests"], json!({"ok": 1, "recovered": 1, "failed": 1, "cancelled": 0}));
    assert_eq!([&route["attempts"], &route["retries"], &route["tokens"]["cached"]], [5, 2, 120]);
    assert_eq!([&route["breaker"], &route["upstream"]], ["closed", &provider.url()]);
}

#[test]
fn the_timeline_follows_a_request_to_its_fallback() {
    let (own, backup) = (Provider::play([Step::error(500, "oops")]), Provider::with(answer));
    let config = format!(
        "retry.max_attempts = 2\nroutes.main.fallback = ['backup']\nroutes.backup.url = '{}'",
        backup.url()
    );
    let proxy = Proxy::to(&own, &config);
    proxy.send(Chat.ask("hi")).expect(200);
    let status = status(&proxy);
    assert_eq!(steps(&status["timeline"][0]), ["main attempt server 500", "main backoff", "backup attempt"]);
    assert!(status["sessions"][0]["route"] == "main" && status["sessions"][0]["tokens"]["input"] == 100);
}

#[test]
fn the_timeline_is_bounded_and_keeps_what_is_still_open() {
    let provider = Provider::play([Step::error(500, "oops"), Step::stall(), Step::error(404, "no")]);
    let proxy = Proxy::to(
        &provider,
        "retry = { max_attempts = 40, max_billed_attempts = 40 }\nbreaker.failures = 1000",
    );
    let _open = proxy.open(Chat.ask("hi"));
    provider.wait_for(2);
    (0..70).for_each(|_| _ = proxy.send(Chat.ask("hi")).expect(404));
    provider.replay([Step::error(500, "oops")]);
    proxy.send(Chat.ask("hi")).expect(500);
    proxy.expect_outcomes("failed", 71);
    let timeline = status(&proxy)["timeline"].take();
    assert_eq!(timeline.as_array().unwrap().len(), 64);
    assert_eq!(timeline[0]["outcome"], Value::Null);
    assert!(timeline[1]["failures"] == 40 && steps(&timeline[1]).len() <= 48, "{}", timeline[1]);
}

#[test]
fn no_prompt_or_key_is_shown_and_names_are_made_harmless() {
    let provider = Provider::play([Step::error(500, "SECRET error"), Chat.answer("SECRET answer")]);
    let url = format!("{}/SECRET/v1?key=SECRET", provider.url());
    let proxy = Launch::to(&url, "").env("RUST_LOG", "trace").start();
    let mut talk =
        Talk { system: "SECRET rules".into(), tools: vec!["SECRET"], ..Talk::new(Chat, "SECRET task") };
    for model in ["m", "m", "\u{1b}[2J\n\u{202e}模型"] {
        talk.model = model;
        talk.system.push('!');
        let request = talk.step("SECRET path", "SECRET text").request().field("prompt_cache_key", "SECRET");
        let request = request.header("authorization", "Bearer SECRET").header("user-agent", "x".repeat(500));
        proxy.send(request).expect(200);
    }
    let session = latest(&proxy);
    assert!(session["cache_breaks"] == 2 && session["loop"].is_object(), "{session}");
    assert_eq!(session["model"], "\u{fffd}[2J\u{fffd}\u{fffd}模型");
    assert_eq!(session["client"], "x".repeat(64) + "…");
    for shown in [status(&proxy).to_string(), proxy.logs()] {
        assert!(!shown.contains("SECRET") && !shown.contains("\u{1b}[2J"), "{shown}");
    }
}

#[test]
fn the_page_and_its_actions_are_guarded_like_the_rest() {
    let provider = Provider::with(answer);
    let proxy =
        Launch::to(&provider.url(), "access_token_env = 'TOKEN'").env("TOKEN", "open-sesame-0123").start();
    let with_token = |request: Request| request.header("authorization", "Bearer open-sesame-0123");
    proxy.send(with_token(Talk::named(Chat, "mine").request())).expect(200);
    let cancelling = Request::new("POST", "/steadfast/sessions/mine/cancel");
    for request in OWN_PATHS.map(Request::get).into_iter().chain([cancelling]) {
        proxy.send(request.clone()).expect(401);
        proxy.send(with_token(request.clone()).header("origin", "https://example.com")).expect(403);
        proxy.send(with_token(request.clone()).header("host", "example.com")).expect(403);
        let status = proxy.send(with_token(Request::get("/steadfast/status"))).json();
        assert_eq!(status["sessions"][0]["state"], "idle");
        proxy.send(with_token(request)).expect(200);
    }
    let page = proxy.send(with_token(Request::get("/")));
    assert!(page.header("content-security-policy").unwrap().contains("frame-ancestors 'none'"));
}
