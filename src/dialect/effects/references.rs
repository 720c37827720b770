//! Finds references to account-scoped state in messages and tool definitions.
//!
//! Content is portable between accounts only if each of its types is on the allow-list and it holds no resource id.

use crate::dialect::{Dialect, Document};
use crate::wire::json::{Cursor, Json, Malformed, Scan};

/// Ends the walk at the first reference. Malformed content is not known to be portable either.
const NOT_PORTABLE: Scan = Err(Malformed);

/// Top-level fields, besides the conversation, that hold content blocks.
const CONTENT_FIELDS: [&str; 6] =
    ["system", "instructions", "systemInstruction", "system_instruction", "images", "mask"];

/// Whether any account can read the request's messages. It reads all of them.
pub fn has_portable_content(dialect: Dialect, request: &Document) -> bool {
    let walker = Walker { dialect, is_stateless: request.field("store").raw() == b"false" };
    let is_portable = |value: Json, is_message| walker.check_value(&mut value.cursor(), is_message).is_ok();
    let fields = CONTENT_FIELDS.iter().map(|name| request.field(name));
    let has_stored_item = || {
        request.special_messages().any(is_item_reference)
            || !walker.is_stateless && request.messages().any(is_stored_reasoning)
    };
    !(dialect == Dialect::Responses && has_stored_item())
        && request.messages().all(|message| is_portable(message, true))
        && fields.filter(|field| field.exists()).all(|field| is_portable(field, false))
}

/// A Responses item reference may omit its `type`, and then has only an `id`.
pub fn is_item_reference(item: Json) -> bool {
    let classify = |(key, value): (&[u8], Json)| match key {
        b"id" => None,
        b"type" => value.is_set().then(|| value.is("item_reference")),
        _ => Some(false),
    };
    item.members().find_map(classify).unwrap_or(true)
}

/// A Responses reasoning item that has an id and no content is looked up by that id.
fn is_stored_reasoning(item: Json) -> bool {
    item.get("type").is("reasoning")
        && item.get("id").is_filled()
        && !item.pick(["encrypted_content", "content"]).iter().any(|content| content.is_filled())
}

/// Whether a hosted tool's definition names a file, a skill, a container or another resource by its id.
pub fn has_resource_id(definition: Json) -> bool {
    definition.items().any(has_resource_id)
        || definition.members().any(|(key, value)| match key {
            b"container" | b"environment" | b"skills" | b"input_image_mask" => has_resource_id(value),
            _ => is_id_key(key) && value.is_filled(),
        })
}

fn is_id_key(key: &[u8]) -> bool {
    [&b"_id"[..], b"_ids", b"Id", b"Ids"].iter().any(|suffix| key.ends_with(suffix))
}

struct Walker {
    dialect: Dialect,
    /// The request has `store: false`, so its items cannot depend on stored ones.
    is_stateless: bool,
}

impl Walker {
    /// The document's scan has bounded the depth.
    fn check_value(&self, cursor: &mut Cursor, is_message: bool) -> Scan {
        match cursor.peek()? {
            b'[' => cursor.array(|cursor| self.check_value(cursor, false)),
            b'{' => cursor.object(|key, cursor| self.check_member(key, cursor, is_message)),
            // DashScope names an uploaded file in a message's text.
            _ if cursor.value()?.escaped().starts_with(b"fileid://") => NOT_PORTABLE,
            _ => Ok(()),
        }
    }

