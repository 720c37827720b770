//! Rate and concurrency limits at their real lengths, with the default settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::time::{Instant, sleep};

use super::{Act, FINISH, Simulation, WORD, secs};
use crate::call::{Call, Next, Reply};
use crate::core::Failure;
use crate::stack::stack;
use crate::upstream::Download;

const STREAM: &str = r#""stream":true,"#;
const KIMI_ERROR: (u16, &str) = (
    403,
    r#"{"error":{"type":"permission_error","message":"You've reached your concurrent request limit."}}"#,
);
const ZAI_ERROR: (u16, &str) =
    (429, r#"{"error":{"code":"1302","message":"Rate limit reached for requests"}}"#);
const PLAIN_ERROR: (u16, &str) = (429, r#"{"error":{"message":"Too many requests"}}"#);

/// Streams for `stream_seconds`, unless as many streams are open as `get_limit` returns for the time in seconds.
/// Also returns the count of refusals.
fn start_limited_provider(
    (status, error): (u16, &'static str),
    stream_seconds: f64,
    get_limit: fn(f64) -> usize,
) -> (Simulation, Arc<AtomicUsize>) {
    let (open_streams, refusal_count, start) = (Arc::new(()), Arc::new(AtomicUsize::new(0)), Instant::now());
    let counter = refusal_count.clone();
    let provider = Next::new(move |_: Call| {
        let is_accepted = Arc::strong_count(&open_streams) <= get_limit(start.elapsed().as_secs_f64());
        let open_stream = is_accepted.then(|| open_streams.clone());
        counter.fetch_add(usize::from(!is_accepted), Relaxed);
        let (status, content_type, first_chunk) =
            if is_accepted { (200, "text/event-stream", WORD) } else { (status, "application/json", error) };
        let last_chunk = stream::iter(open_stream).then(move |open_stream| async move {
            sleep(secs(stream_seconds)).await;
            drop(open_stream);
            FINISH
        });
        let body = stream::iter([first_chunk]).chain(last_chunk).map(|chunk| Ok(Bytes::from(chunk)));
        let reply = Reply {
            status: StatusCode::from_u16(status).unwrap(),
            headers: HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]),
            body: Download::from_stream(body.boxed()),
        };
        async move {
            sleep(secs(0.05)).await;
            Ok::<_, Failure>(reply)
        }
    });
    let mut simulation = Simulation::new("", |_, _| (Act::Answer, 0.0));
    simulation.stack = stack(Arc::default(), provider);
    (simulation, refusal_count)
}

/// Sends `request_count` requests at once, and returns the seconds until the last has succeeded.
async fn measure_batch(simulation: &Simulation, request_count: usize) -> f64 {
    let responses = join_all((0..request_count).map(|_| simulation.ask("hi", STREAM, &[]))).await;
    assert!(responses.iter().all(|got| got.text.ends_with("[DONE]\n\n")), "{responses:?}");
    responses.iter().map(|got| got.took).max().unwrap().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn parallel_requests_queue_at_the_accepted_concurrency() {
    for (error, request_count, stream_seconds) in [
        (KIMI_ERROR, 6, 30.0),
        (ZAI_ERROR, 6, 30.0),
        (PLAIN_ERROR, 6, 30.0),
        (ZAI_ERROR, 100, 0.2),
        (KIMI_ERROR, 40, 10.0),
        (PLAIN_ERROR, 40, 10.0),
    ] {
        let (simulation, refusal_count) = start_limited_provider(error, stream_seconds, |_| 2);
        let seconds = measure_batch(&simulation, request_count).await;
        let ideal_seconds = (request_count / 2) as f64 * (stream_seconds + 0.05);
        let probe_count = refusal_count.load(Relaxed) - (request_count - 2);
        assert!(seconds < 1.1 * ideal_seconds, "{error:?}: {seconds} s, not {ideal_seconds} s");
        assert!(probe_count as f64 <= 8.0 + seconds / 8.0, "{error:?}: {probe_count} probes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_rises_is_found_while_the_slots_are_occupied() {
    let (simulation, _) = start_limited_provider(KIMI_ERROR, 200.0, |at| if at < 20.0 { 1 } else { 50 });
    assert!(measure_batch(&simulation, 50).await < 20.0 + 25.0 + 200.0);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_other_clients_fill_is_waited_out() {
    for request_count in [1, 6] {
        let (simulation, refusal_count) =
            start_limited_provider(ZAI_ERROR, 1.0, |at| if at < 55.0 { 0 } else { 6 });
        assert!(measure_batch(&simulation, request_count).await < 55.0 + 15.0);
        assert!(refusal_count.load(Relaxed) <= 15 * request_count, "{refusal_count:?} refusals");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_ends_at_the_deadline_with_the_providers_error() {
    let (simulation, _) = start_limited_provider(ZAI_ERROR, 1.0, |_| 0);
    let got = simulation.ask("hi", "", &[]).await;
    assert_eq!((got.status, &*got.text), ZAI_ERROR);
    assert!(got.took >= secs(300.0) && got.took < secs(301.0), "{got:?}");
}

#[tokio::test(start_paused = true)]
async fn claude_code_keeps_its_retries_until_ours_have_lasted_as_long() {
    let claude_code = &[("user-agent", "claude-cli/2.1.0 (external, cli)")];
    for (fault, may_retry) in
        [((Act::Status(500), 0.0), true), ((Act::Status(529), 0.0), false), ((Act::Status(500), 4.0), false)]
    {
        let got = Simulation::new("", move |_, _| fault).ask("hi", "", claude_code).await;
        assert_eq!(got.may_retry, may_retry, "{fault:?}: {got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_probe_keeps_its_position_in_the_queue() {
    let (simulation, _) = start_limited_provider(KIMI_ERROR, 30.0, |_| 1);
    let (simulation, start) = (&simulation, Instant::now());
    let end_times = join_all((0..6).map(|index| async move {
        sleep(secs(0.2) * index).await;
        assert_eq!(simulation.ask("hi", STREAM, &[]).await.status, 200);
        start.elapsed()
    }))
    .await;
    assert!(end_times.is_sorted(), "{end_times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_that_has_lifted_delays_no_new_request() {
    // The first stream is in flight throughout, so the refusals look like a concurrency limit of 1.
    let (simulation, _) = start_limited_provider(PLAIN_ERROR, 100.0, |at| if at < 18.0 { 1 } else { 50 });
    let late_batch = async {
        sleep(secs(19.0)).await;
        measure_batch(&simulation, 6).await
    };
    let (_, seconds) = futures_util::future::join(measure_batch(&simulation, 2), late_batch).await;
    assert!(seconds < 100.5, "{seconds} s");
}
