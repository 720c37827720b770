//! One proxy's status as lines of text.

use std::time::Duration;

use crate::attempt::KeyStatus;
use crate::attempt::breaker::Phase;
use crate::cli::text::{link_line, table, token_cells};
use crate::core::counted;
use crate::server::status::{CallStatus, RouteStatus, Status};
use crate::session::SessionStatus;
use crate::telemetry::activity::{Doing, spoken};
use crate::telemetry::timeline::Course;

const LATEST_FAILURES: usize = 3;

pub fn lines(status: &Status) -> Vec<String> {
    let routes = || status.routes.iter().filter(|route| route.is_in_use());
    let mut lines = match routes().next() {
        None => vec!["The proxy is up, and no call has come through it.".into()],
        Some(_) => table(ROUTE_COLUMNS, routes().map(route_row).collect()),
    };
    for route in routes() {
        let link = route.link.iter().map(link_line);
        lines.extend(
            link.chain(route.keys.iter().map(key_remark)).map(|it| format!("  {}: {it}", route.name)),
        );
    }
    let lone_calls = status.calls.iter().filter(|call| call.session.is_none());
    lines.extend(lone_calls.map(|call| format!("  {}: {}", call.route, call_remark(call))));
    lines.extend(status.timeline.iter().filter_map(failure).take(LATEST_FAILURES));
    lines.extend(
        status.notices.iter().map(|it| format!("  {}, {}: {}", it.kind.name(), ago(it.age_ms), it.text)),
    );
    if status.sessions.is_empty() {
        return lines;
    }
    let mut rows = table(SESSION_COLUMNS, status.sessions.iter().map(session_row).collect()).into_iter();
    lines.push(String::new());
    lines.extend(rows.next());
    for (row, session) in rows.zip(&status.sessions) {
        lines.push(row);
        let calls = status.calls.iter().filter(|call| call.session.as_ref() == Some(&session.id));
        lines.extend(calls.map(call_remark).chain(remarks(session)).map(|remark| format!("  {remark}")));
    }
    let unlisted = status.session_count.saturating_sub(status.sessions.len());
    lines.extend((unlisted > 0).then(|| format!("and {}", counted(unlisted as u64, "older session"))));
    lines
}

fn call_remark(CallStatus { activity, .. }: &CallStatus) -> String {
    match activity.doing {
        Doing::Waiting => {
            format!("{} (for {})", activity.text, spoken(Duration::from_millis(activity.since_ms)))
        }
        Doing::Running | Doing::Silent => activity.text.clone(),
    }
}

fn key_remark(KeyStatus { variable, resting, rest_seconds }: &KeyStatus) -> String {
    let rest = spoken(Duration::from_secs(rest_seconds.ceil() as u64));
    resting.map_or(format!("key {variable} is ready"), |cause| {
        format!("key {variable} rests for {rest} ({})", cause.name())
    })
}

fn failure(course: &Course) -> Option<String> {
    let when = ago(course.age_ms.saturating_sub(course.duration_ms));
    match &course.error {
        Some(error) => Some(format!("  failed {when}: {} {}", error.status, error.message)),
        None => course.client_gave_up.then(|| {
            format!("  a client gave up {when}, after {}", spoken(Duration::from_millis(course.duration_ms)))
        }),
    }
}

fn ago(millis: u64) -> String {
    format!("{} ago", spoken(Duration::from_millis(millis)))
}

const ROUTE_COLUMNS: [&str; 9] =
    ["ROUTE", "BREAKER", "IN FLIGHT", "WAITING", "OK", "RECOVERED", "FAILED", "RETRIES", "CACHED"];

fn route_row(route: &RouteStatus) -> [String; 9] {
    let breaker = match route.breaker {
        Phase::Closed => "closed",
        Phase::HalfOpen => "half open",
        Phase::Open => "open",
    };
    let [.., cached] = token_cells(route.tokens);
    [
        route.name.clone(),
        breaker.into(),
        route.in_flight.to_string(),
        route.parked.to_string(),
        route.requests.ok.to_string(),
        route.requests.recovered.to_string(),
        route.requests.failed.to_string(),
        route.retries.to_string(),
        cached,
    ]
}

const SESSION_COLUMNS: [&str; 11] =
    ["SESSION", "STATE", "ROUTE", "MODEL", "TURNS", "ELAPSED", "IN", "OUT", "CACHED", "RETRIES", "NAME"];

fn session_row(session: &SessionStatus) -> [String; 11] {
    let [input, output, cached] = token_cells(session.tokens);
    [
        session.id.clone(),
        session.activity.as_ref().map_or(session.state.name(), |activity| activity.doing.name()).into(),
        session.route.clone(),
        session.model.clone(),
        session.turns.to_string(),
        clock(session.elapsed_ms),
        input,
        output,
        cached,
        session.retries.to_string(),
        session.name.clone().unwrap_or_default(),
    ]
}

fn remarks(session: &SessionStatus) -> impl Iterator<Item = String> {
    let run = session.run.map(|run| {
        let stage = run.outcome.map_or(run.status.phase.name(), |outcome| outcome.name());
        let (iteration, reads) = (run.status.iteration, counted(run.status.reads.into(), "read"));
        format!("run: {stage}, iteration {iteration}, {reads}, {}", clock(run.elapsed_ms))
    });
    let looping = session.looping.map(|found| {
        format!("loop: {} repeated {} times", counted(found.period as u64, "call"), found.rounds)
    });
    let breaks = session.breaks.iter().map(|found| {
        let cost = found.tokens.map(|tokens| format!(" ({} lost)", counted(tokens, "token")));
        format!("cache break at turn {}: {}{}", found.turn, found.detail, cost.unwrap_or_default())
    });
    run.into_iter().chain(looping).chain(breaks)
}

fn clock(millis: u64) -> String {
    let seconds = millis / 1000;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
