//! Finds and reads the configuration file.

use std::io::Read;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use toml::{Table, Value};

use crate::core::setting::ConfigError;

const MAX_FILE_LEN: u64 = 1 << 20;
/// Tables whose keys are the user's own words, so their case matters.
const VERBATIM: [&str; 1] = ["models"];

/// The user's own file, if there is one. Never one in the working directory, where a cloned repository could put it.
pub fn users_own() -> Option<PathBuf> {
    let path = etcetera::choose_base_strategy().ok()?.config_dir().join("steadfast").join("steadfast.toml");
    // A link that leads nowhere counts, so that it is reported.
    (path.is_absolute() && path.symlink_metadata().is_ok()).then_some(path)
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes))
        .map_err(|error| whole_file(format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_LEN {
        return Err(whole_file("is larger than 1 MiB, so it is not a configuration file"));
    }
    String::from_utf8(bytes)
        .map_err(|_| whole_file("is not UTF-8, as TOML must be; save it with that encoding"))
}

fn whole_file(problem: impl Into<String>) -> ConfigError {
    ConfigError::new("", problem)
}

pub fn read(path: &Path) -> Result<Table, ConfigError> {
    let text = read_text(path)?;
    // The parser's own report quotes the line, which may hold a password.
    lower_keys(text.parse().map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count())
            + 1;
        // Text copied from a web page brings these along, and they look like the right ones.
        let lookalike =
            text.lines().nth(line - 1).and_then(|line| line.matches(['\u{a0}', '“', '”', '‘', '’']).next());
        let cause = lookalike.map(|it| {
            format!("; retype the line, whose {} is not a plain space or quote", it.escape_unicode())
        });
        whole_file(format!("line {line}: {}{}", error.message(), cause.unwrap_or_default()))
    })?)
}

fn lower_keys(table: Table) -> Result<Table, ConfigError> {
    let mut lowered = Table::new();
    for (key, value) in table {
        let key = key.to_lowercase();
        let value = match value {
            Value::Table(inner) if !VERBATIM.contains(&key.as_str()) => {
                lower_keys(inner).map_err(|error| error.under(&key))?.into()
            }
            other => other,
        };
        if lowered.insert(key.clone(), value).is_some() {
            return Err(ConfigError::new(key, "is set twice, in different letter case; keep one"));
        }
    }
    Ok(lowered)
}
