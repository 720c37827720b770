//! Our use of `jsonschema`. That library is generic, so its caller compiles most of it. As a crate of its own, this
//! can be built with less optimisation than the relay.

use jsonschema::{Keyword, PatternOptions, ValidationError};
use serde_json::Value;

/// Says what is wrong with a value, if anything.
pub type Rule = Box<dyn Fn(&Value) -> Option<String> + Send + Sync>;

/// Makes the rule for a keyword of our own from its argument, unless that is of no use.
pub type Reader = Box<dyn Fn(&Value) -> Option<Rule> + Send + Sync>;

pub struct Validator(jsonschema::Validator);

pub struct Fault {
    /// A JSON pointer, which is empty for the value as a whole.
    pub path: String,
    pub words: String,
}

impl Validator {
    /// `None` if the schema is invalid or refers to another document.
    pub fn new(schema: &Value, keywords: Vec<(&'static str, Reader)>) -> Option<Self> {
        // For `patternProperties`: an engine that never backtracks.
        let patterns = PatternOptions::regex().size_limit(64 << 10);
        let mut options = jsonschema::options().offline().with_pattern_options(patterns);
        for (name, read) in keywords {
            options = options.with_keyword(name, move |_, argument, _| match read(argument) {
                Some(rule) => Ok(Box::new(OwnKeyword(rule))),
                None => Err(ValidationError::custom("the keyword cannot be read")),
            });
        }
        options.build(schema).ok().map(Self)
    }

    pub fn is_valid(&self, value: &Value) -> bool {
        self.0.is_valid(value)
    }

    pub fn faults(&self, value: &Value, most: usize) -> Vec<Fault> {
        let describe = |error: ValidationError| Fault {
            path: error.instance_path().to_string(),
            words: error.to_string(),
        };
        self.0.iter_errors(value).take(most).map(describe).collect()
    }
}

struct OwnKeyword(Rule);

impl<'i> Keyword<'i> for OwnKeyword {
    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        self.0(value).map_or(Ok(()), |objection| Err(ValidationError::custom(objection)))
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        self.0(value).is_none()
    }
}
