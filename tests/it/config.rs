//! Reading settings: where they come from, and what a mistake is told.

use crate::support::*;

const CHECK: &[&str] = &["check", "--config", "steadfast.toml"];
const CHECK_ALL: &[&str] = &["check", "--all", "--config", "steadfast.toml"];
const SERVE: &[&str] = &["serve", "--config", "steadfast.toml", "--listen", "127.0.0.1:0"];

#[track_caller]
fn refusal(launch: Launch, args: &[&str]) -> String {
    let mut run = launch.spawn(args);
    assert!(!run.wait_for_exit().success(), "{args:?} accepted it:\n{}", run.stdout());
    assert!(!run.logs().contains("panicked"));
    run.logs()
}

#[test]
fn a_bad_file_is_named_with_the_key_and_the_fix() {
    let route = "[routes.main]\nurl = 'http://127.0.0.1:1'";
    let cases: [(&str, &[&str]); 19] = [
        ("[retry]\nmax_atempts = 3", &["max_atempts", "max_attempts"]),
        ("[retyr]\nmax_attempts = 3", &["retyr", "retry"]),
        (&format!("{route}\n[routes.main.backoff]\nintial = '1s'"), &["routes.main", "intial", "initial"]),
        ("[retry]\nmax_attempts = 'many'", &["max_attempts"]),
        ("[retry]\nmax_attempts = 0", &["max_attempts"]),
        ("[retry]\ndeadline = 'soon'", &["deadline"]),
        ("[backoff]\npolicy = 'linear'", &["policy", "exponential"]),
        ("[backoff]\ninitial = '20s'\nmax = '1s'", &["initial", "max"]),
        ("[backoff]\njitter = nan", &["jitter"]),
        ("[stream]\nhold = 'everything'", &["hold", "opening"]),
        ("max_body = 'large'", &["max_body"]),
        ("default_route = 'mian'", &["default_route", "mian"]),
        (&format!("{route}\nfallback = ['bakup']"), &["fallback", "bakup"]),
        (&format!("{route}\napi_key_env = 'UNSET_KEY'"), &["api_key_env", "UNSET_KEY"]),
        ("[routes.main]\nurl = 'localhost:1/v1'", &["routes.main", "url", "http"]),
        ("[routes.metrics]\nurl = 'http://127.0.0.1:1'", &["metrics"]),
        ("\n\n[retry", &["3"]),
        ("drain\u{a0}= '5s'", &["line 1", "plain space"]),
        ("drain = “5s”", &["line 1", "plain space or quote"]),
    ];
    for (file, expected) in cases {
        for args in [CHECK, SERVE] {
            let message = refusal(Launch::new("").config_file(file), args);
            let complete = expected.iter().chain(&["steadfast.toml"]).all(|part| message.contains(part));
            assert!(complete, "{file}\n{message}");
        }
    }
}

#[test]
fn a_missing_file_is_named() {
    assert!(refusal(Launch::new(""), &["serve", "--config", "absent.toml"]).contains("absent.toml"));
    let no_roots = Launch::to("https://localhost:1", "ca_file = 'absent.pem'");
    assert!(refusal(no_roots, SERVE).contains("absent.pem"));
}

