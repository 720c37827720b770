//! A route's keys and extra headers, with their values from the environment.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::core::setting::error::ensure;
use crate::core::setting::{ConfigError, Env, Secret};
use crate::upstream::credentials::Key;
use crate::wire::headers::strip_hop_by_hop;

/// A header with one of these in its name is taken for a secret, even if its value is written in the file.
const SECRET_WORDS: [&str; 7] = ["auth", "key", "token", "secret", "cookie", "password", "credential"];

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected the name of a variable, or a list of names")]
pub enum Variables {
    One(String),
    Several(Vec<String>),
}

/// Each key, with its variable.
pub fn keys(variables: Option<Variables>, env: &Env) -> Result<Vec<(String, Key)>, ConfigError> {
    const SETTING: &str = "api_key_env";
    let variables = match variables {
        None => return Ok(Vec::new()),
        Some(Variables::One(variable)) => vec![variable],
        Some(Variables::Several(variables)) => variables,
    };
    ensure(!variables.is_empty(), SETTING, "must name a variable; remove it to pass on the caller's key")?;
    let read = |variable: String| match Key::new(Secret::from_env(env, &variable, SETTING)?.expose()) {
        Some(key) => Ok((variable, key)),
        None => Err(ConfigError::new(SETTING, "the key holds a line break or control character")),
    };
    variables.into_iter().map(read).collect()
}

/// Values that may be secrets are marked as sensitive.
pub fn headers(written: &BTreeMap<String, String>, env: &Env) -> Result<HeaderMap, ConfigError> {
    let header = |(name, template): (&String, &String)| {
        // What is no name may be a pasted secret, so it is not echoed.
        let name = header_name(name, "headers")?;
        let setting = format!("headers.{name}");
        let mut value = HeaderValue::from_str(&expand(template, env, &setting)?)
            .map_err(|_| ConfigError::new(&*setting, "the value holds a line break or control character"))?;
        value.set_sensitive(
            template.contains("${") || SECRET_WORDS.iter().any(|word| name.as_str().contains(word)),
        );
        Ok((name, value))
    };
    written.iter().map(header).collect()
}

pub fn header_name(name: &str, setting: &str) -> Result<HeaderName, ConfigError> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| {
        ConfigError::new(setting, "a header's name may hold no space or colon, and must not be empty")
    })?;
    let mut alone = HeaderMap::from_iter([(name.clone(), HeaderValue::from(0))]);
    strip_hop_by_hop(&mut alone);
    let is_ours = alone.is_empty()
        || matches!(name.as_str(), "host" | "content-length" | "content-encoding" | "expect");
    ensure(!is_ours, setting, &format!("`{name}` is set by the proxy itself"))?;
    Ok(name)
}

/// Replaces each `${NAME}` with that variable's value.
fn expand(template: &str, env: &Env, setting: &str) -> Result<String, ConfigError> {
    let mut pieces = template.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.try_fold(start, |text, piece| {
        let (variable, rest) =
            piece.split_once('}').ok_or_else(|| ConfigError::new(setting, "a `${` has no `}`"))?;
        Ok(text + Secret::from_env(env, variable, setting)?.expose() + rest)
    })
}
