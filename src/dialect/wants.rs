//! What a request asks of its answer, as far as that bears on holding and recovering it.

use super::{BYTES_PER_TOKEN, Dialect, Document};
use crate::wire::json::Json;

#[derive(Debug, Clone, Copy, Default)]
pub struct Wants {
    pub has_tools: bool,
    pub forces_tool: bool,
    pub forces_format: bool,
}

impl Wants {
    pub fn of(dialect: Dialect, request: &Document) -> Self {
        let has_tools = request.tools().len() > 0;
        if dialect == Dialect::Gemini {
            return Self::of_gemini(request, has_tools);
        }
        let choice = Some(request.field("tool_choice")).filter(|choice| choice.is_set());
        let choice = choice.unwrap_or_else(|| request.field("function_call"));
        let choice = if choice.get("type").is("allowed_tools") { allowed_mode(choice) } else { kind(choice) };
        let formats = ["response_format", "output_format", "grammar", "json_schema", "structured_outputs"];
        let nested = ["output_config", "text"].map(|name| request.field(name).get("format"));
        let is_format = |format: Json| format.is_set() && !kind(format).is("text");
        Self {
            has_tools: has_tools && !choice.is("none"),
            forces_tool: choice.is_set() && !choice.is("auto") && !choice.is("none"),
            forces_format: formats.iter().map(|name| request.field(name)).chain(nested).any(is_format),
        }
    }

    fn of_gemini(request: &Document, has_tools: bool) -> Self {
        let field = |names: [&str; 2]| either(names.map(|name| request.field(name)));
        let calling = either(
            field(["toolConfig", "tool_config"]).pick(["functionCallingConfig", "function_calling_config"]),
        );
        let media = either(
            field(["generationConfig", "generation_config"]).pick(["responseMimeType", "response_mime_type"]),
        );
        let is_mode = |mode: &str| calling.get("mode").escaped().eq_ignore_ascii_case(mode.as_bytes());
        Self {
            has_tools: has_tools && !is_mode("none"),
            forces_tool: is_mode("any"),
            forces_format: media.is_filled() && !media.is("text/plain"),
        }
    }

    /// A forced format or call would begin again from its first byte, so it cannot be continued.
    pub fn is_forced(self) -> bool {
        self.forces_tool || self.forces_format
    }
}

fn kind(choice: Json) -> Json {
    if choice.get("type").exists() { choice.get("type") } else { choice }
}

fn allowed_mode(choice: Json) -> Json {
    either([choice.get("mode"), choice.get("allowed_tools").get("mode")])
}

fn either([first, second]: [Json; 2]) -> Json {
    if first.exists() { first } else { second }
}

impl Document {
    /// A rough count of the request's tokens, from its length. Stretches of base64 count for nothing.
    pub fn estimated_tokens(&self) -> u64 {
        const STRETCH: usize = 4096;
        const SAMPLE: usize = 128;
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
        let is_text = |stretch: &&[u8]| !stretch.iter().take(SAMPLE).all(is_base64);
        self.text().chunks(STRETCH).filter(is_text).map(|stretch| stretch.len() as u64).sum::<u64>()
            / BYTES_PER_TOKEN
    }
}
