//! Values with units, and secrets.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ConfigError;
use super::Env;

/// Keeps sums of times far from overflow.
const LONGEST_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

/// A duration such as `"500ms"` or `"1m30s"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    pub const fn secs(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let signed =
            value.as_str().and_then(|text| text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok());
        signed
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|span| *span <= LONGEST_SPAN)
            .map(Self)
            .ok_or_else(|| {
                D::Error::custom(format!(
                    r#"{value} is not a duration of up to a year; write it like "500ms", "30s" or "5m""#
                ))
            })
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A count of bytes, such as `"128MiB"` or `4096`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub usize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
        bytes
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!(r#"{value} is not a size; write it like "128MiB""#)))
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match [(20, "MiB"), (10, "KiB")].into_iter().find(|(bits, _)| self.0.trailing_zeros() >= *bits) {
            Some((bits, unit)) => write!(out, "{}{unit}", self.0 >> bits),
            None => write!(out, "{}B", self.0),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: String) -> Self {
        Self(value)
    }

    /// Reads the variable that the setting `key` names.
    pub fn from_env(env: &Env, variable: &str, key: &str) -> Result<Self, ConfigError> {
        let value = env.get(variable).map(|value| value.trim()).filter(|value| !value.is_empty());
        value.map(|value| Self(value.to_owned())).ok_or_else(|| {
            // People paste the key itself here, and it must not be echoed.
            let is_name = variable
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
            let which = if is_name {
                format!("the variable {variable}")
            } else {
                "the variable that it names".into()
            };
            ConfigError::new(key, format!("{which} is not set; export it, or remove this setting"))
        })
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("(secret)")
    }
}
