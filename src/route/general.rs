//! The top-level keys.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::RouteSettings;
use crate::core::setting::error::{ensure, unknown};
use crate::core::setting::{ConfigError, Secret, Size, Span};
use crate::telemetry::log::LogFormat;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct General {
    pub listen: String,
    pub default_route: Option<String>,
    /// The far end for every model route that names none.
    pub via: Option<Secret>,
    pub max_body: Size,
    max_memory: Option<Size>,
    pub access_token_env: Option<String>,
    pub allow_hosts: Vec<String>,
    pub allow_origins: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub log_format: LogFormat,
    pub drain: Span,
    /// How long the usage record keeps a call. If unset, nothing is deleted; with 0 it is not written.
    pub usage_days: Option<u16>,
}

impl Default for General {
    fn default() -> Self {
        Self {
            listen: "localhost:8484".into(),
            default_route: None,
            via: None,
            max_body: Size(128 << 20),
            max_memory: None,
            access_token_env: None,
            allow_hosts: Vec::new(),
            allow_origins: Vec::new(),
            ca_file: None,
            log_format: LogFormat::Text,
            drain: Span::secs(60),
            usage_days: None,
        }
    }
}

impl General {
    pub fn has_key(key: &str) -> bool {
        serde_json::to_value(Self::default()).is_ok_and(|keys| keys.get(key).is_some())
    }

    /// Unless it is set, it has room for the largest body in both its compressed and its plain form.
    pub fn max_memory(&self) -> Size {
        self.max_memory.unwrap_or(Size(self.max_body.0.saturating_mul(2).max(512 << 20)))
    }

    /// The host, without brackets, and the port of `listen`.
    pub fn listen_parts(&self) -> Option<(&str, u16)> {
        let (host, port) = self.listen.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']), port.parse().ok()?)).filter(|(host, _)| !host.is_empty())
    }

    pub fn listens_on_loopback(&self) -> bool {
        self.listen_parts().is_some_and(|(host, _)| {
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        })
    }

    pub fn validate(&self, routes: &[&RouteSettings], has_token: bool) -> Result<(), ConfigError> {
        ensure(
            self.listen_parts().is_some(),
            "listen",
            r#"must be a host and a port, such as "localhost:8484" or "0.0.0.0:8484""#,
        )?;
        ensure(self.max_body.0 > 0, "max_body", "must be above zero")?;
        ensure(self.max_memory().0 > 0, "max_memory", "must be above zero")?;
        let models = || routes.iter().filter(|route| route.mcp_name().is_none());
        if let Some(name) = &self.default_route
            && !models().any(|route| route.name.eq_ignore_ascii_case(name))
        {
            return Err(ConfigError::new(
                "default_route",
                unknown("route", name, models().map(|route| &*route.name)),
            ));
        }
        match routes.iter().find(|route| route.holds_credentials()) {
            Some(route) if !has_token && !self.listens_on_loopback() => Err(ConfigError::new(
                "access_token_env",
                format!(
                    "is required, because route `{}` holds a key, or has a `url` that may contain one, and `listen` is not loopback; name a variable that holds a token for callers to send",
                    route.name
                ),
            )),
            _ => Ok(()),
        }
    }
}
