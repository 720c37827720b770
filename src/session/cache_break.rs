//! Why a turn could not reuse the prefix of the one before, and what that cost.

mod digests;
mod shape;

use std::fmt;
use std::ops::Range;
use std::time::Duration;

pub use shape::{Outline, Sequel, Shape};

use crate::core::Usage;
use crate::dialect::Document;

/// Providers cache in blocks of up to this many tokens, so a hit may fall short by as much.
const CACHE_BLOCK: u64 = 256;
const LONG_LIFE: Duration = Duration::from_secs(3600);

crate::named_enum! {
    pub enum BreakCause {
        System = "system_changed",
        Tools = "tools_changed",
        ToolOrder = "tools_reordered",
        History = "history_edited",
        Pruned = "context_pruned",
        Model = "model_switched",
        Idle = "idle",
    }
}

/// What happened between two turns. Places count from zero, and are worded from one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Model { from: String, to: String },
    Tools { tool: usize, before: usize, after: usize },
    ToolOrder { tool: usize },
    System { byte: usize },
    History { messages: Range<usize> },
    Pruned { message: usize },
    Idle { pause: Duration },
}

/// What the provider's token counts say of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cost {
    Nothing,
    Unknown,
    Tokens(u64),
}

impl Change {
    /// A pause since the previous turn that the cache may not have outlived.
    pub fn pause(pause: Duration, life: Duration, request: &Document) -> Option<Self> {
        let asks_for_long_life = || memchr::memmem::find(request.text(), b"\"1h\"").is_some();
        (pause > life && (pause > LONG_LIFE || !asks_for_long_life())).then_some(Self::Idle { pause })
    }

    pub fn cause(&self) -> BreakCause {
        match self {
            Self::Model { .. } => BreakCause::Model,
            Self::Tools { .. } => BreakCause::Tools,
            Self::ToolOrder { .. } => BreakCause::ToolOrder,
            Self::System { .. } => BreakCause::System,
            Self::History { .. } => BreakCause::History,
            Self::Pruned { .. } => BreakCause::Pruned,
            Self::Idle { .. } => BreakCause::Idle,
        }
    }

    /// The tokens of the previous turn's input that this turn did not read from the cache. The provider has the
    /// last word: some changes never reach its cache, and some caches outlive a pause.
    pub fn cost(&self, earlier_input: u64, usage: Usage, provider_caches: bool) -> Cost {
        let reusable = earlier_input.min(usage.input);
        let lost = reusable.saturating_sub(usage.cached);
        match self {
            Self::Idle { .. } if !provider_caches || lost <= reusable / 2 => Cost::Nothing,
            _ if reusable == 0 => Cost::Unknown,
            _ if lost <= CACHE_BLOCK.min(reusable / 50) => Cost::Nothing,
            _ => Cost::Tokens(lost),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Model { from, to } => write!(out, "model switched from {from} to {to}"),
            Self::Tools { tool, before, after } => {
                write!(out, "tools changed at tool {} ({before} before, {after} now)", tool + 1)
            }
            Self::ToolOrder { tool } => write!(out, "tools reordered from tool {}", tool + 1),
            Self::System { byte } => write!(out, "system prompt changed near byte {byte}"),
            Self::History { messages } if messages.len() > 1 => {
                write!(out, "history edited in messages {} to {}", messages.start + 1, messages.end)
            }
            Self::History { messages } => write!(out, "history edited at message {}", messages.start + 1),
            Self::Pruned { message } => write!(out, "context pruned at message {}", message + 1),
            Self::Idle { pause } => {
                write!(
                    out,
                    "idle for {}, past the cache's life",
                    crate::core::setting::Span::secs(pause.as_secs())
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    #[test]
    fn the_providers_counts_decide_the_cost() {
        let usage = |input, cached| Usage { input, cached, ..Usage::default() };
        let (edit, idle) = (Change::System { byte: 0 }, Change::Idle { pause: LONG_LIFE });
        assert_eq!(edit.cost(9000, usage(9500, 1000), true), Cost::Tokens(8000));
        assert_eq!(edit.cost(9000, usage(2000, 500), true), Cost::Tokens(1500));
        assert_eq!(edit.cost(90_000, usage(95_000, 89_800), true), Cost::Nothing);
        assert_eq!(edit.cost(0, usage(0, 0), false), Cost::Unknown);
        assert_eq!(idle.cost(9000, usage(9500, 0), true), Cost::Tokens(9000));
        assert_eq!(idle.cost(9000, usage(9500, 0), false), Cost::Nothing);
        assert_eq!(idle.cost(9000, usage(9500, 8000), true), Cost::Nothing);
        assert_eq!(idle.cost(0, usage(0, 0), true), Cost::Nothing);
    }

    #[test]
    fn a_request_for_an_hours_cache_allows_a_longer_pause() {
        let is_idle = |minutes: u64, body: &'static str| {
            let request = Document::scan(Dialect::Messages, body.into()).unwrap();
            Change::pause(Duration::from_secs(minutes * 60), Duration::from_secs(300), &request).is_some()
        };
        let long = r#"{"cache_control":{"type":"ephemeral","ttl":"1h"}}"#;
        assert_eq!([is_idle(4, "{}"), is_idle(6, "{}")], [false, true]);
        assert_eq!([is_idle(59, long), is_idle(61, long)], [false, true]);
    }
}
