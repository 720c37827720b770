//! Chooses a route for each base URL that the program has, so that every key goes where it was meant to.

use std::collections::BTreeMap;

use http::{HeaderMap, Method};
use url::Url;

use super::launch::PROXY;
use super::secrets;
use crate::cli::Error;
use crate::cli::providers::{is_same_base, missing_version};
use crate::config::{Config, RouteConfig};
use crate::core::setting::Env;
use crate::dialect::{Endpoint, Kind};
use crate::provider::Provider;
use crate::route::MCP_PREFIX;

/// One of the program's base URLs.
pub struct Base {
    /// What the user set it to.
    pub url: Option<String>,
    /// Whose it is otherwise.
    pub provider: Provider,
    /// The client puts `/v1` or the like after it.
    pub adds_version: bool,
    pub credential: Credential,
}

impl Base {
    /// For a client that treats the URL as this provider's own SDK does.
    pub fn new(provider: Provider, url: Option<String>, credential: Credential) -> Self {
        let adds_version = provider.facts().sdk_adds_version;
        Self { url, provider, adds_version, credential }
    }

    /// Whom the program would call without the proxy.
    pub fn usual_provider(&self) -> Provider {
        let url = self.url.as_deref().and_then(|url| Url::parse(url).ok());
        url.as_ref().map_or(self.provider, Provider::from_host)
    }
}

/// What the program will send to a base URL.
pub enum Credential {
    Key(String),
    /// An agent's stored login or key, which is for its usual provider.
    Login,
    /// A key that is filed under its usual provider's name, and so counts as a login.
    Named(String),
    /// Something that the program finds for itself.
    Unknown,
}

impl Credential {
    pub fn or_login(key: Option<String>) -> Self {
        key.map_or(Self::Login, Self::Key)
    }

    /// A key that is filed under the provider's name. Only the SDKs' two names are lent to others' keys.
    pub fn under_name(provider: Provider, key: Option<String>) -> Self {
        let may_be_lent = provider.facts().lends_key_variable;
        key.map_or(Self::Login, if may_be_lent { Self::Key } else { Self::Named })
    }

    fn get_key(&self) -> Option<&str> {
        match self {
            Self::Key(key) | Self::Named(key) => Some(key),
            Self::Login | Self::Unknown => None,
        }
    }
}

/// What becomes of a key that the program sends. If it has several uses, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyUse {
    /// To a built-in route that the user did not choose, as when two providers share a variable.
    PassedByDefault,
    Replaced,
    Passed,
}

pub struct Routing {
    pub config: Config,
    /// `--upstream` was given, as opposed to a default route in the file.
    pub is_forced: bool,
    /// The routes made for the user's own URLs.
    added: Vec<(String, Url)>,
    key_uses: BTreeMap<String, KeyUse>,
    /// The URLs of the routes that an enclosing `run` serves, by name.
    outer_routes: BTreeMap<String, String>,
}

impl Routing {
    pub fn new(config: Config, is_forced: bool, environment: &Env) -> Self {
        let outer_routes = secrets::list_outer_routes(&config, environment);
        Self { config, is_forced, added: Vec::new(), key_uses: BTreeMap::new(), outer_routes }
    }

    fn format_route_url(&self, name: &str) -> String {
        self.outer_routes.get(name).cloned().unwrap_or_else(|| format!("{PROXY}/{name}"))
    }

    pub fn upstream(&self) -> Option<&RouteConfig> {
        let name = self.config.general.default_route.as_deref()?;
        self.config.routes.iter().find(|route| route.name.eq_ignore_ascii_case(name))
    }

    /// The proxy's URL for the place that `base` leads to now.
    pub fn keep(&mut self, base: &Base) -> Result<String, Error> {
        self.keep_with_use(base, if base.url.is_none() { KeyUse::PassedByDefault } else { KeyUse::Passed })
    }

    fn keep_with_use(&mut self, base: &Base, unless_replaced: KeyUse) -> Result<String, Error> {
        let name = self.find_or_add_route(base);
        let is_replaced = name.as_ref().is_ok_and(|name| self.replaces_key(name));
        self.record_key_use(base, if is_replaced { KeyUse::Replaced } else { unless_replaced });
        Ok(self.format_route_url(&name?))
    }

    /// Whether the route sends its own key in place of the caller's. A fallback at its origin may not.
    fn replaces_key(&self, name: &str) -> bool {
        let find_route =
            |name: &str| self.config.routes.iter().find(|route| route.name.eq_ignore_ascii_case(name));
        find_route(name).is_some_and(|route| {
            let mut fallbacks = route.fallbacks().filter_map(|(name, _)| find_route(name));
            route.key.is_some()
                && fallbacks.all(|it| it.key.is_some() || it.url.origin() != route.url.origin())
        })
    }

    pub fn record_key_use(&mut self, base: &Base, key_use: KeyUse) {
        if let Some(key) = base.credential.get_key() {
            let recorded = self.key_uses.entry(key.into()).or_insert(key_use);
            *recorded = key_use.max(*recorded);
        }
    }

    /// Whether a provider must get this key from the program.
    pub fn passes_key(&self, key: &str) -> bool {
        self.key_uses.get(key).is_some_and(|key_use| *key_use != KeyUse::Replaced)
    }

