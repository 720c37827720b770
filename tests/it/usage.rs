//! The stored record and `steadfast usage`.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::*;

/// The scripted answers report 100 tokens in, of which 60 cached, and 7 out. That comes to 40 + 6 + 70 cents.
const PRICES: &str = "prices.M = { input = 10000, cache_read = 1000, output = 100000 }";

/// One user's home folder, which all their commands share.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn record(&self) -> PathBuf {
        self.0.path().join(".local/state/steadfast/usage.db")
    }

    fn with_record(content: impl AsRef<[u8]>) -> Self {
        let home = Self::new();
        fs::create_dir_all(home.record().parent().unwrap()).unwrap();
        fs::write(home.record(), content).unwrap();
        home
    }

    fn user(&self, launch: Launch) -> Launch {
        launch.env("HOME", self.0.path().to_str().unwrap())
    }

    fn serve(&self, provider: &Provider, config: &str) -> Proxy {
        self.user(Launch::to(&provider.url(), config)).start()
    }

    /// Whether `steadfast usage` succeeded, and all that it printed.
    fn command(&self, launch: Launch, args: &[&str]) -> (bool, String) {
        let mut process = self.user(launch).spawn(&[&["usage", "--config", "steadfast.toml"], args].concat());
        (process.wait_for_exit().success(), process.stdout() + &process.logs())
    }

    fn says(&self, args: &[&str]) -> String {
        self.command(Launch::new(""), args).1
    }

    /// The report, once it has this many calls. It goes back a day, in case midnight passes.
    #[track_caller]
    fn report(&self, calls: usize, by: &str) -> Value {
        let mut report = Value::Null;
        eventually(|| {
            report = serde_json::from_str(&self.says(&["--json", "--since", "1d", "--by", by]))
                .unwrap_or_default();
            report["total"]["calls"].as_u64() >= Some(calls as u64)
        });
        assert_eq!(report["total"]["calls"], calls, "{report}");
        report
    }
}

