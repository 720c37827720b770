//! Silences in a remote model's stream, at their real lengths and with the default settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::time::sleep;

use super::{Act, FINISH, Got, Simulation, WORD, secs};
use crate::call::{Call, Next, Reply};
use crate::stack::stack;
use crate::upstream::Download;

const THOUGHT: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"reasoning_content\":\"Hm \"}}]}\n\n";
const NEVER: f64 = 1e6;

/// Each event, with the seconds of silence before it.
type Timed = Vec<(f64, &'static str)>;

struct Model {
    simulation: Simulation,
    attempts: Arc<AtomicUsize>,
    /// The events that it has sent.
    tokens: Arc<AtomicUsize>,
}

impl Model {
    /// `script` is given the attempt's number. The route is not on loopback, but nothing is dialled.
    fn new(script: impl Fn(usize) -> Timed + Send + Sync + 'static) -> Self {
        let mut simulation =
            Simulation::new("routes.far.url = 'http://far.invalid/v1'", |_, _| (Act::Hang, 0.0));
        let (attempts, tokens) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let counts = (attempts.clone(), tokens.clone());
        let provider = Next::new(move |_: Call| {
            let tokens = counts.1.clone();
            let events =
                stream::iter(script(counts.0.fetch_add(1, Relaxed))).then(move |(silence, event)| {
                    let tokens = tokens.clone();
                    async move {
                        sleep(secs(silence)).await;
                        tokens.fetch_add(1, Relaxed);
                        Ok(Bytes::from(event))
                    }
                });
            let headers =
                HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
            async {
                Ok(Reply { status: StatusCode::OK, headers, body: Download::from_stream(events.boxed()) })
            }
        });
        (simulation.stack, simulation.route) = (stack(Arc::default(), provider), "far");
        Self { simulation, attempts, tokens }
    }

    async fn ask(&self) -> Got {
        let got = self.simulation.ask("hi", r#""stream":true,"#, &[]).await;
        assert!(got.text.ends_with("[DONE]\n\n"), "{got:?}");
        got
    }
}

/// Twenty thoughts and an answer, a second apart but for one `silence` before event number `at`.
fn turn(at: usize, silence: f64) -> Timed {
    let events = [THOUGHT; 20].into_iter().chain([WORD, WORD, FINISH]).enumerate();
    events.map(|(index, event)| (if index == at { silence } else { 1.0 }, event)).collect()
}

#[tokio::test(start_paused = true)]
async fn every_stall_in_steady_reasoning_costs_under_30_s() {
    let model = Model::new(|attempt| turn(3, if attempt % 2 == 0 { NEVER } else { 1.0 }));
    for _ in 0..5 {
        assert!(model.ask().await.took < secs(23.0 + 30.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_silence_of_330_s_is_never_cut() {
    for at in [0, 3, 21] {
        let model = Model::new(move |attempt| if attempt == 0 { turn(at, 330.0) } else { turn(0, NEVER) });
        let got = model.ask().await;
        assert!(got.took < secs(353.0) && !got.text.contains("starting again"), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_token_is_raced_early_only_once_the_model_is_known() {
    let model = Model::new(|attempt| turn(0, if matches!(attempt, 0 | 12) { NEVER } else { 1.0 }));
    assert!(model.ask().await.took > secs(290.0));
    for _ in 0..10 {
        model.ask().await;
    }
    assert!(model.ask().await.took < secs(23.0 + 30.0));
}

#[tokio::test(start_paused = true)]
async fn races_add_under_2_percent_to_a_healthy_model_with_a_long_tail() {
    // One turn in ten pauses for 10 to 100 s, anywhere up to its answer.
    let model = Model::new(|attempt| {
        let mut random = fastrand::Rng::with_seed(attempt as u64);
        let silence = if random.f64() < 0.1 { 10.0 * 10_f64.powf(random.f64()) } else { 1.0 };
        turn(random.usize(..21), silence)
    });
    for _ in 0..300 {
        model.ask().await;
    }
    let (attempts, tokens) = (model.attempts.load(Relaxed), model.tokens.load(Relaxed));
    assert!(attempts > 300 && tokens * 100 < 300 * 23 * 102, "{attempts} attempts, {tokens} tokens");
}

#[tokio::test(start_paused = true)]
async fn a_pause_after_a_finish_is_waited_out() {
    const STOP: &str =
        "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"a\"},\"finish_reason\":\"stop\"}]}\n\n";
    for (first, pause) in [(STOP, 100.0), (WORD, 12.0)] {
        let model = Model::new(move |_| vec![(1.0, first), (1.0, STOP), (pause, WORD), (1.0, FINISH)]);
        assert!(model.ask().await.text.ends_with(&[WORD, FINISH].concat()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_down_is_not_a_stall() {
    // Before the first token, and in steady reasoning.
    for (at, down_for) in [(0, 400), (3, 100)] {
        for (silence, attempts) in [(f64::from(down_for) + 10.0, 1), (NEVER, 2)] {
            let model = Model::new(move |attempt| turn(at, if attempt == 0 { silence } else { 1.0 }));
            let route = model.simulation.app.snapshot().route("far").unwrap().clone();
            let outage = async {
                for _ in 0..down_for / 5 {
                    sleep(secs(5.0)).await;
                    route.pool.note_link_down().await;
                }
            };
            let got = tokio::join!(model.ask(), outage).0;
            assert_eq!(model.attempts.load(Relaxed), attempts, "at {at}");
            assert!(got.took < secs(f64::from(down_for) + 23.0 + 30.0), "{got:?}");
        }
    }
}
