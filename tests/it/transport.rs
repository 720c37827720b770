//! Reaching the provider: TLS, HTTP/2, proxies, names and dead connections.

use crate::support::*;

/// A name with a label too long for DNS: looking it up fails without a query being sent.
const UNRESOLVABLE: &str = "a-label-that-is-longer-than-the-sixty-three-characters-that-dns-allows.invalid";

fn healthy(_connection: usize, _earlier: usize) -> Secure {
    Secure::Stream(Chat.events("ok"))
}

fn trusting(provider: &SecureProvider, config: &str) -> Launch {
    Launch::to(&provider.url(), config).file("ca.pem", &provider.certificate)
}

fn expect_answer(proxy: &Proxy) {
    assert_eq!(Chat.read(&proxy.send(Chat.ask_stream("hi"))).whole_text(), "ok");
}

#[test]
fn http2_over_tls_works_with_extra_or_system_roots() {
    let provider = SecureProvider::start(0, healthy);
    expect_answer(&trusting(&provider, "ca_file = 'ca.pem'").start());
    expect_answer(&trusting(&provider, "routes.main.ca_file = 'ca.pem'").start());
    expect_answer(&trusting(&provider, "").env("SSL_CERT_FILE", "ca.pem").start());
}

#[test]
fn a_bad_certificate_fails_at_once_and_says_so() {
    let provider = SecureProvider::start(0, healthy);
    let unknown_issuer = trusting(&provider, "");
    let wrong_name =
        trusting(&provider, &format!("ca_file = 'ca.pem'\nroutes.main.url = 'https://{}'", provider.address));
    for launch in [unknown_issuer, wrong_name] {
        let message = Chat.error_message(&launch.start().send(Chat.ask("hi")).expect(502));
        assert!(message.contains("certificate"), "{message}");
    }
    assert_eq!(provider.record.lines(), ["open", "open"]);
}

#[test]
fn a_dropped_handshake_is_retried() {
    let provider = SecureProvider::start(2, healthy);
    expect_answer(&trusting(&provider, "ca_file = 'ca.pem'").start());
    assert_eq!(provider.record.lines(), ["open", "open", "open", "request on 2"]);
}

#[test]
fn a_reset_http2_stream_is_retried() {
    let provider = SecureProvider::start(0, |connection, earlier| match connection + earlier {
        0 => Secure::Cut(Chat.opening("lost")),
        _ => healthy(connection, earlier),
    });
    expect_answer(&trusting(&provider, "ca_file = 'ca.pem'").start());
}

#[test]
fn silent_http2_connections_are_replaced_after_one_timeout() {
    let provider = SecureProvider::start(0, |connection, earlier| match earlier {
        0 => healthy(connection, earlier),
        _ => Secure::Ignore,
    });
    let proxy = trusting(&provider, "ca_file = 'ca.pem'\ntimeouts.first_token = '1s'").start();
    let attempts = || proxy.send(Chat.ask_stream("hi")).expect(200).attempts();
    let most_on_one_connection = || {
        let lines = provider.record.lines();
        let requests = lines.iter().filter(|line| line.starts_with("request"));
        requests.map(|request| lines.iter().filter(|line| *line == request).count()).max()
    };
    wait_until("a request meets a silent connection", || {
        attempts() > 1 && most_on_one_connection() > Some(1)
    });
    assert_eq!(most_on_one_connection(), Some(2), "a retry used a connection that had gone silent");
}

#[test]
fn silent_http1_connections_are_replaced_after_one_timeout() {
    let (provider, proxy) = with_spoilt_pool(Step::stall(), "timeouts.first_token = '1s'");
    expect_answer(&proxy);
    assert_eq!(provider.received().iter().filter(|request| request.reused).count(), 1);
}

#[test]
fn pooled_connections_dropped_on_their_next_use_cost_no_wait_and_no_trip() {
    let (_provider, proxy) = with_spoilt_pool(Step::close(), "backoff = { initial = '2m', max = '2m' }");
    for _ in 0..3 {
        for reply in proxy.send_all(vec![Chat.ask_stream("hi"); 16]) {
            assert!(reply.expect(200).attempts() <= 2);
        }
    }
    assert!(proxy.metric("steadfast_retries_total", MAIN) > 0.0);
    proxy.expect_metric("steadfast_breaker_trips_total", MAIN, 0);
}

