//! How each provider's models continue a cut answer.

use http::{HeaderMap, header};

use super::Provider;
use crate::dialect::prefill::Prefill;
use crate::dialect::{Dialect, Document, claude};

/// Later ones answer a prefill with a 400.
const LAST_CLAUDE_WITH_PREFILL: (u8, u8) = (4, 5);

/// Whether the server that sent these headers goes on inside reasoning that it is given back. Others drop it and
/// think anew, which no check could tell from going on.
pub fn continues_reasoning(prefill: Prefill, response: &HeaderMap) -> bool {
    prefill == Prefill::Assistant && response.get(header::SERVER).is_some_and(|name| name == "llama.cpp")
}

impl Provider {
    /// The way to go on that is documented for this model and request, given the route's `prefill` setting.
    pub fn prefill(
        self,
        setting: Option<Prefill>,
        dialect: Dialect,
        model: &str,
        request: &Document,
    ) -> Prefill {
        let is_claude = model.contains("claude-");
        let is_older_claude =
            || claude::version(model).is_some_and(|version| version <= LAST_CLAUDE_WITH_PREFILL);
        let method = setting.unwrap_or_else(|| match self.facts().prefill {
            _ if is_claude && !is_older_claude() => Prefill::Ask,
            Prefill::Assistant if !is_claude || dialect != Dialect::Messages => Prefill::Off,
            documented => documented,
        });
        let thinking = || request.field("thinking").get("type");
        let is_k3 = || model.starts_with("kimi-k3") || model.starts_with("k3");
        match method {
            // No Claude takes a prefill with thinking on.
            Prefill::Assistant if is_claude && thinking().exists() && !thinking().is("disabled") => {
                Prefill::Ask
            }
            // On Messages, Kimi's partial mode needs no flag, and only the K3 series has it.
            Prefill::Partial if dialect == Dialect::Messages && is_k3() => Prefill::Assistant,
            method => method,
        }
    }
}
