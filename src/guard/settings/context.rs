//! The `[context]` table.

use serde::{Deserialize, Serialize};

use crate::core::setting::ConfigError;
use crate::core::setting::error::ensure;

crate::named_enum! {
    pub enum OnOverflow {
        Fail = "fail",
        Prune = "prune",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Context {
    pub max_tool_result_chars: Option<usize>,
    pub max_instruction_file_chars: Option<usize>,
    pub instruction_files: Vec<String>,
    pub max_messages: Option<usize>,
    pub max_input_tokens: Option<usize>,
    pub keep_turns: usize,
    pub on_overflow: OnOverflow,
}

impl Default for Context {
    fn default() -> Self {
        let files = ["AGENTS.md", "CLAUDE.md", "GEMINI.md", ".cursorrules", "copilot-instructions.md"];
        Self {
            max_tool_result_chars: None,
            max_instruction_file_chars: None,
            instruction_files: files.map(Into::into).into(),
            max_messages: None,
            max_input_tokens: None,
            keep_turns: 3,
            on_overflow: OnOverflow::Fail,
        }
    }
}

impl Context {
    fn limits(&self) -> [(&'static str, Option<usize>); 4] {
        [
            ("context.max_tool_result_chars", self.max_tool_result_chars),
            ("context.max_instruction_file_chars", self.max_instruction_file_chars),
            ("context.max_messages", self.max_messages),
            ("context.max_input_tokens", self.max_input_tokens),
        ]
    }

    /// Whether a request may be edited before the provider has seen it.
    pub fn has_limits(&self) -> bool {
        self.limits().iter().any(|(_, limit)| limit.is_some())
    }

    pub fn is_on(&self) -> bool {
        self.has_limits() || self.on_overflow == OnOverflow::Prune
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        for (key, limit) in self.limits() {
            ensure(limit != Some(0), key, "must be at least 1; leave it out for no limit")?;
        }
        ensure(self.keep_turns > 0, "context.keep_turns", "must be at least 1")?;
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        };
        ensure(
            self.instruction_files.iter().all(is_name),
            "context.instruction_files",
            r#"must hold file names with no folder, space or wildcard, such as "AGENTS.md""#,
        )
    }
}
