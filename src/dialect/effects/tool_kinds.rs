//! The allow-list of tool kinds, from the types of the OpenAI, Anthropic and Google SDKs and from recorded requests.

use crate::dialect::tools::DeclaredTool;
use crate::wire::json::Json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolClass {
    /// The client runs it, so the provider only generates the call.
    Client,
    /// The provider runs it, and it changes nothing.
    ReadOnly,
    /// It reads data that one account has stored.
    StoredSearch,
    /// It runs code in the provider's container.
    Sandbox,
    /// The provider calls an MCP server, whose tools may do anything.
    Mcp,
    Unknown,
}

/// Gemini takes each key in camel case too. Versions, such as `_20250305`, are left out.
const KINDS: [(ToolClass, &[&str]); 5] = [
    (
        ToolClass::Client,
        &[
            "function",
            "custom",
            "apply_patch",
            "bash",
            "browser_toolset",
            "computer",
            "computer_toolset",
            "computer_use",
            "computer_use_preview",
            "local_shell",
            "memory",
            "text_editor",
            "wait",
        ],
    ),
    (
        ToolClass::ReadOnly,
        &[
            "advisor",
            "clock",
            "enterprise_web_search",
            "exa_ai_search",
            "google_maps",
            "google_search",
            "google_search_retrieval",
            "image_generation",
            "parallel_ai_search",
            "programmatic_tool_calling",
            "tool_search",
            "tool_search_tool_bm25",
            "tool_search_tool_regex",
            "url_context",
            "video_read",
            "web_fetch",
            "web_search",
            "web_search_preview",
            // Groq, Moonshot, OpenRouter and xAI
            "browser_search",
            "builtin_function",
            "live_search",
            "openrouter:advisor",
            "openrouter:datetime",
            "openrouter:web_fetch",
            "openrouter:web_search",
            "x_search",
        ],
    ),
    (ToolClass::StoredSearch, &["file_search", "retrieval"]),
    (ToolClass::Sandbox, &["code_execution", "code_interpreter", "shell"]),
    (ToolClass::Mcp, &["mcp", "mcp_servers", "mcp_toolset"]),
];

impl ToolClass {
    pub fn from_tool(tool: DeclaredTool) -> Self {
        let is_local = |environment: Json| !environment.is_set() || environment.get("type").is("local");
        match tool.kind {
            b"function" | b"custom" => Self::Client,
            b"shell" if is_local(tool.definition.get("environment")) => Self::Client,
            // An empty list of servers declares none.
            b"mcpServers" | b"mcp_servers" if !tool.definition.is_filled() => Self::Client,
            kind => {
                let family = strip_version(kind);
                let is_listed = |name: &&str| normalize_name(name.as_bytes()).eq(normalize_name(family));
                let row = KINDS.iter().find(|(_, names)| names.iter().any(is_listed));
                row.map_or(Self::Unknown, |(class, _)| *class)
            }
        }
    }
}

/// `kind` without a trailing date, such as `_20250305` or `_2025_08_26`.
fn strip_version(mut kind: &[u8]) -> &[u8] {
    while let Some(index) = memchr::memrchr(b'_', kind)
        && kind[index + 1..].iter().all(u8::is_ascii_digit)
    {
        kind = &kind[..index];
    }
    kind
}

/// The same for snake case and camel case.
fn normalize_name(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| **byte != b'_').map(u8::to_ascii_lowercase)
}
