//! Who may use the proxy, and where keys may go.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

fn ask_with(proxy: &Proxy, name: &str, value: &str) -> Reply {
    proxy.send(Chat.ask("hi").header(name, value))
}

#[test]
fn foreign_hosts_and_origins_are_refused() {
    let (provider, proxy) = pair("");
    let hosts = ["evil.example", "localhost.evil.example", "localhostile:8484", "127.0.0.1.evil.example"];
    let origins = hosts.map(|host| format!("http://{host}"));
    let headers = hosts.map(|host| ("host", host)).into_iter();
    for (name, value) in headers.chain(origins.iter().map(|it| ("origin", &**it))).chain([("origin", "null")])
    {
        let preflight = Request::new("OPTIONS", "/main/v1/chat/completions");
        for request in [Chat.ask("hi"), preflight, Request::get("/metrics")] {
            let reply = proxy.send(request.header(name, value));
            assert_eq!(
                (reply.status, reply.header("access-control-allow-origin")),
                (403, None),
                "{name}: {value}"
            );
        }
    }
    assert_eq!(provider.count(), 0);
}

#[test]
fn local_and_listed_hosts_and_origins_pass() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy =
        Proxy::to(&provider, "allow_hosts = ['Proxy.Example']\nallow_origins = ['https://app.example']");
    for host in
        ["localhost", "LOCALHOST:8484", "127.0.0.1:8484", "[::1]:8484", "steadfast:8484", "proxy.example:80"]
    {
        assert_eq!(ask_with(&proxy, "host", host).status, 200, "{host}");
    }
    for origin in
        ["http://localhost:3000", "http://127.0.0.1:5173", "vscode-webview://abc", "https://app.example"]
    {
        assert_eq!(ask_with(&proxy, "origin", origin).status, 200, "{origin}");
    }
}

fn holding_a_key(provider: &Provider, config: &str) -> Launch {
    Launch::to(&provider.url(), "routes.main.api_key_env = 'MAIN_KEY'")
        .config(config)
        .env("MAIN_KEY", "sk-held")
}

fn mentions(received: &Received, secret: &str) -> bool {
    format!("{} {:?}", received.target, received.headers).contains(secret)
}

#[test]
fn a_routes_key_replaces_the_callers_and_goes_nowhere_else() {
    let provider = Provider::play([Step::error(401, "noted")]);
    let proxy = holding_a_key(&provider, &format!("routes.other.url = '{}'", provider.url())).start();
    let mut in_query = Gemini.ask_stream("hi");
    in_query.target += "&key=sk-caller";
    let requests = [
        Chat.ask("hi").header("authorization", "Bearer sk-caller"),
        Messages.ask("hi").header("x-api-key", "sk-caller").header("authorization", "Bearer sk-caller"),
        Gemini.ask("hi").header("x-goog-api-key", "sk-caller"),
        in_query,
    ];
    for request in requests {
        for (route, sent, withheld) in [("main", "sk-held", "sk-caller"), ("other", "sk-caller", "sk-held")] {
            proxy.send(request.clone().route(route)).expect(401);
            let received = provider.last();
            assert!(mentions(&received, sent) && !mentions(&received, withheld), "{received:?}");
        }
    }
    proxy.send(Chat.ask("hi"));
    assert_eq!(provider.last().header("authorization"), Some("Bearer sk-held"));
}

#[test]
fn dot_segments_cannot_leave_the_routes_base_path() {
    let provider = Provider::play([Step::json(200, "{}")]);
    let proxy =
        holding_a_key(&provider, &format!("routes.main.url = '{}/tenant/v1'", provider.url())).start();
    for path in ["../../admin", "%2e%2e/%2E%2E/admin", "..\\..\\admin", "..%2f..%2fadmin", "..;/admin"] {
        proxy.get(&format!("/main/{path}")).expect(400);
    }
    proxy.get("/main/models").expect(200);
    assert_eq!(provider.count(), 1);
    assert!(
        provider.received().iter().all(|it| it.target.starts_with("/tenant/")),
        "{:?}",
        provider.received()
    );
    assert_eq!(provider.last().target, "/tenant/v1/models");
}

