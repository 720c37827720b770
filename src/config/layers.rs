//! Lays the environment and the flags over the file, remembering where each value came from.

use toml::{Table, Value};

use super::{Sources, Tables, file, variables};
use crate::core::setting::{ConfigError, Env};
use crate::upstream::is_loopback;

#[derive(Default)]
pub struct Layers {
    pub merged: Table,
    /// About variables that have no effect.
    pub notes: Vec<String>,
    file: String,
    /// Dotted keys set from outside the file, each with its variable or flag.
    origins: Vec<(String, String)>,
}

impl Layers {
    pub fn read(sources: &Sources) -> Result<Self, ConfigError> {
        let file = sources.file.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        let merged = sources
            .file
            .as_deref()
            .map(file::read)
            .transpose()
            .map_err(|error| ConfigError { origin: file.clone(), ..error })?;
        let mut layers = Self { merged: merged.unwrap_or_default(), file, ..Self::default() };
        let mut strays = Vec::new();
        for (name, value) in sources.env.iter().filter(|(_, value)| !value.is_empty()) {
            match variables::setting(name, value) {
                Some((key, value)) => layers.set(&key, value, name),
                None => strays.push((name, value)),
            }
        }
        for (key, value) in &sources.overrides {
            layers.set(key, value.as_str().into(), "command line");
        }
        if let Some(upstream) = &sources.upstream {
            layers.set_upstream(upstream)?;
        }
        for (name, value) in strays {
            layers.notes.extend(variables::judge_stray(name, value, &layers.merged)?);
        }
        Ok(layers)
    }

    fn set_upstream(&mut self, upstream: &str) -> Result<(), ConfigError> {
        const FLAG: &str = "--upstream";
        let with_http = format!("http://{upstream}");
        let url = if upstream.contains("://") {
            upstream
        } else if !upstream.contains([':', '.', '/']) {
            self.set("default_route", upstream.into(), FLAG);
            return Ok(());
        } else if with_http.parse().is_ok_and(|url| is_loopback(&url)) {
            &with_http
        } else {
            // A wrong guess would send the key across the network in the clear.
            let problem =
                "this URL has no scheme; begin it with https://, or with http:// for a plain server";
            return Err(ConfigError::new(FLAG, problem));
        };
        self.set("routes.default.url", url.into(), FLAG);
        self.set("default_route", "default".into(), FLAG);
        Ok(())
    }

    /// Removes the settings that read a route's secrets from variables, and the access token's if it is not set.
    pub fn forget_keys(&mut self, env: &Env) {
        let groups = self.merged.iter_mut().filter(|(group, _)| matches!(group.as_str(), "routes" | "mcp"));
        for (_, section) in groups.filter_map(|(_, group)| group.as_table_mut()).flatten() {
            if let Value::Table(section) = section {
                section.retain(|key, _| !matches!(key, "api_key_env" | "auth_header" | "headers"));
            }
        }
        let is_set = |name: &Value| name.as_str().is_some_and(|name| env.contains_key(name));
        self.merged.retain(|key, value| key != "access_token_env" || is_set(value));
    }

    /// Says which source an error's key came from.
    pub fn locate(&self, error: ConfigError) -> ConfigError {
        let is_within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let outside = self
            .origins
            .iter()
            .rev()
            .find(|(key, _)| is_within(key, &error.key) || is_within(&error.key, key));
        ConfigError { origin: outside.map_or(&self.file, |(_, origin)| origin).clone(), ..error }
    }

    fn set(&mut self, key: &str, value: Value, origin: &str) {
        let mut parts: Vec<String> = key.split('.').map(str::to_owned).collect();
        // A variable's name cannot hold the hyphen of `moonshot-cn`.
        if let [section, name, ..] = &mut parts[..] {
            let hyphenated = name.replace('_', "-");
            let in_file =
                self.merged.get(section.as_str()).is_some_and(|named| named.get(&hyphenated).is_some());
            if in_file || section == "routes" && crate::provider::Provider::from_name(&hyphenated).is_some() {
                *name = hyphenated;
            }
        }
        self.origins.push((parts.join("."), origin.to_owned()));
        // What is set from outside for all routes also beats what the file sets for one.
        for group in ["routes", "mcp"] {
            if let ([table, field], Some(Value::Table(routes))) = (&parts[..], self.merged.get_mut(group))
                && Tables::NAMES.contains(&table.as_str())
            {
                let is_from_file = |route: &str| {
                    !self.origins.iter().any(|(key, _)| *key == format!("{group}.{route}.{table}.{field}"))
                };
                let own = routes.iter_mut().filter(|(name, _)| is_from_file(name));
                own.filter_map(|(_, route)| route.get_mut(table)?.as_table_mut())
                    .for_each(|own| drop(own.remove(field)));
            }
        }
        if let Value::Table(nested) =
            parts.into_iter().rev().fold(value, |inner, key| Table::from_iter([(key, inner)]).into())
        {
            merge(&mut self.merged, nested);
        }
    }
}

pub fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(over)) => merge(inner, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
