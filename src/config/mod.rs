//! Reads the settings: flags over `STEADFAST_*` variables, over the file, over the defaults.

mod choices;
mod file;
mod layers;
mod mcp;
mod routes;
mod secrets;
mod tables;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;

pub use file::read_text;
pub use routes::RouteConfig;
pub use tables::Tables;

use self::layers::Layers;
use crate::core::setting::{ConfigError, Env, Secret, error};
use crate::route::General;
use crate::upstream::tls::Roots;
use crate::upstream::{Egress, Network};

/// Where the settings come from. A reload reads the same sources again.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub env: Env,
    /// From flags: a dotted key, such as `routes.main.url`, and its value.
    pub overrides: Vec<(String, String)>,
    /// `--upstream`: a route's name, or a URL.
    pub upstream: Option<String>,
    /// For `steadfast remote`, which ignores `via` so that one file can serve both ends.
    pub is_far_end: bool,
    /// For `steadfast run`: the network variables of its program, which replace those in `env`.
    pub network: Option<Network>,
    /// For `steadfast run`: what its program sends in place of the access token.
    pub run_token: Option<Secret>,
}

impl Sources {
    /// With no file named, the user's own is read.
    pub fn new(file: Option<PathBuf>) -> Self {
        let file = file.filter(|path| !path.as_os_str().is_empty()).or_else(file::users_own);
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self { file, env: env.collect(), ..Self::default() }
    }

    pub fn get_network(&self) -> Network {
        self.network.clone().unwrap_or_else(|| Network::from_env(&self.env))
    }
}

#[derive(Debug, serde::Serialize)]
pub struct Config {
    #[serde(flatten)]
    pub general: General,
    /// What holds for routes that override nothing.
    #[serde(flatten)]
    pub tables: Tables,
    #[serde(skip)]
    pub access_token: Option<Secret>,
    #[serde(skip)]
    pub run_token: Option<Secret>,
    #[serde(skip)]
    pub routes: Vec<RouteConfig>,
    /// The settings as the user wrote them, secrets included.
    #[serde(skip)]
    pub given: toml::Table,
    /// Likely mistakes that do not stop the proxy.
    #[serde(skip)]
    pub notes: Vec<String>,
    #[serde(skip)]
    pub network: Arc<Network>,
    /// From the top-level `ca_file`.
    #[serde(skip)]
    extra_roots: Roots,
}

impl Config {
    /// `policies` names the backoff policies that exist.
    pub fn load(sources: &Sources, policies: &[&str]) -> Result<Self, ConfigError> {
        let layers = Layers::read(sources)?;
        Self::from_layers(&layers, sources, policies).map_err(|error| layers.locate(error))
    }

    /// For commands that call no provider, in a shell that may lack the variables which the proxy was started with.
    pub fn load_without_keys(sources: &Sources, policies: &[&str]) -> Result<Self, ConfigError> {
        let mut layers = Layers::read(sources)?;
        layers.forget_keys(&sources.env);
        Self::from_layers(&layers, sources, policies).map_err(|error| layers.locate(error))
    }

    fn from_layers(layers: &Layers, sources: &Sources, policies: &[&str]) -> Result<Self, ConfigError> {
        let mut top = layers.merged.clone();
        let sections = routes::take_sections(&mut top, "routes")?;
        let servers = routes::take_sections(&mut top, "mcp")?;
        let shared = Tables::take(&mut top);
        let general: General = error::parse(top, "", &[Tables::NAMES, &["mcp", "routes"]].concat())?;
        let tables = Tables::parse(shared.clone(), "", policies)?;
        let network = Arc::new(sources.get_network());
        let extra_roots = routes::read_roots(general.ca_file.as_deref(), sources)?;
        let inherited =
            routes::Shared { general: &general, tables: &shared, sources, policies, network: &network };
        let mut routes = routes::build(sections, &extra_roots, &inherited)?;
        routes.extend(mcp::build(servers, &inherited)?);
        let access_token = general
            .access_token_env
            .as_ref()
            .map(|name| Secret::from_env(&sources.env, name, "access_token_env"))
            .transpose()?;
        general
            .validate(&routes.iter().map(|route| &route.base).collect::<Vec<_>>(), access_token.is_some())?;
        let (given, mut notes) = (layers.merged.clone(), layers.notes.clone());
        notes.extend(network.validate().err().map(|error| format!("{error}; calls that need it will fail")));
        Ok(Self {
            general,
            tables,
            access_token,
            run_token: sources.run_token.clone(),
            routes,
            given,
            notes,
            network,
            extra_roots,
        })
    }

    /// For a request that belongs to no route.
    pub fn select_egress(&self, url: &url::Url, holds_secret: bool) -> Egress {
        self.network.select_egress(url, holds_secret, self.extra_roots.clone())
    }
}
