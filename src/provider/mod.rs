//! What is known of providers, and what their errors mean. A new provider is one row in `table.rs`.

mod facts;
mod failure;
mod prefill;
mod request_error;
mod sign;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
mod wait;

use url::Url;

pub use facts::CacheHint;
pub use failure::{failure_from_response, failure_under_200};
pub use prefill::continues_reasoning;
pub use table::Provider;
pub use verdict::VerdictRules;

use crate::dialect::Dialect;

impl Provider {
    /// The base URL of the built-in route.
    pub fn url(self) -> Option<&'static str> {
        self.facts().url
    }

    /// False for a server that is not in the table, which may be a gateway to anyone.
    pub fn is_known(self) -> bool {
        self.url().is_some()
    }

    pub fn from_host(url: &Url) -> Self {
        let is_at = |provider: &Self| {
            let own = provider.url().and_then(|own| Url::parse(own).ok());
            own.is_some_and(|own| own.origin() == url.origin())
                || url.host_str().is_some_and(|host| provider.facts().other_hosts.contains(&host))
        };
        Self::ALL.into_iter().find(is_at).unwrap_or(Self::Generic)
    }

    /// Who issued the key, if its first letters tell.
    pub fn issuer_of(key: &str) -> Option<Self> {
        let has_issued = |it: &Self| it.facts().key_prefixes.iter().any(|prefix| key.starts_with(prefix));
        Self::ALL.into_iter().find(has_issued)
    }

    pub fn key_variable(self) -> Option<&'static str> {
        self.facts().key_variable
    }

    /// Whether a key in its variable is taken to be its own. Of two providers that share one, the first has it.
    pub fn owns_key_variable(self) -> bool {
        Self::ALL.into_iter().find(|first| first.key_variable() == self.key_variable()) == Some(self)
    }

    pub fn speaks(self, dialect: Dialect) -> bool {
        self.facts().dialects.contains(&dialect)
    }

    pub fn usual_dialect(self) -> Dialect {
        self.facts().dialects[0]
    }
}