/// Each row's key and cost.
fn costs(report: &Value) -> Vec<String> {
    let row = |row: &Value| format!("{} {}", row["key"], row["cost_text"]).replace('"', "");
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn stop(mut proxy: Proxy) {
    proxy.signal("TERM");
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn calls_tokens_failures_and_cost_are_recorded_and_nothing_else() {
    let mut reported = Chat.whole("SECRET answer");
    reported["usage"]["cost"] = json!(0.25);
    let provider = Provider::play([
        Step::error(500, "SECRET error"),
        Chat.stream("SECRET answer"),
        Step::json(200, reported),
        Chat.answer("SECRET answer"),
        Step::error(400, "no"),
        Step::json(200, json!({"input_tokens": 5})),
    ]);
    let home = Home::new();
    let proxy = home.serve(&provider, PRICES);
    let named =
        |request: Request| request.header("x-steadfast-session", "夜间").header("authorization", "SECRET");
    proxy.send(named(Chat.ask_stream("SECRET task"))).expect(200);
    proxy.send(named(Chat.ask("SECRET task")).field("model", "routed")).expect(200);
    proxy.send(Chat.ask("SECRET other").field("model", "new")).expect(200);
    proxy.send(Chat.ask("SECRET other").field("model", "new")).expect(400);
    proxy.send(Request::post("/main/v1/messages/count_tokens", json!({"model": "m"}))).expect(200);
    proxy.get("/main/v1/models").expect(200);
    stop(proxy);

    let report = home.report(4, "model");
    assert_eq!(costs(&report), ["m $1.16", "routed $0.25", "new unknown"]);
    let total = &report["total"];
    assert_eq!([&total["failed"], &total["hidden_failures"], &total["unpriced_calls"]], [1, 1, 1]);
    assert_eq!(total["tokens"], json!({"input": 300, "cached": 180, "cache_write": 0, "output": 21}));
    assert!(total["cost_usd"].is_null() && total["known_cost_usd"] == 1.41, "{total}");
    assert!(report["rows"][2]["known_cost_usd"].is_null());

    let text = home.says(&["--since", "1D", "--by", "Session"]);
    let row: Vec<_> = text.lines().nth(1).unwrap().split_whitespace().skip(1).collect();
    assert_eq!(row, ["2", "0", "1", "200", "14", "60%", "0", "0", "$1.41", "夜间"], "{text}");
    for words in ["1 failed, 1 failure hidden", "cost: $1.41 + unknown for 1 call", "no price for new"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(!String::from_utf8_lossy(&fs::read(home.record()).unwrap()).contains("SECRET"));
    #[cfg(unix)]
    for path in [&home.record(), home.record().parent().unwrap()] {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap()) & 0o077, 0);
    }
}

#[test]
fn the_tokens_of_a_cut_attempt_count_as_estimates() {
    let (before, _) = Chat.split("one two three four five six", "six");
    let provider = Provider::play([Step::sse(before).then_close(), Chat.stream("Hello")]);
    let home = Home::new();
    let proxy = home.serve(&provider, &format!("{PRICES}\nstream.hold = 'all'"));
    proxy.send(Chat.ask_stream("hi")).expect(200);
    let total = home.report(1, "day")["total"].take();
    let tokens = &total["tokens"];
    assert!(
        tokens["output"] == 7 && tokens["estimated_output"].is_u64() && tokens["wasted"].is_u64(),
        "{total}"
    );
    assert!(total["cost_is_estimate"] == true && total["cost_usd"].as_f64() > Some(1.16), "{total}");
    let text = home.says(&["--since", "1d"]);
    assert!(text.contains("that reported none: ~") && text.contains("cost: ~$"), "{text}");
}

#[test]
fn a_call_counts_at_the_route_and_model_that_served_it() {
    let (own, backup) = (Provider::play([Step::error(500, "oops")]), Provider::play([Chat.answer("Hi")]));
    let config = format!(
        "retry.max_attempts = 2\nroutes.main.fallback = ['backup']\n{PRICES}
        routes.backup = {{ url = '{}', models.m = 'vendor/m-1.5', prices.'*' = {{ input = 0, output = 0 }} }}",
        backup.url()
    );
    let home = Home::new();
    let proxy = home.serve(&own, &config);
    proxy.send(Chat.ask("hi")).expect(200);
    assert_eq!(costs(&home.report(1, "route")), ["backup $0.00"]);
    assert_eq!(costs(&home.report(1, "model")), ["vendor/m-1.5 $0.00"]);
}

#[test]
fn proxies_share_the_record_and_a_kill_loses_nothing_that_was_written() {
    let (provider, home) = (Provider::play([Chat.answer("Hi")]), Home::new());
    let proxies = [(); 3].map(|()| home.serve(&provider, PRICES));
    assert!(!home.record().parent().unwrap().exists());
    std::thread::scope(|scope| {
        for proxy in &proxies {
            scope.spawn(|| (0..10).for_each(|_| _ = proxy.send(Chat.ask("hi")).expect(200)));
        }
    });
    home.report(30, "route");
    drop(proxies);
    assert_eq!(costs(&home.report(30, "route")), ["main $34.80"]);
}

#[test]
fn a_price_given_later_applies_to_calls_that_had_none() {
    let (provider, home) = (Provider::play([Chat.answer("Hi")]), Home::new());
    let proxy = home.serve(&provider, "routes.main.provider = 'moonshot'");
    proxy.send(Chat.ask("hi")).expect(200);
    assert_eq!(costs(&home.report(1, "model")), ["m unknown"]);
    assert!(home.command(Launch::new(PRICES), &["--since", "1d"]).1.contains("cost: $1.16"));

    let catalogue =
        |output: u32| json!({"moonshotai": {"models": {"m": {"cost": {"input": 0, "output": output}}}}});
    let mirror = Provider::play([Step::json(200, catalogue(1_000_000))]);
    assert_eq!(home.says(&["--load-prices", &mirror.url()]), "Loaded the prices of 1 model.\n");
    assert_eq!(costs(&home.report(1, "model")), ["m $7.00"]);

    // The next call is priced as it ends, and keeps that cost when the price changes.
    proxy.send(Chat.ask("hi")).expect(200);
    assert_eq!(costs(&home.report(2, "model")), ["m $14.00"]);
    let load =
        |json: String| home.command(Launch::new("").file("api.json", json), &["--load-prices", "api.json"]);
    assert!(load(catalogue(0).to_string()).0);
    let (is_loaded, text) = load("<html>".into());
    assert!(!is_loaded && text.contains("not a models.dev catalogue"), "{text}");
    assert_eq!((costs(&home.report(2, "model")), mirror.count()), (vec!["m $7.00".into()], 1));
}

#[test]
fn a_file_that_is_damaged_newer_or_foreign_fails_no_call_and_is_left_alone() {
    let database = |sql: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(&file).unwrap().execute_batch(sql).unwrap();
        fs::read(&file).unwrap()
    };
    let provider = Provider::play([Chat.answer("Hi")]);
    for (content, words) in [
        (b"not a database, but somebody's notes".repeat(50), "damaged"),
        (include_bytes!("../fixtures/usage-1.db")[..3000].to_vec(), "damaged"),
        (database("CREATE TABLE usage (later); PRAGMA user_version = 2"), "newer steadfast"),
        (database("CREATE TABLE recipes (name)"), "another program's"),
    ] {
        let home = Home::with_record(&content);
        let proxy = home.serve(&provider, "");
        proxy.send(Chat.ask("hi")).expect(200);
        proxy.expect_log(words);
        assert!(proxy.get("/steadfast/usage").json()["problem"].as_str().unwrap().contains(words));
        let (is_shown, text) = home.command(Launch::new(""), &[]);
        assert!(!is_shown && text.contains(words) && text.contains("usage.db"), "{text}");
        assert_eq!(fs::read(home.record()).unwrap(), content);

        fs::remove_file(home.record()).unwrap();
        proxy.send(Chat.ask("hi")).expect(200);
        home.report(2, "day");
    }
}

