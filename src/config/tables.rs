//! The tables that a route may override.

use crate::attempt::settings::{Backoff, Breaker, Retry};
use crate::core::setting::{ConfigError, error};
use crate::guard::settings::{Context, Workflow};
use crate::route::{Cache, Timeouts};
use crate::usage::Prices;
use crate::validate::Validation;
use crate::{attempt, repair, stream};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tables {
    pub retry: Retry,
    pub backoff: Backoff,
    pub timeouts: Timeouts,
    pub stream: stream::Settings,
    pub breaker: Breaker,
    pub cache: Cache,
    pub context: Context,
    pub workflow: Workflow,
    pub validation: Validation,
    pub repair: repair::Settings,
    pub prices: Prices,
}

impl Tables {
    pub const NAMES: &[&str] = &[
        "retry",
        "backoff",
        "timeouts",
        "stream",
        "breaker",
        "cache",
        "context",
        "workflow",
        "validation",
        "repair",
        "prices",
    ];

    /// Moves these tables out of a section of the file.
    pub(super) fn take(section: &mut toml::Table) -> toml::Table {
        Self::NAMES.iter().filter_map(|name| section.remove_entry(*name)).collect()
    }

    pub(super) fn parse(tables: toml::Table, prefix: &str, policies: &[&str]) -> Result<Self, ConfigError> {
        let mut tables: Self = error::parse(tables, prefix, &[])?;
        tables.retry.patterns.iter_mut().for_each(|pattern| *pattern = pattern.to_lowercase());
        tables.backoff.policy.make_ascii_lowercase();
        tables.validate(policies).map_err(|error| error.under(prefix))?;
        Ok(tables)
    }

    fn validate(&self, policies: &[&str]) -> Result<(), ConfigError> {
        let Self { retry, backoff, timeouts, stream, breaker, .. } = self;
        self.context.validate()?;
        self.workflow.validate()?;
        self.validation.validate()?;
        self.repair.validate()?;
        self.prices.validate()?;
        timeouts.validate()?;
        stream.validate()?;
        attempt::settings::validate(retry, backoff, breaker, policies)
    }
}
