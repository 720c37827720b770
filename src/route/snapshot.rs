use super::{General, Route};
use crate::core::setting::Secret;
use crate::memory::Budget;
use std::sync::Arc;

/// One configuration, ready to serve. A request keeps the snapshot that it began with, whatever is reloaded.
pub struct Snapshot {
    pub general: General,
    pub access_token: Option<Secret>,
    /// Accepted wherever `access_token` is. `steadfast run` gives it to its program.
    pub run_token: Option<Secret>,
    /// The same one in every snapshot.
    pub memory: Budget,
    pub routes: Vec<Arc<Route>>,
}

impl Snapshot {
    pub fn route(&self, name: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.name.eq_ignore_ascii_case(name))
    }

    /// Each of a route's fallbacks, with the model that is to stand in there.
    pub fn fallbacks<'a>(
        &'a self,
        route: &'a Route,
    ) -> impl Iterator<Item = (&'a Arc<Route>, Option<&'a str>)> {
        route.config.fallbacks().filter_map(|(name, model)| Some((self.route(name)?, model)))
    }

    pub fn default_route(&self) -> Option<&Arc<Route>> {
        self.route(self.general.default_route.as_deref()?)
    }
}
