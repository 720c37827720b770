//! The `[routes.NAME]` sections, laid over the built-in routes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use url::Url;

use super::{Sources, Tables, choices, layers, secrets};
use crate::core::setting::Span;
use crate::core::setting::error::{self, ensure};
use crate::core::setting::{ConfigError, Secret};
use crate::dialect::prefill::Prefill;
use crate::provider::Provider;
use crate::remote::{Address, LONGEST_OUTAGE};
use crate::route::General;
use crate::route::ResumeBy;
use crate::route::RouteSettings;
use crate::route::{MCP_PREFIX, Timeouts, may_contain_secret};
use crate::upstream::tls::{self, Roots};
use crate::upstream::{Link, Network, ProxyServer, is_loopback};

/// First path segments that the proxy serves itself.
const RESERVED: [&str; 6] = ["v1", "v1beta", "mcp", "metrics", "healthz", "steadfast"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    provider: Option<Provider>,
    url: Option<String>,
    api_key_env: Option<secrets::Variables>,
    auth_header: Option<String>,
    headers: BTreeMap<String, String>,
    serves: Vec<String>,
    via: Option<Secret>,
    proxy: Option<String>,
    ca_file: Option<PathBuf>,
    prefill: Option<Prefill>,
    resume: Option<ResumeBy>,
    fallback: Vec<String>,
    models: BTreeMap<String, String>,
}

/// A route's own settings, and those that each feature has for it. Serializes without secrets.
#[derive(Debug, Clone, Serialize)]
pub struct RouteConfig {
    #[serde(flatten)]
    pub base: RouteSettings,
    /// Set for an MCP server, which serves no models.
    #[serde(flatten)]
    pub mcp: Option<crate::mcp::McpConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Address>,
    #[serde(flatten)]
    pub tables: Tables,
}

impl std::ops::Deref for RouteConfig {
    type Target = RouteSettings;

    fn deref(&self) -> &RouteSettings {
        &self.base
    }
}

/// What every route inherits.
pub struct Shared<'a> {
    pub general: &'a General,
    pub tables: &'a Table,
    pub sources: &'a Sources,
    pub policies: &'a [&'a str],
    pub network: &'a Arc<Network>,
}

/// Moves the `[group.NAME]` sections out of the top table.
pub fn take_sections(top: &mut Table, group: &str) -> Result<BTreeMap<String, Table>, ConfigError> {
    let misshapen = |key: String| {
        ConfigError::new(key, format!("must be a table, written [{group}.NAME] with `url = \"…\"` below it"))
    };
    let sections = match top.remove(group) {
        Some(Value::Table(sections)) => sections,
        Some(_) => return Err(misshapen(group.into())),
        None => Table::new(),
    };
    let checked = sections.into_iter().map(|(name, section)| {
        let key = format!("{group}.{name}");
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure(is_plain, &key, "the name may hold only letters, digits, `-` and `_`")?;
        if let Value::Table(section) = section { Ok((name, section)) } else { Err(misshapen(key)) }
    });
    checked.collect()
}

pub fn build(
    mut sections: BTreeMap<String, Table>,
    roots: &Roots,
    shared: &Shared,
) -> Result<Vec<RouteConfig>, ConfigError> {
    for provider in Provider::ALL.into_iter().filter(|provider| provider.url().is_some()) {
        sections.entry(provider.name().into()).or_default();
    }
    parse_via(shared.general.via.as_ref())?;
    let build = |(name, section): (String, Table)| {
        let prefix = format!("routes.{name}");
        ensure(
            !RESERVED.contains(&&*name),
            &prefix,
            "the proxy serves this path itself; choose another name",
        )?;
        let mut route = RouteConfig::new(name, section, shared).map_err(|error| error.under(&prefix))?;
        route.base.extra_roots.extend(roots.iter().cloned());
        Ok(route)
    };
    let mut routes = sections.into_iter().map(build).collect::<Result<Vec<_>, ConfigError>>()?;
    choices::link_fallbacks(&mut routes)?;
    choices::share_out_models(&mut routes, shared.general)?;
    Ok(routes)
}

