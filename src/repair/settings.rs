//! The `[repair]` table.

use serde::{Deserialize, Serialize};

use super::SESSION_LIFE;
use super::envelope::Constraints;
use crate::core::setting::error::ensure;
use crate::core::setting::{ConfigError, Span};
use crate::dialect::Dialect;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The model for `steadfast repair` when no flag names one.
    pub model: Option<String>,
    /// Unset: Messages on Anthropic, chat elsewhere.
    pub dialect: Option<Dialect>,
    /// Unset: the provider's own limit, where it has one.
    pub max_tokens: Option<u32>,
    pub max_attempts: u32,
    pub max_lines_changed: usize,
    pub disallow_keywords: Vec<String>,
    /// Lines shown on each side of the function.
    pub surrounding_lines: usize,
    /// The most lines shown of a function, or of code that has none.
    pub fallback_lines: usize,
    pub syntax_analysis: bool,
    /// Results in a row without fewer errors, after which repair stops.
    pub patience: u32,
    /// How long a session that ran out of patience is refused.
    pub cooldown: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: None,
            dialect: None,
            max_tokens: None,
            max_attempts: 3,
            max_lines_changed: 25,
            disallow_keywords: vec!["eval".into(), "child_process".into()],
            surrounding_lines: 10,
            fallback_lines: 100,
            syntax_analysis: true,
            patience: 3,
            cooldown: Span::secs(60),
        }
    }
}

impl Settings {
    pub fn constraints(&self) -> Constraints {
        Constraints {
            max_lines_changed: self.max_lines_changed,
            disallow_keywords: self.disallow_keywords.clone(),
        }
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        for (key, is_zero) in [
            ("repair.max_attempts", self.max_attempts == 0),
            ("repair.max_lines_changed", self.max_lines_changed == 0),
            ("repair.max_tokens", self.max_tokens == Some(0)),
            ("repair.patience", self.patience == 0),
        ] {
            ensure(!is_zero, key, "must be at least 1")?;
        }
        let too_long = format!("must not be above {}, when an idle session is forgotten", Span(SESSION_LIFE));
        ensure(self.cooldown.0 <= SESSION_LIFE, "repair.cooldown", &too_long)
    }
}
