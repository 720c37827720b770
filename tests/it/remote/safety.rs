//! The far end's identity, and what it gives to callers that are not its near ends.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

use super::*;

const SAMPLE_KEYS: &str = "steadfast://-w4GMDDORu5x0p_ZCy4QQFoN.hTmzbgrJN4yIFmQdqrbAvM28ZVzgM-v52Awwz9aIz58";

pub fn with_another_secret(via: &str) -> String {
    format!("steadfast://{}{}", "A".repeat(24), &via[via.find('.').unwrap()..])
}

fn keys(via: &str) -> &str {
    via.split('@').next().unwrap()
}

#[test]
fn the_sample_identity_of_version_1_gives_the_address_that_it_always_gave() {
    let saved = format!("\u{feff}{}", SAMPLE_IDENTITY.replace('\n', "\r\n"));
    let far = Far::start(Launch::new("").file(IDENTITY, saved), &["--identity", IDENTITY]);
    assert_eq!(keys(&far.via), SAMPLE_KEYS);
}

#[test]
fn the_identity_is_private_survives_a_restart_and_can_be_renewed() {
    let home = tempfile::tempdir().unwrap();
    let start = |more| Far::start(Launch::new("").env("HOME", home.path().to_str().unwrap()), more);
    let (first, second, renewed) = (start(&[]), start(&[]), start(&["--renew"]));
    assert_eq!(keys(&first.via), keys(&second.via));
    assert_eq!(keys(&renewed.via), keys(&start(&[]).via));
    assert!(!first.process.logs().contains(&first.via[12..30]));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let file = home.path().join(".local/state/steadfast/remote-identity.toml");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let reply = near(&first.via_at(renewed.address), "").start().send(Chat.ask("hi"));
    assert!(reply.expect(400).text().contains("not the one that `via` pins"));
}

#[test]
fn an_identity_that_cannot_be_read_is_named_and_left_alone() {
    let later = SAMPLE_IDENTITY.replace("version = 1", "version = 2");
    for (text, says) in [(&*later, "version 2"), (&SAMPLE_IDENTITY[..70], "damaged"), ("", "damaged")] {
        let arguments = ["remote", "--listen", "127.0.0.1:0", "--identity", IDENTITY];
        let mut far = Launch::new("").file(IDENTITY, text).spawn(&arguments);
        assert!(!far.wait_for_exit().success() && far.logs().contains(says), "{}", far.logs());
        assert_eq!(std::fs::read_to_string(far.path(IDENTITY)).unwrap(), text);
    }
}

#[test]
fn the_address_is_never_shown_not_even_when_it_is_wrong() {
    let via = Far::to(&Provider::play([Step::reset()]), "").via;
    for (via, is_right) in
        [(&*via, true), (&via[..60], false), (&via[1..], false), (&format!("{via}x"), false)]
    {
        let mut check = near(via, "").spawn(&["check", "--config", "steadfast.toml"]);
        assert_eq!(check.wait_for_exit().success(), is_right);
        let said = check.stdout() + &check.logs();
        assert!(said.contains("via") && !said.contains(&via[14..30]), "{said}");
    }
}

#[test]
fn a_near_end_gets_only_the_far_ends_own_routes_and_only_with_the_secret() {
    let provider = Provider::play([Chat.answer("Hello")]);
    let far = Far::to(&provider, "");
    let reply = near(&with_another_secret(&far.via), "").start().send(Chat.ask("hi"));
    assert!(reply.expect(400).text().contains("refuses the secret"));
    let own = near(&far.via, &format!("routes.other.url = '{}'", provider.url())).start();
    assert!(own.send(Chat.ask("hi").route("other")).expect(404).text().contains("the far end has no route"));
    assert_eq!(provider.count(), 0);
}

