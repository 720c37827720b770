//! Stand-in models, one `/v1` for several routes, and a route's own headers.

use crate::support::*;

#[test]
fn another_model_on_the_same_route_stands_in() {
    for dialect in DIALECTS {
        let provider = Provider::with(move |request| {
            match request.target.contains("Small") || request.text().contains("Small") {
                true => dialect.stream("ok"),
                false => Step::error(429, "slow down").header("retry-after", 120),
            }
        });
        let proxy = Proxy::to(&provider, "routes.main.fallback = ['Main/Small']");
        let reply = proxy.send(dialect.ask_stream("hi").header("x-api-key", "sk-caller"));
        assert_eq!((dialect.read(&reply).whole_text(), reply.attempts()), ("ok", 2), "{dialect:?}");
        assert_eq!(provider.last().header("x-api-key"), Some("sk-caller"));
    }
}

#[test]
fn a_cut_answer_is_continued_by_the_model_that_began_it() {
    let cut = Step::sse(Chat.split("Hello there", "Hello").0).then_reset();
    let provider = Provider::play([Step::error(402, "pay"), cut, Chat.stream(" there")]);
    let proxy =
        Proxy::to(&provider, "routes.main = { fallback = ['main/vendor/small'], prefill = 'partial' }");
    proxy.send(Chat.ask_stream("hi")).expect(200);
    let models: Vec<_> = provider.received().iter().map(|request| request.json()["model"].clone()).collect();
    assert_eq!(models, ["m", "vendor/small", "vendor/small"]);
}

struct Gateway {
    openai: Provider,
    anthropic: Provider,
    local: Provider,
    proxy: Proxy,
}

fn gateway(config: &str) -> Gateway {
    let [openai, anthropic, local] = [(); 3].map(|()| Provider::play([Chat.answer("ok")]));
    let routes = format!(
        "routes.openai = {{ url = '{}', api_key_env = 'ONE' }}\n\
        routes.anthropic = {{ url = '{}', api_key_env = 'TWO' }}\n\
        routes.local = {{ url = '{}', serves = ['qwen*', 'gpt-oss'] }}",
        openai.url(),
        anthropic.url(),
        local.url()
    );
    let proxy = Launch::new(&routes).config(config).env("ONE", "sk-one").env("TWO", "sk-two").start();
    Gateway { openai, anthropic, local, proxy }
}

fn ask(model: &str) -> Request {
    let body = json!({"messages": [{"role": "user", "content": "hi"}], "model": model});
    Request::post("/v1/chat/completions", body).header("authorization", "Bearer sk-caller")
}

#[test]
fn the_models_name_chooses_the_route_and_its_key() {
    let Gateway { openai, anthropic, local, proxy } = gateway("");
    for (model, route, provider, key) in [
        ("gpt-5", "openai", &openai, Some("Bearer sk-one")),
        ("claude-opus-5", "anthropic", &anthropic, Some("sk-two")),
        ("gpt-oss", "local", &local, None),
        ("Qwen3", "local", &local, None),
    ] {
        assert_eq!(proxy.send(ask(model)).expect(200).header("x-steadfast-route"), Some(route));
        let received = provider.last();
        assert_eq!(received.header("authorization").or(received.header("x-api-key")), key);
        assert_eq!((&*received.target, &received.body), ("/v1/chat/completions", &ask(model).body));
    }
    proxy.expect_metric("steadfast_requests_total", &[("route", "local"), ("outcome", "ok")], 2);
    assert!(Chat.error_message(&proxy.send(ask("mystery")).expect(404)).contains("mystery"));
    proxy.get("/v1/files").expect(404);
}

#[test]
fn the_default_route_takes_all_that_no_route_claims() {
    let gateway = gateway("default_route = 'openai'");
    for (request, route) in
        [(ask("claude-opus-5"), "openai"), (Request::get("/v1/files"), "openai"), (ask("qwen3"), "local")]
    {
        assert_eq!(gateway.proxy.send(request).expect(200).header("x-steadfast-route"), Some(route));
    }
}

#[test]
fn the_list_of_models_has_what_each_route_would_serve() {
    let Gateway { openai, anthropic, local, proxy } = gateway("retry.max_attempts = 1");
    let list = |ids: &[&str]| {
        Step::json(200, json!({"data": Vec::from_iter(ids.iter().map(|id| json!({"id": id})))}))
    };
    openai.replay([list(&["gpt-5", "qwen-elsewhere"])]);
    anthropic.replay([list(&["claude-opus-5"])]);
    local.replay([Step::reset()]);
    let listed = proxy.get("/v1/models").expect(200).json();
    let ids: Vec<_> = listed["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(ids, ["claude-opus-5", "gpt-5", "gpt-oss"]);
    assert!(anthropic.last().header("anthropic-version").is_some());
}

#[test]
fn a_gateway_gets_its_headers_and_the_key_where_it_wants_it() {
    let provider = Provider::play([Chat.answer("ok")]);
    let url = provider.url() + "/openai/deployments/d?api-version=1";
    let config = "routes.main.auth_header = 'Api-Key'\n\
        routes.main.headers = { X-Team = 'blue', x-gateway = 'Bearer ${PASS}' }";
    for (own_key, expected) in [("routes.main.api_key_env = 'KEY'", "sk-own"), ("", "sk-caller")] {
        let launch = || Launch::to(&url, config).config(own_key).env("KEY", "sk-own").env("PASS", "sk-pass");
        let mut request = ask("m").header("x-team", "red");
        request.target += "?api-version=2";
        launch().start().send(request).expect(200);
        let received = provider.last();
        assert_eq!(received.target, "/openai/deployments/d/chat/completions?api-version=1");
        let sent = ["api-key", "authorization", "x-team", "x-gateway"]
            .map(|name| received.headers.all(name).join(","));
        assert_eq!(sent, [expected, "", "blue", "Bearer sk-pass"]);

        let mut check = launch().spawn(&["check", "--config", "steadfast.toml"]);
        assert!(check.wait_for_exit().success());
        assert!(
            check.stdout().contains("x-gateway") && !check.stdout().contains("sk-"),
            "{}",
            check.stdout()
        );
    }
}

#[test]
fn mistakes_in_routing_are_named() {
    for (config, named) in [
        ("routes.main.api_key_env = []", "api_key_env"),
        ("routes.main.api_key_env = ['KEY', 'UNSET']", "UNSET"),
        ("routes.main.headers.x-a = '${UNSET}'", "UNSET"),
        ("routes.main.headers.x-a = '${KEY'", "headers.x-a"),
        ("routes.main.headers.host = 'elsewhere'", "`host`"),
        ("routes.main.auth_header = 'api key'", "auth_header"),
        ("routes.main.fallback = ['main/']", "model"),
        ("routes.main.fallback = ['mian/small']", "main"),
        ("routes.main.serves = ['*a*']", "one `*`"),
        ("routes.main.serves = ['m']\nroutes.ollama.serves = ['M']", "`main`"),
        ("listen = '0.0.0.0:0'\nroutes.main.headers.x-a = '${KEY}'", "access_token_env"),
        ("mcp.tools = { url = 'http://127.0.0.1:1', api_key_env = ['KEY', 'KEY'] }", "one key"),
    ] {
        let mut check = Launch::to("http://127.0.0.1:1", config).env("KEY", "sk-1").spawn(&[
            "check",
            "--config",
            "steadfast.toml",
        ]);
        assert!(
            !check.wait_for_exit().success() && check.logs().contains(named),
            "{config}: {}",
            check.logs()
        );
    }
}
