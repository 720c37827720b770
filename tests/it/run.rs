//! `steadfast run`, with a script in the place of each agent. The test makes the calls that the agent would.
#![cfg(unix)]

mod mcp;
mod network;
mod secrets;

use std::fs;

use tempfile::TempDir;

use crate::support::*;

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/agent.sh");
const PATH: &str = "/usr/bin:/bin";

/// A user's home folder, shell variables and project.
struct User {
    home: TempDir,
    launch: Launch,
}

fn user(config: &str) -> User {
    let home = TempDir::new().unwrap();
    let folder = home.path().to_str().unwrap();
    let launch = Launch::new(config).env("HOME", folder).env("TMPDIR", folder);
    let launch = launch.env("PATH", &format!("{folder}:{PATH}")).env("STEADFAST_CONFIG", "steadfast.toml");
    User { home, launch }
}

impl User {
    fn env(self, name: &str, value: &str) -> Self {
        Self { launch: self.launch.env(name, value), ..self }
    }

    fn project_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        Self { launch: self.launch.file(name, content), ..self }
    }

    fn home_file(self, name: &str, content: impl ToString) -> Self {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
        self
    }

    fn spawn(self, args: &[&str]) -> Run {
        for name in ["app", "opencode", "codex", "claude", "kimi", "aider"] {
            std::os::unix::fs::symlink(AGENT, self.home.path().join(name)).unwrap();
        }
        Run { process: self.launch.spawn(&[&["run"], args].concat()), home: self.home }
    }

    /// Waits until the agent has started.
    #[track_caller]
    fn run(self, line: &str) -> Run {
        let run = self.spawn(&line.split(' ').collect::<Vec<_>>());
        wait_until("the agent starts", || run.process.path("environment").exists());
        run
    }

    /// Why the agent was not started.
    #[track_caller]
    fn refusal(self, line: &str) -> String {
        let mut run = self.spawn(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(run.process.wait_for_exit().code(), Some(1));
        assert!(!run.process.path("arguments").exists());
        run.process.logs()
    }

    fn shell(self, script: &str) -> Run {
        self.spawn(&["--", "sh", "-c", script])
    }
}

struct Run {
    process: Proxy,
    home: TempDir,
}

impl Run {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.process.path(name)).unwrap()
    }

    fn var(&self, name: &str) -> Option<String> {
        self.read("environment").lines().find_map(|line| Some(line.strip_prefix(&format!("{name}="))?.into()))
    }

    #[track_caller]
    fn url(&self, name: &str) -> String {
        self.var(name).unwrap_or_else(|| panic!("{name} is not set"))
    }

    fn arguments(&self) -> Vec<String> {
        self.read("arguments").lines().map(String::from).collect()
    }

    /// Ends the agent, and returns all that steadfast said.
    #[track_caller]
    fn finish(&mut self) -> String {
        fs::remove_file(self.process.path("environment")).unwrap();
        assert!(self.process.wait_for_exit().success());
        self.process.logs()
    }
}

/// Streams an answer from a base URL, as the dialect's SDK would.
#[track_caller]
fn call(base: &str, dialect: Dialect) -> Reply {
    let (address, route) = base.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
    let request = dialect.ask_stream("hi").header("authorization", "Bearer users-key");
    let dropped = if matches!(dialect, Chat | Responses) { "/main/v1" } else { "/main" };
    let target = format!("/{route}{}", request.target.strip_prefix(dropped).unwrap());
    Request { target, ..request }.open(([127, 0, 0, 1], address.parse().unwrap()).into()).finish()
}

/// Shows that `base` hides a failure and leads to `provider`. Returns the path that was asked for there.
#[track_caller]
fn path_reached(base: &str, dialect: Dialect, provider: &Provider) -> String {
    provider.replay([Step::error(503, "busy"), dialect.stream("Hello")]);
    let reply = call(base, dialect);
    assert_eq!((dialect.read(&reply).whole_text(), reply.attempts()), ("Hello", 2));
    provider.last().target
}

fn idle_provider() -> Provider {
    Provider::play([Step::error(418, "no steps were given")])
}

/// Moves built-in routes to `provider`, under a path that names each.
fn moved(routes: &[&str], provider: &Provider) -> String {
    routes.iter().map(|name| format!("routes.{name}.url = '{}/{name}/v1'\n", provider.url())).collect()
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in:\n{text}"));
}

