//! Which `STEADFAST_*` variables are settings, which are mistakes, and which belong to something else.

use serde_json::json;
use toml::{Table, Value};

use super::Tables;
use crate::core::setting::ConfigError;
use crate::route::General;

const PREFIX: &str = "STEADFAST_";
/// Holds the access token itself, and so stands for `access_token_env`.
const ACCESS_TOKEN: &str = "STEADFAST_ACCESS_TOKEN";
/// No key has this many parts, and tables nested without bound would overflow the stack.
const MAX_DEPTH: usize = 8;
/// Known names that are no key of the file. `STEADFAST_BIN` belongs to the project's scripts.
const NOT_KEYS: [&str; 5] = ["config", "upstream", "access_token", "bin", "run_url"];

/// The dotted key that a variable sets, and its value.
pub fn setting(name: &str, value: &str) -> Option<(String, Value)> {
    if name == ACCESS_TOKEN {
        return Some(("access_token_env".into(), name.into()));
    }
    let key = name.strip_prefix(PREFIX)?.to_lowercase().replace("__", ".");
    ((1..MAX_DEPTH).contains(&key.matches('.').count()) || General::has_key(&key))
        .then(|| (key, value.parse().unwrap_or_else(|_| value.into())))
}

/// Judges a variable that sets no key: an error if it is plainly meant to, or else maybe a note for the user.
/// `settings` may name it as the holder of a secret.
pub fn judge_stray(name: &str, value: &str, settings: &Table) -> Result<Option<String>, ConfigError> {
    let Some(stray) = name.strip_prefix(PREFIX).map(str::to_lowercase) else { return Ok(None) };
    if NOT_KEYS.contains(&&*stray) || is_from_kubernetes(&stray, value) || settings.to_string().contains(name)
    {
        return Ok(None);
    }
    match meant(&stray) {
        Some(meant) => {
            let problem = format!("is not a setting; did you mean {PREFIX}{}?", meant.to_uppercase());
            Err(ConfigError { origin: name.into(), ..ConfigError::new("", problem) })
        }
        None => {
            let advice = match &*stray {
                "port" | "host" | "address" | "addr" | "bind" => "; STEADFAST_LISTEN sets the address",
                "token" | "key" | "api_key" | "auth_token" => {
                    "; STEADFAST_ACCESS_TOKEN sets the access token"
                }
                "log" | "log_level" | "debug" => "; RUST_LOG sets the log's level",
                _ => "",
            };
            Ok(Some(format!("{} is not a setting, and has no effect{advice}", name.escape_debug())))
        }
    }
}

/// Kubernetes describes each service, such as one named `steadfast`, in variables of this shape.
fn is_from_kubernetes(stray: &str, value: &str) -> bool {
    let marks = ["service_host", "service_port", "_tcp_", "_udp_"];
    marks.iter().any(|mark| stray.contains(mark))
        || value.starts_with("tcp://")
        || value.starts_with("udp://")
}

/// The variable, without its prefix, of which `stray` is a misspelling.
fn meant(stray: &str) -> Option<String> {
    // Comparing takes time in proportion to the length, and no setting is nearly this long.
    if stray.len() > 200 {
        return None;
    }
    if let Some((group @ ("routes" | "mcp"), rest)) = stray.split_once('_') {
        return rest.split_once('_').map(|(name, key)| format!("{group}__{name}__{key}"));
    }
    // Each way of writing a setting that is nearly right, with the right one.
    let mut spellings: Vec<(String, String)> = NOT_KEYS.map(|key| (key.into(), key.into())).into();
    spellings.extend(keys(&json!(General::default())).map(|key| (key.clone(), key.clone())));
    let tables = json!(Tables::default());
    for table in Tables::NAMES {
        for key in keys(&tables[table]) {
            spellings.push((format!("{table}_{key}"), format!("{table}__{key}")));
            // Without its table, a single word such as `model` could mean anything.
            spellings.extend(key.contains('_').then(|| (key.clone(), format!("{table}__{key}"))));
        }
    }
    let likeness = |spelling: &str| strsim::normalized_damerau_levenshtein(spelling, stray);
    let (nearest, right) = spellings.into_iter().min_by(|a, b| likeness(&b.0).total_cmp(&likeness(&a.0)))?;
    (likeness(&nearest) >= 0.8).then_some(right)
}

fn keys(table: &serde_json::Value) -> impl Iterator<Item = &String> {
    table.as_object().into_iter().flat_map(serde_json::Map::keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(name: &str, value: &str) -> Result<Option<String>, String> {
        let settings = "routes.main.api_key_env = 'STEADFAST_RETRY_KEY'".parse().unwrap();
        judge_stray(name, value, &settings).map_err(|error| error.to_string())
    }

    #[test]
    fn a_misspelt_setting_is_an_error_with_the_right_name() {
        for (wrong, right) in [
            ("RETRY_MAX_ATTEMPTS", "RETRY__MAX_ATTEMPTS"),
            ("RETYR_MAX_ATTEMPTS", "RETRY__MAX_ATTEMPTS"),
            ("MAX_ATTEMPTS", "RETRY__MAX_ATTEMPTS"),
            ("ROUTES_OPENAI_URL", "ROUTES__OPENAI__URL"),
            ("ACESS_TOKEN", "ACCESS_TOKEN"),
            ("LISTNE", "LISTEN"),
            ("ALLOW_HOST", "ALLOW_HOSTS"),
        ] {
            let error = judged(&format!("{PREFIX}{wrong}"), "1").unwrap_err();
            assert_eq!(error, format!("{PREFIX}{wrong}: is not a setting; did you mean {PREFIX}{right}?"));
        }
    }

    #[test]
    fn any_other_gets_a_note_unless_it_has_a_use() {
        assert!(judged("STEADFAST_PORT", "9000").unwrap().unwrap().contains("STEADFAST_LISTEN"));
        assert!(judged("STEADFAST_COLOUR", "blue").unwrap().unwrap().contains("no effect"));
        for (name, value) in [
            ("STEADFAST_PORT", "tcp://10.0.0.1:8484"),
            ("STEADFAST_PORT_8484_TCP_PORT", "8484"),
            ("STEADFAST_MCP_SERVICE_HOST", "10.0.0.1"),
            ("STEADFAST_RETRY_KEY", "secret"),
            ("STEADFAST_CONFIG", "a.toml"),
            ("PATH", "/bin"),
        ] {
            assert_eq!(judged(name, value), Ok(None), "{name}");
        }
    }
}
