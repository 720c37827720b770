//! The `[stream]` table.

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::call::Hold;
use crate::core::setting::Size;
use crate::core::setting::error::ensure;
use crate::core::setting::{ConfigError, Span};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub hold: Hold,
    pub hedge_after: Hedge,
    pub keepalive_after: Span,
    pub max_held: Size,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hold: Hold::Auto,
            hedge_after: Hedge::Auto,
            keepalive_after: Span::secs(60),
            max_held: Size(32 << 20),
        }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), ConfigError> {
        ensure(self.hedge_after != Hedge::After(Span::secs(0)), "stream.hedge_after", "must be above zero")?;
        ensure(!self.keepalive_after.0.is_zero(), "stream.keepalive_after", "must be above zero")
    }
}

/// After how much silence a second attempt races a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hedge {
    Auto,
    Off,
    After(Span),
}

impl<'de> Deserialize<'de> for Hedge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        match value.as_str().map(|text| text.trim().to_lowercase()).as_deref() {
            Some("auto") => Ok(Self::Auto),
            Some("off") => Ok(Self::Off),
            _ => Span::deserialize(value.into_deserializer()).map(Self::After).map_err(|error| {
                D::Error::custom(format!(r#"{}, or write "auto" or "off""#, error.message()))
            }),
        }
    }
}

impl Serialize for Hedge {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Off => serializer.serialize_str("off"),
            Self::After(span) => span.serialize(serializer),
        }
    }
}
