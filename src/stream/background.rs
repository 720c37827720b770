//! Responses that run in the background, whose events the provider keeps and can send again.

use http::{Method, header};

use super::{Opened, hold};
use crate::call::{Below, Call, Head, Hold, Request};
use crate::dialect::resume::Means;
use crate::dialect::{Dialect, Progress};
use crate::route::ResumeBy;
use crate::wire::json::Json;

/// Whether the proxy puts this call in the background. That needs the response to be stored, which a client may forbid.
pub fn is_ours(call: &Call) -> bool {
    call.route.config.resume == Some(ResumeBy::Background)
        && call.endpoint().dialect == Dialect::Responses
        && call.request.wants_events
        && call.request.is_repeatable
        && !call.route.config.is_relayed
        && hold::chosen(call) != Hold::All
        && call.request.generation().is_some_and(|request| request.field("store").raw() != b"false")
}

/// Whether the provider can send this call's stream again. A stream that is joined to another is not fetched, since
/// its events are numbered otherwise than the client's.
pub fn is_stored(call: &Call) -> bool {
    match &call.resume {
        Some(resume) => resume.means == Means::Fetch,
        None if call.endpoint().dialect != Dialect::Responses || call.route.config.is_relayed => false,
        None => is_ours(call) || call.request.generation().is_some_and(|it| it.field("background").is_true()),
    }
}

/// The call for the events that follow those that the client `has`.
pub fn fetch(call: &Call, id: &[u8], has: &Progress) -> Option<Call> {
    let own = &call.request.head;
    let after = match has.so_far.sequence_number {
        Some(number) => format!("&starting_after={number}"),
        None => (!has.so_far.has_opening).then(String::new)?,
    };
    let kept = own.query.as_ref().map(|query| format!("{query}&")).unwrap_or_default();
    let head = head(own, Method::GET, id, "", Some(format!("{kept}stream=true{after}")))?;
    Some(bodiless(call, Head { stats: own.stats.clone(), endpoint: own.endpoint, ..head }))
}

/// Stops a response that the proxy put in the background.
pub fn cancel(call: &Call, id: &[u8], next: &Below<Opened>) {
    let own = &call.request.head;
    let Some(head) = head(own, Method::POST, id, "/cancel", own.query.clone()).filter(|_| is_ours(call))
    else {
        return;
    };
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(next.run(bodiless(call, head)));
    }
}

fn head(own: &Head, method: Method, id: &[u8], ending: &str, query: Option<String>) -> Option<Head> {
    let id = Json::at(id, 0..id.len()).text()?;
    id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-=".contains(&byte)).then_some(())?;
    let mut headers = own.headers.clone();
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
        headers.remove(name);
    }
    let path = format!("{}/{id}{ending}", own.path.trim_end_matches('/'));
    Some(Head::new(own.snapshot.clone(), own.route.clone(), method, path, query, headers))
}

fn bodiless(call: &Call, head: Head) -> Call {
    let own = &call.request;
    let request = Request {
        wants_events: head.method == Method::GET,
        head,
        body: Default::default(),
        document: None,
        model: own.model.clone(),
        credential: own.credential,
        is_repeatable: true,
        hold: own.hold,
        session: Default::default(),
        extensions: Default::default(),
    };
    Call::new(request).pinned_to(&call.route)
}