#[test]
fn a_bad_variable_is_named() {
    for (name, value) in [
        ("STEADFAST_RETRY__MAX_ATTEMPTS", "many"),
        ("STEADFAST_RETRY__MAX_ATEMPTS", "3"),
        ("STEADFAST_RETRY_MAX_ATTEMPTS", "3"),
    ] {
        let message = refusal(Launch::new("").env(name, value), CHECK);
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let provider = Provider::play([Step::error(500, "oops")]);
    let file = format!(
        "\u{feff}[routes.main]\nurl = '{}'\nprovider = 'Moonshot'\n[retry]\nmax_attempts = 2\non = ['Server']\n\
         [backoff]\npolicy = 'Exponential'\ninitial = '1ms'\n[stream]\nhold = 'ALL'\n",
        provider.url().to_uppercase()
    );
    let proxy = Launch::new("").config_file(file.replace('\n', "\r\n")).start();
    assert_eq!(proxy.send(Chat.ask("hi")).expect(500).attempts(), 2);
    assert!(provider.last().text().contains("prompt_cache_key"));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let [in_file, in_flag] = [(); 2].map(|()| Provider::play([Step::error(500, "oops")]));
    let busy = in_file.address.to_string();
    let proxy = Launch::to(&in_file.url(), "retry.max_attempts = 4")
        .env("STEADFAST_RETRY__MAX_ATTEMPTS", "2")
        .env("STEADFAST_DEFAULT_ROUTE", "main")
        .env("STEADFAST_LISTEN", &busy)
        .spawn(&[SERVE, &["--upstream", &in_flag.url()]].concat())
        .listening();
    proxy.send(Request { target: "/v1/chat/completions".into(), ..Chat.ask("hi") }).expect(500);
    assert_eq!((in_file.count(), in_flag.count()), (0, 2));
}

#[test]
fn no_file_is_needed() {
    let provider = Provider::play([Step::json(200, "{}")]);
    let url = format!("{}/v1", provider.url());
    let proxy = Launch::new("")
        .config_file("")
        .env("STEADFAST_ROUTES__OLLAMA__URL", &url)
        .spawn(&["serve", "--listen", "127.0.0.1:0", "--upstream", &url])
        .listening();
    proxy.get("/v1/models").expect(200);
    assert_eq!(provider.last().target, "/v1/models");
}

#[test]
fn check_prints_the_settings_in_force_without_secrets() {
    let config = "retry.max_attempts = 37\naccess_token_env = 'TOKEN'\n\
        routes.main = { api_key_env = 'KEY', proxy = 'http://user:secret-1@127.0.0.1:2' }";
    let mut check = Launch::to("http://127.0.0.1:1/v1", config)
        .env("KEY", "secret-2")
        .env("TOKEN", "secret-3")
        .spawn(CHECK_ALL);
    assert!(check.wait_for_exit().success());
    let shown = check.stdout() + &check.logs();
    assert!(
        shown.contains("37") && shown.contains("keepalive_after") && !shown.contains("secret-"),
        "{shown}"
    );
}

#[track_caller]
fn settings_in_force(launch: Launch) -> toml::Table {
    let mut check = launch.spawn(CHECK_ALL);
    assert!(check.wait_for_exit().success());
    check.stdout().parse().unwrap()
}

#[test]
fn the_example_file_shows_the_defaults_and_its_commented_settings_load() {
    let example = include_str!("../../config/steadfast.toml");
    let defaults = settings_in_force(Launch::new("").config_file(""));
    assert_eq!(settings_in_force(Launch::new("").config_file(example)), defaults);

    let commented = regex::Regex::new(r"(?m)^# (\[[\w.]+\]|\w+ = )").unwrap();
    let enabled = commented.replace_all(example, "$1");
    let roots = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap().cert.pem();
    let mut launch = Launch::new("").config_file(&*enabled).file("company-ca.pem", roots);
    for named in regex::Regex::new(r#""([A-Z_]+)""#).unwrap().captures_iter(example) {
        launch = launch.env(&named[1], "made-up");
    }
    assert_ne!(settings_in_force(launch), defaults);
}

#[test]
fn a_busy_port_says_so() {
    let occupant = Provider::play([Step::stall()]);
    let address = occupant.address.to_string();
    let message = refusal(Launch::new(""), &["serve", "--listen", &address]);
    assert!(message.contains(&address) && message.contains("in use"), "{message}");
}

#[test]
fn json_logs_are_one_object_a_line() {
    let provider = Provider::play([Step::error(500, "two\nlines"), Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "log_format = 'json'");
    proxy.send(Chat.ask("hi")).expect(200);
    proxy.expect_log("retrying in");
    for line in proxy.logs().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "{line}");
    }
}

#[track_caller]
fn printed(launch: Launch, args: &[&str]) -> String {
    let mut run = launch.spawn(args);
    assert!(run.wait_for_exit().success());
    run.stdout()
}