#[test]
fn the_access_token_guards_all_but_metrics_and_health() {
    let provider = Provider::play([Chat.answer("ok")]);
    let config = format!("access_token_env = 'TOKEN'\nroutes.other.url = '{}'", provider.url());
    let proxy = holding_a_key(&provider, &config).env("TOKEN", "door-code").start();
    for wrong in ["", "Bearer ", "Bearer door-cod", "Bearer door-code2"] {
        ask_with(&proxy, "authorization", wrong).expect(401);
    }
    for (target, status) in [("/", 401), ("/steadfast/status", 401), ("/metrics", 200), ("/healthz", 200)] {
        proxy.get(target).expect(status);
    }
    assert_eq!(provider.count(), 0);

    for (name, value) in
        [("authorization", "Bearer door-code"), ("x-api-key", "door-code"), ("x-goog-api-key", "door-code")]
    {
        for route in ["main", "other"] {
            proxy.send(Chat.ask("hi").route(route).header(name, value)).expect(200);
            assert!(!mentions(&provider.last(), "door-code"), "the token went upstream on {route}");
        }
    }
}

#[test]
fn held_keys_are_not_served_beyond_loopback_without_a_token() {
    let provider = Provider::play([Chat.answer("ok")]);
    let mut proxy =
        holding_a_key(&provider, "listen = '0.0.0.0:0'").spawn(&["check", "--config", "steadfast.toml"]);
    assert!(!proxy.wait_for_exit().success());
    proxy.expect_log("access_token_env");
}

#[test]
fn keys_and_prompts_stay_out_of_logs_metrics_and_errors() {
    let provider = Provider::play([Step::reset(), Step::stall(), Step::close()]);
    let dead = DeadPort::new();
    let config = format!(
        "retry.max_attempts = 3\ntimeouts.first_token = '200ms'\nroutes.own.url = '{}'\nroutes.dead.url = '{}'",
        provider.url(),
        dead.url()
    );
    let proxy = holding_a_key(&provider, &config).env("RUST_LOG", "trace").start();
    let mut request = Gemini.ask_stream("sk-prompt").header("authorization", "Bearer sk-header");
    request.target += "&key=sk-query";
    let replies = ["own", "main", "dead"].map(|route| proxy.send(request.clone().route(route)));
    assert!(replies.iter().all(|reply| matches!(reply.status, 502 | 504)), "{replies:?}");
    let pages = ["/metrics", "/steadfast/status", "/"].map(|page| proxy.get(page).text());
    let shown = format!("{replies:?} {pages:?} {}", proxy.logs());
    assert!(shown.contains("retrying in"));
    for secret in ["sk-held", "sk-header", "sk-query", "sk-prompt"] {
        assert!(!shown.contains(secret), "{secret} was shown");
    }
}

#[test]
fn the_token_may_stand_in_its_own_variable() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = holding_a_key(&provider, "").env("STEADFAST_ACCESS_TOKEN", "door-code").start();
    proxy.send(Chat.ask("hi")).expect(401);
    ask_with(&proxy, "authorization", "Bearer door-code").expect(200);
    assert!(!proxy.logs().contains("door-code"));
}

#[test]
fn a_link_on_another_site_opens_the_page_but_reaches_no_provider() {
    let provider = Provider::play([Step::json(200, "{}")]);
    let proxy = holding_a_key(&provider, "").start();
    let fetch = |target, site, what| {
        proxy.send(Request::get(target).header("sec-fetch-site", site).header("sec-fetch-dest", what)).status
    };
    for what in ["document", "iframe", "image"] {
        assert_eq!(fetch("/main/v1/models", "cross-site", what), 403, "{what}");
    }
    assert_eq!((fetch("/", "cross-site", "document"), fetch("/", "cross-site", "iframe")), (200, 403));
    assert_eq!(provider.count(), 0);
    assert_eq!(fetch("/main/v1/models", "none", "document"), 200);
}

#[test]
fn a_held_key_is_not_spent_for_whoever_a_gateway_forwards() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = holding_a_key(&provider, &format!("routes.plain.url = '{}'", provider.url())).start();
    let forwarded = || Chat.ask("hi").header("x-forwarded-for", "192.0.2.1");
    assert!(proxy.send(forwarded()).expect(403).text().contains("STEADFAST_ACCESS_TOKEN"));
    assert_eq!(provider.count(), 0);
    proxy.send(forwarded().route("plain")).expect(200);
}