#[test]
fn connections_that_stall_or_speak_nonsense_get_nothing_and_keep_nobody_out() {
    let ends = ends("", "");
    ends.provider.replay([Chat.answer("Hello")]);
    let mut plain = TcpStream::connect(ends.far.address).unwrap();
    plain.write_all(b"GET /metrics HTTP/1.1\r\nhost: x\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    _ = plain.read_to_end(&mut answer);
    assert!(answer.len() <= 7, "more than a TLS alert: {answer:?}");

    let mut stalled: Vec<_> = (0..520).map(|_| TcpStream::connect(ends.far.address).unwrap()).collect();
    ends.near.send(Chat.ask("hi")).expect(200);
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_far_end_refuses_a_stranger_barely_and_another_version_by_name() {
    let provider = Provider::play([Chat.answer("Hello")]);
    let far = Far::to(&provider, "");
    let secret = ("x-steadfast-secret", &far.via[12..36]);
    let [own, other] = [1, 2].map(|link| json!({"link": link, "release": "9.9.9"}).to_string());
    let stranger = ask(&far, "/report", &[("x-steadfast-version", &other)]);
    assert!(stranger.status() == 401 && stranger.headers().is_empty(), "{stranger:?}");

    let newer = ask(&far, "/report", &[secret, ("x-steadfast-version", &other)]);
    assert!(newer.status() == 426 && newer.headers().contains_key("x-steadfast-version"), "{newer:?}");
    far.process.expect_log("a near end is steadfast 9.9.9 (link version 2)");
    for path in ["/report", "/call/v1/models", "/metrics"] {
        let headers = [secret, ("x-steadfast-version", &own), ("x-steadfast-peer", "1")];
        assert_eq!(ask(&far, path, &headers).status(), 400);
    }
}

#[test]
fn a_near_end_names_both_versions_when_the_far_end_has_another() {
    let sample: toml::Table = SAMPLE_IDENTITY.parse().unwrap();
    let der = BASE64_URL_SAFE_NO_PAD.decode(sample["key"].as_str().unwrap()).unwrap();
    let key = rcgen::KeyPair::try_from(&*der).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap().der().clone();
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key.into());
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let via = format!("{SAMPLE_KEYS}@{}", listener.local_addr().unwrap());
    let newer_far_end = async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(socket) = tls.accept(socket).await else { continue };
            let Ok(mut connection) = h2::server::handshake(socket).await else { continue };
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                let version = json!({"link": 2, "release": "9.9.9"}).to_string();
                let refusal = http::Response::builder().status(426).header("x-steadfast-version", version);
                _ = respond.send_response(refusal.body(()).unwrap(), true);
            }
        }
    };
    std::thread::spawn(move || runtime.block_on(newer_far_end));
    let said = near(&via, "").start().send(Chat.ask("hi")).expect(400).text();
    assert!(said.contains("steadfast 9.9.9 (link version 2)") && said.contains("(link version 1)"), "{said}");
}

fn ask(far: &Far, path: &str, headers: &[(&str, &str)]) -> http::Response<()> {
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let config = builder.unwrap().dangerous().with_custom_certificate_verifier(Arc::new(Trusting));
    let tls = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let request = http::Request::post(format!("https://far{path}"));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let socket = tokio::net::TcpStream::connect(far.address).await.unwrap();
        let socket = tls.connect(far.address.ip().into(), socket).await.unwrap();
        let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request.body(()).unwrap(), true).unwrap().0.await.unwrap().map(drop)
    })
}

#[derive(Debug)]
struct Trusting;

type Verified = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Verified {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Verified {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

#[test]
fn a_key_for_a_gateway_does_not_go_to_the_provider_of_the_same_name() {
    let gateway = Provider::play([Chat.answer("Hello")]);
    let redirected = format!("routes.openai.url = '{}'", gateway.url());
    // Were the call let through, this tunnel would keep it on this machine.
    let (tunnel, asked) = connect_proxy(gateway.address);
    for (far_config, status) in
        [(format!("routes.openai.proxy = '{tunnel}'"), 404), (redirected.clone(), 200)]
    {
        let far = Far::to(&gateway, &far_config);
        near(&far.via, &redirected).start().send(Chat.ask("hi").route("openai")).expect(status);
    }
    assert!(asked.lines().is_empty());
}
