//! The proxy and the CA in an agent's variables and its own files, under `run`.

use super::*;
use crate::network::HOST;

const DEAD_PROXY: &str = "http://127.0.0.1:1";

fn claude_user(config: &str) -> User {
    user(config).env("ANTHROPIC_BASE_URL", &format!("http://{HOST}"))
}

/// The value of Claude Code's last `--settings`.
fn read_settings(run: &Run) -> Value {
    let arguments = run.arguments();
    let value = &arguments[arguments.iter().rposition(|word| word == "--settings").unwrap() + 1];
    serde_json::from_str(&fs::read_to_string(value).unwrap_or(value.clone())).unwrap()
}

#[test]
fn claudes_proxy_is_ours_from_each_of_its_files() {
    let forward_proxy = idle_provider();
    let settings = json!({"env": {"HTTPS_PROXY": forward_proxy.url()}}).to_string();
    let user = || claude_user("").env("HTTPS_PROXY", DEAD_PROXY);
    for (user, line) in [
        (user().home_file(".claude.json", &settings), "claude"),
        (user().home_file(".claude/settings.json", &settings), "claude"),
        (user().home_file(".claude/remote-settings.json", &settings), "claude"),
        (user().project_file(".claude/settings.json", &settings), "claude -p"),
        (user().project_file(".claude/settings.local.json", &settings), "claude -p"),
        (user(), &format!("claude --settings {settings}")),
    ] {
        let run = user.run(line);
        let target = path_reached(&run.url("ANTHROPIC_BASE_URL"), Messages, &forward_proxy);
        assert_eq!(target, format!("http://{HOST}/v1/messages"));
    }
}