#[test]
fn status_and_cancel_are_closed_to_forwarded_requests() {
    let (_provider, proxy) = pair("");
    let cancel = Request::new("POST", "/steadfast/sessions/abcd/cancel");
    for name in ["x-forwarded-for", "forwarded", "x-real-ip", "x-forwarded-host", "cf-connecting-ip", "via"] {
        let reads =
            ["/", "/steadfast/status", "/steadfast/usage", "/steadfast/sessions/abcd"].map(Request::get);
        for request in reads.into_iter().chain([cancel.clone()]) {
            let text = proxy.send(request.header(name, "192.0.2.1")).expect(403).text();
            assert!(text.contains("STEADFAST_ACCESS_TOKEN") && text.contains("status --page"), "{text}");
        }
        proxy.send(Request::get("/healthz").header(name, "192.0.2.1")).expect(200);
    }
    assert_eq!(proxy.get("/steadfast/status").json()["notices"], json!([]));
    // This is all that a gateway with nginx's defaults sends.
    let mut socket = std::net::TcpStream::connect(proxy.addresses()[0]).unwrap();
    socket.write_all(b"GET /steadfast/status HTTP/1.0\r\nhost: 127.0.0.1:8484\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(socket).unwrap().starts_with("HTTP/1.0 403"));
}

#[test]
fn the_owner_token_opens_the_status_but_no_configured_credential() {
    let (provider, home) = (Provider::play([Chat.answer("ok")]), tempfile::tempdir().unwrap());
    let home_path = home.path().to_str().unwrap();
    let proxy = holding_a_key(&provider, "").env("HOME", home_path).start();
    let address = proxy.addresses()[0].to_string();
    let mut command =
        Launch::new("").env("HOME", home_path).spawn(&["status", "--page", "--listen", &address]);
    assert!(command.wait_for_exit().success());
    let link = url::Url::parse(command.stdout().trim()).unwrap();
    let token = link.password().unwrap();
    let send = |request: Request, token: &str| {
        proxy.send(request.header("x-forwarded-for", "192.0.2.1").header("x-steadfast-token", token))
    };
    send(Request::get("/steadfast/status"), token).expect(200);
    send(Request::get("/steadfast/status"), "").expect(403);
    send(Chat.ask("hi"), token).expect(403);
    let challenge = send(Request::get("/").header("accept", "text/html"), "wrong").expect(401);
    assert!(challenge.header("www-authenticate").is_some() && !proxy.logs().contains(token));

    let file = home.path().join(".local/state/steadfast/owner-token");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);
    std::fs::remove_file(file).unwrap();
    send(Request::get("/steadfast/status"), token).expect(403);
}

#[test]
fn the_status_command_sends_the_owner_token_only_after_a_refusal() {
    let home = tempfile::tempdir().unwrap();
    let server = Provider::play([Step::error(403, "steadfast: unknown account"), Step::json(200, "{}")]);
    let args = ["status", "--json", "--listen", &server.address.to_string()];
    let mut command = Launch::new("").env("HOME", home.path().to_str().unwrap()).spawn(&args);
    assert!(command.wait_for_exit().success());
    let token = std::fs::read_to_string(home.path().join(".local/state/steadfast/owner-token")).unwrap();
    let received = server.received();
    let sent: Vec<_> = received.iter().map(|request| request.header("x-steadfast-token")).collect();
    assert_eq!(sent, [None, Some(&*token)]);
}

#[test]
fn a_secret_in_a_url_is_a_configured_credential_and_is_never_shown() {
    let provider = Provider::play([Step::reset(), Step::error(404, "no such path")]);
    for suffix in ["/hunter/mcp", "/api/mcp/s/hunter2==/mcp", "/mcp?profile=hunter"] {
        let url = provider.url() + suffix;
        let launch = || Launch::to(&url, &format!("mcp.docs.url = '{url}'")).env("RUST_LOG", "trace");
        let proxy = launch().start();
        let mut shown = String::new();
        for request in [Chat.ask("hi"), Request::post("/mcp/docs", json!({"id": 1, "method": "ping"}))] {
            shown += &proxy.send(request.clone().header("x-forwarded-for", "192.0.2.1")).expect(403).text();
            shown += &proxy.send(request).text();
            assert!(provider.last().target.contains("hunter"));
        }
        shown += &(proxy.get("/steadfast/status").text() + &proxy.get("/metrics").text() + &proxy.logs());
        for args in [&["check"][..], &["check", "--all"], &["doctor", "main"], &["doctor", "mcp/docs"]] {
            let mut command = launch().spawn(&[args, &["--config", "steadfast.toml"]].concat());
            command.wait_for_exit();
            assert!(command.stdout().contains(&provider.url()), "{args:?}");
            shown += &(command.stdout() + &command.logs());
        }
        assert!(!shown.contains("hunter"), "{shown}");
    }
}

