//! What the program that receives an answer accepts beyond its schema.
//!
//! Each entry was found by trying it: `tests/peers/test_validation.py` asks pydantic and zod, and
//! `tests/proofs/test_agents_validation.py` asks the agents.

use serde_json::Value;

/// The agent that runs the tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Agent {
    ClaudeCode,
    Codex,
    OpenCode,
    Other,
}

impl Agent {
    pub fn of(user_agent: &str) -> Self {
        [("claude-cli/", Self::ClaudeCode), ("codex", Self::Codex), ("opencode/", Self::OpenCode)]
            .into_iter()
            .find(|(prefix, _)| user_agent.starts_with(prefix))
            .map_or(Self::Other, |(_, agent)| agent)
    }

    /// Whether a call by the name `called` reaches the tool `declared`.
    pub fn finds(self, declared: &str, called: &str) -> bool {
        declared == called || (self == Self::OpenCode && declared == called.to_lowercase())
    }

    /// Claude Code answers to its tools' former names, and to tools that it has not listed yet.
    pub fn has_unlisted_tools(self) -> bool {
        self == Self::ClaudeCode
    }
}

/// The library that wrote a schema, and so will read the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Pydantic,
    Zod,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Leniency {
    agent: Agent,
    author: Author,
    /// An SDK has closed every object and made every key required, whatever the program's own model says.
    is_strict: bool,
}

impl Leniency {
    /// Zod names its draft, which pydantic never does, and pydantic gives titles.
    pub fn of(agent: Agent, schema: &Value, is_strict: bool) -> Self {
        let has_title = |schema: &Value| schema["title"].is_string();
        let mut properties = schema["properties"].as_object().into_iter().flat_map(|it| it.values());
        let author = match schema["$schema"].is_string() {
            true => Author::Zod,
            false if has_title(schema) || properties.any(has_title) => Author::Pydantic,
            false => Author::Unknown,
        };
        Self { agent, author, is_strict }
    }

    /// Nothing is known of the reader, so the schema holds as it is written.
    pub fn is_literal(self) -> bool {
        self.agent == Agent::Other && self.author == Author::Unknown
    }

    /// Zod drops unknown keys, though its schemas forbid them.
    pub fn ignores_unknown_keys(self) -> bool {
        self.agent != Agent::Other
            || self.author == Author::Zod
            || (self.author == Author::Pydantic && self.is_strict)
    }

    /// Claude Code takes `path` for `file_path`, and mends a number that is out of range.
    pub fn mends_arguments(self) -> bool {
        self.agent == Agent::ClaudeCode
    }

    /// Codex reads `null` as a key left out.
    pub fn ignores_optional_null(self) -> bool {
        self.agent == Agent::Codex
    }

    /// Whether the reader fills in a required key that has this schema.
    pub fn fills_in(self, property: &Value) -> bool {
        let is_nullable =
            || property["anyOf"].as_array().is_some_and(|it| it.iter().any(|it| it["type"] == "null"));
        // OpenAI's SDKs remove a default of null.
        self.author != Author::Unknown
            && (property.get("default").is_some() || (self.is_strict && is_nullable()))
    }

    /// Pydantic makes a set of a list with repeats.
    pub fn drops_repeats(self) -> bool {
        self.author == Author::Pydantic
    }

    /// In JavaScript `\w` and `\d` are ASCII.
    pub fn has_ascii_classes(self) -> bool {
        self.author == Author::Zod
    }

    /// Pydantic takes a count of seconds for a time.
    pub fn takes_seconds_as(self, format: &str) -> bool {
        self.author == Author::Pydantic && matches!(format, "date" | "date-time" | "time" | "duration")
    }

    pub fn coerces_to(self, wanted: &str) -> bool {
        match wanted {
            "integer" | "number" | "boolean" => {
                self.agent == Agent::ClaudeCode || self.author == Author::Pydantic
            }
            "array" | "object" => self.agent == Agent::ClaudeCode,
            _ => false,
        }
    }

    /// What the reader makes of `value` where it wants another type.
    pub fn coerce(self, value: &Value, wanted: &str) -> Option<Value> {
        let as_json =
            || serde_json::from_str(value.as_str()?).ok().filter(|_| self.agent == Agent::ClaudeCode);
        as_json().or_else(|| as_pydantic_does(value, wanted).filter(|_| self.author == Author::Pydantic))
    }
}

fn as_pydantic_does(value: &Value, wanted: &str) -> Option<Value> {
    match (wanted, value) {
        ("integer" | "number", Value::Bool(flag)) => Some(u8::from(*flag).into()),
        ("integer" | "number", Value::String(text)) => {
            let number: f64 = text.trim().replace('_', "").parse().ok()?;
            // JSON has no infinity.
            (wanted == "number" || number.is_finite())
                .then(|| if number.is_nan() { 0.0 } else { number.clamp(f64::MIN, f64::MAX) }.into())
        }
        ("boolean", Value::Number(number)) => {
            number.as_f64().filter(|it| [0.0, 1.0].contains(it)).map(|it| (it == 1.0).into())
        }
        ("boolean", Value::String(text)) => match text.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" | "y" | "yes" | "on" => Some(true.into()),
            "0" | "f" | "false" | "n" | "no" | "off" => Some(false.into()),
            _ => None,
        },
        _ => None,
    }
}
