//! The tokens of every attempt are counted, or else estimated.

use crate::support::*;

#[track_caller]
fn expect_tokens(proxy: &Proxy, expected: &[(&str, usize)]) {
    for (kind, count) in expected {
        proxy.expect_metric("steadfast_tokens_total", &[("route", "main"), ("kind", kind)], *count);
    }
}

#[test]
fn a_cut_attempt_is_estimated_as_wasted_or_saved() {
    let cut = Step::sse(Chat.split("a b c d e lost", " e").0).then_reset();
    for (settings, rest, wasted, saved) in
        [("stream.hold = 'all'", "a b", 5, 0), ("routes.main.prefill = 'partial'", " f", 0, 5)]
    {
        let provider = Provider::play([cut.clone(), Chat.stream(rest)]);
        let proxy = Proxy::to(&provider, settings);
        let request = Chat.ask_stream(&"word ".repeat(100));
        let estimate = request.body.len() / 4;
        Chat.read(&proxy.send(request)).whole_text();
        expect_tokens(
            &proxy,
            &[("input", 100), ("output", 7), ("estimated_input", estimate), ("estimated_output", 5)],
        );
        expect_tokens(&proxy, &[("wasted", wasted), ("saved", saved)]);
    }
}

#[test]
fn a_200_that_is_judged_bad_is_counted() {
    let bad = json!({"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 20, "cost": 0.25}});
    let provider = Provider::play([Step::json(200, bad), Chat.answer("good")]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Chat.ask("hi")).expect(200);
    expect_tokens(&proxy, &[("input", 150), ("output", 27), ("wasted", 20), ("estimated_input", 0)]);
    assert_eq!(proxy.metric("steadfast_reported_cost_dollars_total", MAIN), 0.25);
}

#[test]
fn geminis_last_report_counts_and_so_do_anthropics_iterations() {
    let report = |finish: Value, usage| {
        Gemini.event(&json!({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": finish}], "usageMetadata": usage}))
    };
    let mut compacted = Messages.whole("ok");
    compacted["usage"]["iterations"] =
        json!([{"input_tokens": 5000, "output_tokens": 500}, Messages.whole("ok")["usage"]]);
    let provider = Provider::play([
        Step::sse([
            report(Value::Null, json!({"promptTokenCount": 169, "candidatesTokenCount": 12})),
            report(
                json!("STOP"),
                json!({"promptTokenCount": 79, "toolUsePromptTokenCount": 1, "thoughtsTokenCount": 8}),
            ),
        ]),
        Step::json(200, compacted),
    ]);
    let proxy = Proxy::to(&provider, "");
    proxy.send(Gemini.ask_stream("hi")).expect(200);
    expect_tokens(&proxy, &[("input", 80), ("output", 20)]);
    proxy.send(Messages.ask("hi")).expect(200);
    expect_tokens(&proxy, &[("input", 5180), ("output", 527), ("estimated_output", 0)]);
}
