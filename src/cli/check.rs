//! `steadfast check`: the settings in force, written as a configuration file.

use std::io::Write;

use toml::{Table, Value};

use super::Error;
use crate::attempt::Policies;
use crate::config::{Config, Sources};

#[derive(clap::Args)]
pub struct Options {
    /// Print the settings that are at their defaults too
    #[arg(long)]
    all: bool,
}

pub fn check(options: Options, sources: &Sources, policies: &Policies) -> Result<(), Error> {
    let config = Config::load(sources, &policies.names())?;
    config.network.validate()?;
    for note in &config.notes {
        writeln!(std::io::stderr(), "steadfast: {note}")?;
    }
    let (mut settings, mut routes) = (Table::try_from(&config)?, routes(&config)?);
    if !options.all {
        let defaults = Config::load(&Sources::default(), &policies.names())?;
        settings = differences(settings, &Table::try_from(&defaults)?);
        routes = only_given(routes, &config.given);
    }
    settings.extend(routes);
    let file = sources.file.as_ref().map_or("no file".into(), |path| format!("{path:?}"));
    let scope = match (options.all, settings.is_empty()) {
        (true, _) => "Settings in force:",
        (false, true) => "Every setting is at its default; --all lists them.",
        (false, false) => "These differ from the defaults; --all lists the rest.",
    };
    Ok(write!(std::io::stdout(), "# The configuration is valid ({file}).\n# {scope}\n{settings}")?)
}

/// The `routes` and `mcp` sections. A route shows only where it differs from the shared tables.
fn routes(config: &Config) -> Result<Table, Error> {
    let shared = Table::try_from(&config.tables)?;
    let (mut routes, mut servers) = (Table::new(), Table::new());
    for route in config.routes.iter().filter(|route| route.is_configured) {
        let mut own = differences(Table::try_from(route)?, &shared);
        if let Some(name) = route.mcp_name() {
            own.retain(|key, _| !matches!(key, "provider" | "fallback"));
            servers.insert(name.into(), own.into());
        } else {
            routes.insert(route.name.clone(), own.into());
        }
    }
    Ok(without_empty([("routes".into(), routes.into()), ("mcp".into(), servers.into())].into_iter()))
}

fn differences(own: Table, usual: &Table) -> Table {
    without_empty(own.into_iter().filter_map(|(key, value)| match (value, usual.get(&key)) {
        (Value::Table(own), Some(Value::Table(usual))) => Some((key, differences(own, usual).into())),
        (value, usual) => (Some(&value) != usual).then_some((key, value)),
    }))
}

/// Leaves out what the proxy filled in by itself.
fn only_given(settings: Table, given: &Table) -> Table {
    without_empty(settings.into_iter().filter_map(|(key, value)| match (value, given.get(&key)?) {
        (Value::Table(inner), Value::Table(given)) => Some((key, only_given(inner, given).into())),
        (value, _) => Some((key, value)),
    }))
}

fn without_empty(entries: impl Iterator<Item = (String, Value)>) -> Table {
    entries.filter(|(_, value)| value.as_table().is_none_or(|table| !table.is_empty())).collect()
}
