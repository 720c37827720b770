//! The only place where a failure becomes HTTP. A provider's error goes out as it came; ours take the dialect's shape.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use http::{HeaderValue, header};

use super::ClientBody;
use crate::call::{Body, CallStats, Flow, Inbound, Next, Reply};
use crate::core::{Cause, Failure};
use crate::dialect::{Complaint, Dialect, Progress};
use crate::route::Route;
use crate::wire::headers;

pub type Response = http::Response<ClientBody>;

pub async fn respond(inbound: Inbound, next: Next<Inbound>) -> Result<Response, Infallible> {
    let (route, stats, dialect) =
        (inbound.head.route.clone(), inbound.head.stats.clone(), inbound.head.endpoint.dialect);
    let mut response = match next.run(inbound).await {
        Ok(reply) => reply_response(reply, dialect, &route, &stats),
        Err(failure) => {
            note_failure(&failure, &route, &stats);
            failure_response(failure, dialect)
        }
    };
    let account = stats.account();
    let headers = response.headers_mut();
    headers.insert(
        &headers::ATTEMPTS,
        if account.attempts == 1 { const { HeaderValue::from_static("1") } } else { account.attempts.into() },
    );
    headers.insert(&headers::ROUTE, account.fallback.as_ref().unwrap_or(&route).name_header.clone());
    headers.insert(&headers::REQUEST_ID, stats.id.hex().as_str().try_into().expect("an id is hexadecimal"));
    drop(account);
    Ok(response)
}

fn reply_response(reply: Reply, dialect: Dialect, route: &Arc<Route>, stats: &Arc<CallStats>) -> Response {
    let watched = |flow: Flow, tells_in_stream: bool| {
        let (route, stats) = (route.clone(), stats.clone());
        ClientBody::flowing(Box::pin(flow.map(move |item| match item {
            Ok(bytes) => Ok(bytes),
            Err(failure) => {
                note_failure(&failure, &route, &stats);
                match failure.event {
                    _ if !tells_in_stream => Err(failure),
                    Some(event) => Ok(*event),
                    None => Ok(dialect.error_event(&Complaint::of(&failure), &Progress::default()).into()),
                }
            }
        })))
    };
    let body = match reply.body {
        Body::Whole(bytes) => {
            stats.account().is_whole = true;
            ClientBody::whole(bytes)
        }
        Body::Stream(flow) => watched(flow, true),
        Body::Opaque(flow) => watched(flow, false),
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
    response
}

fn note_failure(failure: &Failure, route: &Route, stats: &CallStats) {
    let attempts = {
        let mut account = stats.account();
        account.has_failed = true;
        account.attempts
    };
    stats.trace_error(route, failure);
    tracing::warn!(route = &*route.name, reason = failure.cause.name(), request = %stats.id, attempts, "failed: {}", failure.message);
}

pub fn failure_response(mut failure: Failure, dialect: Dialect) -> Response {
    let status = failure.client_status();
    let mut response = match failure.response.take() {
        Some(received) => {
            let mut response = Response::new(ClientBody::whole(received.body));
            *response.headers_mut() = received.headers;
            response
        }
        None => {
            let mut response =
                Response::new(ClientBody::whole(dialect.error_body(&Complaint::of(&failure)).into()));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            if let Some(wait) = failure.wait {
                response.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs() + 1).into());
            }
            response
        }
    };
    *response.status_mut() = status;
    if failure.is_final && failure.cause != Cause::Rejected {
        response.headers_mut().insert(&headers::SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    response
}
