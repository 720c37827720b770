//! Both ends of the link as real processes, with a wire between them that goes wrong.

mod allowance;
mod drops;
mod safety;
mod shutdown;
mod uploads;
pub mod wire;

use std::net::SocketAddr;

use self::wire::Wire;
use crate::support::*;

const IDENTITY: &str = "identity.toml";
const SAMPLE_IDENTITY: &str = include_str!("../fixtures/remote-identity-v1.toml");

struct Far {
    process: Proxy,
    via: String,
    address: SocketAddr,
}

impl Far {
    /// With the sample identity, so that another such far end is this one after a restart.
    fn to(provider: &Provider, config: &str) -> Self {
        Self::start(
            Launch::to(&provider.url(), config).file(IDENTITY, SAMPLE_IDENTITY),
            &["--identity", IDENTITY],
        )
    }

    fn start(launch: Launch, more: &[&str]) -> Self {
        let process = launch
            .spawn(&[&["remote", "--config", "steadfast.toml", "--listen", "127.0.0.1:0"], more].concat());
        wait_until("the far end prints its address", || process.stdout().ends_with('\n'));
        let via = process.stdout().trim().to_owned();
        Self { address: via.rsplit('@').next().unwrap().parse().unwrap(), via, process }
    }

    fn via_at(&self, address: SocketAddr) -> String {
        self.via.replace(&self.address.to_string(), &address.to_string())
    }
}

/// A near end whose route `main` has no URL of its own.
fn near(via: &str, config: &str) -> Launch {
    Launch::new("default_route = 'main'\n[routes.main]").config(config).env("STEADFAST_VIA", via)
}

struct Ends {
    provider: Provider,
    far: Far,
    wire: Wire,
    near: Proxy,
}

fn ends(near_config: &str, far_config: &str) -> Ends {
    let provider = Provider::play([Step::error(418, "no steps were given")]);
    let far = Far::to(&provider, far_config);
    let wire = Wire::to(far.address);
    Ends { near: near(&far.via_at(wire.address), near_config).start(), provider, far, wire }
}

impl Ends {
    fn restart_far_end(&mut self) {
        self.wire.shut();
        self.far = Far::to(&self.provider, "");
        self.wire.open(self.far.address);
    }

    /// A stream whose first words have reached the client, and whose rest waits for the gate.
    fn half_way(&self, dialect: Dialect, request: Request) -> (Exchange, Gate, String) {
        let ((first, rest), gate) =
            (dialect.split("Hello there, and then the rest", "then"), Gate::default());
        self.provider
            .replay([Step::sse(&first).then_wait(&gate).then_each(&rest), dialect.stream("Another")]);
        let mut exchange = self.near.open(request);
        exchange.read_until("Hello");
        (exchange, gate, [first, rest].concat().concat())
    }
}

/// Text that compresses about as well as code does.
fn words(seed: u64, len: usize) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < len {
        text += &format!("word{:x} ", random.u16(..4096));
    }
    text
}

#[test]
fn every_dialect_and_path_arrives_byte_for_byte() {
    let Ends { provider, near, far: _far, .. } = ends("", "");
    let fixtures = [
        (Chat, include_str!("../fixtures/chat.sse")),
        (Responses, include_str!("../fixtures/responses.sse")),
        (Messages, include_str!("../fixtures/messages.sse")),
        (Gemini, include_str!("../fixtures/gemini.sse")),
    ];
    let streams =
        fixtures.map(|(dialect, sse)| (dialect.ask_stream("hi"), Step::sse([sse]), 200, Vec::from(sse)));
    let wholes =
        DIALECTS.map(|it| (it.ask("hi"), it.answer("Hello"), 200, it.whole("Hello").to_string().into()));
    let binary: Vec<u8> = (0..300_000).map(|_| fastrand::u8(..)).collect();
    let file = Step::body(201, "application/octet-stream", &binary);
    let refusal = r#"{"error":{"message":"no such mödel"}}"#;
    let others = [
        (Request::new("PUT", "/main/v1/files/a%20b?x=1&y=%2F").body(binary.clone()), file, 201, binary),
        (
            Request::new("POST", "/main/v1/batches/1/cancel").header("content-length", 0),
            Step::status(204),
            204,
            vec![],
        ),
        (Request::get("/main/v1/models"), Step::json(200, "{}"), 200, "{}".into()),
        (Chat.ask_stream("hi"), Step::json(400, refusal), 400, refusal.into()),
    ];
    for (request, step, status, body) in streams.into_iter().chain(wholes).chain(others) {
        provider.replay([step.header("x-vendor", "näme")]);
        let request = request.header("authorization", "Bearer sk-own");
        let reply = near.send(request.clone()).expect(status);
        assert!(reply.body == body && reply.header("x-vendor") == Some("näme"), "{reply:?}");
        let got = provider.last();
        assert_eq!((&*got.method, &*got.target), (&*request.method, &request.target["/main".len()..]));
        assert!(got.body == request.body && provider.count() == 1, "{}", got.target);
        assert_eq!(got.header("authorization"), Some("Bearer sk-own"));
        assert_eq!(got.header("content-length").is_some(), got.method != "GET");
        assert!(got.headers.0.iter().all(|(name, _)| !name.starts_with("x-steadfast")), "{:?}", got.headers);
    }
    near.expect_outcomes("ok", 11);
}

#[test]
fn the_link_goes_through_http_and_socks_proxies() {
    let provider = Provider::play([Chat.answer("Hello")]);
    let far = Far::to(&provider, "");
    let via = far.via.replace(&far.address.to_string(), "far.invalid:8485");
    let ((http, connects), (socks, asked)) = (connect_proxy(far.address), socks_proxy(far.address));
    near(&via, "").env("HTTPS_PROXY", &http).start().send(Chat.ask("hi")).expect(200);
    near(&via, &format!("routes.main.proxy = '{socks}'")).start().send(Chat.ask("hi")).expect(200);
    assert!(connects.lines()[0].starts_with("CONNECT far.invalid:8485"));
    assert_eq!(asked.lines()[0], "far.invalid");
}

#[test]
fn the_doctor_walks_the_link_and_names_the_step_that_fails() {
    let provider = Provider::play([Step::json(200, json!({"data": [{"id": "m"}]})), Chat.stream("OK")]);
    let far = Far::to(&provider, "");
    let doctor = |via: &str| {
        let mut doctor = near(via, "").spawn(&["doctor", "--config", "steadfast.toml"]);
        (doctor.wait_for_exit().success(), doctor.stdout())
    };
    let (is_well, said) = doctor(&far.via);
    assert!(is_well && said.contains("takes the secret") && said.contains("from m"), "{said}");
    assert!(!said.contains(&far.via[12..30]), "{said}");
    let (is_well, said) = doctor(&far.via_at(DeadPort::new().address()));
    assert!(
        !is_well && said.contains("FAIL  far end") && said.contains("`steadfast remote` is running"),
        "{said}"
    );
    let (is_well, said) = doctor(&safety::with_another_secret(&far.via));
    assert!(!is_well && said.contains("refuses the secret") && said.contains("copy the address"), "{said}");
}
