//! A schema's `format` and `pattern`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;

use crate::core::{Table, now};

/// A search cannot be interrupted, and with look-around it can take quadratic time.
const MAX_SEARCHED: usize = 16 << 10;
const MAX_BACKTRACKS: usize = 100_000;
const MAX_COMPILED_BYTES: usize = 4 << 20;

const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)?([Zz]|[+-]\d\d:?\d\d)?";

/// Whether `text` is of this format, in any spelling that pydantic or zod takes. Unknown formats hold anything.
pub fn has_format(text: &str, format: &str) -> bool {
    fn whole(pattern: &str) -> Regex {
        Regex::new(&format!("^(?-u:{pattern})$")).expect("a valid pattern")
    }
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| whole(TIME));
    static SECONDS: LazyLock<Regex> = LazyLock::new(|| whole(r"-?\d+(\.\d+)?"));
    static MIDNIGHT: LazyLock<Regex> = LazyLock::new(|| whole(r"00:00(:00([.,]0+)?)?([Zz]|[+-][\d:]+)?"));
    static UUID: LazyLock<Regex> =
        LazyLock::new(|| whole(r"(urn:uuid:|\{)?[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){4}[[:xdigit:]]{8}\}?"));
    static DURATION: LazyLock<Regex> = LazyLock::new(|| {
        whole(r"[+-]?(P(T?[\d.,]+[YMWDHS])+|\d+ ?(?i:d|days?)(,? ?\d+:[\d:.]+)?|\d+:\d\d(:[\d.]+)?)")
    });
    let is_date_and = |time: &Regex| {
        let Some((date, rest)) = text.split_at_checked(10) else { return false };
        let is_date = date.as_bytes()[4] == b'-' && date.parse::<jiff::civil::Date>().is_ok();
        is_date
            && (rest.is_empty()
                || rest.strip_prefix(['T', 't', ' ', '_']).is_some_and(|it| time.is_match(it)))
    };
    match format {
        "date" => {
            is_date_and(&MIDNIGHT)
                || (SECONDS.is_match(text) && text.parse::<i64>().is_ok_and(|it| it % 86_400 == 0))
        }
        "date-time" => is_date_and(&CLOCK) || SECONDS.is_match(text),
        "time" => CLOCK.is_match(text),
        "duration" => DURATION.is_match(text),
        "uri" | "url" => url::Url::parse(text).is_ok(),
        "email" => text.rsplit_once('@').is_some_and(|(name, host)| !name.is_empty() && host.contains('.')),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()),
        _ if format.starts_with("uuid") => UUID.is_match(text),
        _ => true,
    }
}

/// Whether `pattern` is found in `text`. `None` if that cannot be told within the limits.
pub fn has_pattern(text: &str, pattern: &str, has_ascii_classes: bool) -> Option<bool> {
    type Compiled = Option<Arc<fancy_regex::Regex>>;
    static CACHE: LazyLock<Table<(blake3::Hash, bool), Compiled>> =
        LazyLock::new(|| Table::new(64, Duration::from_secs(3600)));
    if text.len() > MAX_SEARCHED || pattern.len() > MAX_SEARCHED {
        return None;
    }
    let key = (blake3::hash(pattern.as_bytes()), has_ascii_classes);
    let compiled = CACHE.get(&key, now()).unwrap_or_else(|| {
        let pattern = if has_ascii_classes { with_ascii_classes(pattern) } else { pattern.to_owned() };
        let compiled = fancy_regex::RegexBuilder::new(&pattern)
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .build();
        let compiled = compiled.ok().map(Arc::new);
        CACHE.insert(key, compiled.clone(), now());
        compiled
    });
    compiled?.is_match(text).ok()
}

fn with_ascii_classes(pattern: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\.").expect("a valid pattern"));
    let ascii = |escape: &regex::Captures| {
        let classes =
            [(r"\w", "[0-9A-Za-z_]"), (r"\W", "[^0-9A-Za-z_]"), (r"\d", "[0-9]"), (r"\D", "[^0-9]")];
        classes.iter().find(|(name, _)| *name == &escape[0]).map_or(&escape[0], |(_, class)| class).to_owned()
    };
    ESCAPE.replace_all(pattern, ascii).into_owned()
}