/// Fills the proxy's pool with connections that meet any further request with `spoilt`.
fn with_spoilt_pool(spoilt: Step, config: &str) -> (Provider, Proxy) {
    const POOLED: usize = 64;
    let full = Gate::default();
    let provider = Provider::with(move |request| {
        if request.index + 1 == POOLED {
            full.open();
        }
        match (request.index < POOLED, request.reused) {
            (true, _) => Step::json(200, "{}").behind(&full),
            (_, true) => spoilt.clone(),
            _ => Chat.stream("ok"),
        }
    });
    let proxy = Proxy::to(&provider, config);
    proxy.send_all(vec![Request::get("/main/v1/models"); POOLED]);
    (provider, proxy)
}

#[test]
fn https_goes_through_a_connect_proxy() {
    let provider = SecureProvider::start(0, healthy);
    let (url, tunnel) = connect_proxy(provider.address);
    expect_answer(&trusting(&provider, &format!("ca_file = 'ca.pem'\nroutes.main.proxy = '{url}'")).start());
    assert_eq!(tunnel.lines(), [format!("CONNECT localhost:{} HTTP/1.1", provider.address.port())]);
}

#[test]
fn a_socks_proxy_resolves_the_name() {
    let provider = Provider::play([Chat.stream("ok")]);
    let (url, tunnel) = socks_proxy(provider.address);
    let route = format!("http://{UNRESOLVABLE}");
    expect_answer(&Launch::to(&route, &format!("routes.main.proxy = '{url}'")).start());
    expect_answer(&Launch::to(&route, "").env("ALL_PROXY", &url).start());
    assert_eq!(tunnel.lines(), [UNRESOLVABLE; 2]);
}

#[test]
fn proxy_variables_apply_except_to_loopback() {
    let [http_proxy, local] = [(); 2].map(|()| Provider::play([Chat.stream("ok")]));
    let proxy =
        Launch::to(&format!("http://{UNRESOLVABLE}"), &format!("routes.local.url = '{}'", local.url()))
            .env("HTTP_PROXY", &http_proxy.url())
            .start();
    expect_answer(&proxy);
    proxy.send(Chat.ask_stream("hi").route("local")).expect(200);
    assert_eq!(http_proxy.last().target, format!("http://{UNRESOLVABLE}/v1/chat/completions"));
    assert_eq!((http_proxy.count(), local.count()), (1, 1));
}

#[test]
fn a_name_that_does_not_resolve_is_retried_and_named() {
    let proxy = Launch::to(&format!("http://{UNRESOLVABLE}"), "retry.max_attempts = 3").start();
    let reply = proxy.send(Chat.ask("hi")).expect(502);
    let message = Chat.error_message(&reply).to_lowercase();
    assert!(["dns", "resolve", "lookup"].iter().any(|word| message.contains(word)), "{message}");
    assert_eq!(reply.attempts(), 3);
}

#[test]
fn an_ipv4_only_provider_named_localhost_is_reached() {
    let provider = Provider::play([Chat.stream("ok")]);
    expect_answer(&Launch::to(&format!("http://localhost:{}", provider.address.port()), "").start());
}

#[test]
fn each_kind_of_socks_gets_a_name_or_an_address() {
    let provider = Provider::play([Chat.stream("ok")]);
    let ((five, seen_by_five), (four, seen_by_four)) =
        (socks_proxy(provider.address), socks4_proxy(provider.address));
    for proxy in
        [five.replace("5h://", "5://"), five.replace("://", "://me:p%40ss@"), four.replace("4a:", "4:"), four]
    {
        expect_answer(&Launch::to("http://localhost:9", &format!("routes.main.proxy = '{proxy}'")).start());
    }
    assert_eq!(seen_by_five.lines(), ["an address", "me:p@ss@localhost"]);
    assert_eq!(seen_by_four.lines(), ["an address", "localhost"]);
}

#[test]
fn a_login_in_a_url_goes_to_its_own_server() {
    let with_login = |url: &str| url.replace("://", "://me:p%40ss@");
    let (basic, provider) = ("Basic bWU6cEBzcw==", Provider::play([Chat.stream("ok")]));
    let logins =
        || ["authorization", "proxy-authorization"].map(|name| provider.last().header(name) == Some(basic));
    expect_answer(&Launch::to(&with_login(&provider.url()), "").start());
    assert_eq!(
        (logins(), provider.last().header("host")),
        ([true, false], Some(&*provider.address.to_string()))
    );
    expect_answer(
        &Launch::to(&format!("http://{UNRESOLVABLE}"), "")
            .env("HTTP_PROXY", &with_login(&provider.url()))
            .start(),
    );
    assert_eq!(logins(), [false, true]);

    let secure = SecureProvider::start(0, healthy);
    let (url, tunnel) = connect_proxy(secure.address);
    expect_answer(
        &trusting(&secure, &format!("ca_file = 'ca.pem'\nroutes.main.proxy = '{}'", with_login(&url)))
            .start(),
    );
    assert!(tunnel.lines()[0].ends_with(basic), "{:?}", tunnel.lines());
}

