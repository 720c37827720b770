//! The `[validation]` table.

use serde::{Deserialize, Serialize};

use crate::core::setting::ConfigError;
use crate::core::setting::error::ensure;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Validation {
    pub tool_arguments: bool,
    pub structured_output: bool,
    pub forbidden_keywords: Vec<String>,
    pub max_attempts: u32,
}

impl Default for Validation {
    fn default() -> Self {
        Self {
            tool_arguments: false,
            structured_output: false,
            forbidden_keywords: Vec::new(),
            max_attempts: 3,
        }
    }
}

impl Validation {
    pub fn is_on(&self) -> bool {
        self.tool_arguments || self.structured_output || !self.forbidden_keywords.is_empty()
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        ensure(self.max_attempts > 0, "validation.max_attempts", "must be at least 1")?;
        let are_words = self.forbidden_keywords.iter().all(|word| !word.trim().is_empty());
        ensure(are_words, "validation.forbidden_keywords", "must not hold an empty keyword")
    }
}