#[test]
fn claude_reaches_us_directly_whatever_its_files_say() {
    let settings = json!({"env": {"HTTPS_PROXY": DEAD_PROXY}});
    let run = claude_user("").home_file(".claude/settings.json", settings).run("claude");
    assert_eq!([run.url("NO_PROXY"), run.url("no_proxy")], ["127.0.0.1"; 2]);

    let settings = json!({"env": {"HTTPS_PROXY": DEAD_PROXY, "NO_PROXY": "corp"}});
    let user = || claude_user("").home_file(".claude/settings.json", &settings);
    let lists = json!({"NO_PROXY": "corp,127.0.0.1", "no_proxy": "corp,127.0.0.1"});
    assert_eq!(read_settings(&user().run("claude")), json!({"env": lists}));
    let run = user().project_file("own.json", r#"{"model":"sk-secret"}"#).run("claude --settings own.json");
    assert_eq!(read_settings(&run), json!({"env": lists, "model": "sk-secret"}));
    assert!(!run.read("arguments").contains("sk-secret"));
}

#[test]
fn a_projects_ca_is_not_trusted_with_a_key_that_we_hold() {
    let provider = SecureProvider::start(0, |_, _| Secure::Stream(Messages.events("ok")));
    let settings = json!({"env": {"NODE_EXTRA_CA_CERTS": "ca.pem"}}).to_string();
    let held = format!("routes.held = {{ url = '{}', api_key_env = 'KEY' }}", provider.url());
    for (config, is_in_project, status) in [("", true, 200), (&*held, true, 502), (&*held, false, 200)] {
        let user = user(config).env("KEY", "k").env("ANTHROPIC_BASE_URL", &provider.url());
        let user = match is_in_project {
            true => user.project_file(".claude/settings.json", &settings),
            false => user.home_file(".claude/settings.json", &settings),
        };
        let run = user.project_file("ca.pem", &provider.certificate).run("claude -p");
        call(&run.url("ANTHROPIC_BASE_URL"), Messages).expect(status);
    }
}

#[test]
fn codexs_and_aiders_dotenv_files_name_our_proxy() {
    let forward_proxy = idle_provider();
    let dotenv = format!("HTTP_PROXY={}\n", forward_proxy.url());
    let config = format!("model_provider = 'own'\nmodel_providers.own.base_url = 'http://{HOST}'");
    for (line, no_proxy) in [("", "127.0.0.1"), ("NO_PROXY=corp,127.0.0.0/8", "corp,127.0.0.0/8,127.0.0.1")] {
        let user = user("").env("HTTP_PROXY", DEAD_PROXY).home_file(".codex/config.toml", &config);
        let run = user.home_file(".codex/.env", dotenv.clone() + line).run("codex");
        let url = run.arguments()[1].split('"').nth(1).unwrap().to_owned();
        assert_eq!(path_reached(&url, Responses, &forward_proxy), format!("http://{HOST}/responses"));
        assert_eq!(run.url("NO_PROXY"), no_proxy);
    }

    let user = user("").env("OPENAI_API_BASE", &format!("http://{HOST}"));
    let run = user.project_file(".env", dotenv + "no_proxy=corp").run("aider --model openai/m");
    path_reached(&run.url("OPENAI_API_BASE"), Chat, &forward_proxy);
    assert_eq!(run.arguments()[2..4], ["--set-env", "no_proxy=corp,127.0.0.1"]);
}

#[test]
fn codex_is_given_the_loopback_name_that_its_dotenv_lists() {
    let user = user("").home_file(".codex/.env", "ALL_PROXY=127.0.0.1:1\nNO_PROXY=corp,localhost");
    let run = user.home_file(".codex/auth.json", json!({"OPENAI_API_KEY": "k"})).run("codex");
    assert_says(&run.arguments()[1], &["http://localhost:"]);
}

#[test]
fn aiders_own_set_env_option_is_never_hidden() {
    let user = user("").project_file(".env", "http_proxy=127.0.0.1:1\nno_proxy=corp");
    let mut run = user.project_file(".aider.conf.yml", "set-env: A=b").run("aider");
    assert_eq!(run.arguments(), [""]);
    assert_says(&run.finish(), &["not proxied", "add 127.0.0.1 to no_proxy in"]);
}

#[test]
fn the_variables_are_read_in_the_agents_own_order() {
    let provider = idle_provider();
    let (url, tunnels) = connect_proxy(provider.address);
    let config = "retry.max_attempts = 1";
    let base = format!("https://{HOST}");
    let claude = user(config).env("ANTHROPIC_BASE_URL", &base).env("HTTP_PROXY", DEAD_PROXY);
    call(&claude.env("http_proxy", &url).run("claude").url("ANTHROPIC_BASE_URL"), Messages);
    let kimi = user(config).env("KIMI_MODEL_NAME", "m").env("KIMI_MODEL_BASE_URL", &base);
    call(&kimi.env("HTTP_PROXY", &url).run("kimi").url("KIMI_MODEL_BASE_URL"), Chat);
    assert_eq!(tunnels.lines(), vec![format!("CONNECT {HOST}:443 HTTP/1.1"); 2]);
}

#[test]
fn an_agent_whose_settings_we_cannot_follow_is_left_as_it_is() {
    let codex = "openai_base_url = 'http://127.0.0.1:2'\nmcp_servers.docs.url = 'http://127.0.0.1:2/mcp'";
    let managed = json!({"env": {"HTTPS_PROXY": DEAD_PROXY, "no_proxy": "corp"}}).to_string();
    let with_certificate = json!({"env": {"CLAUDE_CODE_CLIENT_CERT": "me.pem"}}).to_string();
    for (program, file, content, reason) in [
        ("codex", ".codex/.env", "ALL_PROXY=127.0.0.1:1\nNO_PROXY=corp", "add 127.0.0.1 to NO_PROXY in"),
        ("claude", ".claude/remote-settings.json", &managed, "add 127.0.0.1 to no_proxy in"),
        ("claude", ".claude/settings.json", &with_certificate, "client certificate"),
        ("aider", ".env", "http_proxy=127.0.0.1:1\nno_proxy=a, b", "cannot parse no_proxy"),
        ("aider", ".aider.conf.yml", "set-env:\n  - HTTP_PROXY=127.0.0.1:1", "export it"),
        ("app ~/.env", ".env", "HTTP_PROXY=127.0.0.1:1", "sets HTTP_PROXY; export it"),
    ] {
        let user = user("").home_file(".codex/config.toml", codex).home_file(file, content);
        let line = program.replace('~', user.home.path().to_str().unwrap());
        let mut run = user.run(&line);
        assert!(!(run.read("environment") + &run.read("arguments")).contains("http://127.0.0.1"), "{reason}");
        assert_says(&run.finish(), &["not proxied", reason]);
    }
}

#[test]
fn a_project_file_without_a_proxy_does_not_prevent_proxying() {
    let provider = idle_provider();
    let app = user("").project_file(".env", "REQUESTS_CA_BUNDLE=ca.pem");
    let run = app.run(&format!("--upstream {} app", provider.url()));
    path_reached(&run.url("OPENAI_BASE_URL"), Chat, &provider);

    for (content, is_proxied) in [(r#"{"permissions": {"#, true), (r#"{"env": {"HTTPS_PROXY": "#, false)] {
        let run = user("").project_file(".claude/settings.local.json", content).run("claude -p");
        assert_eq!(run.var("ANTHROPIC_BASE_URL").is_some(), is_proxied, "{content}");
    }
}