#[test]
fn a_connection_serves_again_after_any_kind_of_answer() {
    let answers = [
        (Chat.stream("ok"), Chat.ask_stream("hi")),
        (Chat.answer("ok"), Chat.ask("hi")),
        (Step::error(400, "no"), Chat.ask("hi")),
        (Step::status(204), Request::get("/main/v1/models")),
    ];
    for (answer, request) in answers {
        let provider = Provider::play([answer]);
        let proxy = Proxy::to(&provider, "");
        // Each worker has connections of its own, and there are at most eight.
        (0..20).for_each(|_| assert_eq!(proxy.send(request.clone()).attempts(), 1));
        assert!(
            provider.received().iter().filter(|request| !request.reused).count() <= 8,
            "{}",
            request.target
        );
    }
}

#[test]
fn a_refusal_that_cuts_the_upload_short_reaches_the_client_at_once() {
    let upload = Chat.ask(&"x".repeat(20_000_000));
    let refusing = impatient_provider("HTTP/1.1 413 Too Large\r\ncontent-length: 7\r\n\r\ntoo big");
    let proxy = Launch::to(&refusing, "").start();
    for _ in 0..5 {
        let reply = proxy.send(upload.clone()).expect(413);
        assert_eq!((reply.text().as_str(), reply.attempts()), ("too big", 1));
    }
    for silence in ["", "HTTP/1.1 200 OK\r\ncontent-length: 70\r\n\r\n{"] {
        let proxy = Launch::to(&impatient_provider(silence), "retry.max_attempts = 3").start();
        assert_eq!(proxy.send(upload.clone()).expect(502).attempts(), 3);
    }
}

#[test]
fn no_http2_connection_is_given_more_streams_than_servers_allow() {
    let provider = SecureProvider::start(0, |_, _| Secure::Ignore);
    let proxy = trusting(&provider, "ca_file = 'ca.pem'").start();
    let requests =
        || provider.record.lines().into_iter().filter(|line| line.starts_with("request")).collect::<Vec<_>>();
    let mut open = Vec::new();
    while open.len() < 250 {
        open.push(proxy.open(Chat.ask_stream("hi")));
        wait_until("the request arrives", || requests().len() == open.len());
    }
    let requests = requests();
    let most = requests.iter().map(|one| requests.iter().filter(|other| *other == one).count()).max();
    assert!(most.is_some_and(|most| (30..=100).contains(&most)), "{most:?}");
}

#[test]
fn calls_past_a_servers_stream_limit_get_more_connections() {
    let provider =
        SecureProvider::with(Habits { max_streams: Some(2), ..Habits::default() }, |_, _| Secure::Ignore);
    let proxy = trusting(&provider, "ca_file = 'ca.pem'").start();
    let requests = || provider.record.lines().iter().filter(|line| line.starts_with("request")).count();
    let mut open = Vec::new();
    while open.len() < 24 {
        open.push(proxy.open(Chat.ask_stream("hi")));
        wait_until("the request arrives", || requests() == open.len());
    }
    proxy.expect_metric("steadfast_upstream_attempts_total", MAIN, 24);
}

#[test]
fn an_http2_stream_that_never_ran_is_resent_whatever_it_asks() {
    let refusing = SecureProvider::start(0, |connection, earlier| match connection + earlier {
        0 => Secure::Reset(h2::Reason::REFUSED_STREAM),
        _ => healthy(connection, earlier),
    });
    let leaving = SecureProvider::with(Habits { going_away: 1, ..Habits::default() }, healthy);
    let failing = SecureProvider::start(0, |_, _| Secure::Reset(h2::Reason::INTERNAL_ERROR));
    for (provider, status, attempts) in [(refusing, 200, 2), (leaving, 200, 2), (failing, 502, 1)] {
        let proxy = trusting(&provider, "ca_file = 'ca.pem'").start();
        let reply = proxy.send(Request::post("/main/v1/files", "{}"));
        assert_eq!((reply.status, reply.attempts()), (status, attempts), "{reply:?}");
    }
}
