//! Routes as they run.

mod egress;
mod general;
mod settings;
mod snapshot;
mod url_secrets;

use std::sync::Arc;

use http::HeaderValue;

pub use general::General;
pub use settings::{Cache, MCP_PREFIX, ResumeBy, RouteSettings, Timeouts};
pub use snapshot::Snapshot;
pub use url_secrets::may_contain_secret;

use crate::core::{Parts, fingerprint};
use crate::dialect::prefill::Prefill;
use crate::dialect::{Dialect, Document};
use crate::provider::{Provider, VerdictRules};
use crate::telemetry::metrics::{Metrics, RouteMetrics};
use crate::upstream::{Pool, Target, is_loopback};

/// What a relayed route puts before a client's path. The far end maps the rest to its provider.
pub const RELAY_PATH: &str = "/call";

#[derive(Clone)]
pub struct Route {
    pub name: Arc<str>,
    pub name_header: HeaderValue,
    pub config: RouteSettings,
    /// It leads to a built-in provider's own host, or to a far end, so its address was not typed.
    pub has_built_in_address: bool,
    pub target: Target,
    pub pool: Arc<Pool>,
    pub metrics: RouteMetrics,
    /// Set in a variant that asks for this model, whichever the client named.
    pub stand_in: Option<String>,
    /// The same route with each other key and stand-in. They share its connections, state and metrics.
    variants: Vec<Arc<Route>>,
    settings: Arc<Parts>,
    state: Arc<Parts>,
}

impl Route {
    /// Takes over what `previous`, the route before a reload, knows of the same provider.
    pub fn new(
        config: RouteSettings,
        settings: Parts,
        new_state: impl FnOnce() -> Parts,
        previous: Option<&Self>,
        metrics: &Metrics,
    ) -> Self {
        let previous = previous.filter(|previous| previous.config.url == config.url);
        let link = config.build_link(&config.url);
        let pool = previous.map(|previous| previous.pool.clone()).filter(|pool| pool.link == link);
        Self {
            name: config.name.as_str().into(),
            name_header: config.name.parse().expect("route names are plain"),
            has_built_in_address: config.is_relayed
                || Provider::from_host(&config.url).is_known() && !is_loopback(&config.url),
            target: match config.is_relayed {
                true => Target::new(
                    Provider::Generic,
                    format!("https://far{RELAY_PATH}").parse().expect("it is a URL"),
                ),
                false => Target::new(config.provider, config.url.clone()),
            },
            pool: pool.unwrap_or_else(|| Arc::new(Pool::new(link))),
            metrics: metrics.route(&config.name),
            state: previous.map_or_else(|| Arc::new(new_state()), |previous| previous.state.clone()),
            stand_in: None,
            variants: Vec::new(),
            settings: Arc::new(settings),
            config,
        }
        .with_variants()
    }

    fn with_variants(self) -> Self {
        let mut variants = Vec::new();
        for stand_in in [None].into_iter().chain(self.config.stand_ins.iter().cloned().map(Some)) {
            let with_first_key = Self { stand_in, ..self.clone() };
            if with_first_key.stand_in.is_some() {
                variants.push(Arc::new(with_first_key.clone()));
            }
            for (variable, key) in self.config.keys.iter().skip(1).cloned() {
                let mut variant = with_first_key.clone();
                (variant.config.api_key_env, variant.config.key) = (Some(variable), Some(key));
                variants.push(Arc::new(variant));
            }
        }
        Self { variants, ..self }
    }

    /// This route once for each of its keys, or just once if it has none.
    pub fn with_each_key<'a>(
        self: &'a Arc<Self>,
        stand_in: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Self>> {
        std::iter::once(self).chain(&self.variants).filter(move |route| route.stand_in.as_deref() == stand_in)
    }

    /// Whether a request to it may be served with another key, model or route.
    pub fn has_alternatives(&self) -> bool {
        self.config.keys.len() > 1 || !self.config.fallback.is_empty()
    }

    /// A feature's settings for this route.
    pub fn settings<T: 'static>(&self) -> &T {
        self.settings.get()
    }

    /// What a feature remembers of this route. It outlives a reload.
    pub fn state<T: 'static>(&self) -> &T {
        self.state.get()
    }

    pub fn all_state(&self) -> &Parts {
        &self.state
    }

    pub fn rules(&self) -> VerdictRules<'_> {
        VerdictRules {
            provider: self.config.provider,
            holds_key: self.config.key.is_some(),
            patterns: &self.config.retry_patterns,
            earlier: None,
        }
    }

    /// This route's name for the model that the client asked for.
    pub fn model<'a>(&'a self, asked: &'a str) -> &'a str {
        self.stand_in.as_ref().or_else(|| self.config.models.get(asked)).map_or(asked, String::as_str)
    }

    pub fn prefill(&self, dialect: Dialect, asked_model: &str, request: &Document) -> Prefill {
        self.config.provider.prefill(self.config.prefill, dialect, self.model(asked_model), request)
    }

    pub fn model_key(&self, asked: &str) -> u64 {
        fingerprint(self.model(asked).as_bytes())
    }
}
