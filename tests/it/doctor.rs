//! `steadfast doctor`, against a provider that fails at each step in turn.

use crate::support::*;

/// A label too long for DNS: looking it up fails without a query being sent.
const UNRESOLVABLE: &str = "a-label-that-is-longer-than-the-sixty-three-characters-that-dns-allows.invalid";
const KEY: &str = "sk-0123456789abcdef";

struct Visit {
    is_well: bool,
    text: String,
}

fn doctor(launch: Launch, args: &[&str]) -> Visit {
    let mut process = launch.spawn(&[&["doctor", "--config", "steadfast.toml"], args].concat());
    Visit { is_well: process.wait_for_exit().success(), text: process.stdout() + &process.logs() }
}

impl Visit {
    /// The line that reports a step as passed.
    #[track_caller]
    fn passed(&self, step: &str) -> &str {
        let line = self.text.lines().find(|line| line.starts_with(&format!("  ok    {step} ")));
        line.unwrap_or_else(|| panic!("{step} did not pass:\n{}", self.text))
    }

    #[track_caller]
    fn expect_failure(&self, step: &str, fix: &str) {
        let failure =
            self.text.split_once(&format!("  FAIL  {step} ")).and_then(|(_, rest)| rest.split_once("fix:"));
        let is_named = failure.is_some_and(|(_, advice)| advice.contains(fix));
        assert!(!self.is_well && is_named, "expected {step} to fail with {fix:?}:\n{}", self.text);
    }
}

fn models() -> Step {
    Step::json(200, json!({"data": [{"id": "text-embedding-small"}, {"id": "big"}, {"id": "m-mini"}]}))
}

/// A built-in route, moved to `provider`.
fn built_in(route: &str, provider: &Provider) -> Launch {
    Launch::new(&format!("routes.{route}.url = '{}/v1'", provider.url()))
}

