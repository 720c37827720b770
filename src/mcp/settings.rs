//! What an `[mcp.NAME]` section adds to a route's settings.

use serde::{Deserialize, Serialize};

use crate::core::setting::Span;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub safe_tools: Vec<String>,
    pub trust_annotations: bool,
    /// How long a call with side effects may wait to leave. Clients give up after a minute, and may then repeat it.
    pub send_within: Span,
    /// How long a message may wait for a server that has never answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_wait: Option<Span>,
    /// Only an idle timeout that the user set applies to a listening stream.
    #[serde(skip)]
    pub is_idle_set: bool,
}

impl Default for McpConfig {
    fn default() -> Self {
        Self {
            safe_tools: Vec::new(),
            trust_annotations: true,
            send_within: Span::secs(30),
            first_wait: None,
            is_idle_set: false,
        }
    }
}
