//! `run` gives its program none of our secrets, and leaves none on disk.

use super::*;

const TOKEN: &str = "secret-access-token-0123";

#[test]
fn the_program_gets_no_secret_of_ours() {
    let via = format!("steadfast://secret{}.{}@127.0.0.1:1", "A".repeat(18), "A".repeat(43));
    let config =
        "routes.groq = { api_key_env = ['FIRST', 'SPARE'], headers.x-gateway = '${USER}:${GATEWAY}' }
                  mcp.docs = { url = 'http://127.0.0.1:1', api_key_env = 'DOCS' }";
    let mut user = user(config).env("USER", "me").env("OPENAI_API_KEY", "own-key");
    for (name, value) in [
        ("STEADFAST_VIA", &*via),
        ("STEADFAST_ROUTES__GROQ__VIA", &via),
        ("COPY_OF_VIA", &via),
        ("STEADFAST_ROUTES__GROQ__PROXY", "http://me:secret@127.0.0.1:1"),
        ("STEADFAST_ACCESS_TOKEN", TOKEN),
        ("ANTHROPIC_CUSTOM_HEADERS", &format!("x-steadfast-token: {TOKEN}")),
        ("FIRST", "secret-1"),
        ("SPARE", "secret-2"),
        ("GATEWAY", "secret-3"),
        ("DOCS", "secret-4"),
    ] {
        user = user.env(name, value);
    }
    let mut run = user.run("app");
    let environment = run.read("environment");
    assert!(!environment.contains("secret") && run.var("STEADFAST_VIA").is_none(), "{environment}");
    assert_eq!([run.url("USER"), run.url("OPENAI_API_KEY")], ["me", "own-key"]);
    assert_says(&run.finish(), &["keys in DOCS, FIRST, GATEWAY, SPARE;"]);
}

#[test]
fn the_access_token_is_replaced_by_one_for_this_run() {
    let provider = Provider::play([Chat.answer("ok")]);
    let start = || {
        let config = format!("routes.openai = {{ url = '{}', api_key_env = 'HELD' }}", provider.url());
        user(&config)
            .env("HELD", "held-key")
            .env("STEADFAST_ACCESS_TOKEN", TOKEN)
            .env("OPENAI_API_KEY", TOKEN)
            .run("app")
    };
    let (run, other_run) = (start(), start());
    let address = run.url("OPENAI_BASE_URL").split('/').nth(2).unwrap().parse().unwrap();
    for (key, status) in
        [(other_run.url("OPENAI_API_KEY"), 401), (TOKEN.into(), 200), (run.url("OPENAI_API_KEY"), 200)]
    {
        let request = Chat.ask("hi").route("openai").header("authorization", format!("Bearer {key}"));
        request.open(address).finish().expect(status);
    }
    assert_eq!(provider.last().header("authorization"), Some("Bearer held-key"));
}

#[test]
fn a_key_stays_if_the_program_needs_it_for_its_own_calls() {
    let user = || {
        let config =
            "routes.openai.api_key_env = 'OPENAI_API_KEY'\nroutes.moonshot.api_key_env = 'MOONSHOT_API_KEY'";
        user(config).env("OPENAI_API_KEY", "first").env("MOONSHOT_API_KEY", "second")
    };
    let list_real_keys =
        |run: Run| [run.url("OPENAI_API_KEY") == "first", run.url("MOONSHOT_API_KEY") == "second"];
    assert_eq!(list_real_keys(user().run("opencode -m moonshotai/m")), [false, false]);
    assert_eq!(list_real_keys(user().env("OPENAI_BASE_URL", "http://127.0.0.1:1").run("app")), [true, false]);
    assert_eq!(
        list_real_keys(user().env("MOONSHOT_API_BASE", "http://127.0.0.1:1").run("aider")),
        [false, true]
    );
    assert_eq!(list_real_keys(user().run("opencode -m moonshotai-cn/m")), [false, true]);
    assert_eq!(list_real_keys(user().run("codex --oss")), [true, true]);

    let config = "default_model = 'k'\nmodels.k = { provider = 'p', model = 'k3' }\nproviders.p = \
                  { type = 'kimi', base_url = 'https://api.moonshot.ai/v1', api_key_env = 'MOONSHOT_API_KEY' }";
    let run = user().home_file(".kimi-code/config.toml", config).run("kimi");
    assert!(run.var("KIMI_MODEL_API_KEY").is_some() && !run.read("environment").contains("second"));
}

#[test]
fn no_file_with_a_secret_outlives_sigkill() {
    let state = json!({"mcpServers": {"files": {"command": "npx", "env": {"KEY": TOKEN}}}});
    let mut run = user("").home_file(".claude.json", state).run("claude");
    let file = run.arguments()[0].strip_prefix("--mcp-config=").unwrap().to_owned();
    assert_says(&fs::read_to_string(&file).unwrap(), &[TOKEN]);
    run.process.signal("KILL");
    run.process.wait_for_exit();
    wait_until("the file is gone", || !std::path::Path::new(&file).exists());
    let paths = fs::read_dir(run.home.path()).unwrap().map(|entry| entry.unwrap().path());
    let mut texts = paths.filter(|path| !path.ends_with(".claude.json")).flat_map(fs::read_to_string);
    assert!(!texts.any(|text| text.contains(TOKEN)));
}

#[test]
fn a_nested_run_uses_the_keys_of_the_outer_run() {
    for section in ["api_key_env = 'HELD'", "headers.authorization = 'Bearer ${HELD}'"] {
        let provider = Provider::play([Chat.answer("ok")]);
        let user = user(&format!("routes.held = {{ url = '{}', {section} }}", provider.url()));
        let user = user.env("HELD", "held-key").env("OPENAI_API_KEY", "unused");
        let mut run = user.run(&format!("{} run --upstream held app", env!("CARGO_BIN_EXE_steadfast")));
        call(&run.url("OPENAI_BASE_URL"), Chat).expect(200);
        assert_eq!(provider.last().header("authorization"), Some("Bearer held-key"));
        assert!(!run.read("environment").contains("held-key"));
        assert!(!run.finish().contains("is not a setting"));
    }
}
