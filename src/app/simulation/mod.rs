//! The whole stack on a paused clock, with a scripted service in place of the network.

mod any_faults;
mod cases;
mod last_resort;
mod limits;
mod misbehaving_model;
mod stalls;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Either, Full};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use super::App;
use crate::attempt::Policies;
use crate::call::{Below, Call, Head, Inbound, Next, Outcome, Reply};
use crate::client::Stack;
use crate::config::Sources;
use crate::core::{Cause, Failure};
use crate::stack::stack;
use crate::upstream::Download;

const ROUTES: &str = "
routes.main.url = 'http://127.0.0.1:1/v1'
routes.backup.url = 'http://127.0.0.1:2/v1'
";
const WORD: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hello \"}}]}\n\n";
const FINISH: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
const ANSWER: &str = r#"{"choices":[{"index":0,"message":{"content":"Hello"},"finish_reason":"stop"}]}"#;

/// What the provider does with one attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Act {
    Answer,
    Refuse,
    Offline,
    Reset,
    Status(u16),
    /// A 429 that asks for a wait of so many seconds.
    Limit(u32),
    /// Some of the answer, and then a reset.
    Cut,
    /// Some of the answer, and then silence.
    Stall,
    Hang,
}

/// An attempt, as the provider saw it.
#[derive(Debug, Clone)]
struct Seen {
    route: Arc<str>,
    prompt: String,
    act: Act,
    /// Since the simulation began.
    at: Duration,
    delay: Duration,
    ended_at: Option<Duration>,
}

/// What the client got.
#[derive(Debug)]
struct Got {
    status: u16,
    text: String,
    may_retry: bool,
    took: Duration,
}

struct Simulation {
    app: Arc<App>,
    provider: Below<Download>,
    stack: Stack,
    /// The route that is asked.
    route: &'static str,
    seen: Arc<Mutex<Vec<Seen>>>,
}

/// Notes when the proxy lets go of an attempt.
struct Connection(Arc<Mutex<Vec<Seen>>>, usize, Instant);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.lock()[self.1].ended_at = Some(self.2.elapsed());
    }
}

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl Simulation {
    /// `script` is given each call and the time, and says what happens after how many seconds.
    fn new(settings: &str, script: impl FnMut(&Call, Duration) -> (Act, f64) + Send + 'static) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [ROUTES, settings].concat()).unwrap();
        let sources = Sources { file: Some(file.path().into()), ..Sources::default() };
        let app = App::new(sources, Policies::default()).unwrap();
        let (seen, script, began) = (Arc::<Mutex<Vec<Seen>>>::default(), Mutex::new(script), Instant::now());
        let record = seen.clone();
        let provider = Next::new(move |call: Call| {
            let at = began.elapsed();
            let (act, delay) = script.lock()(&call, at);
            let (route, prompt, delay) = (call.route.name.clone(), prompt(&call), secs(delay));
            let mut seen = record.lock();
            seen.push(Seen { route, prompt, act, at, delay, ended_at: None });
            let connection = Connection(record.clone(), seen.len() - 1, began);
            async move {
                sleep(delay).await;
                perform(act, call.request.wants_events, connection).await
            }
        });
        Self { stack: stack(Arc::default(), provider.clone()), route: "main", app, provider, seen }
    }

    /// Sends a chat request whose body has these further `fields`, and reads all of the response.
    async fn ask(&self, prompt: &str, fields: &str, headers: &[(&'static str, &'static str)]) -> Got {
        let body = format!(r#"{{"model":"m",{fields}"messages":[{{"role":"user","content":"{prompt}"}}]}}"#);
        self.post("/chat/completions", body, headers).await
    }

    async fn post(&self, path: &str, body: String, headers: &[(&'static str, &'static str)]) -> Got {
        let (snapshot, began) = (self.app.snapshot(), Instant::now());
        let route = snapshot.route(self.route).unwrap().clone();
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let head = Head::new(snapshot, route, Method::POST, path.into(), None, headers.collect());
        let inbound = Inbound { head, body: Either::Right(Full::new(body.into())) };
        let (head, body) = self.stack.clone().oneshot(inbound).await.unwrap().into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        Got {
            status: head.status.as_u16(),
            text: String::from_utf8_lossy(&body).into(),
            may_retry: !head.headers.contains_key("x-should-retry"),
            took: began.elapsed(),
        }
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    fn attempts_at(&self, prompt: &str) -> usize {
        self.seen.lock().iter().filter(|seen| seen.prompt == prompt).count()
    }
}

fn prompt(call: &Call) -> String {
    let body: serde_json::Value = serde_json::from_slice(&call.request.body).unwrap();
    body["messages"][0]["content"].as_str().unwrap_or_default().into()
}

async fn perform(act: Act, is_stream: bool, connection: Connection) -> Outcome<Download> {
    let half = if is_stream { WORD } else { &ANSWER[..20] };
    let cut = || Err(Failure::new(Cause::Cut, "reset"));
    let error = r#"{"error":{"message":"scripted"}}"#;
    let (status, chunks) = match act {
        Act::Refuse => return Err(Failure::new(Cause::Connect, "refused")),
        Act::Offline => return Err(Failure { is_offline: true, ..Failure::new(Cause::Dns, "no network") }),
        Act::Reset => return Err(Failure::new(Cause::Reset, "reset")),
        Act::Hang => return std::future::pending().await,
        Act::Answer if is_stream => (200, vec![Ok(WORD), Ok(FINISH)]),
        Act::Answer => (200, vec![Ok(ANSWER)]),
        Act::Cut => (200, vec![Ok(half), cut()]),
        Act::Stall => (200, vec![Ok(half)]),
        Act::Status(status) => (status, vec![Ok(error)]),
        Act::Limit(_) => (429, vec![Ok(error)]),
    };
    let media = if is_stream && status == 200 { "text/event-stream" } else { "application/json" };
    let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(media))]);
    if let Act::Limit(wait) = act {
        headers.insert(header::RETRY_AFTER, wait.into());
    }
    let silence = stream::pending().take(usize::from(act == Act::Stall));
    let body = stream::iter(chunks).chain(silence).map(move |chunk| {
        let _open = &connection;
        chunk.map(Bytes::from)
    });
    Ok(Reply {
        status: StatusCode::from_u16(status).unwrap(),
        headers,
        body: Download::from_stream(body.boxed()),
    })
}
