//! Sends each request to its route's stack, or to the proxy's own endpoints.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::access::{self, Caller, Wanted};
use super::endpoints;
use crate::app::App;
use crate::call::{Head, Inbound};
use crate::client::ClientBody;
use crate::client::Stack;
use crate::client::respond::{Response, failure_response};
use crate::client::upload::discarding;
use crate::core::setting::error::nearest;
use crate::core::{Cause, Failure};
use crate::dialect::Endpoint;
use crate::route::{Route, Snapshot};
use crate::routing;
use crate::send::advice;
use crate::wire::headers;

pub struct Dispatcher {
    app: Arc<App>,
    stack: Stack,
    mcp: Stack,
    endpoints: axum::Router,
}

impl Dispatcher {
    pub fn new(app: Arc<App>, draining: CancellationToken) -> Self {
        // Asked now, since a shortage of descriptors later would lock the owner out.
        if !crate::upstream::tcp_table::is_available() {
            tracing::debug!("this system does not say which account a connection comes from");
        }
        let stack = app.stack();
        Self {
            endpoints: endpoints::router(endpoints::Context { app: app.clone(), stack: stack.clone() }),
            stack,
            mcp: app.mcp_stack(draining),
            app,
        }
    }

    pub fn dispatch(
        &self,
        caller: &Caller,
        request: http::Request<Incoming>,
    ) -> BoxFuture<'static, Result<Response, Infallible>> {
        let snapshot = self.app.snapshot();
        let (mut head, body) = request.into_parts();
        let mut query = head.uri.query().map(str::to_owned);
        let path = head.uri.path();
        let is_own = matches!(path, "/" | "/metrics" | "/healthz") || path.starts_with("/steadfast/");
        let by_model = placeholder_route(&snapshot, path);
        let found = by_model.map(|route| (route, path)).or_else(|| find_route(&snapshot, path));
        let wanted = match (path, found) {
            _ if by_model.is_some() => Wanted::AnyRoute,
            (_, Some((route, _))) => Wanted::Route(route),
            ("/metrics" | "/healthz", _) => Wanted::Monitoring,
            ("/steadfast/repair", _) => Wanted::AnyRoute,
            _ if is_own => Wanted::Status,
            _ => Wanted::Nothing,
        };
        let admitted = access::admit(&snapshot, caller, wanted, head.version, &mut head.headers, &mut query);
        let refusal = match admitted.map(|()| found) {
            Ok(_) if is_own => return self.own_endpoint(http::Request::from_parts(head, body)),
            // Codex tries this before each run, so it is not counted as a failed request.
            Ok(Some(_)) if wants_websocket(&head.headers) => Failure::refusal(
                StatusCode::UPGRADE_REQUIRED,
                "websocket_unsupported",
                "WebSockets are not relayed; use HTTP",
            ),
            Ok(Some((route, rest))) => {
                let head = Head::new(
                    snapshot.clone(),
                    route.clone(),
                    head.method,
                    rest.to_owned(),
                    query,
                    head.headers,
                );
                if by_model.is_some() {
                    return self.route_by_model(Inbound { head, body: Either::Left(body) });
                }
                let stack = if route.config.mcp_name().is_some() { &self.mcp } else { &self.stack };
                return stack.run(Inbound { head, body: Either::Left(body) });
            }
            Ok(None) => no_route(
                &snapshot,
                path,
                headers::text(&head.headers, header::HOST).unwrap_or(&snapshot.general.listen),
            ),
            Err(refusal) => refusal,
        };
        // Browsers ask for icons, and for the page before they know that it needs the token.
        let is_routine = path.starts_with("/.well-known/")
            || head.method == Method::GET && path.rfind('/') == Some(0)
            || refusal.status == StatusCode::UPGRADE_REQUIRED
            // `status` and `cancel` send the owner token only after this refusal.
            || matches!(wanted, Wanted::Status) && refusal.code.ends_with("_account");
        if !is_routine {
            advice::hint(&format!("a request was refused: {}", refusal.message));
        }
        if !is_own && refusal.status != StatusCode::UPGRADE_REQUIRED && path != "/favicon.ico" {
            self.app.refusals.refuse(&refusal);
        }
        let dialect = Endpoint::of(&head.method, path, &head.headers).dialect;
        let mut response = failure_response(discarding(body, &head.headers, refusal), dialect);
        if is_own && response.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"steadfast\""));
        }
        Box::pin(std::future::ready(Ok(response)))
    }

    fn route_by_model(&self, inbound: Inbound) -> BoxFuture<'static, Result<Response, Infallible>> {
        let (app, stack, dialect) = (self.app.clone(), self.stack.clone(), inbound.head.endpoint.dialect);
        Box::pin(async move {
            Ok(routing::serve(&stack, inbound).await.unwrap_or_else(|refusal| {
                app.refusals.refuse(&refusal);
                failure_response(refusal, dialect)
            }))
        })
    }

    fn own_endpoint(
        &self,
        request: http::Request<Incoming>,
    ) -> BoxFuture<'static, Result<Response, Infallible>> {
        let response = self.endpoints.clone().oneshot(request);
        let flowing = |body: axum::body::Body| {
            ClientBody::flowing(Box::pin(
                body.into_data_stream().map_err(|error| Failure::new(Cause::Refused, error.to_string())),
            ))
        };
        Box::pin(async move { Ok(response.await?.map(flowing)) })
    }
}

fn wants_websocket(headers: &http::HeaderMap) -> bool {
    headers::text(headers, header::UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

/// Some route to begin with, if the model's name is to choose the real one.
fn placeholder_route<'a>(snapshot: &'a Snapshot, path: &str) -> Option<&'a Arc<Route>> {
    (path.starts_with("/v1/") || path.starts_with("/v1beta/")).then(|| routing::serving(snapshot).next())?
}

/// The route that a path names, and the rest of the path.
fn find_route<'a>(snapshot: &'a Snapshot, path: &'a str) -> Option<(&'a Arc<Route>, &'a str)> {
    let named = path.strip_prefix('/')?;
    match named.split_at(named.find('/').unwrap_or(named.len())) {
        ("v1" | "v1beta", _) => Some((snapshot.default_route()?, path)),
        ("mcp", _) => Some((snapshot.route(named.trim_end_matches('/'))?, "")),
        (name, rest) => Some((snapshot.route(name)?, rest)),
    }
}

fn no_route(snapshot: &Snapshot, path: &str, host: &str) -> Failure {
    let names = || snapshot.routes.iter().map(|route| &*route.name);
    let mut segments = path.split('/').skip(1);
    let asked = match segments.next().unwrap_or_default() {
        "mcp" => format!("mcp/{}", segments.next().unwrap_or_default()),
        name => name.to_owned(),
    };
    let advice = match nearest(&asked.to_lowercase(), names()) {
        _ if matches!(&*asked, "v1" | "v1beta") => "for /v1, set a default route with --upstream".into(),
        Some(name) => format!("did you mean /{name}?"),
        None => "the base URL must end in /v1 or in a route's name".into(),
    };
    let routes = names().collect::<Vec<_>>().join(", /");
    let message = format!("no route has this path; {advice} (under http://{host} are /{routes})");
    Failure::refusal(StatusCode::NOT_FOUND, "unknown_route", message)
}
