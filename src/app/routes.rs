//! Builds the routes, and gives each the settings and the state of every feature.

use std::sync::Arc;

use crate::attempt::{self, Policies};
use crate::client::refusals::Refusals;
use crate::config::{Config, RouteConfig, Tables};
use crate::core::Parts;
use crate::mcp::{McpConfig, McpState};
use crate::memory::Budget;
use crate::repair::history::Repairs;
use crate::route::{Route, Snapshot};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::timeline::Timeline;
use crate::{guard, remote, session, stream};

pub fn snapshot(
    config: Config,
    previous: Option<&Snapshot>,
    policies: &Policies,
    metrics: &Metrics,
) -> Snapshot {
    let routes = config.routes.into_iter().map(|RouteConfig { base, mcp, via, tables }| {
        let name = base.name.clone();
        let previous = previous.and_then(|snapshot| snapshot.route(&name)).map(Arc::as_ref);
        let link = via.map(|address| remote::Link::new(address, &base, previous));
        Arc::new(Route::new(
            base,
            settings(tables, mcp, policies).with(link),
            || state(&name, previous, metrics),
            previous,
            metrics,
        ))
    });
    let limit = config.general.max_memory();
    let memory = previous.map_or_else(|| Budget::new(limit), |previous| previous.memory.clone());
    memory.set_limit(limit);
    Snapshot {
        routes: routes.collect(),
        memory,
        general: config.general,
        access_token: config.access_token,
        run_token: config.run_token,
    }
}

fn settings(tables: Tables, mcp: Option<McpConfig>, policies: &Policies) -> Parts {
    let Tables { retry, backoff, breaker, .. } = tables;
    Parts::default()
        .with(attempt::Settings { policy: policies.build(&backoff), retry, backoff, breaker })
        .with(tables.stream)
        .with(guard::Settings { context: tables.context, workflow: tables.workflow })
        .with(tables.validation)
        .with(tables.repair)
        .with(tables.prices)
        .with(mcp.unwrap_or_default())
}

/// For a route that is new, or that leads elsewhere than `previous` did.
fn state(route: &str, previous: Option<&Route>, metrics: &Metrics) -> Parts {
    let fresh = Parts::default()
        .with(attempt::State::default())
        .with(session::State::new(route, metrics))
        .with(stream::State::default())
        .with(guard::State::new(route, metrics))
        .with(remote::Counters::new(route, metrics))
        .with(Refusals::default())
        .with(Timeline::default())
        .with(McpState::default())
        .with(Repairs::default());
    // These are about the route's clients, whose calls may still be running.
    match previous.map(Route::all_state) {
        Some(earlier) => fresh.sharing::<session::State>(earlier).sharing::<Timeline>(earlier),
        None => fresh,
    }
}