#[test]
fn a_variable_with_no_effect_is_pointed_out() {
    Launch::new("").env("STEADFAST_PORT", "9000").start().expect_log("STEADFAST_PORT is not a setting");
    Launch::new("").env("STEADFAST_PORT", "9000").spawn(CHECK).expect_log("STEADFAST_LISTEN");
}

#[test]
fn check_prints_only_what_differs_from_the_defaults() {
    let differing =
        "[retry]\nmax_attempts = 3\n[routes.main]\nurl = 'https://gateway.invalid/v1'\nretry.deadline = '1m'";
    let file = format!("drain = '60s'\n{differing}\nretry.max_attempts = 3");
    let shown = printed(Launch::new("").config_file(file), CHECK);
    assert_eq!(shown.parse::<toml::Table>().unwrap(), differing.parse().unwrap(), "{shown}");
    assert_eq!(printed(Launch::new("").config_file(""), CHECK).lines().count(), 2);
}

#[test]
fn the_users_own_file_is_found_and_one_in_the_working_directory_is_not() {
    let home = tempfile::tempdir().unwrap();
    let in_home = |path: &str| home.path().join(path).to_str().unwrap().to_owned();
    for (folder, attempts) in [(".config/steadfast", 31), ("elsewhere/steadfast", 32)] {
        std::fs::create_dir_all(in_home(folder)).unwrap();
        std::fs::write(in_home(folder) + "/steadfast.toml", format!("retry.max_attempts = {attempts}"))
            .unwrap();
    }
    let attempts = |variable: &str, value: &str, args: &[&str]| {
        let launch = Launch::new("retry.max_attempts = 33").env("HOME", &in_home("")).env(variable, value);
        let shown: toml::Table = printed(launch, args).parse().unwrap();
        shown.get("retry").map(|retry| retry["max_attempts"].as_integer().unwrap())
    };
    assert_eq!(attempts("XDG_CONFIG_HOME", "", &["check"]), Some(31));
    assert_eq!(attempts("STEADFAST_CONFIG", "", &["check"]), Some(31));
    assert_eq!(attempts("XDG_CONFIG_HOME", &in_home("elsewhere"), &["check"]), Some(32));
    assert_eq!(attempts("XDG_CONFIG_HOME", &in_home("absent"), &["check"]), None);
    assert_eq!(attempts("XDG_CONFIG_HOME", "", CHECK), Some(33));
}

#[test]
fn an_upstream_needs_its_scheme_unless_it_is_on_this_machine() {
    let shown = printed(Launch::new(""), &[CHECK, &["--upstream", "localhost:9000/v1"]].concat());
    assert!(shown.contains("http://localhost:9000/v1"), "{shown}");
    let message = refusal(Launch::new(""), &[CHECK, &["--upstream", "host:9000/v1"]].concat());
    assert!(message.contains("https://") && !message.contains("unknown route"), "{message}");
}

#[test]
fn a_file_in_utf16_is_told_its_encoding() {
    let file: Vec<u8> =
        "\u{feff}retry.max_attempts = 37\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(refusal(Launch::new("").config_file(file), CHECK).contains("is not UTF-8"));
}

#[test]
fn a_variable_nested_without_end_is_no_setting() {
    let name = format!("STEADFAST_{}B", "A__".repeat(40_000));
    let mut check = Launch::new("").env(&name, "1").spawn(CHECK);
    assert!(check.wait_for_exit().success() && check.logs().contains("is not a setting"));
}

#[test]
fn a_running_proxy_is_asked_from_a_shell_that_lacks_its_keys() {
    let config =
        "routes.main = { url = 'http://127.0.0.1:1', api_key_env = 'KEY', headers.x-gate = '${KEY}' }";
    let proxy = Launch::new(config).env("KEY", "secret").start();
    let address = proxy.addresses()[0].to_string();
    for command in ["health", "status"] {
        printed(Launch::new(config), &[command, "--config", "steadfast.toml", "--listen", &address]);
    }
}
