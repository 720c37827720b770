//! The `[mcp.NAME]` sections. Each becomes a route named `mcp/NAME`, which no model path or fallback can spell.

use std::collections::BTreeMap;

use toml::Table;

use super::RouteConfig;
use super::routes::{Shared, read_roots};
use crate::core::setting::ConfigError;
use crate::core::setting::error::{self, ensure};
use crate::mcp::McpConfig;
use crate::provider::Provider;
use crate::route::MCP_PREFIX;

/// What an MCP server has in common with a model route.
const ROUTE_KEYS: [&str; 10] = [
    "url",
    "api_key_env",
    "auth_header",
    "headers",
    "proxy",
    "ca_file",
    "retry",
    "backoff",
    "timeouts",
    "breaker",
];

pub fn build(sections: BTreeMap<String, Table>, shared: &Shared) -> Result<Vec<RouteConfig>, ConfigError> {
    let build = |(name, section): (String, Table)| {
        let mut route =
            server(&name, section, shared).map_err(|error| error.under(&format!("mcp.{name}")))?;
        route.base.extra_roots.extend(read_roots(shared.general.ca_file.as_deref(), shared.sources)?);
        Ok(route)
    };
    sections.into_iter().map(build).collect()
}

fn server(name: &str, mut section: Table, shared: &Shared) -> Result<RouteConfig, ConfigError> {
    let as_route: Table = ROUTE_KEYS.iter().filter_map(|key| section.remove_entry(*key)).collect();
    let mut mcp: McpConfig = error::parse(section, "", &ROUTE_KEYS)?;
    ensure(!mcp.send_within.0.is_zero(), "send_within", "must be above zero")?;
    ensure(
        as_route.contains_key("url"),
        "url",
        "is missing; set it to the server's Streamable HTTP endpoint",
    )?;
    let sets_idle = |tables: &Table| tables.get("timeouts").is_some_and(|set| set.get("idle").is_some());
    mcp.is_idle_set = sets_idle(&as_route) || sets_idle(shared.tables);
    let mut route = RouteConfig::new([MCP_PREFIX, name].concat(), as_route, shared)?;
    ensure(
        route.keys.len() <= 1,
        "api_key_env",
        "an MCP server takes one key, since its sessions belong to it",
    )?;
    route.base.provider = Provider::Generic;
    Ok(RouteConfig { mcp: Some(mcp), ..route })
}
