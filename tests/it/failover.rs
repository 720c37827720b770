//! Another route takes over, with its own key and model names.

use crate::support::*;

struct Routes {
    primary: Provider,
    backup: Provider,
    proxy: Proxy,
}

fn routes(primary: Step, config: &str) -> Routes {
    let (primary, backup) = (Provider::play([primary]), Provider::play([Chat.answer("backup")]));
    let fallback = format!("routes.main.fallback = ['backup']\nroutes.backup.url = '{}'", backup.url());
    let proxy = Launch::to(&primary.url(), &fallback).config(config).env("BACKUP_KEY", "sk-backup").start();
    Routes { primary, backup, proxy }
}

impl Routes {
    /// The route that answered.
    #[track_caller]
    fn ask(&self, session: &str) -> String {
        let reply = self.proxy.send(Chat.ask(session).header("x-steadfast-session", session)).expect(200);
        reply.header("x-steadfast-route").unwrap().into()
    }
}

#[test]
fn the_fallback_uses_its_own_key_and_model_names() {
    let config = "routes.main = { provider = 'moonshot', models = { m = 'primary-m' } }\n\
        routes.backup = { api_key_env = 'BACKUP_KEY', models = { m = 'vendor/m' } }";
    let routes = routes(Step::error(503, "busy"), config);
    let reply = routes.proxy.send(Chat.ask("hi").header("authorization", "Bearer sk-caller")).expect(200);
    assert_eq!(reply.header("x-steadfast-route"), Some("backup"));
    assert_eq!(reply.attempts(), routes.primary.count() + 1);
    assert_eq!(routes.backup.last().headers.all("authorization"), ["Bearer sk-backup"]);
    assert_eq!(routes.backup.last().body, Chat.ask("hi").field("model", "vendor/m").body);
    routes.proxy.expect_metric("steadfast_failovers_total", &[], 1);
    routes.proxy.expect_outcomes("recovered", 1);
}

#[test]
fn the_callers_key_never_goes_to_another_origin() {
    let routes = routes(Step::error(503, "busy"), "");
    let names = ["authorization", "x-api-key", "x-goog-api-key", "api-key", "cookie", "x-gateway-pass"];
    let mut request = names.iter().fold(Chat.ask("hi"), |request, name| request.header(name, "sk-caller"));
    request.target += "?key=sk-caller&apikey=sk-caller&beta=true&subscription-key=sk-caller&sig=sk-caller";
    request = request.header("anthropic-beta", "a-feature");
    routes.proxy.send(request).expect(200);
    let received = routes.backup.last();
    assert!(!format!("{:?}", received.headers).contains("sk-caller"), "{:?}", received.headers);
    assert_eq!(received.target, "/v1/chat/completions?beta=true");
    assert_eq!(received.header("anthropic-beta"), Some("a-feature"));
}

#[test]
fn an_empty_quota_or_a_long_wait_switches_at_once() {
    let quota = Step::json(429, json!({"error": {"type": "insufficient_quota"}}));
    let waits = ["120", "86400"].map(|wait| Step::error(429, "slow").header("retry-after", wait));
    for step in waits.into_iter().chain([quota]) {
        let routes = routes(step, "");
        assert_eq!((&*routes.ask("one"), routes.primary.count()), ("backup", 1));
        assert_eq!(routes.ask("two"), "backup");
    }
}

#[test]
fn what_only_this_route_cannot_serve_switches_at_once() {
    for (status, message) in [
        (400, "Your credit balance is too low to access the Anthropic API."),
        (403, "Insufficient balance"),
        (400, "Function id 'f': DEGRADED function cannot be invoked"),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 41000."),
        (500, "image input is not supported"),
    ] {
        let routes = routes(Step::error(status, message), "");
        assert_eq!((&*routes.ask("one"), routes.primary.count()), ("backup", 1), "{message}");
        routes.backup.replay([Step::error(404, "no such model")]);
        assert_eq!(Chat.error_message(&routes.proxy.send(Chat.ask("hi")).expect(status)), message);
    }
}

#[test]
fn a_callers_error_or_a_possible_side_effect_does_not_switch() {
    let cases = [
        (Chat.ask("hi"), Step::error(400, "too long"), 400),
        (Chat.ask("hi"), Step::error(401, "bad key"), 401),
        (
            Messages.ask("hi").field("thread", json!({"previous_message_id": "msg_1"})),
            Step::error(402, "pay"),
            402,
        ),
        (Request::post("/main/v1/batches", "{}"), Step::reset(), 502),
        (Responses.ask("hi").field("background", true), Step::error(500, "oops"), 500),
    ];
    for (request, step, status) in cases {
        let routes = routes(step, "");
        routes.proxy.send(request).expect(status);
        assert_eq!((routes.primary.count(), routes.backup.count()), (1, 0));
    }
}

#[test]
fn an_error_that_is_not_provably_the_callers_switches_at_once() {
    let typed = |message: &str| json!({"error": {"type": "invalid_request_error", "message": message}});
    let errors = [
        (403, "<html>Just a moment...</html>".to_owned()),
        (403, typed("Request not allowed").to_string()),
        (302, String::new()),
        (404, "404 page not found".to_owned()),
        (405, String::new()),
        (410, typed("It has reached its end of life").to_string()),
        (413, "<html>413 Request Entity Too Large</html>".to_owned()),
        (451, typed("Not available").to_string()),
        (400, typed("This organization has been disabled.").to_string()),
        (400, typed("The requested model is not supported.").to_string()),
        (400, typed("The supported API model names are a or b, but you passed m").to_string()),
    ];
    let routes = routes(Chat.answer("primary"), "");
    for (case, (status, body)) in errors.into_iter().enumerate() {
        routes.primary.replay([Step::body(status, "text/plain", &body).header("location", "/login")]);
        routes.backup.replay([Chat.answer("backup"), Step::error(401, "no key")]);
        assert_eq!((&*routes.ask(&case.to_string()), routes.primary.count()), ("backup", 1), "{body}");
        for request in [Chat.ask("hi"), Responses.ask("hi").field("background", true)] {
            assert_eq!(routes.proxy.send(request).expect(status).text(), body);
        }
        assert_eq!((routes.primary.count(), routes.backup.count()), (3, 2), "{body}");
    }
}

