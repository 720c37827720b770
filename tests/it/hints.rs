//! The usual first mistakes get a hint in the log and on the page, and the client gets the provider's own bytes.

use crate::support::*;

#[track_caller]
fn expect_hint(proxy: &Proxy, words: &str) {
    assert!(proxy.expect_log(words).contains("hint: "));
    let status = proxy.send(Request::get("/steadfast/status").header("x-steadfast-token", "door-code"));
    let notices = status.expect(200).json()["notices"].to_string();
    assert!(notices.contains(words), "{notices}");
    assert!(!(notices + &proxy.logs()).contains("-secret"));
}

#[test]
fn a_refused_key_is_explained() {
    let refusal = r#"{"error":{"message":"Invalid Authentication"}}"#;
    let provider = Provider::play([Step::json(401, refusal)]);
    let config = format!(
        "routes.main.provider = 'moonshot'\nroutes.groq = {{ url = '{}', api_key_env = 'KEY' }}",
        provider.url()
    );
    let proxy = Launch::to(&provider.url(), &config).env("KEY", "sk-or-secret").start();
    for (route, key, words) in [
        (
            "main",
            "sk-ant-secret",
            "the client's key looks like another provider's; use the route `anthropic`",
        ),
        ("main", "sk-secret", "only on the route `moonshot-cn`"),
        ("groq", "sk-secret", "the route's key looks like another provider's; use the route `openrouter`"),
    ] {
        let request = Chat.ask("hi").route(route).header("authorization", format!("Bearer {key}"));
        assert_eq!(proxy.send(request).expect(401).text(), refusal);
        expect_hint(&proxy, words);
    }
}

#[test]
fn a_wrong_base_url_is_explained() {
    let page = || Step::body(200, "text/html", "<html></html>");
    for (step, base, target, words) in [
        (Step::json(404, "{}"), "", "/main/chat/completions", "want /v1"),
        (page(), "", "/main/chat/completions", "want /v1"),
        (Step::json(404, "{}"), "/v1", "/main/v1/v1/messages", "twice"),
        (
            Step::json(405, "{}"),
            "/v1/chat/completions",
            "/main/chat/completions",
            "without the endpoint's name",
        ),
    ] {
        let provider = Provider::play([step]);
        let proxy = Launch::to(&(provider.url() + base), "retry.max_attempts = 1").start();
        proxy.send(Request { target: target.into(), ..Chat.ask("hi") });
        expect_hint(&proxy, words);
    }
}

#[test]
fn a_server_that_is_not_running_is_explained() {
    let dead = DeadPort::new();
    let proxy = Launch::to(&dead.url(), "retry.max_attempts = 1").start();
    proxy.send(Chat.ask("hi")).expect(502);
    expect_hint(&proxy, "start the local server");
}

#[test]
fn a_mistyped_route_and_a_wrong_token_are_explained() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Launch::to(&provider.url(), "").env("STEADFAST_ACCESS_TOKEN", "door-code").start();
    proxy.send(Chat.ask("hi").header("authorization", "Bearer sk-secret")).expect(401);
    expect_hint(&proxy, "send the proxy's access token");
    let mistyped = Chat.ask("hi").route("mian").header("authorization", "Bearer door-code");
    assert!(proxy.send(mistyped).expect(404).text().contains("did you mean /main?"));
    expect_hint(&proxy, "did you mean /main?");
}

#[test]
fn what_is_no_mistake_gets_no_hint() {
    let provider =
        Provider::play([Step::error(404, "no such model"), Step::error(500, "oops"), Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Chat.ask("hi")).expect(404);
    proxy.send(Chat.ask("hi")).expect(200);
    proxy.get("/favicon.ico").expect(404);
    assert!(!proxy.logs().contains("hint"), "{}", proxy.logs());
}
