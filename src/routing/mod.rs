//! Chooses where a request begins: one `/v1` for several routes, by the name of the model.

mod models;
pub mod stored;

use std::sync::Arc;

use http::{Method, StatusCode};
use http_body_util::{Either, Full};

use crate::call::{Head, Inbound, Request};
use crate::client::respond::Response;
use crate::client::{Stack, ingest};
use crate::core::{Failure, abridge};
use crate::dialect::{Dialect, Kind};
use crate::route::{Route, Snapshot};
use crate::upstream::credentials;

/// The routes that `/v1` chooses among, besides the default one.
pub fn serving(snapshot: &Snapshot) -> impl Iterator<Item = &Arc<Route>> {
    snapshot.routes.iter().filter(|route| !route.config.serves.is_empty())
}

/// Serves a request to `/v1`. The route in its head is only a placeholder.
pub async fn serve(stack: &Stack, inbound: Inbound) -> Result<Response, Failure> {
    if inbound.head.method == Method::GET && inbound.head.path.trim_end_matches('/') == "/v1/models" {
        return Ok(models::list(stack, &inbound.head).await);
    }
    let Ok(response) = stack.run(routed(inbound).await?).await;
    Ok(response)
}

async fn routed(inbound: Inbound) -> Result<Inbound, Failure> {
    let request = ingest::read(inbound).await?;
    let mut head = request.head;
    let dialect = Some(head.endpoint.dialect).filter(|_| head.endpoint.kind == Kind::Generation);
    let route = choose(&head.snapshot, &request.model, dialect).cloned();
    aim(&mut head, &route.ok_or_else(|| unserved(&request.model))?);
    let body = Either::Right(Full::new(request.body.clone()));
    head.read_early = Some(Box::new(move |head| Request { head, ..request }));
    Ok(Inbound { head, body })
}

/// The route with the most exact pattern for the model, or else the default one.
fn choose<'a>(snapshot: &'a Snapshot, model: &str, dialect: Option<Dialect>) -> Option<&'a Arc<Route>> {
    let able = serving(snapshot).filter(|route| dialect.is_none_or(|it| route.config.provider.speaks(it)));
    let matches = able.filter_map(|route| {
        Some((route.config.serves.iter().filter_map(|pattern| exactness(pattern, model)).max()?, route))
    });
    let best = matches.min_by_key(|(exactness, _)| std::cmp::Reverse(*exactness));
    best.map(|(_, route)| route).or_else(|| snapshot.default_route())
}

/// `None` unless the pattern, a name with at most one `*`, matches. Letter case does not count.
fn exactness(pattern: &str, model: &str) -> Option<usize> {
    let Some((start, end)) = pattern.split_once('*') else {
        return pattern.eq_ignore_ascii_case(model).then_some(usize::MAX);
    };
    let (head, rest) = model.as_bytes().split_at_checked(start.len())?;
    let tail = &rest[rest.len().checked_sub(end.len())?..];
    let is_match = head.eq_ignore_ascii_case(start.as_bytes()) && tail.eq_ignore_ascii_case(end.as_bytes());
    (is_match && !model.is_empty()).then_some(pattern.len())
}

/// The caller's key is meant for the default route, so no other gets it.
fn aim(head: &mut Head, route: &Arc<Route>) {
    if route.config.key.is_none() && !head.snapshot.default_route().is_some_and(|it| Arc::ptr_eq(it, route)) {
        credentials::remove_keys(&mut head.headers);
        head.query = head.query.as_deref().and_then(credentials::harmless_query);
    }
    head.route = route.clone();
}

fn unserved(model: &str) -> Failure {
    let (code, problem) = match model {
        "" => ("unknown_route", "this request names no model".to_owned()),
        _ => ("model_not_found", format!("no route serves the model {:?} in this API", abridge(model, 200))),
    };
    let fix = "add it to a route's `serves`, set `default_route`, or put a route's name in the base URL";
    Failure::refusal(StatusCode::NOT_FOUND, code, format!("{problem}; {fix}"))
}

#[cfg(test)]
mod tests {
    use super::exactness;

    #[test]
    fn a_longer_pattern_is_more_exact_and_a_name_most() {
        let ranks =
            ["*", "gpt-*", "GPT-*-mini", "gpt-5-mini"].map(|pattern| exactness(pattern, "gpt-5-mini"));
        assert!(ranks[0].is_some() && ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        for (pattern, model) in [("ab*ba", "aba"), ("gpt-5", "gpt-5-mini"), ("*", ""), ("a*", "月")] {
            assert_eq!(exactness(pattern, model), None, "{pattern}");
        }
    }
}
