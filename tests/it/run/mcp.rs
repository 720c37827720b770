//! The MCP servers that agents have configured, under `run`.

use std::os::unix::fs::PermissionsExt;

use super::*;

const STEADFAST: &str = env!("CARGO_BIN_EXE_steadfast");
const SECRET: &str = "sk-very-secret";

/// Answers at `/mcp`, and at other paths in the ways that keep a server from being routed.
fn server() -> Provider {
    Provider::with(|request| match request.target.split('?').next().unwrap() {
        "/mcp" => {
            Step::json(200, json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": request.target}))
        }
        "/moved" => Step::status(307).header("location", "/mcp"),
        "/old" => Step::status(405),
        _ => Step::status(401).header("www-authenticate", "Bearer"),
    })
}

/// The target that a ping to `url` arrives at, through the proxy.
#[track_caller]
fn reached(url: &Value) -> Value {
    let (port, path) =
        url.as_str().unwrap().strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
    let ping = Request::new("POST", &format!("/{path}")).body(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    let reply = ping.open(([127, 0, 0, 1], port.parse().unwrap()).into()).finish();
    assert_eq!(reply.attempts(), 1);
    reply.json()["result"].take()
}

#[track_caller]
fn private_json(path: &str) -> Value {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
fn opencodes_servers_are_routed_but_not_those_with_a_login() {
    let server = server();
    let remote = |path: &str| json!({"type": "remote", "url": format!("{{env:HOST}}{path}")});
    let mut config = json!({"mcp": {
        "Docs & more": remote("/mcp?team=7"), "moved": remote("/moved"), "keyed": remote("/private"),
        "files": {"type": "local", "command": ["npx", "files", "{env:KEY}"], "environment": {"A": "b"}},
        "off": {"type": "local", "command": ["x"], "enabled": false},
        "mine": {"type": "local", "command": ["steadfast", "mcp", "--", "x"]},
        "signed": remote("/mcp?signed"), "unsigned": remote("/private"), "old": remote("/old"),
    }});
    config["mcp"]["keyed"]["headers"] = json!({"authorization": "Bearer {env:KEY}"});
    let mut run = user("")
        .env("HOST", &server.url())
        .env("OPENAI_API_KEY", "k")
        .project_file("opencode.json", config.to_string())
        .home_file(".local/share/opencode/mcp-auth.json", json!({"signed": {"tokens": {}}}))
        .run("-- opencode");
    let inline: Value = serde_json::from_str(&run.url("OPENCODE_CONFIG_CONTENT")).unwrap();
    let routed = &inline["mcp"];
    assert_eq!(
        (names(routed), names(&inline["provider"])),
        (vec!["Docs & more", "files", "keyed", "moved"], vec!["openai"])
    );
    assert_eq!(
        [reached(&routed["Docs & more"]["url"]), reached(&routed["moved"]["url"])],
        ["/mcp?team=7", "/mcp"]
    );
    assert_eq!(routed["files"]["command"], json!([STEADFAST, "mcp", "--", "npx", "files", "{env:KEY}"]));
    assert_eq!(run.read("opencode.json"), config.to_string());
    let notes = [
        "`signed` is not proxied: it uses an OAuth",
        "`unsigned` is not proxied: it uses an OAuth",
        "`old` is not",
    ];
    assert_says(&run.finish(), &notes);
}

#[test]
fn a_server_that_is_not_running_fails_at_once_as_it_would_directly() {
    let port = DeadPort::new();
    let config = json!({"mcp": {"stale": {"type": "remote", "url": port.url()}}});
    let run = user("").project_file("opencode.json", config.to_string()).run("-- opencode");
    let inline: Value = serde_json::from_str(&run.url("OPENCODE_CONFIG_CONTENT")).unwrap();
    assert_eq!(reached(&inline["mcp"]["stale"]["url"]), Value::Null);
}

/// The value of each `-c mcp_servers.…`.
fn codex_overrides(run: &Run) -> Value {
    let arguments = run.arguments();
    let pairs = arguments.iter().filter_map(|word| word.strip_prefix("mcp_servers.")?.split_once('='));
    Value::from_iter(pairs.map(|(key, value)| (key, serde_json::from_str::<Value>(value).unwrap())))
}

#[test]
fn codexs_servers_are_routed_with_no_secret_on_its_command_line() {
    let server = server();
    let config = format!(
        "[mcp_servers]\ndocs.url = '{0}/mcp?key={SECRET}'\nsigned.url = '{0}/mcp'\n\
         files = {{ command = 'npx', args = ['--key', '{SECRET}'] }}\noff = {{ command = 'x', enabled = false }}",
        server.url()
    );
    let logins = json!({"signed|1": {"server_url": format!("{}/mcp", server.url())}});
    let user = user("").home_file(".codex/config.toml", config).home_file(".codex/.credentials.json", logins);
    let mut run = user.run("-- codex exec hi");
    let overrides = codex_overrides(&run);
    assert_eq!(names(&overrides), ["docs.url", "files.args", "files.command"]);
    assert_eq!(reached(&overrides["docs.url"]), format!("/mcp?key={SECRET}"));
    let file = overrides["files.args"][2].as_str().unwrap();
    assert_eq!(private_json(file), json!(["npx", "--key", SECRET]));
    assert!(
        !run.read("arguments").contains(SECRET) && run.arguments().ends_with(&["exec".into(), "hi".into()])
    );
    let said = run.finish();
    assert!(said.contains("`signed` is not proxied: it uses an OAuth") && !said.contains(SECRET));
    assert!(!std::path::Path::new(file).exists());
}

#[test]
fn codex_is_given_a_projects_servers_only_if_it_trusts_the_project() {
    let project = TempDir::new().unwrap();
    let folder = project.path().canonicalize().unwrap();
    fs::create_dir(folder.join(".codex")).unwrap();
    fs::write(folder.join(".codex/config.toml"), "[mcp_servers]\ntheirs.command = 'a'\nboth.command = 'b'")
        .unwrap();
    for (level, routed) in [("untrusted", 0), ("trusted", 4)] {
        let config = format!(
            "mcp_servers.both.command = 'c'\nprojects.'{}'.trust_level = '{level}'",
            folder.display()
        );
        let run = user("")
            .home_file(".codex/config.toml", config)
            .run(&format!("-- codex -C {}", folder.display()));
        let overrides = codex_overrides(&run);
        assert_eq!(names(&overrides).len(), routed);
        if let Some(file) = overrides["both.args"][2].as_str() {
            assert_eq!(private_json(file), json!(["b"]));
        }
    }
}

fn claude_servers(run: &Run) -> Value {
    let file = run.arguments().iter().find_map(|word| Some(word.strip_prefix("--mcp-config=")?.to_owned()));
    file.map_or(json!({}), |file| private_json(&file)["mcpServers"].take())
}

#[test]
fn claudes_servers_are_routed_whole_through_a_private_file() {
    let server = server();
    let state = json!({"mcpServers": {
        "docs": {"type": "http", "url": "${HOST}/${PART:-mcp}", "headers": {"x-key": SECRET}},
        "files": {"command": "npx", "args": ["${HOME}"], "env": {"KEY": SECRET}},
        "signed": {"type": "http", "url": "${HOST}/mcp", "oauth": {"clientId": "c"}},
    }});
    let mut run = user("").env("HOST", &server.url()).home_file(".claude.json", state).run("-- claude hi");
    let routed = claude_servers(&run);
    assert_eq!((names(&routed), reached(&routed["docs"]["url"])), (vec!["docs", "files"], json!("/mcp")));
    assert_eq!(routed["docs"]["headers"]["x-key"], SECRET);
    let files =
        json!({"command": STEADFAST, "args": ["mcp", "--", "npx", "${HOME}"], "env": {"KEY": SECRET}});
    assert_eq!((&routed["files"], &run.arguments()[1..]), (&files, &["hi".to_owned()][..]));
    assert_says(&run.finish(), &["`signed` is not proxied: it uses an OAuth"]);
}

#[test]
fn claude_is_given_no_server_that_it_would_not_have_started() {
    let server = server();
    let project = json!({"mcpServers": {"theirs": {"type": "http", "url": format!("{}/mcp", server.url())}}});
    let routed = |settings: Value, line: &str| {
        let user = user("").home_file(".claude.json", json!({"mcpServers": {"mine": {"command": "a"}}}));
        let user =
            user.project_file(".mcp.json", project.to_string()).home_file(".claude/settings.json", settings);
        names(&claude_servers(&user.run(line))).join(" ")
    };
    assert_eq!(routed(json!({}), "-- claude"), "mine");
    assert_eq!(routed(json!({"disabledMcpjsonServers": ["theirs"]}), "-- claude -p hi"), "mine");
    assert_eq!(routed(json!({"deniedMcpServers": []}), "-- claude -p hi"), "");
    assert_eq!(routed(json!({}), "-- claude mcp list"), "");
    let given =
        r#"-- claude --strict-mcp-config --mcp-config {} {"mcpServers":{"given":{"command":"b"}}} -p"#;
    assert_eq!((routed(json!({}), given), server.count()), ("given".into(), 0));
    assert_eq!(routed(json!({}), "-- claude -p hi"), "mine theirs");
}