#[test]
fn a_rejection_outranks_the_outage_of_a_fallback() {
    let routes = routes(Step::error(400, "unknown reason"), "");
    routes.backup.replay([Step::error(503, "busy")]);
    assert_eq!(Chat.error_message(&routes.proxy.send(Chat.ask("hi")).expect(400)), "unknown reason");
}

#[test]
fn a_rejection_does_not_wait_out_the_outage_of_a_fallback() {
    for status in [307, 403, 409] {
        let routes = routes(Step::error(status, "unknown reason"), "");
        routes.backup.replay([Step::error(429, "slow")]);
        routes.proxy.send(Chat.ask("hi")).expect(status);
    }
}

#[test]
fn a_second_failure_in_a_row_switches() {
    for fault in [Step::error(500, "oops"), Step::error(503, "busy"), Step::error(429, "slow"), Step::reset()]
    {
        let routes = routes(fault.clone(), "");
        assert_eq!((&*routes.ask("one"), routes.primary.count()), ("backup", 2));
        routes.primary.replay([fault, Chat.answer("primary")]);
        routes.backup.replay([Step::error(500, "oops")]);
        assert_eq!(routes.ask("two"), "main");
    }
}

#[test]
fn interrupted_reasoning_starts_over_on_the_fallback() {
    let quota = Step::json(429, json!({"error": {"type": "insufficient_quota"}}));
    let answer = || Answer::from("Hello").reasoning("Let me think it over");
    let interrupted = Step::sse(Chat.split(answer(), "over").0);
    for second in [quota, interrupted.clone().then_close()] {
        let (routes, gate) = (routes(Chat.answer("primary"), ""), Gate::default());
        routes.primary.replay([interrupted.clone().then_wait(&gate).then_close(), second]);
        routes.backup.replay([Chat.stream(answer())]);
        let mut exchange = routes.proxy.open(Chat.ask_stream("hi"));
        exchange.read_until("think");
        gate.open();
        assert_eq!(Chat.read(&exchange.finish()).whole_text(), "Hello");
        assert_eq!((routes.primary.count(), routes.backup.count()), (2, 1));
    }
}

#[test]
fn an_open_breaker_is_passed_by() {
    let routes = routes(Chat.answer("primary"), "breaker.cooldown = '5s'");
    assert_eq!(routes.ask("warm up"), "main");
    routes.primary.replay([Step::reset()]);
    for session in 0..20 {
        assert_eq!(routes.ask(&session.to_string()), "backup");
    }
    assert!(routes.primary.count() < 15, "{} requests went to a dead route", routes.primary.count());
}

#[test]
fn a_session_stays_where_its_cache_is_warm_while_others_return() {
    let routes = routes(Step::error(503, "busy"), "");
    assert_eq!(routes.ask("moved"), "backup");
    routes.primary.replay([Chat.answer("primary")]);
    let mut sessions = 0..;
    wait_until("new sessions return", || routes.ask(&sessions.next().unwrap().to_string()) == "main");
    assert_eq!(routes.ask("moved"), "backup");
    routes.backup.replay([Step::error(503, "busy")]);
    assert_eq!(routes.ask("moved"), "main");
}

#[test]
fn all_routes_share_one_allowance() {
    let routes =
        routes(Step::error(500, "oops"), "retry.max_attempts = 4\nroutes.backup.fallback = ['main']");
    routes.backup.replay([Step::error(500, "oops")]);
    assert_eq!(routes.proxy.send(Chat.ask("hi")).expect(500).attempts(), 4);
    assert!(routes.backup.count() > 0 && routes.primary.count() + routes.backup.count() == 4);
}

#[test]
fn a_fallback_that_cannot_help_leaves_the_client_no_worse_off() {
    let routes = routes(Step::error(503, "the real cause"), "retry.max_attempts = 4");
    routes.backup.replay([Step::error(401, "no key")]);
    assert_eq!(Chat.error_message(&routes.proxy.send(Chat.ask("hi")).expect(503)), "the real cause");
}

#[test]
fn an_outage_of_every_route_is_waited_out() {
    for fault in [Step::reset(), Step::error(503, "busy")] {
        let routes = routes(Chat.answer("primary"), "");
        routes.ask("warm up");
        routes.primary.replay([fault]);
        routes.backup.replay([Step::reset()]);
        let waiting = routes.proxy.open(Chat.ask("hi"));
        let attempts = || routes.primary.count() + routes.backup.count();
        wait_until("many probes are made", || attempts() > 20 || !waiting.is_silent());
        routes.primary.replay([Chat.answer("primary")]);
        waiting.finish().expect(200);
    }
}

#[test]
fn an_outage_of_every_route_ends_at_the_deadline() {
    let routes = routes(Chat.answer("primary"), "retry.deadline = '500ms'");
    routes.ask("warm up");
    routes.primary.replay([Step::error(503, "the real cause")]);
    routes.backup.replay([Step::reset()]);
    assert_eq!(Chat.error_message(&routes.proxy.send(Chat.ask("hi")).expect(503)), "the real cause");
}