#[test]
fn the_users_base_urls_become_the_upstreams() {
    let provider = idle_provider();
    let run = user("")
        .env("OPENAI_BASE_URL", &format!("{}/gateway/v1/?tenant=7", provider.url()))
        .env("ANTHROPIC_BASE_URL", &format!("{}/claude", provider.url()))
        .env("GOOGLE_GEMINI_BASE_URL", &provider.url())
        .run("-- app");
    for (name, dialect, path) in [
        ("OPENAI_BASE_URL", Chat, "/gateway/v1/chat/completions?tenant=7"),
        ("ANTHROPIC_BASE_URL", Messages, "/claude/v1/messages"),
        ("GOOGLE_GEMINI_BASE_URL", Gemini, "/v1beta/models/m:streamGenerateContent?alt=sse"),
    ] {
        assert_eq!(path_reached(&run.url(name), dialect, &provider), path);
        assert_eq!(provider.last().header("authorization"), Some("Bearer users-key"));
    }
}

#[test]
fn with_no_base_url_each_sdk_reaches_its_own_provider() {
    let provider = idle_provider();
    let run = user(&moved(&["openai", "anthropic"], &provider)).run("app --listen -c x");
    assert_eq!(path_reached(&run.url("OPENAI_BASE_URL"), Chat, &provider), "/openai/v1/chat/completions");
    assert_eq!(path_reached(&run.url("ANTHROPIC_BASE_URL"), Messages, &provider), "/anthropic/v1/messages");
    assert_eq!(run.arguments(), ["--listen", "-c", "x"]);
}

#[test]
fn upstream_beats_the_users_base_url_and_a_default_route_does_not() {
    let (own, named) = (idle_provider(), idle_provider());
    let run = user("").env("OPENAI_BASE_URL", &own.url()).run(&format!("--upstream {} -- app", named.url()));
    assert_eq!(path_reached(&run.url("OPENAI_BASE_URL"), Chat, &named), "/v1/chat/completions");

    let config = format!("default_route = 'main'\nroutes.main.url = '{}'", named.url());
    let run = user(&config).env("OPENAI_BASE_URL", &own.url()).run("-- app");
    assert_eq!(path_reached(&run.url("OPENAI_BASE_URL"), Chat, &own), "/chat/completions");
    assert_eq!(path_reached(&run.url("ANTHROPIC_BASE_URL"), Messages, &named), "/v1/messages");
}

#[test]
fn a_configured_route_for_the_users_url_brings_its_settings() {
    let provider = Provider::play([Step::error(503, "busy")]);
    let config = format!("routes.mine = {{ url = '{}/v1', retry.max_attempts = 3 }}", provider.url());
    let run = user(&config).env("OPENAI_BASE_URL", &format!("{}/v1/", provider.url())).run("-- app");
    assert_eq!(call(&run.url("OPENAI_BASE_URL"), Chat).expect(503).attempts(), 3);
}

#[test]
fn no_key_is_pointed_at_a_provider_that_it_is_not_for() {
    let mut run = user("").env("ANTHROPIC_API_KEY", "sk-ant-0123").run("--upstream moonshot -- app");
    assert!(run.url("OPENAI_BASE_URL").ends_with("/moonshot"));
    assert_eq!(run.var("ANTHROPIC_BASE_URL"), None);
    let said = run.finish();
    assert!(said.contains("a key that `anthropic` issued") && !said.contains("0123"), "{said}");

    // Such a program may use Moonshot's URL unless OPENAI_BASE_URL is set.
    let mut run = user("").env("MOONSHOT_API_KEY", "sk-0123").run("-- app");
    assert_eq!(run.var("OPENAI_BASE_URL"), None);
    assert_says(&run.finish(), &["--upstream"]);
}

#[test]
fn a_base_url_in_a_dotenv_file_is_neither_hidden_nor_taken_over() {
    let file = "\u{feff}export OPENAI_BASE_URL = \"http://127.0.0.1:1/v1\"\r\nOPENAI_API_KEY=k\r\n";
    let mut run = user("").project_file(".env", file).run("-- app");
    assert_eq!(run.var("OPENAI_BASE_URL"), None);
    assert_says(&run.finish(), &["OPENAI_BASE_URL is left as it is", ".env sets it"]);

    assert!(
        user("")
            .project_file(".env", file)
            .run("--upstream groq app")
            .url("OPENAI_BASE_URL")
            .ends_with("/groq")
    );
    assert!(
        user("").project_file(".env.example", file).run("app").url("OPENAI_BASE_URL").ends_with("/openai")
    );
}

#[test]
fn a_value_that_is_no_base_url_is_left_alone() {
    for value in ["unix:///run/llm.sock", "localhost:8000", "http://127.0.0.1:1/v1/messages"] {
        let mut run = user("").env("ANTHROPIC_API_BASE", value).run("-- app");
        assert_eq!(run.url("ANTHROPIC_API_BASE"), value);
        assert_says(&run.finish(), &["ANTHROPIC_API_BASE is left as it is"]);
    }
}

