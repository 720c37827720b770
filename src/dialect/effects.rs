//! What a request does at the provider besides generating, and what it needs from there. Both are allow-lists: what is
//! not known to be safe is neither resent nor moved to another account.

mod references;
mod sealed;
mod tool_kinds;

use memchr::memmem;

use self::references::{has_portable_content, has_resource_id, is_item_reference};
use self::tool_kinds::ToolClass;
use super::tools::DeclaredTool;
use super::{Dialect, Document, responses};
use crate::wire::json::Json;

/// Top-level fields that name state of one account, in any dialect.
const STATE_FIELDS: [&str; 9] = [
    "conversation",
    "conversation_id",
    "container",
    "cachedContent",
    "cached_content",
    "continuationToken",
    "continuation_token",
    "fallback_credit_token",
    "file_ids",
];

impl Dialect {
    /// Whether running this request twice could do something twice. Unless it has a hosted container, only the
    /// document's index is read.
    pub fn has_side_effects(self, request: &Document) -> bool {
        self.has_known_side_effects(request) || has_unknown_outcome(request)
    }

    /// Whether the proxy does not resend the request, but has no reason to forbid its client to.
    pub(super) fn leaves_retry_to_client(self, request: &Document) -> bool {
        has_unknown_outcome(request) && !self.has_known_side_effects(request)
    }

    fn has_known_side_effects(self, request: &Document) -> bool {
        let is_unsafe = |tool: DeclaredTool| match ToolClass::from_tool(tool) {
            ToolClass::Client | ToolClass::ReadOnly | ToolClass::StoredSearch | ToolClass::Unknown => false,
            ToolClass::Sandbox => uses_named_container(tool.definition) || reaches_network(tool.definition),
            ToolClass::Mcp => true,
        };
        let is_sandbox = |tool| ToolClass::from_tool(tool) == ToolClass::Sandbox;
        let approves_call = |item: Json| item.get("type").is("mcp_approval_response");
        request.field("mcp_servers").is_filled()
            || names_container(request.field("container"))
            || self == Self::Responses
                && (responses::is_stateful(request) || request.special_messages().any(approves_call))
            || request.tools().any(is_unsafe)
            || self == Self::Responses && request.tools().any(is_sandbox) && may_reuse_container(request)
    }

    /// Whether the request may point at something that only one account at one provider has stored. It reads every
    /// message, so it is called only for a route that has another key or a fallback.
    pub fn is_bound_to_provider(self, request: &Document) -> bool {
        let is_bound = |tool: DeclaredTool| match ToolClass::from_tool(tool) {
            ToolClass::Client => false,
            ToolClass::ReadOnly | ToolClass::Sandbox | ToolClass::Mcp => {
                uses_named_container(tool.definition) || has_resource_id(tool.definition)
            }
            ToolClass::StoredSearch | ToolClass::Unknown => true,
        };
        STATE_FIELDS.iter().any(|field| request.field(field).is_filled())
            || request.field("resumption").get("token").is_filled()
            || request.field("extra_body").get("google").get("cached_content").is_filled()
            || self.previous_answer(request).is_some()
            || self == Self::Responses && request.field("prompt").is_filled()
            || request.tools().any(is_bound)
            || !has_portable_content(self, request)
    }

    /// Whether the provider will keep the answer, so that a later request can name it in place of the history.
    pub fn stores_answer(self, request: &Document) -> bool {
        match self {
            Self::Responses => request.field("store").raw() != b"false",
            Self::Messages => request.field("thread").is_filled(),
            Self::Chat | Self::Gemini => false,
        }
    }

    /// The id of the stored answer that the request follows.
    pub fn previous_answer(self, request: &Document) -> Option<&[u8]> {
        let ids = [request.field("previous_response_id"), request.field("thread").get("previous_message_id")];
        ids.into_iter().find(|id| id.is_filled()).map(Json::escaped)
    }
}

/// A tool of an unknown kind may do anything. A response in a thread can be continued only once, so a second attempt
/// may be refused, and only the client has the history with which to start a new thread.
fn has_unknown_outcome(request: &Document) -> bool {
    let thread = request.field("thread");
    thread.is_filled() && !thread.get("type").is("create")
        || request.tools().any(|tool| ToolClass::from_tool(tool) == ToolClass::Unknown)
}

/// In Responses, an `auto` container is the one that the history last used, if that is still active.
fn may_reuse_container(request: &Document) -> bool {
    request.has_stored_history()
        || request.special_messages().any(is_item_reference)
        || memmem::find(request.field("input").raw(), b"\"container_id\"").is_some()
}

/// A container that has an id outlives the request, with whatever was done in it.
fn names_container(container: Json) -> bool {
    let id = if container.is_object() { container.get("id") } else { container };
    id.is_filled() && !id.is("auto")
}

fn uses_named_container(tool: Json) -> bool {
    let environment = tool.get("environment");
    names_container(tool.get("container"))
        || environment.get("type").is("container_reference")
        || environment.get("container_id").is_filled()
}

/// Any network policy but `disabled` may let code reach other hosts.
fn reaches_network(tool: Json) -> bool {
    let is_open = |key| {
        let policy = tool.get(key).get("network_policy");
        policy.is_filled() && !policy.get("type").is("disabled")
    };
    is_open("container") || is_open("environment")
}