impl RouteConfig {
    pub(super) fn new(name: String, mut section: Table, shared: &Shared) -> Result<Self, ConfigError> {
        let is_configured = !section.is_empty();
        let mut tables = shared.tables.clone();
        layers::merge(&mut tables, Tables::take(&mut section));
        let sets_deadline = tables.get("retry").is_some_and(|retry| retry.get("deadline").is_some());
        let mut tables = Tables::parse(tables, "", shared.policies)?;
        let section: Section = error::parse(section, "", Tables::NAMES)?;

        let via =
            section.via.as_ref().or(shared.general.via.as_ref().filter(|_| !name.starts_with(MCP_PREFIX)));
        let via = parse_via(via)?.filter(|_| !shared.sources.is_far_end);
        // Only the far end needs the URL. This one stands for an origin that no other route shares.
        let unknown_url = via.as_ref().map(|_| format!("https://{name}.remote.invalid"));

        let named =
            section.provider.or(Provider::from_name(&name).filter(|provider| provider.url().is_some()));
        let url = section.url.as_deref().or(named.and_then(Provider::url)).or(unknown_url.as_deref());
        let url = url.ok_or_else(|| {
            ConfigError::new("url", "is missing; set it to the base URL in the provider's docs")
        })?;
        let url = parse_url(url)?;
        if via.is_some() {
            // The far end times the provider, and a silence here may be the link's.
            tables.timeouts = Timeouts { connect: tables.timeouts.connect, ..Timeouts::default() };
            if !sets_deadline {
                tables.retry.deadline = Span(LONGEST_OUTAGE);
            }
        } else if !is_loopback(&url) {
            tables.timeouts.fill_for_remote();
        }
        let keys = secrets::keys(section.api_key_env, &shared.sources.env)?;
        let proxy = section.proxy.map(|proxy| ProxyServer::parse(&proxy, "the route's `proxy`")).transpose();
        let has_secret_url =
            may_contain_secret(&url, name.starts_with(MCP_PREFIX), shared.general.listens_on_loopback());
        let base = RouteSettings {
            name,
            is_configured,
            is_relayed: via.is_some(),
            provider: named.unwrap_or_else(|| Provider::from_host(&url)),
            has_secret_url,
            url,
            key: keys.first().map(|(_, key)| key.clone()),
            api_key_env: keys.first().map(|(variable, _)| variable.clone()),
            keys,
            auth_header: section
                .auth_header
                .map(|name| secrets::header_name(&name, "auth_header"))
                .transpose()?,
            headers: secrets::headers(&section.headers, &shared.sources.env)?,
            proxy: proxy.map_err(|error| ConfigError::new("proxy", error.to_string()))?,
            network: shared.network.clone(),
            extra_roots: read_roots(section.ca_file.as_deref(), shared.sources)?,
            ca_file: section.ca_file,
            prefill: section.prefill,
            resume: section.resume,
            fallback: section.fallback,
            stand_ins: Default::default(),
            serves: section.serves,
            models: section.models,
            timeouts: tables.timeouts.clone(),
            cache: tables.cache.clone(),
            retry_patterns: tables.retry.patterns.clone(),
        };
        Ok(Self { base, mcp: None, via, tables })
    }
}

fn parse_via(via: Option<&Secret>) -> Result<Option<Address>, ConfigError> {
    let is_off = |text: &&str| text.is_empty() || text.eq_ignore_ascii_case("off");
    let address = via.map(|via| via.expose().trim()).filter(|text| !is_off(text));
    address.map(str::parse).transpose().map_err(|problem| ConfigError::new("via", problem))
}

fn parse_url(text: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| Link::origin_of(url).is_some() && matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| ConfigError::new("url", "must be a URL that begins with http:// or https://"))
}

/// A relative path is taken from the configuration file's folder.
pub(super) fn read_roots(path: Option<&Path>, sources: &Sources) -> Result<Roots, ConfigError> {
    let Some(path) = path else { return Ok(Roots::new()) };
    let path = sources.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path);
    tls::read_roots(&path)
        .map_err(|problem| ConfigError::new("ca_file", format!("cannot use {}: {problem}", path.display())))
}
