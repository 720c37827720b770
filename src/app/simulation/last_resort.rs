//! Answers are held for one key and model while its cuts keep reaching clients.

use tokio::time::sleep;

use super::{Act, Simulation, secs};

/// Cuts the first attempt at each request.
fn flapping(settings: &str) -> Simulation {
    Simulation::new(settings, |call, _| (if call.attempt == 0 { Act::Cut } else { Act::Answer }, 1.0))
}

async fn is_whole(simulation: &Simulation, fields: &str, key: &'static str) -> bool {
    let fields = format!(r#""stream":true,{fields}"#);
    let got = simulation.ask("hi", &fields, &[("authorization", key)]).await;
    assert_eq!(got.text.matches("Hello").count(), 1, "{got:?}");
    got.text.ends_with("[DONE]\n\n")
}

#[tokio::test(start_paused = true)]
async fn two_cuts_within_ten_minutes_begin_it_and_ten_minutes_with_none_end_it() {
    let simulation = flapping("");
    let expected = [(0, false), (11, false), (9, false), (9, true), (9, true), (11, false)];
    for (step, (minutes, is_hidden)) in expected.into_iter().enumerate() {
        sleep(secs(60.0) * minutes).await;
        assert_eq!(is_whole(&simulation, "", "Bearer one").await, is_hidden, "step {step}");
    }
}

#[tokio::test(start_paused = true)]
async fn other_keys_and_models_stay_live() {
    let simulation = flapping("");
    for is_hidden in [false, false, true] {
        assert_eq!(is_whole(&simulation, "", "Bearer one").await, is_hidden);
    }
    assert!(!is_whole(&simulation, "", "Bearer two").await);
    let other_model = r#"{"model":"other","stream":true,"messages":[]}"#;
    let got =
        simulation.post("/chat/completions", other_model.into(), &[("authorization", "Bearer one")]).await;
    assert!(got.text.contains("Hello") && got.text.contains("error"), "{got:?}");
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_can_be_continued_is_never_held() {
    let simulation = flapping("routes.main.prefill = 'partial'");
    let forced = r#""response_format":{"type":"json_object"},"#;
    for is_hidden in [false, false, true] {
        assert_eq!(is_whole(&simulation, forced, "Bearer one").await, is_hidden);
    }
    // The script starts over, which is refused only if the first words have gone out.
    assert!(!is_whole(&simulation, "", "Bearer one").await);
}
