//! `/v1/models`: what each route's provider lists, as far as `/v1` would send it there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderValue, Method, header};
use http_body_util::{BodyExt, Either, Full, Limited};
use serde_json::{Value, json};

use super::{aim, choose, serving};
use crate::call::{Head, Inbound};
use crate::client::respond::Response;
use crate::client::{ClientBody, Stack};
use crate::dialect::ask::add_headers;
use crate::route::Route;

/// A provider that is down must not hold up the others' lists.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_LIST: usize = 16 << 20;

pub async fn list(stack: &Stack, asked: &Head) -> Response {
    let snapshot = &asked.snapshot;
    let default = snapshot.default_route().filter(|route| route.config.serves.is_empty());
    let routes: Vec<_> = serving(snapshot).chain(default).collect();
    let lists =
        join_all(routes.iter().map(|route| tokio::time::timeout(PATIENCE, fetch(stack, asked, route))));
    let mut models = BTreeMap::new();
    for (route, listed) in routes.iter().zip(lists.await) {
        let listed = listed.ok().flatten().unwrap_or_else(|| {
            tracing::warn!(route = &*route.name, "the provider did not list its models");
            Vec::new()
        });
        let names =
            route.config.serves.iter().filter(|name| !name.contains('*')).chain(route.config.models.keys());
        let named =
            names.map(|name| json!({"id": name, "object": "model", "created": 0, "owned_by": &*route.name}));
        for mut model in named.chain(listed) {
            // Gemini lists `models/NAME`, and takes either.
            let Some(id) = model["id"].as_str().map(|id| id.trim_start_matches("models/").to_owned()) else {
                continue;
            };
            if choose(snapshot, &id, None).is_some_and(|chosen| Arc::ptr_eq(chosen, route)) {
                model["id"] = id.as_str().into();
                models.insert(id, model);
            }
        }
    }
    let body = json!({"object": "list", "data": Vec::from_iter(models.into_values()), "has_more": false});
    let mut response = Response::new(ClientBody::whole(body.to_string().into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn fetch(stack: &Stack, asked: &Head, route: &Arc<Route>) -> Option<Vec<Value>> {
    let (provider, mut headers) = (route.config.provider, asked.headers.clone());
    headers.remove(header::ACCEPT_ENCODING);
    headers.remove("anthropic-version");
    add_headers(provider.usual_dialect(), &mut headers);
    let path = route.target.models_path().into();
    let query = provider.facts().whole_list_query.map(Into::into);
    let mut head = Head::new(asked.snapshot.clone(), route.clone(), Method::GET, path, None, headers);
    aim(&mut head, route);
    head.query = query;
    let response = stack.run(Inbound { head, body: Either::Right(Full::default()) }).await.ok()?;
    let body = Limited::new(response.into_body(), MAX_LIST).collect().await.ok()?.to_bytes();
    serde_json::from_value(serde_json::from_slice::<Value>(&body).ok()?.get_mut("data")?.take()).ok()
}