    /// Tool arguments, Gemini's tool results and clients' metadata are free-form, so the walk does not enter them.
    fn check_member(&self, key: &[u8], cursor: &mut Cursor, is_message: bool) -> Scan {
        let is_url = key == b"url" || key.ends_with(b"_url");
        let is_nested = matches!(
            key,
            b"content"
                | b"output"
                | b"parts"
                | b"source"
                | b"annotations"
                | b"environment"
                | b"file"
                | b"input_audio"
                | b"fileData"
                | b"file_data"
                | b"functionResponse"
                | b"function_response"
        );
        if is_nested || is_url && cursor.peek()? == b'{' {
            return self.check_value(cursor, false);
        }
        let value = cursor.skim(drop)?;
        let is_portable = match key {
            _ if !value.is_filled() => true,
            b"type" => self.is_portable_type(value.escaped()),
            _ if is_url => is_public_url(value),
            b"fileUri" | b"file_uri" => is_public_file_uri(value),
            b"call_id" | b"tool_call_id" | b"tool_use_id" => true,
            b"file_id" | b"file_ids" | b"container_id" | b"attachments" => false,
            b"audio" => !value.get("id").is_filled(),
            // In Responses, an account that cannot decrypt it says so, and the request is then amended or moved back.
            b"encrypted_content" => self.dialect == Dialect::Responses,
            // Clients add ids of their own to messages.
            _ => is_message || !is_id_key(key),
        };
        if is_portable { Ok(()) } else { NOT_PORTABLE }
    }

    fn is_portable_type(&self, kind: &[u8]) -> bool {
        match kind {
            // Text and media
            b"message" | b"text" | b"input_text" | b"output_text" | b"refusal" | b"url_citation" => true,
            b"image" | b"image_url" | b"input_image" | b"input_audio" | b"audio_url" | b"video_url" => true,
            b"file" | b"input_file" | b"document" | b"document_url" | b"search_result" => true,
            b"base64" | b"url" | b"content" => true,
            // Reasoning, which is removed if an account refuses it, and compacted history
            b"reasoning" | b"reasoning_text" | b"thinking" | b"redacted_thinking" | b"encrypted_content" => {
                true
            }
            b"compaction" | b"compaction_trigger" | b"context_compaction" => true,
            // Calls that the client runs, and their results
            b"tool_use" | b"tool_result" | b"browser_state" | b"computer_screenshot" | b"local" => true,
            b"function_call" | b"function_call_output" | b"custom_tool_call" | b"custom_tool_call_output" => {
                true
            }
            b"shell_call" | b"shell_call_output" | b"local_shell_call" | b"local_shell_call_output" => true,
            b"apply_patch_call" | b"apply_patch_call_output" | b"computer_call" | b"computer_call_output" => {
                true
            }
            // Tool declarations and other settings
            b"additional_tools" | b"tool_search_call" | b"tool_search_output" | b"configuration_update" => {
                true
            }
            b"tool_reference" | b"tool_addition" | b"tool_removal" | b"mcp_tool_listing" => true,
            b"agent_message" | b"current_time_reminder" | b"reasoning_deadline" | b"fallback" => true,
            // Records of hosted tools that hold their whole result
            b"server_tool_use" | b"mcp_tool_use" | b"mcp_tool_result" | b"clock_call"
            | b"clock_call_output" => true,
            b"tool_search_tool_result" | b"tool_search_tool_search_result" => true,
            b"web_fetch_tool_result" | b"web_fetch_result" | b"advisor_tool_result" | b"advisor_result" => {
                true
            }
            b"code_execution_tool_result" | b"code_execution_result" => true,
            b"bash_code_execution_tool_result" | b"bash_code_execution_result" => true,
            // The provider may look up the rest of these by their ids.
            b"web_search_call" | b"image_generation_call" | b"mcp_list_tools" | b"mcp_call" => {
                self.is_stateless
            }
            _ => false,
        }
    }
}

/// Inline data or a web address. Other schemes, such as `gs://` or Moonshot's `ms://`, name an account's storage.
fn is_public_url(url: Json) -> bool {
    let is_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let text = url.escaped();
    let (scheme, rest) = text.split_at(text.iter().take(32).take_while(is_scheme).count());
    // Some providers take bare base64.
    if !rest.starts_with(b":") || scheme == b"data" {
        return true;
    }
    is_web_address(url, |address| !address.contains("generativelanguage.googleapis.com"))
}

/// Gemini takes a public address where it takes an uploaded file's, which has `/files/` on any gateway's host.
fn is_public_file_uri(uri: Json) -> bool {
    is_web_address(uri, |address| !address.contains("/files/"))
}

fn is_web_address(url: Json, is_public: fn(&str) -> bool) -> bool {
    url.text()
        .is_some_and(|url| (url.starts_with("https://") || url.starts_with("http://")) && is_public(&url))
}
