//! Compiles a request's schemas, once each, without reading any file or URL that they name.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use steadfast_schema::{Fault, Reader, Rule, Validator};

use super::bounds::{self, METER};
use super::leniency::{Agent, Leniency};
use super::rewrite::{COERCED, rewrite};
use super::strings::{has_format, has_pattern};
use crate::core::abridge;
use crate::dialect::expected::Schema;
use crate::wire::json::{Cursor, Malformed, Scan};

const MAX_BYTES: usize = 512 << 10;
/// A chain of references nests as deeply as it is long.
const MAX_REFERENCES: usize = 1000;
/// As deep as `serde_json` reads.
const MAX_DEPTH: usize = 127;
/// The cache is emptied when the schemas in it add up to this much JSON.
const CACHE_BYTES: usize = 4 << 20;
const MAX_FAULTS: usize = 5;
/// The schema's size times the value's, up to which it is checked.
const MAX_CHECKED: u64 = 100_000_000;
/// Describing keeps every fault of every alternative in memory, so it is allowed less.
const MAX_DESCRIBED: u64 = 1_000_000;
const MAX_DESCRIBING: Duration = Duration::from_millis(500);

/// The schema is invalid, too costly, or refers to another document.
#[derive(Debug, PartialEq)]
pub struct Unusable;

struct Compiled {
    validator: Validator,
    size: u64,
    has_references: bool,
}

/// The schema's digest, its reader, and whether it is strict.
type Key = (blake3::Hash, Agent, bool);

