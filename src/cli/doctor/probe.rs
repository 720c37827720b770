//! The doctor's requests. They pass the layers of one attempt, and none that would hide a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::{Either, Full};
use serde_json::Value;
use tower::ServiceBuilder;

use super::FoundKey;
use super::report::{Problem, Step};
use crate::attempt::{self, Allowance};
use crate::call::layer::{adjust, step, step_if};
use crate::call::stall::within;
use crate::call::{Body, Head, Inbound, Next, Reply};
use crate::cli::providers::{is_anthropic_style, missing_version};
use crate::client::ingest;
use crate::core::{Cause, Failure, Usage};
use crate::dialect::Dialect;
use crate::dialect::ask::{self, Question};
use crate::remote;
use crate::route::{Route, Snapshot};
use crate::send::{self, classify, prepare};
use crate::stream::{Opened, first_token};
use crate::upstream::credentials::Key;

/// The routes' own timeouts allow for long thought, and a person is waiting here.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_TOKENS: u32 = 16;

pub struct Probe {
    snapshot: Arc<Snapshot>,
    route: Arc<Route>,
    dialect: Dialect,
    headers: HeaderMap,
    stack: Next<Inbound, Reply<Opened>>,
}

pub struct Answer {
    pub first_token: Duration,
    pub usage: Usage,
}

/// What one request came to.
struct Exchange {
    /// Empty for a stream.
    body: Bytes,
    answer: Answer,
}

impl Probe {
    pub fn new(
        snapshot: &Arc<Snapshot>,
        route: &Arc<Route>,
        key: Option<&FoundKey>,
    ) -> Result<Self, Problem> {
        let provider = route.config.provider;
        let is_messages = provider.usual_dialect() == Dialect::Messages
            || !provider.is_known() && is_anthropic_style(&route.config.url)
            || key.is_some_and(|key| key.variable.starts_with("ANTHROPIC_"));
        let dialect = if is_messages { Dialect::Messages } else { Dialect::Chat };
        let mut headers = HeaderMap::new();
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static(concat!("steadfast/", env!("CARGO_PKG_VERSION"))),
        );
        ask::add_headers(dialect, &mut headers);
        if let Some(FoundKey { variable, value }) = key {
            let unfit = || {
                Problem::new(Step::Key, format!("{variable} holds a control character"), "copy the key again")
            };
            Key::new(value).ok_or_else(unfit)?.apply(provider, dialect, &mut headers);
        }
        let stack = ServiceBuilder::new()
            .layer(step(ingest::ingest))
            .layer(adjust(prepare::prepare))
            .layer(step(first_token::first_token))
            .layer(step(classify::classify))
            .layer(step_if(remote::is_relayed, remote::relay))
            .service(Next::new(send::send));
        Ok(Self { snapshot: snapshot.clone(), route: route.clone(), dialect, headers, stack })
    }

    pub async fn models(&self) -> Result<Vec<String>, Failure> {
        let path = self.route.target.models_path().trim_start_matches("/v1");
        let address = ([missing_version(&self.route.config.url), path].concat(), None);
        let listed = self.send(Method::GET, address, String::new()).await?;
        let list: Value = serde_json::from_slice(&listed.body).unwrap_or_default();
        let models = list["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    pub async fn ask(&self, model: &str, prefix: Option<&str>) -> Result<Answer, Failure> {
        let prompt = format!("{}Reply with the word OK.", prefix.unwrap_or_default());
        let question = Question {
            model,
            system: None,
            user: &prompt,
            max_tokens: Some(MAX_TOKENS),
            is_for_openai: self.route.config.provider.facts().wants_max_completion_tokens,
            is_streamed: true,
            measures_cache: prefix.is_some(),
        };
        let address = question.address(self.dialect, missing_version(&self.route.config.url));
        Ok(self.send(Method::POST, address, question.body(self.dialect)).await?.answer)
    }

    /// New each time, and longer than the least that is cached: 4,096 tokens at some, 1,024 at most others.
    pub fn long_prefix(&self) -> String {
        let has_high_floor =
            self.dialect == Dialect::Messages || self.route.config.provider.facts().caches_only_long_prompts;
        let sentences = if has_high_floor { 500 } else { 160 };
        format!("Test {:016x}. ", fastrand::u64(..))
            + &"This line is here to fill the cache. ".repeat(sentences)
    }

    async fn send(
        &self,
        method: Method,
        (path, query): (String, Option<String>),
        body: String,
    ) -> Result<Exchange, Failure> {
        let head =
            Head::new(self.snapshot.clone(), self.route.clone(), method, path, query, self.headers.clone());
        // A far end would otherwise retry.
        attempt::grant(&head, Allowance::new(1, 1, Duration::ZERO));
        let (stats, started) = (head.stats.clone(), Instant::now());
        let exchange = async {
            let reply = self.stack.run(Inbound { head, body: Either::Right(Full::new(body.into())) }).await?;
            let first_token = started.elapsed();
            let body = finish(reply).await?;
            Ok(Exchange { body, answer: Answer { first_token, usage: stats.account().usage } })
        };
        within(Some(PATIENCE), "an answer", exchange).await
    }
}

async fn finish(reply: Reply<Opened>) -> Result<Bytes, Failure> {
    match reply.body {
        _ if !reply.status.is_success() => {
            Err(Failure::new(Cause::Garbage, format!("the provider answered {}", reply.status)))
        }
        Opened::Plain(Body::Whole(body)) => Ok(body),
        Opened::Events(mut events) => {
            while std::future::poll_fn(|cx| events.poll_next(cx)).await.transpose()?.is_some() {}
            Ok(Bytes::new())
        }
        _ => Ok(Bytes::new()),
    }
}

/// A model that can chat and, going by its name, costs little.
pub fn small_model(models: &[String]) -> Option<&str> {
    const NOT_FOR_CHAT: [&str; 13] = [
        "embed",
        "whisper",
        "tts",
        "audio",
        "realtime",
        "transcribe",
        "image",
        "dall-e",
        "moderation",
        "guard",
        "search",
        "codex",
        "rerank",
    ];
    const SMALL: [&str; 6] = ["-nano", "-mini", "haiku", "flash", "instant", "small"];
    let for_chat = models.iter().filter(|model| !NOT_FOR_CHAT.iter().any(|word| model.contains(word)));
    for_chat
        .min_by_key(|model| SMALL.iter().position(|word| model.contains(word)).unwrap_or(SMALL.len()))
        .map(String::as_str)
}
