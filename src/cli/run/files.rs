//! Reads agents' own settings. Nothing is ever written to them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::cli::Error;

/// Empty if there is no such file. Any other failure is an error, since the file may hold a base URL.
pub fn text(path: &Path) -> Result<String, Error> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(String::new())
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
    }
}

/// Comments and trailing commas are allowed.
pub fn json(path: &Path) -> Result<Value, Error> {
    parse_json(&text(path)?).ok_or_else(|| malformed(path, "JSON"))
}

pub fn parse_json(text: &str) -> Option<Value> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    // The strict parser is much the quicker, and Claude Code's state can be megabytes long.
    serde_json::from_str(text).ok().or_else(|| json5::from_str(text).ok()).filter(Value::is_object)
}

pub fn toml(path: &Path) -> Result<Value, Error> {
    parse_toml(&text(path)?).ok_or_else(|| malformed(path, "TOML"))
}

pub fn parse_toml(text: &str) -> Option<Value> {
    serde_json::to_value(text.parse::<toml::Table>().ok()?).ok()
}

/// A parser's own report may quote a line that holds a key.
fn malformed(path: &Path, format: &str) -> Error {
    format!("{} is not valid {format}, so its settings cannot be read", path.display()).into()
}

/// The variables in a `.env` file's text, empty ones included.
pub fn parse_dotenv(text: &str) -> impl Iterator<Item = (String, String)> {
    dotenvy::from_read_iter(text.as_bytes()).flatten()
}

/// Those of them that have a value.
pub fn dotenv(text: &str) -> impl Iterator<Item = (String, String)> {
    parse_dotenv(text).filter(|(_, value)| !value.is_empty())
}

/// The variables that a `.env` file's text gives a value, in a way that any loader may understand.
pub fn list_assigned_names(text: &str) -> impl Iterator<Item = &str> {
    let assignments = text.lines().filter_map(|line| line.split_once('='));
    assignments
        .filter(|(_, value)| !value.trim().is_empty())
        .map(|(left, _)| left.trim().trim_start_matches("export ").trim())
}

pub fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// Replaces each reference that begins with `opening` and ends with `}`, where `value` has one for it.
pub fn expand(text: &str, opening: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split(opening);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => done + &value + rest,
            None => done + opening + part,
        }
    })
}

/// `folder` and those above it, nearest first, as far as the root of its git repository.
pub fn project(folder: &Path) -> Vec<PathBuf> {
    let root = folder.ancestors().position(|folder| folder.join(".git").exists());
    folder.ancestors().take(root.map_or(usize::MAX, |at| at + 1)).map(Path::to_owned).collect()
}
