//! What the whole process shares, and how it takes a new configuration.

mod routes;
#[cfg(test)]
mod simulation;

use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::attempt::Policies;
use crate::call::{Inbound, Next};
use crate::client::Stack;
use crate::config::{Config, Sources};
use crate::core::setting::ConfigError;
use crate::route::{Route, Snapshot};
use crate::send::send;
use crate::stack::stack;
use crate::stream::rejoin::Orphans;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::notice;
use crate::telemetry::timeline::Timeline;

pub struct App {
    pub sources: Sources,
    pub metrics: Metrics,
    /// Requests that were turned away before they had a route.
    pub refusals: Timeline,
    orphans: Arc<Orphans>,
    snapshot: ArcSwap<Snapshot>,
    /// The routes of earlier configurations, which live on while their calls run.
    retired: Mutex<Vec<Weak<Route>>>,
    policies: Policies,
}

impl App {
    pub fn new(sources: Sources, policies: Policies) -> Result<Arc<Self>, ConfigError> {
        let metrics = Metrics::default();
        let config = Config::load(&sources, &policies.names())?;
        config.notes.iter().for_each(|note| notice::post(notice::Kind::Hint, note));
        let snapshot = routes::snapshot(config, None, &policies, &metrics);
        Ok(Arc::new(Self {
            sources,
            metrics,
            refusals: Timeline::default(),
            retired: Mutex::default(),
            orphans: Arc::default(),
            snapshot: ArcSwap::from_pointee(snapshot),
            policies,
        }))
    }

    /// The layers that serve a model's routes.
    pub fn stack(&self) -> Stack {
        stack(self.orphans.clone(), Next::new(send))
    }

    /// The layers that serve a link's near ends.
    pub fn far_stack(&self) -> Next<Inbound> {
        crate::stack::far_stack(Next::new(send))
    }

    /// The layers that serve MCP servers. Their listening streams end when `draining` is cancelled.
    pub fn mcp_stack(&self, draining: CancellationToken) -> Stack {
        crate::mcp::stack(draining, Next::new(send))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// The configured routes, and any that has been removed while it had calls running.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        let mut routes = self.snapshot().routes.clone();
        for retired in self.retired.lock().iter().rev().filter_map(Weak::upgrade) {
            if retired.metrics.in_flight.get() > 0 && routes.iter().all(|route| route.name != retired.name) {
                routes.push(retired);
            }
        }
        routes
    }

    /// Validates, builds, then swaps, so that a bad file changes nothing. False if it was bad.
    pub fn reload(&self) -> bool {
        match self.load_again() {
            Ok(snapshot) => {
                let mut retired = self.retired.lock();
                retired.retain(|route| route.strong_count() > 0);
                retired.extend(self.snapshot.swap(Arc::new(snapshot)).routes.iter().map(Arc::downgrade));
                tracing::info!("reloaded the configuration");
                true
            }
            Err(error) => {
                tracing::error!("keeping the old configuration: {error}");
                false
            }
        }
    }

    fn load_again(&self) -> Result<Snapshot, ConfigError> {
        let (running, names) = (self.snapshot(), self.policies.names());
        let mut config = Config::load(&self.sources, &names)?;
        if config.general.listen != running.general.listen {
            tracing::warn!("a new `listen` takes effect at the next start");
            // Whether a token is needed depends on the address that is really open.
            let mut sources = self.sources.clone();
            sources.overrides.push(("listen".into(), running.general.listen.clone()));
            config = Config::load(&sources, &names)?;
        }
        Ok(routes::snapshot(config, Some(&running), &self.policies, &self.metrics))
    }

    /// Brings up to date the gauges that change with time alone.
    pub fn refresh_gauges(&self) {
        for route in &self.snapshot().routes {
            route
                .metrics
                .breaker_state
                .set(route.state::<crate::attempt::State>().health.phase(Instant::now()) as i64);
        }
    }
}
