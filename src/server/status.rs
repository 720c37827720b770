//! What the proxy is doing, as the JSON that the page and `steadfast status` show.

mod cancel;
mod routes;
mod spending;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use axum::extract::{RawQuery, State};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use http::header;
use serde::{Deserialize, Serialize};

pub use cancel::Cancelled;
pub use routes::RouteStatus;

use super::endpoints::Context;
use crate::app::App;
use crate::core::off_thread;
use crate::route::Route;
use crate::session::{self, Session, SessionStatus};
use crate::telemetry::activity::{Activity, Doing};
use crate::telemetry::notice::{self, Notice};
use crate::telemetry::timeline::{Course, Timeline};

const MOST_SESSIONS: usize = 200;
const MOST_CALLS: usize = 200;
const MOST_COURSES: usize = 100;
/// Of those, how many open requests may take. Failures that reached a client have the next claim.
const MOST_OPEN_COURSES: usize = 50;

/// The page loads nothing from elsewhere, and no other page may frame it to borrow a click on Cancel.
const PAGE_POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";
const SCRIPTS: [(&str, &str); 6] = [
    ("/steadfast/page.js", include_str!("status/page/page.js")),
    ("/steadfast/routes.js", include_str!("status/page/routes.js")),
    ("/steadfast/sessions.js", include_str!("status/page/sessions.js")),
    ("/steadfast/spending.js", include_str!("status/page/spending.js")),
    ("/steadfast/timeline.js", include_str!("status/page/timeline.js")),
    ("/steadfast/view.js", include_str!("status/page/view.js")),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub default_route: Option<String>,
    pub routes: Vec<RouteStatus>,
    /// Requests that were turned away before they had a route.
    pub refused: u64,
    /// With a search, of those that match.
    pub session_count: usize,
    /// Those that are running, then the latest.
    pub sessions: Vec<SessionStatus>,
    /// Those that are most held up come first.
    pub calls: Vec<CallStatus>,
    /// The requests that failed or waited: those still open, then the latest.
    pub timeline: Vec<Course>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CallStatus {
    pub request: String,
    pub route: String,
    pub session: Option<String>,
    #[serde(flatten)]
    pub activity: Activity,
}

/// The page, and the endpoints that it and the commands use.
pub(super) fn router() -> Router<Context> {
    let with_script = |router: Router<_>, (path, text)| router.route(path, file("text/javascript", text));
    SCRIPTS
        .into_iter()
        .fold(Router::new(), with_script)
        .route("/", file("text/html", include_str!("status/page/page.html")))
        .route("/steadfast/page.css", file("text/css", include_str!("status/page/page.css")))
        .route("/steadfast/status", get(status))
        .route("/steadfast/usage", get(spending::spending))
        .route("/steadfast/sessions/{id}", get(cancel::look_up))
        .route("/steadfast/sessions/{id}/cancel", post(cancel::cancel))
}

fn file(media_type: &str, text: &'static str) -> MethodRouter<Context> {
    let headers = [
        (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY.into()),
        (header::CACHE_CONTROL, "no-cache".into()),
    ];
    get((headers, text))
}

type Fresh<T> = ([(header::HeaderName, &'static str); 1], Json<T>);

fn fresh<T>(answer: T) -> Fresh<T> {
    ([(header::CACHE_CONTROL, "no-store")], Json(answer))
}

async fn status(State(context): State<Context>, RawQuery(query): RawQuery) -> Fresh<Status> {
    let mut pairs = url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    let search = pairs.find(|(name, _)| name == "search").map(|(_, words)| words.to_lowercase());
    fresh(off_thread(move || Status::of(&context.app, &search.unwrap_or_default())).await)
}

impl Status {
    /// Lists only the sessions that have each word of `search`, which is in lower case.
    fn of(app: &App, search: &str) -> Self {
        let (routes, now) = (app.routes(), Instant::now());
        let mut sessions = sessions(&routes);
        sessions.sort_by_cached_key(|(_, session)| Reverse(session.recency()));
        let report = |(route, session): &(&Route, Arc<Session>)| {
            let report = session.report(&route.name, now);
            SessionStatus { activity: report.activity.map(|activity| over_link(route, activity)), ..report }
        };
        if !search.is_empty() {
            sessions.retain(|session| matches(&report(session), search));
        }
        let mut calls = calls(&routes);
        calls.truncate(MOST_CALLS);
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            default_route: app.snapshot().default_route().map(|route| route.name.to_string()),
            routes: routes.iter().map(|route| RouteStatus::of(route, now)).collect(),
            refused: app.refusals.refused.load(Relaxed),
            session_count: sessions.len(),
            sessions: sessions.iter().take(MOST_SESSIONS).map(report).collect(),
            calls,
            timeline: timeline(routes.iter().map(|route| route.state()).chain([&app.refusals]), now),
            notices: notice::recent(),
        }
    }
}

fn matches(session: &SessionStatus, search: &str) -> bool {
    let name = session.name.as_deref().unwrap_or_default();
    let text = [name, &session.id, &session.route, &session.model, &session.client].join(" ").to_lowercase();
    search.split_whitespace().all(|word| text.contains(word))
}

fn sessions(routes: &[Arc<Route>]) -> Vec<(&Route, Arc<Session>)> {
    let all = |route: &Route| route.state::<session::State>().sessions.all(Instant::now());
    routes.iter().flat_map(|route| std::iter::repeat(&**route).zip(all(route))).collect()
}

/// Every running generation, and any other request that has failed or waited. The most held up come first.
pub fn calls(routes: &[Arc<Route>]) -> Vec<CallStatus> {
    let (now, mut calls) = (Instant::now(), Vec::new());
    let call = |route: &Route, session, (request, activity)| CallStatus {
        request,
        route: route.name.to_string(),
        session,
        activity: over_link(route, activity),
    };
    for (route, session) in sessions(routes) {
        calls.extend(
            session.activities(now).into_iter().map(|it| call(route, Some(session.key.to_string()), it)),
        );
    }
    for route in routes {
        let open = route.state::<Timeline>().open();
        calls
            .extend(open.iter().filter_map(|trace| trace.lone_activity(now)).map(|it| call(route, None, it)));
    }
    calls.sort_by_key(|call| Reverse(call.activity.urgency()));
    calls
}

/// A call waits for the link to the far end without any attempt failing.
fn over_link(route: &Route, activity: Activity) -> Activity {
    match crate::remote::summary(route).filter(|link| link.is_down) {
        Some(_) => Activity { doing: Doing::Waiting, text: "far end unreachable".into(), ..activity },
        None => activity,
    }
}

fn timeline<'a>(timelines: impl Iterator<Item = &'a Timeline>, now: Instant) -> Vec<Course> {
    let (mut open, mut ended): (Vec<_>, Vec<_>) =
        timelines.flat_map(|timeline| timeline.courses(now)).partition(|course| course.outcome.is_none());
    let since_end = |course: &Course| course.age_ms.saturating_sub(course.duration_ms);
    open.sort_by_key(|course| course.age_ms);
    open.truncate(MOST_OPEN_COURSES);
    ended.sort_by_key(|course| (!course.reached_client(), since_end(course)));
    ended.truncate(MOST_COURSES - open.len());
    ended.sort_by_key(|course| (since_end(course), course.age_ms));
    [open, ended].concat()
}