#[derive(Default)]
struct Cache {
    /// `None` for a schema that does not compile.
    compiled: HashMap<Key, Option<Arc<Compiled>>>,
    bytes: usize,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// The limit that `schema` is past, if any.
pub fn excess(schema: Schema) -> Option<String> {
    let text = schema.json.raw();
    let may_be_deep = memchr::memchr2_iter(b'{', b'[', text).count() > MAX_DEPTH;
    if text.len() > MAX_BYTES {
        Some(format!("is larger than {MAX_BYTES} bytes"))
    } else if memchr::memmem::find_iter(text, b"\"$ref\"").count() > MAX_REFERENCES {
        Some(format!("has more than {MAX_REFERENCES} references"))
    } else if may_be_deep && fits_depth(&mut schema.json.cursor(), MAX_DEPTH).is_err() {
        Some(format!("is nested more than {MAX_DEPTH} deep"))
    } else {
        None
    }
}

/// The first few ways in which `value` does not fit. Most tools are never called, so the schema is compiled only now.
pub fn faults(schema: Schema, value: &Value, agent: Agent, until: Instant) -> Result<Vec<String>, Unusable> {
    if !schema.json.is_set() {
        return Ok(Vec::new());
    } else if Instant::now() >= until {
        return Err(Unusable);
    }
    let key = (blake3::hash(schema.json.raw()), agent, schema.is_strict);
    let known = CACHE.lock().compiled.get(&key).cloned();
    match known {
        // Most schemas are flat, and a thread would cost more than their check.
        Some(Some(compiled)) if !compiled.has_references => compiled.faults(value, until),
        _ => bounds::on_large_stack(move || {
            known.unwrap_or_else(|| remember(key, schema, agent))?.faults(value, until)
        }),
    }
    .ok_or(Unusable)
}

impl Compiled {
    fn faults(&self, value: &Value, until: Instant) -> Option<Vec<String>> {
        let work = self.size * bounds::size(value);
        if (work <= MAX_CHECKED).then(|| bounds::metered(until, || self.validator.is_valid(value)))?? {
            return Some(Vec::new());
        }
        let describe = |Fault { path, words }| match path.as_str() {
            "" => abridge(&words, 300),
            path => abridge(&format!("at {path}: {words}"), 300),
        };
        let all = || self.validator.faults(value, MAX_FAULTS).into_iter().map(describe).collect();
        let faults = (work <= MAX_DESCRIBED).then(|| bounds::metered(Instant::now() + MAX_DESCRIBING, all));
        Some(faults.flatten().unwrap_or_else(|| vec!["the value is too large to say where".into()]))
    }
}

fn remember(key: Key, schema: Schema, agent: Agent) -> Option<Arc<Compiled>> {
    let (compiled, bytes) = (compile(schema, agent).map(Arc::new), schema.json.raw().len());
    let mut cache = CACHE.lock();
    if cache.bytes + bytes > CACHE_BYTES {
        *cache = Cache::default();
    }
    // A tiny schema still costs an entry and a validator.
    cache.bytes += bytes.max(1024);
    cache.compiled.insert(key, compiled.clone());
    compiled
}

fn compile(schema: Schema, agent: Agent) -> Option<Compiled> {
    let mut json = serde_json::from_slice(schema.json.raw()).ok()?;
    let leniency = Leniency::of(agent, &json, schema.is_strict);
    rewrite(&mut json, leniency);
    let has_references = bounds::add_meters(&mut json) > 0;
    let validator = Validator::new(&json, keywords(leniency))?;
    Some(Compiled { validator, size: bounds::size(&json), has_references })
}

fn keywords(leniency: Leniency) -> Vec<(&'static str, Reader)> {
    let only_meter = || -> Reader { Box::new(|_| metered(|_| None)) };
    vec![
        (METER, only_meter()),
        // These follow references where no meter sees it, and neither SDK writes them.
        ("unevaluatedProperties", only_meter()),
        ("unevaluatedItems", only_meter()),
        ("format", Box::new(format_rule)),
        ("pattern", Box::new(move |pattern| pattern_rule(pattern, leniency))),
        (COERCED, Box::new(move |inner| coerced_rule(inner, leniency))),
    ]
}

fn format_rule(format: &Value) -> Option<Rule> {
    let format = format.as_str().unwrap_or("").to_owned();
    metered(move |value| {
        (!has_format(value.as_str()?, &format)).then(|| format!("{value} is not a {format:?}"))
    })
}

fn pattern_rule(pattern: &Value, leniency: Leniency) -> Option<Rule> {
    let pattern = pattern.as_str().unwrap_or("").to_owned();
    metered(move |value| {
        let is_found = has_pattern(value.as_str()?, &pattern, leniency.has_ascii_classes())?;
        (!is_found).then(|| format!("{value} does not match \"{pattern}\""))
    })
}

fn coerced_rule(inner: &Value, leniency: Leniency) -> Option<Rule> {
    // A request may spell this keyword too, and nothing in here is metered.
    let is_flat = |(keyword, argument): (&String, &Value)| {
        matches!(keyword.as_str(), "enum" | "const")
            || argument.is_number()
            || (keyword == "type" && argument.is_string())
    };
    inner.as_object().filter(|keywords| keywords.iter().all(is_flat))?;
    let (validator, wanted) =
        (Validator::new(inner, Vec::new())?, inner["type"].as_str().unwrap_or("").to_owned());
    metered(move |value| {
        let coerced = leniency.coerce(value, &wanted);
        Some(validator.faults(coerced.as_ref().unwrap_or(value), 1).pop()?.words)
    })
}

/// Each keyword of our own is a meter too.
fn metered(objection: impl Fn(&Value) -> Option<String> + Send + Sync + 'static) -> Option<Rule> {
    Some(Box::new(move |value| {
        bounds::meter();
        objection(value)
    }))
}

/// Fails if the next value has more than `levels` levels.
fn fits_depth(cursor: &mut Cursor, levels: usize) -> Scan {
    let inner = |cursor: &mut Cursor| fits_depth(cursor, levels - 1);
    match cursor.peek()? {
        b'{' | b'[' if levels == 0 => Err(Malformed),
        b'{' => cursor.object(|_, cursor| inner(cursor)),
        _ => cursor.array(inner),
    }
}

#[cfg(test)]
mod tests;