#[test]
fn the_program_does_not_reach_the_proxy_through_the_users_http_proxy() {
    let run = user("").env("https_proxy", "http://127.0.0.1:1").env("NO_PROXY", "intranet").run("-- app");
    assert_eq!([run.url("NO_PROXY"), run.url("no_proxy")], ["intranet,127.0.0.1"; 2]);
    assert_eq!(user("").run("-- app").var("NO_PROXY"), None);
}

#[test]
fn the_summary_counts_calls_failures_waits_and_cached_tokens() {
    let busy = Step::error(429, "slow down").header("retry-after-ms", 300);
    let provider =
        Provider::play([Step::reset(), busy, Chat.stream("a"), Chat.stream("b"), Step::error(400, "no")]);
    let mut run = user("").env("OPENAI_BASE_URL", &provider.url()).run("-- app");
    for status in [200, 200, 400] {
        call(&run.url("OPENAI_BASE_URL"), Chat).expect(status);
    }
    let said = run.finish();
    assert_says(
        &said,
        &[
            "3 calls: 1 ok, 1 recovered, 1 failed",
            "3 attempts failed (1 reset, 1 rate_limit, 1 rejected); failures were hidden from 1 call",
            "tokens: 200 in, of which 120 cached (60%); 14 out",
        ],
    );
    let waited: f64 = said.split("waited ").nth(1).unwrap().split('s').next().unwrap().parse().unwrap();
    assert!(waited >= 0.3, "{said}");

    assert!(run.process.stdout().is_empty() && !said.contains("retrying"), "{said}");
    let log = said.lines().find_map(|line| line.split_once("log in ")).unwrap().1;
    assert!(log.starts_with(run.home.path().to_str().unwrap()));
    assert_says(&fs::read_to_string(log).unwrap(), &["retrying"]);
}

#[test]
fn a_run_with_no_calls_says_why_that_may_be() {
    assert_says(&user("").run("-- app").finish(), &["no call came through", "OPENAI_BASE_URL", "of its own"]);
    let mut guarded = user("access_token_env = 'TOKEN'").env("TOKEN", "secret").run("-- app");
    call(&guarded.url("OPENAI_BASE_URL"), Chat).expect(401);
    assert_says(&guarded.finish(), &["access token in TOKEN"]);
}

#[test]
fn output_and_exit_codes_pass_through() {
    for (script, code) in [("echo out; echo err >&2; exit 7", 7), ("echo out; echo err >&2; kill -9 $$", 137)]
    {
        let mut run = user("").shell(script);
        assert_eq!(run.process.wait_for_exit().code(), Some(code));
        assert_eq!(run.process.stdout(), "out\n");
        assert_says(&run.process.logs(), &["\nerr\n"]);
    }
    for (program, code) in [("missing\x1b[2J", 127), ("./steadfast.toml", 126)] {
        let mut run = user("").spawn(&["--", program]);
        assert_eq!(run.process.wait_for_exit().code(), Some(code));
        assert!(run.process.logs().contains("cannot run") && !run.process.logs().contains('\x1b'));
    }
}

#[test]
fn signals_reach_the_program_and_the_proxy_serves_it_to_the_end() {
    let provider = idle_provider();
    let script = format!("for name in TERM HUP USR1; do trap \"echo $name\" $name; done; . {AGENT}; exit 3");
    let mut run = user("").env("OPENAI_BASE_URL", &provider.url()).shell(&script);
    wait_until("the agent starts", || run.process.path("environment").exists());
    for name in ["TERM", "HUP", "USR1"] {
        run.process.signal(name);
        wait_until(name, || run.process.stdout().contains(name));
    }
    path_reached(&run.url("OPENAI_BASE_URL"), Chat, &provider);
    fs::remove_file(run.process.path("environment")).unwrap();
    assert_eq!(run.process.wait_for_exit().code(), Some(3));
    assert_eq!(run.process.stdout(), "TERM\nHUP\nUSR1\n");
}

#[test]
fn the_program_keeps_the_users_limit_on_open_files() {
    let script = format!("ulimit -Sn 300; {} run -- sh -c 'ulimit -Sn'", env!("CARGO_BIN_EXE_steadfast"));
    let mut run = user("").shell(&script);
    assert!(run.process.wait_for_exit().success());
    assert_eq!(run.process.stdout(), "300\n");
}