#[test]
fn a_record_that_is_locked_or_deleted_is_written_again() {
    let (provider, home) = (Provider::play([Chat.answer("Hi")]), Home::new());
    let proxy = home.serve(&provider, "");
    proxy.send(Chat.ask("hi")).expect(200);
    home.report(1, "day");
    let other = Connection::open(home.record()).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    proxy.send(Chat.ask("hi")).expect(200);
    proxy.expect_log("locked");
    drop(other);
    home.report(2, "day");

    fs::remove_dir_all(home.record().parent().unwrap()).unwrap();
    proxy.send(Chat.ask("hi")).expect(200);
    home.report(1, "day");
}

#[test]
#[cfg(unix)]
fn calls_survive_an_exit_while_a_reader_holds_the_record() {
    let (provider, home) = (Provider::play([Chat.answer("Hi")]), Home::new());
    let make_call_and_exit = || {
        let args = [
            "run",
            "--config",
            "steadfast.toml",
            "--",
            "/bin/sh",
            "-c",
            "until [ -e done ]; do sleep 0.05; done",
        ];
        let launch = home.user(Launch::to(&provider.url(), PRICES)).env("PATH", "/usr/bin:/bin");
        let mut run = launch.env("TMPDIR", home.0.path().to_str().unwrap()).spawn(&args);
        let line = run.expect_log("status at http://");
        let address = line.split("http://").nth(1).unwrap().split([',', ' ', '/']).next().unwrap();
        Chat.ask("hi").open(address.parse().unwrap()).finish().expect(200);
        fs::write(run.path("done"), "").unwrap();
        assert!(run.wait_for_exit().success());
        run.logs()
    };
    make_call_and_exit();
    let reader = Connection::open(home.record()).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM usage").unwrap();
    let summary = make_call_and_exit();
    assert!(summary.contains("locked; saved 1 call in") && summary.contains("cost: $1.16"), "{summary}");
    assert_eq!(costs(&home.report(2, "route")), ["main $2.32"]);

    drop(reader);
    make_call_and_exit();
    assert_eq!(costs(&home.report(3, "route")), ["main $3.48"]);
    assert_eq!(fs::read_dir(home.record().with_file_name("usage-pending")).unwrap().count(), 0);
}

#[test]
fn with_no_usable_folder_or_switched_off_nothing_is_stored_and_calls_go_on() {
    let provider = Provider::play([Chat.answer("Hi")]);
    let (blocked, off) = (Home::new(), Home::new());
    fs::write(blocked.0.path().join(".local"), "a file").unwrap();
    for proxy in
        [blocked.serve(&provider, ""), off.serve(&provider, "usage_days = 0"), Proxy::to(&provider, "")]
    {
        proxy.send(Chat.ask("hi")).expect(200);
        assert!(proxy.get("/steadfast/usage").json()["problem"].is_string());
        stop(proxy);
    }
    assert_eq!(fs::read_dir(&off.0).unwrap().count(), 0);
    assert_eq!(off.says(&[]), "No call is recorded today.\n");
    let mut homeless = Launch::new("").spawn(&["usage"]);
    assert!(!homeless.wait_for_exit().success() && homeless.logs().contains("set HOME"));
}

#[test]
fn format_1_stays_readable_by_the_users_own_days_and_old_calls_are_forgotten() {
    let home = Home::with_record(include_bytes!("../fixtures/usage-1.db"));
    let days = |zone: &str| {
        let args = ["--json", "--by", "day", "--since", "2000-01-01"];
        costs(&serde_json::from_str(&home.command(Launch::new("").env("TZ", zone), &args).1).unwrap())
    };
    assert_eq!(days("UTC0"), ["2026-03-01 ~$1.75", "2026-03-02 $2.00 + unknown"]);
    assert_eq!(days("NPT-5:45"), ["2026-03-01 $0.25", "2026-03-02 ~$3.50 + unknown"]);
    let text = home.says(&["--since", "2026-01-01", "--by", "model"]);
    assert!(text.contains("2000+~1000  300+~50") && text.contains("wasted ~50 output tokens"), "{text}");

    let provider = Provider::play([Chat.answer("Hi")]);
    // These calls are older than any plausible default retention.
    Connection::open(home.record()).unwrap().execute("UPDATE usage SET at = at - 7305 * 86400", []).unwrap();
    for (config, rows) in [("usage_days = 60000", 3), ("", 3), ("usage_days = 30", 1)] {
        let proxy = home.serve(&provider, config);
        proxy.send(Chat.ask("hi")).expect(200);
        stop(proxy);
        assert_eq!(days("UTC0").len(), rows);
    }
}

#[test]
fn mistakes_are_named() {
    let home = Home::new();
    for (config, args, words) in [
        ("", &["--since", "lately"][..], "write it like 7d"),
        ("", &["--since", "99999999999d"], "write it like 7d"),
        ("", &["--load-prices", "missing.json"], "cannot load the prices"),
        ("prices.m = { input = -1, output = 1 }", &[], "prices.m"),
        ("prices.m = { input = 1 }", &[], "output"),
    ] {
        let text = home.command(Launch::new(config), args).1;
        assert!(text.contains(words), "{text}");
    }
}
