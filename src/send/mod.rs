//! One HTTP exchange, with no decisions. Every change that the proxy makes to a request's head is made here.

pub mod advice;
pub mod classify;
pub mod prepare;

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::call::{Call, Outcome, Reply};
use crate::core::Failure;
use crate::dialect::prefill::Prefill;
use crate::dialect::{Dialect, Kind};
use crate::upstream::Download;
use crate::upstream::{Payload, credentials};
use crate::wire::{headers, splice};

/// Among a request's extensions, it is asked once there is a connection: dialling may have taken a long time.
#[derive(Clone)]
pub struct LastCheck(pub fn(&Call) -> Result<(), Failure>);

pub async fn send(call: Call) -> Outcome<Download> {
    call.stats().count_attempt(&call.route);
    let checked = || {
        call.request.extensions.get().map_or(Ok(()), |LastCheck(check)| check(&call))?;
        outgoing(&call)
    };
    let response = call.route.pool.send(call.connection, checked).await?;
    let (mut head, download) = response.into_parts();
    headers::strip_hop_by_hop(&mut head.headers);
    Ok(Reply { status: head.status, headers: head.headers, body: download })
}

pub fn outgoing(call: &Call) -> Result<http::Request<Payload>, Failure> {
    let (request, route) = (&*call.request, &*call.route);
    let is_foreign = route.name != request.head.route.name
        && route.pool.link.origin != request.head.route.pool.link.origin;
    let edited = request.document.as_ref().filter(|_| !call.edits.is_empty());
    let pieces = match edited {
        Some(document) => splice::apply(document.text(), &call.edits),
        None => vec![request.body.clone()],
    };
    let mut outgoing = http::Request::new(pieces.into());
    *outgoing.method_mut() = request.head.method.clone();
    *outgoing.uri_mut() = uri(call, is_foreign).ok_or_else(|| {
        Failure::refusal(
            StatusCode::BAD_REQUEST,
            "invalid_path",
            "the path is too long, or its model's name cannot stand in a URL",
        )
    })?;
    *outgoing.headers_mut() = headers(call, is_foreign, edited.is_some());
    if request.body.is_empty()
        && request.head.method != Method::GET
        && request.head.headers.contains_key(header::CONTENT_LENGTH)
    {
        outgoing.headers_mut().insert(header::CONTENT_LENGTH, HeaderValue::from(0));
    }
    Ok(outgoing)
}

fn uri(call: &Call, is_foreign: bool) -> Option<Uri> {
    let (head, route) = (&call.request.head, &call.route);
    let query = head.query.as_deref().and_then(|query| match route.config.key {
        _ if is_foreign => credentials::harmless_query(query).map(Cow::Owned),
        Some(_) => credentials::query_without_keys(query).map(Cow::Owned),
        None => Some(Cow::Borrowed(query)),
    });
    if call.resume.as_ref().is_some_and(|resume| resume.prefill == Prefill::Prefix)
        && let Some(uri) = route.target.prefix_completion_uri(query.as_deref())
    {
        return Some(uri);
    }
    let path = match head
        .endpoint
        .model_in(&head.path)
        .map(|asked| (asked, route.model(asked)))
        .filter(|(asked, own)| asked != own)
    {
        Some((asked, own)) => Cow::Owned(head.path.replacen(&format!("/{asked}:"), &format!("/{own}:"), 1)),
        None => Cow::Borrowed(&*head.path),
    };
    route.target.uri_for(&path, query.as_deref(), head.endpoint.dialect == Dialect::Messages)
}

fn headers(call: &Call, is_foreign: bool, is_edited: bool) -> HeaderMap {
    let (head, config) = (&call.request.head, &call.route.config);
    let is_inspected = head.endpoint.kind == Kind::Generation;
    let mut headers = HeaderMap::with_capacity(head.headers.len() + 3);
    for (name, value) in &head.headers {
        let is_dropped = match name.as_str() {
            "host" | "content-length" | "expect" => true,
            // An edited body goes out plain.
            "content-encoding" | "content-md5" | "content-digest" => is_edited,
            "accept-encoding" => is_inspected,
            name => name.starts_with("x-steadfast-"),
        };
        if !is_dropped {
            headers.append(name, value.clone());
        }
    }
    if is_inspected {
        headers.insert(header::ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
    }
    if is_foreign {
        credentials::keep_harmless_headers(&mut headers);
    }
    if let Some(login) = &call.route.target.login {
        headers.insert(header::AUTHORIZATION, login.clone());
    }
    if let Some(key) = &config.key {
        key.apply(config.provider, head.endpoint.dialect, &mut headers);
    }
    if let Some(name) = &config.auth_header {
        credentials::move_key(name, &mut headers);
    }
    for (name, value) in &config.headers {
        headers.insert(name, value.clone());
    }
    headers
}
