//! Errors that name the file, the key and the fix.

use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("{}", [.origin.as_str(), .key, .problem].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))]
pub struct ConfigError {
    /// The file, variable or flag.
    pub origin: String,
    /// Dotted, such as `routes.main.url`.
    pub key: String,
    pub problem: String,
}

impl ConfigError {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { origin: String::new(), key: key.into(), problem: problem.into() }
    }

    pub fn under(self, prefix: &str) -> Self {
        Self { key: [prefix, ".", &self.key].concat().trim_matches('.').to_owned(), ..self }
    }
}

pub fn ensure(holds: bool, key: &str, problem: &str) -> Result<(), ConfigError> {
    holds.then_some(()).ok_or_else(|| ConfigError::new(key, problem))
}

/// Reads the table at `prefix`. `siblings` are valid keys that were taken out of it beforehand.
pub fn parse<T: DeserializeOwned>(
    table: toml::Table,
    prefix: &str,
    siblings: &[&str],
) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let message = error.inner().message();
        // Serde's wording: unknown field `x`, expected one of `a`, `b`
        let mut quoted = message.split('`').skip(1).step_by(2);
        let problem = match quoted.next().filter(|_| message.starts_with("unknown ")) {
            Some(wrong) => {
                let siblings = siblings
                    .iter()
                    .copied()
                    .filter(|_| error.path().iter().count() <= 1 && message.contains("field"));
                unknown(
                    if message.starts_with("unknown field") { "key" } else { "value" },
                    wrong,
                    quoted.chain(siblings),
                )
            }
            None => message.to_owned(),
        };
        ConfigError::new(error.path().to_string(), problem).under(prefix)
    })
}

/// Suggests the nearest of `known`, or lists them.
pub fn unknown<'a>(what: &str, wrong: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.collect();
    match nearest(wrong, known.iter().copied()) {
        Some(name) => format!("unknown {what} `{wrong}`; did you mean `{name}`?"),
        None => format!("unknown {what} `{wrong}`; use one of: {}", known.join(", ")),
    }
}

/// The one of `known` that `wrong` may be a slip for.
pub fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &&str| strsim::jaro_winkler(name, wrong);
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.85)
}