    fn find_or_add_route(&mut self, base: &Base) -> Result<String, Error> {
        let Some(text) = &base.url else { return Ok(base.provider.name().into()) };
        let url = Url::parse(text).ok().filter(is_base).ok_or("the base URL is not that of an HTTP API")?;
        self.check_url_access(&url, false)?;
        // A route of the user's own brings its settings along.
        let routes =
            self.config.routes.iter().filter(|route| route.mcp.is_none() && is_same_base(&route.url, text));
        let known = routes.max_by_key(|route| route.is_configured).map(|route| &route.name);
        let known = known.or(self.added.iter().find(|(_, added)| *added == url).map(|(name, _)| name));
        Ok(known.cloned().unwrap_or_else(|| {
            let name = format!("run-{}", self.added.len() + 1);
            self.added.push((name.clone(), url));
            name
        }))
    }

    /// As `keep`, but the upstream comes first. Fails if `--upstream` would be handed another provider's key.
    pub fn choose(&mut self, base: &Base) -> Result<String, Error> {
        let Some(upstream) = self.upstream().filter(|_| self.is_forced || base.url.is_none()) else {
            return self.keep_with_use(base, KeyUse::Passed);
        };
        match stranger(base, upstream, self.is_forced) {
            None => {
                let version = if base.adds_version { "" } else { missing_version(&upstream.url) };
                let name = upstream.name.clone();
                self.record_key_use(base, if self.replaces_key(&name) { KeyUse::Replaced } else { KeyUse::Passed });
                Ok(self.format_route_url(&name) + version)
            }
            Some(what) if self.is_forced => Err(format!(
                "route `{0}` would be sent {what}; give the program a key for `{0}`, or set `api_key_env` on that route",
                upstream.name
            )
            .into()),
            Some(_) => self.keep_with_use(base, KeyUse::Passed),
        }
    }

    /// The proxy's URL for the MCP server at `url`, which the agent knows by `name`.
    pub fn keep_mcp(&mut self, name: &str, url: &str) -> Result<String, Error> {
        if self.config.access_token.is_some() {
            return Err("the agent would not send it the proxy's access token".into());
        }
        self.check_url_access(&Url::parse(url)?, true)?;
        // A section of the user's own brings its settings along.
        let routes = || self.config.routes.iter();
        if let Some(route) = routes().find(|route| route.mcp.is_some() && is_same_base(&route.url, url)) {
            return Ok(self.format_route_url(&route.name));
        }
        let plain: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
        let numbered = (1..).map(|number| format!("{MCP_PREFIX}run-{number}"));
        let mut names = [format!("{MCP_PREFIX}{}", plain.to_lowercase())].into_iter().chain(numbered);
        let is_free = |name: &String| {
            name[MCP_PREFIX.len()..].starts_with(|c: char| c.is_ascii_alphanumeric())
                && routes().all(|route| route.name != *name)
                && self.added.iter().all(|(added, _)| added != name)
        };
        let name = names.find(is_free).expect("the numbers do not end");
        self.added.push((name.clone(), Url::parse(url)?));
        Ok(format!("{PROXY}/{name}"))
    }

    /// Fails if the proxy would refuse the program's own requests for `url`, which must then go direct.
    fn check_url_access(&self, url: &Url, is_mcp: bool) -> Result<(), Error> {
        let can_identify_callers =
            self.config.access_token.is_some() || crate::upstream::tcp_table::is_available();
        if can_identify_callers || !crate::route::may_contain_secret(url, is_mcp, false) {
            return Ok(());
        }
        Err("its URL may contain a secret, and this system cannot tell the program from another account"
            .into())
    }

    /// Whether a URL that `keep` or `choose` gave out leads to `provider`.
    pub fn leads_to(&self, url: &str, provider: Provider) -> bool {
        let is_its_route = |route: &&RouteConfig| url == self.format_route_url(&route.name);
        self.config.routes.iter().find(is_its_route).is_some_and(|route| route.provider == provider)
    }

    pub fn into_overrides(self) -> impl Iterator<Item = (String, String)> {
        self.added.into_iter().flat_map(|(name, url)| match name.strip_prefix(MCP_PREFIX) {
            // Agents wait for their servers at the start, and many list one that is not running.
            Some(server) => vec![
                (format!("mcp.{server}.url"), url.into()),
                (format!("mcp.{server}.first_wait"), "0s".into()),
            ],
            None => vec![(format!("routes.{name}.url"), url.into())],
        })
    }
}

/// LiteLLM also takes a whole endpoint's URL, and then adds no path to it.
fn is_base(url: &Url) -> bool {
    let is_endpoint = Endpoint::of(&Method::POST, url.path(), &HeaderMap::new()).kind == Kind::Generation;
    matches!(url.scheme(), "http" | "https") && !is_endpoint
}

/// Names the credential if it is plainly not for `upstream`.
fn stranger(base: &Base, upstream: &RouteConfig, is_forced: bool) -> Option<String> {
    let url = base.url.as_deref().and_then(|url| Url::parse(url).ok());
    // An unknown host may be a gateway to anyone, but only the command line can send it a login.
    let is_login = matches!(base.credential, Credential::Login | Credential::Named(_));
    let is_gateway = !upstream.provider.is_known() && (is_forced || !is_login);
    // A route's own key replaces the caller's.
    if upstream.key.is_some()
        || is_gateway
        || url.as_ref().is_some_and(|url| url.origin() == upstream.url.origin())
    {
        return None;
    }
    let usual = base.usual_provider();
    match &base.credential {
        Credential::Key(key) => Provider::issuer_of(key)
            .filter(|issuer| *issuer != upstream.provider)
            .map(|issuer| format!("a key that `{}` issued", issuer.name())),
        Credential::Login | Credential::Named(_) => {
            (usual != upstream.provider).then(|| "the login for another provider".into())
        }
        Credential::Unknown => None,
    }
}
