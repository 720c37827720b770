//! Keeps the proxy's secrets from the program and its tools.
//!
//! A variable that held one gets the run's token instead, so a program that sends it as its API key still works:
//! the proxy accepts it for the access token, and a route replaces it with its own key.

use std::collections::{BTreeMap, BTreeSet};

use toml::Value;

use super::launch::{Launch, PROXY};
use super::routing::Routing;
use crate::cli::Error;
use crate::config::{Config, RouteConfig};
use crate::core::setting::{Env, Secret};

const PREFIX: &str = "STEADFAST_";
/// The URL of the proxy that holds the keys for which the environment has placeholders.
pub const RUN_URL: &str = "STEADFAST_RUN_URL";
/// The paths of our configuration and of our binary, and that URL.
const PUBLIC_SETTINGS: [&str; 3] = ["STEADFAST_CONFIG", "STEADFAST_BIN", RUN_URL];
const TOKEN_SUFFIX: &str = "-valid-in-this-steadfast-run";
/// A header may name these, but they are no secrets, and programs depend on them.
const SYSTEM_VARIABLES: [&str; 11] = [
    "HOME",
    "HOSTNAME",
    "COMPUTERNAME",
    "LANG",
    "LOGNAME",
    "PATH",
    "PWD",
    "SHELL",
    "TERM",
    "USER",
    "USERNAME",
];
/// A shorter secret could be part of another value by chance.
const MIN_EMBEDDED_LEN: usize = 16;

/// Claude Code asks the user to approve each new key, and tells keys apart by their last 20 characters.
pub fn generate_run_token() -> Result<Secret, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(Secret::new(format!("{}{TOKEN_SUFFIX}", const_hex::encode(bytes))))
}

/// Returns the variables whose keys were replaced. Unless `is_proxied`, the program calls its provider itself,
/// with a key that we cannot tell from a route's.
pub fn withhold(launch: &mut Launch, routing: &Routing, token: &Secret, is_proxied: bool) -> Vec<String> {
    let (config, token) = (&routing.config, token.expose());
    let is_programs_key = |name: &String| {
        !name.starts_with(PREFIX)
            && (!is_proxied || launch.var(name).is_some_and(|key| routing.passes_key(&key)))
    };
    let mut replaced = list_key_variables(config, &launch.environment);
    let is_placeholder = |name: &String| launch.var(name).is_some_and(|key| key.ends_with(TOKEN_SUFFIX));
    replaced.retain(|name| !is_programs_key(name) && !is_placeholder(name));
    let keys: Vec<String> = replaced.iter().filter_map(|name| launch.var(name)).collect();
    let vias = config.routes.iter().filter_map(|route| Some(route.via.as_ref()?.expose()));
    let own: BTreeSet<String> = vias.chain(config.access_token.iter().map(|it| it.expose().into())).collect();

    for (name, value) in launch.list_variables() {
        let is_copied_key = launch.added_var(&name).is_some() && keys.contains(&value);
        if value.contains(TOKEN_SUFFIX) {
            // The token of an enclosing `run`, which the program needs for the routes that it serves.
        } else if replaced.contains(&name)
            || is_copied_key
            || config.general.access_token_env.as_ref() == Some(&name)
        {
            launch.set(&name, token);
        } else if name.starts_with(PREFIX) && !PUBLIC_SETTINGS.contains(&&*name) {
            launch.remove(&name);
        } else if let Some(secret) = own.iter().find(|secret| contains_secret(&value, secret)) {
            launch.set(&name, value.replace(secret, token));
        }
    }
    if !replaced.is_empty() && launch.var(RUN_URL).is_none() {
        launch.set(RUN_URL, PROXY);
    }
    replaced.into_iter().filter(|name| !name.starts_with(PREFIX)).collect()
}

/// Inside another `run`: the routes for which we have only placeholders, each with its URL at that run's proxy.
pub fn list_outer_routes(config: &Config, environment: &Env) -> BTreeMap<String, String> {
    let Some(origin) = environment.get(RUN_URL) else { return BTreeMap::new() };
    let has_placeholder = |route: &RouteConfig| {
        let keys =
            route.keys.iter().filter_map(|(variable, _)| environment.get(variable).map(String::as_str));
        let headers = route.headers.values().filter_map(|value| value.to_str().ok());
        keys.chain(headers).any(|value| value.contains(TOKEN_SUFFIX))
    };
    let needs_outer_run = |route: &&RouteConfig| {
        let is_fallback =
            |other: &RouteConfig| route.fallbacks().any(|(name, _)| other.name.eq_ignore_ascii_case(name));
        has_placeholder(route)
            || config.routes.iter().any(|other| has_placeholder(other) && is_fallback(other))
    };
    let routes = config.routes.iter().filter(needs_outer_run);
    routes.map(|route| (route.name.clone(), format!("{origin}/{}", route.name))).collect()
}

fn contains_secret(value: &str, secret: &str) -> bool {
    value.trim() == secret || secret.len() >= MIN_EMBEDDED_LEN && value.contains(secret)
}

/// The variables that any route names in `api_key_env` or in `headers`.
fn list_key_variables(config: &Config, environment: &Env) -> BTreeSet<String> {
    let sections = ["routes", "mcp"].iter().filter_map(|group| config.given.get(*group)?.as_table());
    let headers =
        sections.flat_map(|it| it.values()).filter_map(|section| section.get("headers")?.as_table());
    let templates: Vec<&str> = headers.flat_map(|it| it.values()).filter_map(Value::as_str).collect();
    let is_in_header = |name: &&String| {
        !SYSTEM_VARIABLES.contains(&name.as_str())
            && templates.iter().any(|it| it.contains(&format!("${{{name}}}")))
    };
    let for_keys = config.routes.iter().flat_map(|route| &route.keys).map(|(variable, _)| variable);
    for_keys.chain(environment.keys().filter(is_in_header)).cloned().collect()
}