#[test]
fn a_healthy_route_passes_each_step_with_one_small_call() {
    let provider = Provider::play([models(), Chat.stream("OK").after(ms(50))]);
    let visit = doctor(built_in("moonshot", &provider).env("MOONSHOT_API_KEY", KEY), &["moonshot"]);
    assert!(visit.is_well && !visit.text.contains(KEY), "{}", visit.text);
    assert!(visit.passed("DNS").contains(" ms") && visit.passed("connect").contains(" ms"));
    assert!(visit.passed("key").contains("MOONSHOT_API_KEY"));
    visit.passed("quota");
    let words: Vec<&str> = visit.passed("first token").split_whitespace().collect();
    assert!(words[3].parse::<u32>().unwrap() >= 50 && words[6] == "m-mini", "{words:?}");

    let asked = provider.last();
    assert_eq!((provider.count(), &*asked.target), (2, "/v1/chat/completions"));
    assert_eq!(asked.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(asked.json()["max_tokens"], 16);
}

#[test]
fn anthropic_is_asked_in_its_own_dialect() {
    let provider = Provider::play([models(), Messages.stream("OK")]);
    let visit = doctor(built_in("anthropic", &provider).env("ANTHROPIC_API_KEY", KEY), &["anthropic"]);
    visit.passed("first token");
    assert_eq!((&*provider.last().target, provider.last().header("x-api-key")), ("/v1/messages", Some(KEY)));
}

#[test]
fn a_server_with_no_list_of_models_needs_one_named() {
    let provider = Provider::with(|request| match &*request.method {
        "GET" => Step::error(404, "no such path"),
        _ => Chat.stream("OK"),
    });
    doctor(Launch::new(""), &[&provider.url()]).expect_failure("first token", "--model");
    assert!(doctor(Launch::new(""), &[&provider.url(), "--model", "own"]).is_well);
    assert_eq!(provider.last().json()["model"], "own");
}

#[test]
fn each_step_below_http_is_told_apart() {
    let (dead, secure) = (DeadPort::new(), SecureProvider::start(0, |_, _| Secure::Ignore));
    let dropping = SecureProvider::start(usize::MAX, |_, _| Secure::Ignore);
    for (url, step, fix) in [
        (format!("https://{UNRESOLVABLE}"), "DNS", "spelling"),
        (dead.url(), "connect", "start the local server"),
        (secure.url(), "TLS", "ca_file"),
        (dropping.url(), "TLS", "handshake"),
    ] {
        doctor(Launch::new(""), &[&url]).expect_failure(step, fix);
    }
}

#[test]
fn a_private_ca_and_a_tunnel_are_walked_as_the_proxy_would() {
    let secure = SecureProvider::start(0, |_, _| Secure::Stream(Chat.events("OK")));
    let trusting = |config: &str| {
        Launch::to(&secure.url(), config).config("ca_file = 'ca.pem'").file("ca.pem", &secure.certificate)
    };
    let visit = doctor(trusting(""), &["-m", "m"]);
    assert!(visit.is_well && visit.passed("TLS").contains("HTTP/2"), "{}", visit.text);

    let (tunnel, record) = connect_proxy(secure.address);
    let visit = doctor(trusting(&format!("routes.main.proxy = '{tunnel}'")), &["-m", "m"]);
    assert!(visit.is_well && visit.passed("proxy").contains(&tunnel), "{}", visit.text);
    assert!(!record.lines().is_empty());
}

#[test]
fn a_proxy_server_takes_the_blame_for_its_own_failures() {
    let (dead, refusing) = (DeadPort::new(), Provider::play([Step::error(407, "who are you")]));
    for server in [dead.url(), refusing.url()] {
        let launch = Launch::new("").env("HTTPS_PROXY", &server.replace("//", "//me:hunter22@"));
        let visit = doctor(launch, &[&format!("https://{UNRESOLVABLE}")]);
        visit.expect_failure("proxy", "HTTPS_PROXY");
        assert!(!visit.text.contains("hunter22"), "{}", visit.text);
    }
}

#[test]
fn each_failure_of_a_call_is_named_and_never_retried() {
    let typed = |status, kind| Step::json(status, json!({"error": {"type": kind, "message": "no"}}));
    let (early, _) = Chat.split("early late", "early");
    for (answer, step, fix) in [
        (Step::error(401, "bad key"), "key", "revoked"),
        (Step::error(403, "not here"), "key", "region"),
        (typed(429, "exceeded_current_quota_error"), "quota", "top up"),
        (typed(429, "rate_limit_reached_error"), "quota", "rate limit"),
        (Step::error(404, "no such model"), "first token", "--model"),
        (Step::error(503, "busy"), "first token", "status page"),
        (Step::sse([Chat.overloaded_event()]), "first token", "status page"),
        (Step::body(200, "text/html", "<h1>Log in</h1>"), "first token", "login page"),
        (Step::reset(), "first token", "drops connections"),
        (Step::sse(early), "first token", "drops connections"),
        (Step::stall(), "first token", "slow"),
    ] {
        let limit = if fix == "slow" { "timeouts.first_token = '100ms'" } else { "" };
        let provider = Provider::play([models(), answer]);
        let launch = Launch::to(&provider.url(), limit).env("MY_KEY", KEY);
        doctor(launch, &["--key-env", "MY_KEY"]).expect_failure(step, fix);
        assert!(provider.count() <= 2);
    }
}

#[test]
fn a_key_for_another_of_kimis_services_is_spotted() {
    let refusal =
        json!({"error": {"message": "Invalid Authentication", "type": "invalid_authentication_error"}});
    let provider = Provider::play([Step::json(401, refusal)]);
    for (route, key, fix) in [
        ("moonshot", "sk-kimi-0123456789", "use the route `kimi`"),
        ("kimi", KEY, "`moonshot` or `moonshot-cn`"),
        ("moonshot", KEY, "only on the route `moonshot-cn`"),
        ("moonshot-cn", KEY, "only on the route `moonshot`"),
    ] {
        doctor(built_in(route, &provider).env("K", key), &[route, "--key-env", "K"])
            .expect_failure("key", fix);
    }
    doctor(built_in("kimi", &provider), &["kimi"]).expect_failure("key", "export KIMI_API_KEY");
}

#[test]
fn an_sdks_key_goes_only_where_its_base_url_points() {
    let (lent_to, openai) =
        (Provider::play([models(), Chat.stream("OK")]), Provider::play([Step::error(401, "no key")]));
    let launch =
        || built_in("openai", &openai).env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", &lent_to.url());
    doctor(launch(), &["openai"]);
    assert_eq!(openai.last().header("authorization"), None);
    assert!(doctor(launch(), &[&lent_to.url()]).passed("key").contains("OPENAI_API_KEY"));

    // Unasked, it examines both the configured route and the SDK's.
    lent_to.replay([models(), Chat.stream("OK")]);
    let visit = doctor(launch(), &[]);
    visit.passed("first token");
    visit.expect_failure("key", "no key was sent");
    assert_eq!(lent_to.count(), 2);
}

#[test]
fn an_sdks_key_follows_the_proxys_own_base_url_unless_it_is_the_access_token() {
    let provider = Provider::play([Step::error(401, "no")]);
    let key_sent = |config: &str, path: &str, route: &str| {
        let launch = built_in("kimi", &provider).config(config).env("OPENAI_API_KEY", KEY);
        doctor(launch.env("OPENAI_BASE_URL", &format!("http://localhost:8484/{path}")), &[route]);
        provider.last().header("authorization").is_some()
    };
    assert!(key_sent("", "kimi/v1", "kimi"));
    assert!(!key_sent("", "groq/v1", "kimi"));
    assert!(!key_sent("", "default/v1", &provider.url()));
    assert!(!key_sent("access_token_env = 'OPENAI_API_KEY'", "kimi/v1", "kimi"));
}

#[test]
fn a_providers_words_show_no_key_and_no_escape_code() {
    let words =
        format!("Wrong key {KEY} or sk-01****cdef or query-secret \x1b[2J\u{202e}\n{}", "long ".repeat(9999));
    let provider = Provider::play([Step::error(401, &words)]);
    let launch =
        Launch::to(&format!("{}/?key=query-secret", provider.url()), "routes.main.api_key_env = 'K'");
    let text = doctor(launch.env("K", KEY), &[]).text;
    assert!(text.contains("Wrong key") && text.len() < 1500, "{text}");
    assert!(["cdef", "query-secret", "\x1b", "\u{202e}"].iter().all(|shown| !text.contains(shown)), "{text}");
}

#[test]
fn the_cache_is_measured_by_sending_one_prompt_again() {
    let cold = Step::sse(Chat.events("OK").iter().map(|event| event.replace(":60", ":0")));
    let provider = Provider::play([models(), cold.clone(), cold.clone(), Chat.stream("OK")]);
    let visit = doctor(Launch::to(&provider.url(), ""), &["--cache"]);
    assert!(visit.is_well && visit.passed("cache").contains("60 of 100 tokens hit"), "{}", visit.text);
    let [_, _, first, second] = &provider.received()[..] else { panic!("{} requests", provider.count()) };
    assert!(first.body == second.body && first.body.len() > 5000);

    provider.replay([models(), cold]);
    doctor(Launch::to(&provider.url(), ""), &["--cache"]).expect_failure("cache", "has a prompt cache");
}

#[test]
fn an_mcp_server_is_reached_but_not_asked_for_a_model() {
    let (server, dead) = (Provider::play([models()]), DeadPort::new());
    let config = format!("mcp.docs.url = '{}'\nmcp.down.url = '{}'", server.url(), dead.url());
    let visit = doctor(Launch::new(&config), &["mcp/docs"]);
    assert!(visit.is_well && server.count() == 0, "{}", visit.text);
    visit.passed("connect");
    doctor(Launch::new(&config), &[]).expect_failure("connect", "start the local server");
}

#[test]
fn with_nothing_to_examine_it_lists_the_routes() {
    let visit = doctor(Launch::new(""), &[]);
    assert!(!visit.is_well && visit.text.contains("moonshot-cn"), "{}", visit.text);
}

#[test]
fn each_of_a_routes_keys_is_tried() {
    let provider = Provider::with(|request| match request.header("authorization") {
        Some("Bearer sk-first-key") if request.target.ends_with("/models") => Step::json(200, "{}"),
        Some("Bearer sk-first-key") => Chat.stream("OK"),
        _ => Step::error(401, "revoked"),
    });
    let launch = Launch::to(&provider.url(), "routes.main.api_key_env = ['FIRST', 'SECOND']");
    let visit = doctor(launch.env("FIRST", "sk-first-key").env("SECOND", "sk-second-key"), &["-m", "m"]);
    assert!(visit.text.contains("FIRST is accepted"), "{}", visit.text);
    assert!(!visit.is_well && visit.text.contains("the key in SECOND"), "{}", visit.text);
}
