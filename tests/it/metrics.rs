//! What is counted, and that the count stays small.

use crate::support::*;

#[track_caller]
fn expect_tokens(proxy: &Proxy, expected: [usize; 4]) {
    for (kind, count) in ["input", "cached", "cache_write", "output"].into_iter().zip(expected) {
        proxy.expect_metric("steadfast_tokens_total", &[("route", "main"), ("kind", kind)], count);
    }
}

#[test]
fn series_exist_at_zero_from_the_start() {
    let (_provider, proxy) = pair("");
    let names = "requests_total retries_total upstream_errors_total upstream_attempts_total backoff_seconds_count \
        request_duration_seconds_count first_token_seconds_count breaker_state breaker_trips_total \
        in_flight_requests parked_requests stream_recoveries_total stream_cuts_total \
        failovers_total tokens_total cache_keys_injected_total";
    for name in names.split(' ') {
        assert_eq!(proxy.metric(&format!("steadfast_{name}"), MAIN), 0.0, "{name}");
    }
    proxy.get("/healthz").expect(200);
}

#[test]
fn each_request_has_one_outcome() {
    let provider =
        Provider::play([Chat.stream("ok"), Step::reset(), Chat.stream("ok"), Step::error(400, "no")]);
    let proxy = Proxy::to(&provider, "");
    for outcome in ["ok", "recovered", "failed"] {
        proxy.send(Chat.ask_stream("hi"));
        proxy.expect_outcomes(outcome, 1);
    }
    proxy.expect_metric("steadfast_requests_total", MAIN, 3);
    proxy.expect_metric("steadfast_request_duration_seconds_count", MAIN, 3);
    proxy.expect_metric("steadfast_first_token_seconds_count", MAIN, 2);
}

#[test]
fn tokens_are_counted_in_every_dialect() {
    let (provider, proxy) = pair("");
    let cases =
        DIALECTS.map(|it| [(it.ask("hi"), it.answer("a b")), (it.ask_stream("hi"), it.stream("a b"))]);
    for (n, (request, step)) in (1..).zip(cases.into_iter().flatten()) {
        provider.replay([step]);
        proxy.send(request).expect(200);
        expect_tokens(&proxy, [100 * n, 60 * n, 0, 7 * n]);
    }
}

#[test]
fn cache_writes_and_thoughts_are_counted() {
    let mut written = Messages.whole("ok");
    written["usage"]["cache_creation_input_tokens"] = json!(900);
    let mut thought = Gemini.whole("ok");
    thought["usageMetadata"]["thoughtsTokenCount"] = json!(30);
    let provider = Provider::play([Step::json(200, written), Step::json(200, thought)]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Messages.ask("hi")).expect(200);
    expect_tokens(&proxy, [1000, 60, 900, 7]);
    proxy.send(Gemini.ask("hi")).expect(200);
    expect_tokens(&proxy, [1100, 120, 900, 44]);
}

#[test]
fn a_kimi_stream_passes_unchanged_and_is_counted_once() {
    let stream = include_str!("../fixtures/kimi.sse");
    let in_choice_only =
        stream.split_inclusive("\n\n").filter(|event| !event.contains(r#""choices":[]"#)).collect();
    for stream in [stream.to_owned(), in_choice_only] {
        let provider = Provider::play([Step::sse(stream.as_bytes().chunks(2))]);
        let proxy = Proxy::to(&provider, "routes.main.provider = 'kimi'");
        assert_eq!((proxy.send(Chat.ask_stream("hi")).expect(200).text(), provider.count()), (stream, 1));
        assert!(!provider.last().text().contains("include_usage"));
        expect_tokens(&proxy, [19, 16, 0, 4]);
    }
}

#[test]
fn callers_cannot_add_series() {
    let provider = Provider::play([Chat.answer("ok")]);
    let proxy = Proxy::to(&provider, "");
    let series = || -> Vec<String> {
        let page = proxy.get("/metrics").text();
        let samples =
            page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        samples.map(|(series, value)| value.parse::<f64>().map(|_| series.into()).unwrap()).collect()
    };
    let before = series();
    for n in 0..500 {
        proxy.send(Chat.ask("hi").field("model", format!("m\"\n{n}")).header("x-steadfast-session", n));
        proxy.get(&format!("/main/v1/%22%0A{n}"));
        proxy.get(&format!("/route%22{n}/v1/models"));
    }
    assert_eq!(series(), before);
}
