//! The proxy and CA variables: what works for a client directly works through the proxy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::support::*;

/// Its label is too long for DNS, so a direct connection fails without a query being sent.
pub const HOST: &str = "a-label-that-is-longer-than-the-sixty-three-characters-that-dns-allows.invalid";

fn launch_to_host(config: &str) -> Launch {
    Launch::to(&format!("http://{HOST}"), "retry.max_attempts = 1").config(config)
}

#[test]
fn each_usual_form_of_a_proxy_variable_is_used() {
    let provider = Provider::play([Chat.answer("ok")]);
    let (socks, tunnels) = socks_proxy(provider.address);
    for (name, value) in [
        ("ALL_PROXY", socks.replace("socks5h:", "socks:") + "/"),
        ("all_proxy", socks.replace("socks5h:", "socks5:")),
        ("http_proxy", provider.address.to_string()),
        ("http_proxy", format!(r"http://CORP\me:p@ss#@{}", provider.address)),
    ] {
        launch_to_host("").env("HTTP_PROXY", "").env(name, &value).start().send(Chat.ask("hi")).expect(200);
    }
    assert_eq!(tunnels.lines(), [HOST; 2]);
    assert_eq!(provider.last().header("proxy-authorization"), Some("Basic Q09SUFxtZTpwQHNzIw=="));
}

#[test]
fn no_proxy_takes_wildcards_ports_and_spaces() {
    let forward_proxy = Provider::play([Chat.answer("ok")]);
    for (list, status) in
        [("*.invalid", 502), ("a.test .invalid", 502), ("invalid:80", 502), ("invalid:81", 200)]
    {
        let proxy = launch_to_host("").env("HTTP_PROXY", &forward_proxy.url()).env("no_proxy", list).start();
        proxy.send(Chat.ask("hi")).expect(status);
    }
    assert_eq!(forward_proxy.count(), 1);
}

#[test]
fn an_unusable_proxy_variable_fails_at_once_and_hides_its_password() {
    let local = Provider::play([Chat.answer("ok")]);
    let launch = || {
        Launch::to(&format!("https://{HOST}"), &format!("routes.local.url = '{}'", local.url()))
            .env("ALL_PROXY", "quic://me:hunter22@127.0.0.1:1")
    };
    let proxy = launch().start();
    let reply = proxy.send(Chat.ask("hi")).expect(502);
    assert_eq!(reply.attempts(), 1);
    proxy.send(Chat.ask("hi").route("local")).expect(200);

    let mut outputs = vec![reply.text(), proxy.logs()];
    let prices = format!("https://{HOST}/prices.json");
    for command in [&["check"][..], &["doctor"], &["usage", "--load-prices", &prices]] {
        let mut process = launch().env("STEADFAST_CONFIG", "steadfast.toml").spawn(command);
        assert!(!process.wait_for_exit().success(), "{command:?}");
        outputs.push(process.stdout() + &process.logs());
    }
    for output in outputs {
        assert!(
            output.contains("ALL_PROXY must be a proxy's URL") && !output.contains("hunter22"),
            "{output}"
        );
    }
}

#[test]
fn mcp_routes_and_our_own_requests_use_the_same_variables() {
    let server = Provider::play([Step::json(200, json!({"jsonrpc": "2.0", "id": 1, "result": {}}))]);
    let (socks, tunnels) = socks_proxy(server.address);
    let launch = || {
        Launch::new(&format!("mcp.docs.url = 'http://{HOST}/mcp'"))
            .env("ALL_PROXY", &socks.replace("socks5h://", "socks://me:p@ss@"))
    };
    let ping = Request::post("/mcp/docs", r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    assert_eq!(launch().start().send(ping).expect(200).json()["result"], json!({}));
    launch().spawn(&["usage", "--load-prices", &format!("http://{HOST}/prices.json")]).wait_for_exit();
    assert_eq!(tunnels.lines(), vec![format!("me:p@ss@{HOST}"); 2]);
}

#[test]
fn a_proxy_server_has_time_to_resolve_the_name() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("timeouts.connect = '1s'\nroutes.main.proxy = '{}'", listener.local_addr().unwrap());
    let proxy = Launch::to("https://llm.invalid", &config).start();
    let _call = proxy.open(Chat.ask("hi"));
    let (mut socket, _) = listener.accept().unwrap();
    let mut reader = BufReader::new(socket.try_clone().unwrap());
    reader.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
    std::thread::sleep(ms(1500));
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    const TLS_HANDSHAKE: u8 = 22;
    assert_eq!(reader.fill_buf().unwrap().first(), Some(&TLS_HANDSHAKE));
}

#[test]
fn each_clients_ca_variable_is_trusted() {
    let provider = SecureProvider::start(0, |_, _| Secure::Stream(Chat.events("ok")));
    let bundle = format!("\u{feff}# Company\r\n{}", provider.certificate.replace('\n', "\r\n"));
    for (name, path) in [
        ("NODE_EXTRA_CA_CERTS", "ca.pem"),
        ("CODEX_CA_CERTIFICATE", "ca.pem"),
        ("CURL_CA_BUNDLE", "ca.pem"),
        ("REQUESTS_CA_BUNDLE", "ca.pem"),
        ("REQUESTS_CA_BUNDLE", "certificates"),
    ] {
        let launch = Launch::to(&provider.url(), "").env("SSL_CERT_FILE", "missing.pem").env(name, path);
        let proxy = launch.file("ca.pem", &bundle).file("certificates/ca.pem", &provider.certificate).start();
        proxy.send(Chat.ask_stream("hi")).expect(200);
        proxy.expect_log("missing.pem");
    }
}
