//! `POST /steadfast/repair`.

mod model;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;

pub use model::RouteModel;

use super::Settings;
use super::history::Refusal;
use super::history::Repairs;
use super::job::{Job, Task, Unfit};
use super::report::Report;
use super::run::{self, Unchecked};
use crate::client::Stack;
use crate::client::upload;
use crate::core::setting::Size;
use crate::core::{abridge, fingerprint, off_thread};
use crate::route::{Route, Snapshot};
use crate::upstream::credentials;

/// Room for the code and a patch at their limit, however they are escaped.
const MAX_BODY: Size = Size(16 << 20);
const MAX_NAME: usize = 256;
const MAX_KEYWORDS: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    route: Option<String>,
    model: Option<String>,
    error: String,
    code: String,
    language: Option<String>,
    last_patch: Option<String>,
    session: Option<String>,
    error_count: Option<u32>,
    confidence: Option<f64>,
    constraints: Option<Constraints>,
    dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Constraints {
    max_lines_changed: Option<std::num::NonZeroUsize>,
    disallow_keywords: Option<Vec<String>>,
}

/// A request for which no model is asked.
struct Refused {
    status: StatusCode,
    error: String,
    wait: Option<Duration>,
}

impl Refused {
    fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: abridge(&error.to_string(), 1000), wait: None }
    }

    fn invalid(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl From<Refusal> for Refused {
    fn from(Refusal { reason, wait }: Refusal) -> Self {
        let error =
            format!("this session is refused for {} s more, because its {reason}", wait.as_secs() + 1);
        Self { wait: Some(wait), ..Self::new(StatusCode::TOO_MANY_REQUESTS, error) }
    }
}

impl From<Unfit> for Refused {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, unfit),
            Unfit::Invalid(_) => Self::invalid(unfit),
        }
    }
}

pub async fn repair(stack: Stack, snapshot: Arc<Snapshot>, request: Request) -> Response {
    answer(stack, snapshot, request).await.unwrap_or_else(|Refused { status, error, wait }| {
        let retry_after = wait.map(|wait| [(header::RETRY_AFTER, wait.as_secs() + 1)]);
        (status, retry_after, Json(Report::refused(error))).into_response()
    })
}

async fn answer(stack: Stack, snapshot: Arc<Snapshot>, request: Request) -> Result<Response, Refused> {
    let (head, body) = request.into_parts();
    let body = upload::read(body, &head.headers, MAX_BODY, &snapshot.memory).await;
    let body = body.map_err(|failure| match failure.status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Refused::new(failure.status, format!("the body is larger than {MAX_BODY}"))
        }
        status => Refused::new(status, failure.message),
    })?;
    let mut asked = off_thread(move || Asked::parse(&body)).await?;

    let route = find_route(&snapshot, asked.route.as_deref())
        .map_err(|why| Refused::new(StatusCode::NOT_FOUND, why))?;
    let settings = asked.settings(&route);
    let model = asked.model.take().or_else(|| settings.model.clone()).filter(|name| !name.is_empty());
    let is_dry_run = asked.dry_run == Some(true);
    let task = asked.into_task();

    let (repairs, sample) = (&route.state::<Repairs>(), task.sample());
    let session = session_key(&head.headers, &task);
    let history =
        |settings: &Settings| session.map(|key| repairs.history(key, settings, Instant::now())).transpose();
    let past = history(&settings)?.unwrap_or_default();
    let for_job = settings.clone();
    let mut job = off_thread(move || Job::new(task, for_job, past)).await?;
    if is_dry_run {
        let dry_run = move || {
            let envelope = job.envelope(jiff::Timestamp::now());
            Json(job.report(0, Some(envelope), Ok(None))).into_response()
        };
        return Ok(off_thread(dry_run).await);
    }
    let model = model.ok_or_else(|| Refused::invalid("`model` is missing"))?;
    if let Some((key, reason)) = session.zip(job.exhausted()) {
        repairs.record(key, sample, None, Instant::now());
        return Err(Refusal { reason, wait: settings.cooldown.0 }.into());
    }

    let mut model = RouteModel::new(stack, snapshot, route.clone(), model, head.headers);
    let report = run::repair(job, &mut model, &mut Unchecked).await;
    // An outage says nothing about the session's progress.
    if let Some(key) = session.filter(|_| !model.has_failed) {
        repairs.record(key, sample, report.envelope.as_ref(), Instant::now());
    }
    let status = if model.has_failed { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
    Ok(off_thread(move || (status, Json(report)).into_response()).await)
}

/// The route of that name, or the default one.
pub fn find_route(snapshot: &Snapshot, name: Option<&str>) -> Result<Arc<Route>, String> {
    // An MCP server is no model, and its key must not be spent on one.
    let is_model = |route: &&Arc<Route>| route.config.mcp_name().is_none();
    let route = name.map_or_else(|| snapshot.default_route(), |name| snapshot.route(name));
    route.filter(is_model).cloned().ok_or_else(|| {
        let problem = name.map_or("no route is named, and there is no default".into(), |name| {
            format!("there is no route `{name}`")
        });
        let names: Vec<&str> = snapshot.routes.iter().filter(is_model).map(|route| &*route.name).collect();
        format!("{problem}; the routes are {}", names.join(", "))
    })
}

fn session_key(headers: &HeaderMap, task: &Task) -> Option<(u64, u64)> {
    Some((credentials::digest(headers, None), fingerprint(task.session.as_ref()?.as_bytes())))
}

impl Asked {
    fn parse(body: &[u8]) -> Result<Self, Refused> {
        let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
        let asked: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body))
            .map_err(|error| Refused::invalid(format!("the body is invalid: {error}")))?;
        if asked.confidence.is_some_and(|confidence| !(0.0..=1.0).contains(&confidence)) {
            return Err(Refused::invalid("`confidence` must be from 0 to 1"));
        }
        for (field, name) in
            [("model", &asked.model), ("language", &asked.language), ("session", &asked.session)]
        {
            if name.as_ref().is_some_and(|name| name.len() > MAX_NAME) {
                return Err(Refused::invalid(format!("`{field}` is longer than {MAX_NAME} bytes")));
            }
        }
        let keywords =
            asked.constraints.as_ref().and_then(|constraints| constraints.disallow_keywords.as_ref());
        if keywords.is_some_and(|keywords| keywords.len() > MAX_KEYWORDS) {
            return Err(Refused::invalid(format!(
                "`disallow_keywords` has more than {MAX_KEYWORDS} entries"
            )));
        }
        Ok(asked)
    }

    /// The route's settings, under the request's own constraints.
    fn settings(&mut self, route: &Route) -> Settings {
        let mut settings = route.settings::<Settings>().clone();
        let Constraints { max_lines_changed, disallow_keywords } =
            self.constraints.take().unwrap_or_default();
        if let Some(limit) = max_lines_changed {
            settings.max_lines_changed = limit.get();
        }
        if let Some(keywords) = disallow_keywords {
            settings.disallow_keywords = keywords;
        }
        settings
    }

    fn into_task(self) -> Task {
        let Self { code, error, language, last_patch, session, error_count, confidence, .. } = self;
        Task { code, error, language, last_patch, session, error_count, confidence, file: None }
    }
}
