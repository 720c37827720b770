//! What tokens cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::core::Usage;
use crate::core::setting::ConfigError;
use crate::core::setting::error::ensure;

/// The `[prices]` table, by model. The configuration's keys are in lower case.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Prices(BTreeMap<String, Rates>);

/// In US dollars for a million tokens. A missing rate for the cache is that of `input`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// A model's rates, each for prompts of more than so many tokens, lowest first.
#[derive(Debug, Clone, PartialEq)]
pub struct Price(pub Vec<(u64, Rates)>);

impl Prices {
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.0.iter().try_for_each(|(model, rates)| {
            ensure(
                rates.is_sound(),
                &format!("prices.{model}"),
                "must be dollars for a million tokens, from 0 to 1000000",
            )
        })
    }

    pub fn of(&self, model: &str) -> Option<Price> {
        let rates = self.0.get(&model.to_lowercase()).or_else(|| self.0.get("*"))?;
        Some(Price(vec![(0, *rates)]))
    }
}

impl Rates {
    pub fn is_sound(self) -> bool {
        let rates = [Some(self.input), Some(self.output), self.cache_read, self.cache_write];
        rates.into_iter().flatten().all(|rate| (0.0..=1e6).contains(&rate))
    }
}

impl Price {
    /// The dollars for the tokens that the provider reported, and for those that we estimated.
    pub fn charge(&self, tokens: Usage, prompt: u64) -> (f64, f64) {
        let tier = self.0.iter().rfind(|(above, _)| prompt > *above).or(self.0.first());
        let Some((_, rates)) = tier else { return (0.0, 0.0) };
        let fresh = tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write);
        let input = fresh as f64 * rates.input
            + tokens.cached as f64 * rates.cache_read.unwrap_or(rates.input)
            + tokens.cache_write as f64 * rates.cache_write.unwrap_or(rates.input);
        // An attempt that reported nothing sent the same prompt as one that did, to the same cache.
        let mean_input_rate = if tokens.input > 0 { input / tokens.input as f64 } else { rates.input };
        let estimated =
            tokens.estimated_input as f64 * mean_input_rate + tokens.estimated_output as f64 * rates.output;
        ((input + tokens.output as f64 * rates.output) / 1e6, estimated / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_rate_and_a_long_prompt_its_tier() {
        let base = Rates { input: 2.0, output: 10.0, cache_read: Some(0.5), cache_write: Some(4.0) };
        let long = Rates { input: 4.0, output: 20.0, cache_read: None, cache_write: None };
        let price = Price(vec![(0, base), (200_000, long)]);
        let tokens = Usage {
            input: 4_000_000,
            cached: 2_000_000,
            cache_write: 1_000_000,
            output: 500_000,
            ..Usage::default()
        };
        assert_eq!(price.charge(tokens, 200_000), (2.0 + 1.0 + 4.0 + 5.0, 0.0));
        assert_eq!(price.charge(tokens, 200_001), (16.0 + 10.0, 0.0));
        let cut = Usage { estimated_input: 4_000_000, estimated_output: 100_000, ..tokens };
        assert_eq!(price.charge(cut, 0), (12.0, 7.0 + 1.0));
    }
}