fn opencode_providers(run: &Run) -> Value {
    serde_json::from_str::<Value>(&run.url("OPENCODE_CONFIG_CONTENT")).unwrap()["provider"].take()
}

fn names(providers: &Value) -> Vec<&str> {
    providers.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn opencode_has_each_provider_in_use_redirected() {
    let provider = idle_provider();
    let project = "\u{feff}{ // mine\r\n\"provider\": {\"own\": {\"options\": {\"baseURL\": \"{env:HOST}/project\"}},},}";
    let global =
        json!({"provider": {"own": {"options": {"baseURL": "http://127.0.0.1:1"}}}, "model": "own/m"});
    let logins = json!({"deepseek": {"type": "api", "key": "k"}, "openai": {"type": "oauth"}});
    let run = user(&moved(&["moonshot"], &provider))
        .env("HOST", &provider.url())
        .env("MOONSHOT_API_KEY", "k")
        .env("OPENCODE_CONFIG_CONTENT", r#"{"theme": "dark"}"#)
        .home_file(".config/opencode/opencode.json", global)
        .home_file(".local/share/opencode/auth.json", logins)
        .project_file("opencode.jsonc", project)
        .run("-- opencode");
    let providers = opencode_providers(&run);
    assert_eq!(names(&providers), ["deepseek", "moonshotai", "moonshotai-cn", "own"]);
    let reached =
        |name: &str| path_reached(providers[name]["options"]["baseURL"].as_str().unwrap(), Chat, &provider);
    assert_eq!(reached("own"), "/project/chat/completions");
    assert_eq!(reached("moonshotai"), "/moonshot/v1/chat/completions");
    assert_says(&run.url("OPENCODE_CONFIG_CONTENT"), &["dark"]);
    assert_eq!(run.read("opencode.jsonc"), project);
}

#[test]
fn opencode_keeps_its_choice_of_default_model() {
    let config = json!({"provider": {"local": {"options": {"baseURL": "http://127.0.0.1:1"}}}}).to_string();
    let with_key = || user("").env("OPENAI_API_KEY", "k").project_file("opencode.json", &config);
    assert_eq!(names(&opencode_providers(&with_key().run("-- opencode"))), ["local"]);
    let recent = json!({"recent": [{"providerID": "openai", "modelID": "m"}]});
    let run = with_key().home_file(".local/state/opencode/model.json", recent).run("-- opencode");
    assert_eq!(names(&opencode_providers(&run)), ["local", "openai"]);
}

#[test]
fn codex_is_given_its_providers_url_after_the_users_own_overrides() {
    let provider = idle_provider();
    let config = format!("model_providers.own.base_url = '{}/own'", provider.url());
    let run = user("").home_file(".codex/config.toml", config).run("-- codex exec -c model_provider=own hi");
    let arguments = run.arguments();
    assert_eq!([&arguments[..4], &arguments[5..]].concat(), ["exec", "-c", "model_provider=own", "-c", "hi"]);
    let url = arguments[4].strip_prefix("model_providers.own.base_url=").unwrap().trim_matches('"');
    assert_eq!(path_reached(url, Responses, &provider), "/own/responses");

    let logged_in =
        user(&moved(&["openai"], &provider)).home_file(".codex/auth.json", json!({"OPENAI_API_KEY": "k"}));
    let run = logged_in.run("-- codex");
    let arguments = run.arguments();
    let url = arguments[1].strip_prefix("openai_base_url=").unwrap().trim_matches('"');
    assert_eq!(path_reached(url, Responses, &provider), "/openai/v1/responses");
}

#[test]
fn claude_is_given_a_flag_when_its_settings_would_beat_the_variable() {
    let provider = idle_provider();
    let settings = json!({"env": {"ANTHROPIC_BASE_URL": format!("{}/saved", provider.url())}});
    let run = user("").home_file(".claude/settings.json", settings).run("-- claude -p hi");
    let (arguments, url) = (run.arguments(), run.url("ANTHROPIC_BASE_URL"));
    assert_eq!(
        arguments,
        ["--settings", &json!({"env": {"ANTHROPIC_BASE_URL": url}}).to_string(), "-p", "hi"]
    );
    assert_eq!(path_reached(&url, Messages, &provider), "/saved/v1/messages");
    assert_eq!(run.var("ENABLE_TOOL_SEARCH"), None);
}

#[test]
fn claude_keeps_what_it_has_without_the_proxy_and_the_users_values_win() {
    const NAMES: [&str; 3] = [
        "ENABLE_TOOL_SEARCH",
        "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING",
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
    ];
    let values = |user: User, line: &str| {
        let run = user.run(line);
        NAMES.map(|name| run.var(name).unwrap_or_default())
    };
    assert_eq!(values(user(""), "-- claude"), ["true", "1", "1800000"]);
    let spelled_out = user("").env("ANTHROPIC_BASE_URL", "https://api.anthropic.com");
    assert_eq!(values(spelled_out, "-- claude"), ["true", "1", "1800000"]);
    let elsewhere = user("").env("ANTHROPIC_AUTH_TOKEN", "sk-kimi-0123");
    assert_eq!(values(elsewhere, "--upstream kimi -- claude"), ["", "", "1800000"]);
    let settings = json!({"env": {NAMES[1]: 0, NAMES[2]: "400000"}});
    let chosen = user("").env(NAMES[0], "auto").home_file(".claude/settings.json", settings);
    assert_eq!(values(chosen, "-- claude"), ["auto", "", ""]);
}

#[test]
fn a_login_goes_only_to_its_own_provider() {
    let config = "default_route = 'main'\nroutes.main.url = 'http://127.0.0.1:1'";
    let run = user(config).run("-- claude");
    assert!(run.url("ANTHROPIC_BASE_URL").ends_with("/anthropic"));
    assert_eq!(run.url("ENABLE_TOOL_SEARCH"), "true");

    assert_says(&user("").refusal("--upstream kimi -- claude"), &["the login for another provider"]);
    let chatgpt = json!({"auth_mode": "chatgpt", "tokens": {}});
    let said = user("").home_file(".codex/auth.json", chatgpt).refusal("--upstream openai -- codex");
    assert_says(&said, &["the login for another provider"]);
    let with_key = user("").env("ANTHROPIC_AUTH_TOKEN", "sk-kimi-0123").run("--upstream kimi -- claude");
    assert!(with_key.url("ANTHROPIC_BASE_URL").ends_with("/kimi"));
}

#[test]
fn kimi_is_given_its_default_model_through_variables() {
    let provider = idle_provider();
    let config = format!(
        "default_model = 'k'\nmodels.k = {{ provider = 'p', model = 'k3', max_context_size = 1000 }}\n\
         providers.p = {{ type = 'kimi', base_url = '{}/v1', api_key = 'key' }}",
        provider.url()
    );
    let run = user("").home_file(".kimi-code/config.toml", config).run("-- kimi");
    assert_eq!([run.url("KIMI_MODEL_NAME"), run.url("KIMI_MODEL_MAX_CONTEXT_SIZE")], ["k3", "1000"]);
    assert_eq!(run.url("KIMI_MODEL_CAPABILITIES"), "tool_use", "unset, it would switch thinking on");
    assert_eq!(path_reached(&run.url("KIMI_MODEL_BASE_URL"), Chat, &provider), "/v1/chat/completions");
}

#[test]
fn aider_is_given_a_flag_when_its_files_would_beat_the_variable() {
    let provider = idle_provider();
    let config = format!("model: openai/m\r\nopenai-api-base: '{}/saved' # mine\r\n", provider.url());
    let run = user(&moved(&["moonshot"], &provider)).project_file(".aider.conf.yml", config).run("-- aider");
    let arguments = run.arguments();
    assert_eq!(arguments[0], "--openai-api-base");
    assert_eq!(path_reached(&arguments[1], Chat, &provider), "/saved/chat/completions");
    assert_eq!(path_reached(&run.url("MOONSHOT_API_BASE"), Chat, &provider), "/moonshot/v1/chat/completions");
}

#[test]
fn an_agent_that_cannot_be_redirected_still_runs_unless_an_upstream_was_named() {
    let login = "default_model = 'k'\nmodels.k = { provider = 'p', model = 'k3' }\n\
                 providers.p = { type = 'kimi', base_url = 'http://127.0.0.1:1', oauth.key = 'file' }";
    for (command, file, content, reason) in [
        ("kimi", ".kimi-code/config.toml", login, "rather than a login"),
        ("codex", ".codex/config.toml", "key = sk-secret", "is not valid TOML"),
        ("codex --oss", ".codex/config.toml", "", "--oss"),
        ("opencode -m other/m", ".config/opencode/opencode.json", "{}", "options.baseURL"),
        ("aider --model groq/m", ".env", "GROQ_API_BASE=http://127.0.0.1:1", "export it"),
    ] {
        let said = user("").home_file(file, content).run(&format!("-- {command}")).finish();
        assert_says(&said, &["not proxied", reason]);
        assert!(!said.contains("sk-secret"));
        let said = user("").home_file(file, content).refusal(&format!("--upstream groq -- {command}"));
        assert_says(&said, &["--upstream cannot be obeyed", reason]);
    }
}
