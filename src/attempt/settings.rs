//! The `[retry]`, `[backoff]` and `[breaker]` tables.

use serde::{Deserialize, Serialize};

use crate::core::Class;
use crate::core::setting::error::ensure;
use crate::core::setting::error::unknown;
use crate::core::setting::{ConfigError, Span};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    pub max_attempts: u32,
    pub max_billed_attempts: u32,
    pub deadline: Span,
    pub on: Vec<Class>,
    pub patterns: Vec<String>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: 10,
            max_billed_attempts: 5,
            deadline: Span::secs(300),
            on: Class::ALL.into(),
            patterns: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backoff {
    pub policy: String,
    pub initial: Span,
    pub factor: f64,
    pub max: Span,
    pub jitter: Option<f64>,
    /// The three steps of the `default` policy.
    pub base: Span,
    pub not_easing: Span,
    pub worsening: Span,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            policy: "exponential".into(),
            initial: Span::millis(500),
            factor: 1.5,
            max: Span::secs(10),
            jitter: None,
            base: Span::millis(800),
            not_easing: Span::millis(2500),
            worsening: Span::secs(8),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Breaker {
    pub failures: u32,
    pub cooldown: Span,
    pub wait: bool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 5, cooldown: Span::secs(2), wait: true }
    }
}

/// `policies` names the backoff policies that exist.
pub fn validate(
    retry: &Retry,
    backoff: &Backoff,
    breaker: &Breaker,
    policies: &[&str],
) -> Result<(), ConfigError> {
    for (key, count) in [
        ("retry.max_attempts", retry.max_attempts),
        ("retry.max_billed_attempts", retry.max_billed_attempts),
        ("breaker.failures", breaker.failures),
    ] {
        ensure(count > 0, key, "must be at least 1")?;
    }
    ensure(!breaker.cooldown.0.is_zero(), "breaker.cooldown", "must be above zero")?;
    ensure(
        retry.patterns.iter().all(|pattern| !pattern.trim().is_empty()),
        "retry.patterns",
        "must not hold an empty pattern",
    )?;
    ensure(
        backoff.initial <= backoff.max,
        "backoff.initial",
        "must not be above `backoff.max`; raise that or lower this",
    )?;
    ensure((1.0..=100.0).contains(&backoff.factor), "backoff.factor", "must be from 1 to 100")?;
    ensure(
        backoff.jitter.is_none_or(|share| (0.0..=1.0).contains(&share)),
        "backoff.jitter",
        "must be from 0 to 1",
    )?;
    ensure(
        policies.contains(&&*backoff.policy),
        "backoff.policy",
        &unknown("policy", &backoff.policy, policies.iter().copied()),
    )
}