#[test]
fn an_identifier_in_a_model_url_needs_no_access_token() {
    let check = |section: &str, path: &str| {
        let config = format!("{section}.url = 'http://127.0.0.1:1/{path}'");
        let args = ["check", "--config", "steadfast.toml", "--listen", "0.0.0.0:8484"];
        Launch::new(&config).spawn(&args).wait_for_exit().success()
    };
    let account = "0123456789abcdef".repeat(2);
    let provider = Provider::play([Chat.answer("ok")]);
    for path in [
        &*format!("v1/{account}/my-gateway/openai"),
        &format!("client/v4/accounts/{account}/ai/v1"),
        "v1/projects/acme-123456/locations/us-central1/endpoints/openapi",
        "engines/llama.cpp/v1",
    ] {
        assert!(check("routes.gateway", path), "{path}");
        let proxy = Launch::to(&format!("{}/{path}", provider.url()), "").start();
        proxy.send(Chat.ask("hi").header("x-forwarded-for", "192.0.2.1")).expect(200);
    }
    assert!(check("routes.gateway", "team-a/Llama-3.1-8B-Instruct/v1"));
    for path in [&*account, "sk-abc/v1", "v1/aB3dE9xQ", "123e4567-e89b-12d3-a456-426614174000/v1"] {
        assert!(!check("routes.gateway", path), "{path}");
    }
    assert!(!check("mcp.docs", "hunter/mcp"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_owner_token_is_not_sent_to_another_accounts_listener() {
    let (home, server) = (tempfile::tempdir().unwrap(), Provider::play([Step::error(403, "steadfast: no")]));
    std::fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_steadfast"));
    command.args(["status", "--listen", &server.address.to_string()]).env_clear().env("HOME", home.path());
    let Ok(output) = command.current_dir("/").uid(64123).gid(64123).output() else {
        return eprintln!("skipped: cannot switch user");
    };
    assert!(!output.status.success());
    assert_eq!((server.count(), server.last().header("x-steadfast-token")), (1, None));
}

/// The status that a request gets when another account sends it; `None` if this test cannot become one.
fn as_stranger(proxy: &Proxy, method: &str, target: &str, key: &str) -> Option<u16> {
    let address = proxy.addresses()[0];
    let request = format!(
        "{method} {target} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\ncontent-length: 0\r\n\r\n"
    );
    let script =
        r#"exec 3<>"/dev/tcp/$0/$1" && printf %s "$2" >&3 && read -r _ status _ <&3 && printf %s "$status""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, &address.ip().to_string(), &address.port().to_string(), &request]);
    let output = bash.env_clear().current_dir("/").uid(64123).gid(64123).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).parse().unwrap())
}

#[test]
#[cfg(target_os = "linux")]
fn another_account_gets_nothing_that_the_proxy_holds() {
    let provider = Provider::play([Step::json(200, "{}")]);
    let (url, address) = (provider.url(), provider.address);
    let config = format!(
        "routes.plain.url = '{url}'\nroutes.backed = {{ url = '{url}', fallback = ['main'] }}\n\
         routes.stand-in = {{ url = '{url}', fallback = ['main/small'] }}\n\
         routes.header = {{ url = '{url}', headers.x-gate = '${{MAIN_KEY}}' }}\n\
         routes.login.url = 'http://user:password@{address}'\nroutes.query.url = '{url}?key=sk-held'\n\
         mcp.path.url = '{url}/s/secret/mcp'\nmcp.docs = {{ url = '{url}', api_key_env = 'MAIN_KEY' }}"
    );
    let proxy = holding_a_key(&provider, &config).start();
    let held = [
        "/v1/models",
        "/main/models",
        "/backed/models",
        "/stand-in/models",
        "/header/models",
        "/login/models",
        "/query/models",
        "/mcp/docs",
        "/mcp/path",
    ];
    let reads = held.into_iter().chain(["/", "/steadfast/status"]);
    let writes = ["/steadfast/sessions/abcd/cancel", "/steadfast/repair"].map(|target| ("POST", target));
    for (method, target) in reads.clone().map(|target| ("GET", target)).chain(writes) {
        let Some(status) = as_stranger(&proxy, method, target, "sk-theirs") else {
            return eprintln!("skipped: cannot switch user");
        };
        assert_eq!(status, 403, "{target}");
    }
    assert_eq!(provider.count(), 0);
    for target in ["/metrics", "/healthz", "/plain/models"] {
        assert_eq!(as_stranger(&proxy, "GET", target, "sk-theirs"), Some(200), "{target}");
    }
    reads.for_each(|target| drop(proxy.get(target).expect(200)));

    let shared = holding_a_key(&provider, "").env("STEADFAST_ACCESS_TOKEN", "door-code").start();
    for target in ["/main/models", "/steadfast/status"] {
        assert_eq!(as_stranger(&shared, "GET", target, "door-code"), Some(200), "{target}");
    }
}
