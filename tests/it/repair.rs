//! `POST /steadfast/repair` and `steadfast repair`, against scripted models.

mod placement;

use crate::support::*;

const CODE: &str = "function one() {\n  return 1;\n}\n\nfunction add(a, b) {\n  return (a + b; // :)\n}\n";
const ERROR: &str = "sum.js:6:16: missing ) in parenthetical";

fn repair() -> Request {
    Request::post("/steadfast/repair", json!({"route": "main", "model": "m", "error": ERROR, "code": CODE}))
}

fn add(body: &str) -> String {
    format!("Here you are:\n```js\nfunction add(a, b) {{\n  {body} // :)\n}}\n```\nThat should do it.")
}

fn fix() -> Step {
    Chat.answer(&*add("return (a + b);"))
}

fn fixed() -> String {
    CODE.replace("b;", "b);")
}

fn envelope(sent: &Received) -> Value {
    serde_json::from_str(sent.json()["messages"][1]["content"].as_str().unwrap()).unwrap()
}

#[test]
fn a_dry_run_builds_the_envelope_and_calls_nothing() {
    let provider = Provider::play([fix()]);
    let proxy = Proxy::to(&provider, "repair.surrounding_lines = 2");
    let report = proxy.send(repair().field("dry_run", true).field("session", "s")).expect(200).json();
    assert_eq!((provider.count(), &report["attempts"], &report["code"]), (0, &json!(0), &json!(CODE)));
    let envelope = &report["envelope"];
    assert_eq!((&envelope["type"], &envelope["session"]), (&json!("jitter.request.v1"), &json!("s")));
    assert!(envelope["ts"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert_eq!(
        envelope["constraints"],
        json!({"max_lines_changed": 25, "disallow_keywords": ["eval", "child_process"]})
    );
    let pair = |open, close, missing| json!({"open": open, "close": close, "missingClose": missing});
    assert_eq!(
        envelope["context"],
        json!({
            "error_message": ERROR, "original_code": CODE, "last_patch_code": null, "language": "javascript",
            "wider_context": {
                "function_name": "add",
                "function_code": "function add(a, b) {\n  return (a + b; // :)\n}\n",
                "surrounding": "}\n\n…\n",
            },
            "syntax_balance": {
                "paren": pair(3, 2, 1), "brace": pair(2, 2, 0), "bracket": pair(0, 0, 0),
                "semicolonHeuristicMissing": 0,
            },
        })
    );
}

#[test]
fn a_repair_goes_through_the_proxys_own_retries_with_the_callers_key() {
    let provider = Provider::play([Step::reset(), Step::error(503, "busy"), fix()]);
    let proxy = Proxy::to(&provider, "");
    let report = proxy.send(repair().header("authorization", "Bearer sk-test")).expect(200).json();
    assert_eq!(
        (&report["success"], &report["attempts"], &report["code"]),
        (&json!(true), &json!(1), &json!(fixed()))
    );
    assert!(report["diff"].as_str().unwrap().contains("-  return (a + b; // :)\n+  return (a + b); // :)\n"));
    let sent = provider.last();
    assert_eq!((sent.header("authorization"), &sent.json()["model"]), (Some("Bearer sk-test"), &json!("m")));
    assert_eq!(envelope(&sent), report["envelope"]);
    assert!(sent.json()["messages"][0]["content"].as_str().unwrap().contains("`(` is opened 3 times"));
    proxy.expect_metric("steadfast_retries_total", &[("route", "main")], 2);
}

#[test]
fn each_rejection_feeds_the_next_envelope() {
    let provider = Provider::play([fix()]);
    let proxy = Proxy::to(&provider, "");
    let out_of_tokens = Chat.whole(&*fixed()).to_string().replace(r#""stop""#, r#""length""#);
    let says = |reply: String| Chat.answer(&*reply);
    for (bad, complaint, patch) in [
        (says("You are missing a parenthesis.".into()), "holds no code", ""),
        (says(format!("```js\n{CODE}```")), "unchanged", "(a + b;"),
        (says(add("return ((a + b);")), "does not parse: line 6", "((a"),
        (says(add(&"a++;\n".repeat(40))), "the limit is 25", "a++"),
        (says(add("return eval('a + b');")), "forbidden identifier `eval`", "eval"),
        (says(add("require('child_process');")), "forbidden identifier `child_process`", "require"),
        (says("```js\nreturn (a + b);\n```".into()), "leaves out the function", "return"),
        (says(add(&"[".repeat(5000))), "nests brackets", ""),
        (Step::json(200, out_of_tokens), "cut off", ""),
    ] {
        provider.replay([bad, fix()]);
        let report = proxy.send(repair()).expect(200).json();
        assert_eq!((&report["attempts"], &report["code"]), (&json!(2), &json!(fixed())), "{complaint}");
        let second = envelope(&provider.last());
        let status = &second["last_attempt_status"];
        assert!(status["message"].as_str().unwrap().contains(complaint), "{status}");
        assert!(second["context"]["last_patch_code"].as_str().unwrap_or("").contains(patch));
        assert_eq!(second["last_envelope"], envelope(&provider.received()[0]));
    }
}

#[test]
fn three_rejections_return_the_code_untouched_after_the_backoff() {
    let provider = Provider::play([fix()]);
    let proxy = Proxy::to(&provider, "backoff = { initial = '50ms', max = '50ms' }");
    let report = proxy
        .send(
            repair()
                .field("constraints", json!({"disallow_keywords": ["a"]}))
                .field("code", "function add(x) {\n  return (x;\n}\n"),
        )
        .expect(200)
        .json();
    assert_eq!(
        (&report["success"], &report["attempts"], &report["diff"]),
        (&json!(false), &json!(3), &json!(""))
    );
    assert_eq!(report["code"], report["envelope"]["context"]["original_code"]);
    assert!(report["error"].as_str().unwrap().contains("forbidden identifier `a`"));
    assert_eq!(report["envelope"]["constraints"]["max_lines_changed"], 25);
    assert_eq!(report["envelope"]["last_envelope"]["last_envelope"], Value::Null);
    assert!(provider.received().windows(2).all(|pair| pair[1].at - pair[0].at >= ms(50)));
}

#[test]
fn a_providers_refusal_ends_the_repair_at_once() {
    let provider = Provider::play([Step::error(401, "Incorrect API key")]);
    let report = Proxy::to(&provider, "").send(repair()).expect(502).json();
    assert!(report["error"].as_str().unwrap().contains("Incorrect API key"), "{report}");
    assert_eq!((provider.count(), &report["success"]), (1, &json!(false)));
}

#[test]
fn the_model_can_be_asked_in_any_dialect() {
    for dialect in DIALECTS {
        let provider = Provider::play([dialect.answer(&*add("return (a + b);"))]);
        let proxy = Proxy::to(&provider, &format!("repair.dialect = '{dialect:?}'"));
        assert_eq!(proxy.send(repair()).expect(200).json()["code"], fixed());
        assert_eq!(format!("/main{}", provider.last().target), dialect.ask("").target);
    }
}

#[test]
fn a_session_whose_errors_stop_falling_is_refused() {
    let provider = Provider::play([fix()]);
    let proxy = Proxy::to(&provider, "");
    let send = |session: &str, errors: u32, confidence: f64| {
        proxy.send(
            repair().field("session", session).field("error_count", errors).field("confidence", confidence),
        )
    };
    send("s", 5, 0.2).expect(200);
    let second = &send("s", 3, 0.6).expect(200).json()["envelope"];
    assert_eq!(
        second["trend"],
        json!({"errors": "falling", "confidence": "rising", "error_counts": [5, 3], "should_continue": true})
    );
    assert_eq!(second["last_attempt_status"]["errors_resolved"], 2);
    assert_eq!(second["last_envelope"]["metadata"]["error_count"], 5);
    send("s", 3, 0.6).expect(200);
    send("s", 4, 0.6).expect(200);
    for _ in 0..2 {
        let refused = send("s", 3, 0.6).expect(429);
        assert!(refused.json()["error"].as_str().unwrap().contains("stopped falling"));
        assert!(refused.header("retry-after").is_some());
    }
    assert_eq!(provider.count(), 4);
    send("other", 3, 0.6).expect(200);
    let stranger = proxy.send(repair().field("session", "s").header("authorization", "Bearer sk-other"));
    assert_eq!(stranger.expect(200).json()["envelope"]["last_envelope"], Value::Null);
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let provider = Provider::play([fix()]);
    let proxy = Proxy::to(&provider, &format!("mcp.tools.url = '{}'", provider.url()));
    for (request, status, cause) in [
        (repair().field("code", "x".repeat(1_100_000)), 413, "`code` is larger"),
        (repair().field("code", "(".repeat(100_000)), 400, "nests brackets"),
        (repair().body("[".repeat(100_000)), 400, "invalid"),
        (repair().field("code", " "), 400, "`code` is empty"),
        (repair().field("error_count", -1), 400, "error_count"),
        (repair().field("confidence", 7), 400, "confidence"),
        (repair().field("dryrun", true), 400, "dryrun"),
        (repair().field("model", ""), 400, "model"),
        (repair().field("route", "nowhere"), 404, "nowhere"),
        (repair().field("route", "mcp/tools"), 404, "no route `mcp/tools`"),
    ] {
        let report = proxy.send(request).expect(status).json();
        assert!(report["error"].as_str().unwrap().contains(cause), "{}", report["error"]);
    }
    proxy.send(repair().header("origin", "https://example.com")).expect(403);
    assert_eq!(provider.count(), 0);
}

#[test]
fn the_access_token_guards_repairs_and_is_not_forwarded() {
    let provider = Provider::play([fix()]);
    let config = "access_token_env = 'TOKEN'\nroutes.main.api_key_env = 'KEY'";
    let proxy = Launch::to(&provider.url(), config).env("TOKEN", "secret").env("KEY", "sk-held").start();
    proxy.send(repair()).expect(401);
    proxy.send(repair().header("authorization", "Bearer secret")).expect(200);
    assert_eq!((provider.count(), provider.last().header("authorization")), (1, Some("Bearer sk-held")));
}

#[cfg(unix)]
mod command {
    use std::fs;

    use super::*;

    const PATH: (&str, &str) = ("PATH", "/usr/bin:/bin");
    /// Passes once the parenthesis is closed.
    const CHECK: &str = "grep -q 'b);' sum.js || { echo 'sum.js:6: error: still open'; exit 1; }";

    fn start(provider: &Provider, code: &str, args: &[&str]) -> Proxy {
        let launch = Launch::to(&provider.url(), "").file("sum.js", code).env(PATH.0, PATH.1);
        launch.spawn(&[&["repair", "sum.js", "--config", "steadfast.toml", "--model", "m"], args].concat())
    }

    fn file(run: &Proxy) -> String {
        fs::read_to_string(run.path("sum.js")).unwrap()
    }

    fn has_backup(run: &Proxy) -> bool {
        run.path("sum.js.steadfast-backup").exists()
    }

    #[test]
    fn prints_the_diff_and_leaves_the_file() {
        let provider = Provider::play([fix()]);
        for args in [["--error", ERROR], ["--check", CHECK]] {
            let mut run = start(&provider, CODE, &args);
            assert!(run.wait_for_exit().success());
            assert!(
                run.stdout().starts_with("--- sum.js\n+++ sum.js\n")
                    && run.stdout().contains("+  return (a + b);")
            );
            assert_eq!((file(&run), has_backup(&run)), (CODE.into(), false));
        }
    }

    #[test]
    fn the_check_judges_each_attempt_and_write_keeps_the_files_form() {
        let saved = |code: &str| format!("\u{feff}{}", code.trim_end().replace('\n', "\r\n"));
        let provider = Provider::play([Chat.answer(&*add("return a;")), fix()]);
        let mut run = start(&provider, &saved(CODE), &["--check", CHECK, "--write"]);
        assert!(run.wait_for_exit().success());
        assert_eq!((file(&run), has_backup(&run)), (saved(&fixed()), false));
        let second = envelope(&provider.last());
        assert!(second["context"]["error_message"].as_str().unwrap().contains("still open"));
        assert!(second["context"]["last_patch_code"].as_str().unwrap().contains("return a;"));
    }

    #[test]
    fn the_key_comes_from_the_variable_that_is_named() {
        let provider = Provider::play([fix()]);
        let args = ["--upstream", &provider.url(), "--model", "m", "--api-key-env", "KEY", "--error", ERROR];
        let launch = Launch::new("").file("sum.js", CODE).env("KEY", "sk-test");
        assert!(launch.spawn(&[&["repair", "sum.js"], &args[..]].concat()).wait_for_exit().success());
        assert_eq!(provider.last().header("authorization"), Some("Bearer sk-test"));
    }

    #[test]
    fn a_failed_repair_writes_nothing() {
        let provider = Provider::play([Chat.answer(&*add("return a;"))]);
        let mut run = start(&provider, CODE, &["--check", CHECK, "--write"]);
        assert_eq!(run.wait_for_exit().code(), Some(1));
        assert_eq!((file(&run), has_backup(&run), run.stdout()), (CODE.into(), false, String::new()));
    }

    #[test]
    fn no_model_is_asked_if_the_check_passes_or_cannot_run() {
        let provider = Provider::play([fix()]);
        for (check, succeeds, says) in
            [("true", true, "nothing to repair"), ("./absent", false, "cannot run the check")]
        {
            let mut run = start(&provider, CODE, &["--check", check]);
            assert_eq!(run.wait_for_exit().success(), succeeds);
            run.expect_log(says);
        }
        assert_eq!(provider.count(), 0);
    }

    #[test]
    fn an_interrupt_during_the_check_loses_nothing() {
        let provider = Provider::play([fix()]);
        let slow = format!("{CHECK}; touch checking; while [ -e checking ]; do sleep 0.05; done");
        for signal in ["INT", "TERM", "HUP", "KILL"] {
            let mut run = start(&provider, CODE, &["--check", &slow, "--write"]);
            wait_until("the patch is being checked", || run.path("checking").exists());
            run.signal(signal);
            assert!(!run.wait_for_exit().success());
            if signal != "KILL" {
                assert_eq!((file(&run), has_backup(&run)), (CODE.into(), false), "{signal}");
                continue;
            }
            let path = run.path("sum.js");
            let mut next = Launch::to(&provider.url(), "").spawn(&[
                "repair",
                path.to_str().unwrap(),
                "--config",
                "steadfast.toml",
                "--model",
                "m",
                "--error",
                ERROR,
            ]);
            assert!(!next.wait_for_exit().success());
            next.expect_log("the original is in");
            assert_eq!(fs::read_to_string(run.path("sum.js.steadfast-backup")).unwrap(), CODE);
        }
    }

    #[test]
    fn a_patch_that_hangs_the_check_is_rejected() {
        let provider = Provider::play([fix()]);
        let check = format!("{CHECK}; sleep 600");
        let mut run = start(&provider, CODE, &["--check", &check, "--check-timeout", "300ms"]);
        assert!(!run.wait_for_exit().success());
        assert!(
            envelope(&provider.last())["context"]["error_message"].as_str().unwrap().contains("did not end")
        );
        assert_eq!(file(&run), CODE);
    }

    #[test]
    fn edits_made_meanwhile_are_not_overwritten() {
        let gate = Gate::default();
        let provider = Provider::play([fix().behind(&gate)]);
        let mut run = start(&provider, CODE, &["--error", ERROR, "--write"]);
        provider.wait_for(1);
        fs::write(run.path("sum.js"), "mine").unwrap();
        gate.open();
        assert!(!run.wait_for_exit().success());
        assert_eq!(file(&run), "mine");

        let mut run =
            start(&provider, CODE, &["--check", &format!("{CHECK}; printf mine > sum.js"), "--write"]);
        assert!(!run.wait_for_exit().success());
        let aside = run.path(&format!("sum.js.steadfast-edited-{}", run.pid()));
        assert_eq!((file(&run), fs::read_to_string(aside).unwrap()), (CODE.into(), "mine".into()));
    }
}

#[test]
fn only_a_reply_with_a_successful_finish_reason_is_applied() {
    let code = "def total(items):\n    result = sum(item)\n    log(result)\n    return result\n";
    let complete = code.replace("(item)", "(items)");
    let truncated = "def total(items):\n    result = sum(items)\n";
    let error = "line 2: NameError: name 'item' is not defined";
    for (dialect, name) in DIALECTS.into_iter().zip(["chat", "responses", "messages", "gemini"]) {
        let (provider, proxy) = pair(&format!("repair.dialect = '{name}'"));
        for reason in ["content_filter", "refusal", "SAFETY", "OTHER", "a_future_reason"] {
            let incomplete = crate::effects::build_response(dialect, truncated, Some(reason), false);
            provider.replay([incomplete, dialect.answer(&*complete)]);
            let request = repair().field("code", code).field("error", error).field("language", "python");
            let report = proxy.send(request).expect(200).json();
            assert_eq!(
                (&report["success"], &report["code"]),
                (&json!(true), &json!(complete)),
                "{name} {reason}"
            );
        }
    }
}
