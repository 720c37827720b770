use std::collections::BTreeMap;
use std::sync::Arc;

use super::backoff::{Adaptive, Backoff, ByTrend, Exponential};
use super::settings;

/// The backoff policies that `backoff.policy` can name: the built-in ones, and any that are added.
#[derive(Clone, Default)]
pub struct Policies {
    added: BTreeMap<String, Arc<dyn Backoff>>,
}

impl Policies {
    pub fn with(mut self, name: &str, policy: impl Backoff) -> Self {
        self.added.insert(name.to_ascii_lowercase(), Arc::new(policy));
        self
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        ["exponential", "default", "adaptive"]
            .into_iter()
            .chain(self.added.keys().map(String::as_str))
            .collect()
    }

    pub(crate) fn build(&self, settings: &settings::Backoff) -> Arc<dyn Backoff> {
        match (self.added.get(&settings.policy), settings.policy.as_str()) {
            (Some(policy), _) => policy.clone(),
            (None, "adaptive") => Arc::new(Adaptive),
            (None, "default") => Arc::new(ByTrend {
                base: settings.base.0,
                not_easing: settings.not_easing.0,
                worsening: settings.worsening.0,
            }),
            (None, _) => Arc::new(Exponential { factor: settings.factor }),
        }
    }
}
