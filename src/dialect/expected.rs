//! What a request says that its answer must be like.

use std::borrow::Cow;

use super::tools::DeclaredTool;
use super::{Dialect, Document};
use crate::wire::json::Json;

/// A JSON Schema or an OpenAPI one, as the request wrote it.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    pub json: Json<'a>,
    /// It is in the provider's strict form, in which every object is closed.
    pub is_strict: bool,
}

impl<'a> Schema<'a> {
    fn in_field(holder: Json<'a>, field: &str) -> Self {
        Self { json: holder.get(field), is_strict: holder.get("strict").is_true() }
    }

    /// Gemini takes a JSON Schema, or an OpenAPI one in another field.
    fn either(json_schema: Json<'a>, openapi: Json<'a>) -> Self {
        Self { json: if json_schema.is_set() { json_schema } else { openapi }, is_strict: false }
    }
}

pub struct Tool<'a> {
    pub name: Cow<'a, str>,
    pub schema: Schema<'a>,
}

#[derive(Default)]
pub struct Expected<'a> {
    pub tools: Vec<Tool<'a>>,
    /// The model has tools that the request does not spell out, so any name may be right.
    pub has_unlisted_tools: bool,
    /// The answer must call a tool.
    pub needs_call: bool,
    /// Set if the text must be JSON.
    pub output: Option<Schema<'a>>,
}

impl<'a> Expected<'a> {
    pub fn of(dialect: Dialect, request: &'a Document) -> Self {
        let mut expected = Self { needs_call: demands_call(request), ..Self::default() };
        request.tools().for_each(|tool| expected.add(dialect, tool));
        match dialect {
            Dialect::Chat => {
                let format = request.field("response_format");
                expected.output = json_format(format, format.get("json_schema"));
            }
            Dialect::Responses => {
                expected.has_unlisted_tools |= request.field("prompt").is_filled();
                let format = request.field("text").get("format");
                expected.output = json_format(format, format);
            }
            Dialect::Messages => {
                let format =
                    Some(request.field("output_config").get("format")).filter(|format| format.is_set());
                let format = format.unwrap_or(request.field("output_format"));
                expected.output =
                    json_format(format, format).map(|schema| Schema { is_strict: true, ..schema });
            }
            Dialect::Gemini => expected.read_gemini(request),
        }
        // The answer to a prefill is only the rest of the JSON.
        expected.output.take_if(|_| ends_in_prefill(request));
        expected
    }

    fn add(&mut self, dialect: Dialect, DeclaredTool { kind, definition }: DeclaredTool<'a>) {
        let (tool, schema) = match (dialect, kind) {
            (Dialect::Chat, _) => {
                let wrapped = either(definition, "function", "custom");
                let tool = if wrapped.is_set() { wrapped } else { definition };
                (tool, Schema::in_field(tool, "parameters"))
            }
            (Dialect::Messages, _) => (definition, Schema::in_field(definition, "input_schema")),
            (Dialect::Responses, b"function" | b"custom") => {
                (definition, Schema::in_field(definition, "parameters"))
            }
            (Dialect::Gemini, b"function") => {
                let json_schema = either(definition, "parametersJsonSchema", "parameters_json_schema");
                (definition, Schema::either(json_schema, definition.get("parameters")))
            }
            (_, b"" | b"tool_search" | b"computerUse" | b"computer_use") => {
                return self.has_unlisted_tools = true;
            }
            _ => return,
        };
        match tool.get("name").text() {
            Some(name) => self.tools.push(Tool { name, schema }),
            None => self.has_unlisted_tools = true,
        }
    }

    /// Gemini takes each name in two spellings.
    fn read_gemini(&mut self, request: &'a Document) {
        let field =
            |camel, snake| Some(request.field(camel)).filter(|f| f.is_set()).unwrap_or(request.field(snake));
        self.has_unlisted_tools |= field("cachedContent", "cached_content").is_filled();
        let calling =
            either(field("toolConfig", "tool_config"), "functionCallingConfig", "function_calling_config");
        self.needs_call = calling.get("mode").escaped().eq_ignore_ascii_case(b"any");
        let config = field("generationConfig", "generation_config");
        let kind = either(config, "responseMimeType", "response_mime_type").text();
        self.output = (kind.as_deref() == Some("application/json")).then(|| {
            Schema::either(
                either(config, "responseJsonSchema", "response_json_schema"),
                either(config, "responseSchema", "response_schema"),
            )
        });
    }
}

/// `tool_choice` names one tool, or asks for any.
fn demands_call(request: &Document) -> bool {
    let choice = request.field("tool_choice");
    let modes = [choice, choice.get("mode"), choice.get("allowed_tools").get("mode")];
    modes.iter().any(|mode| mode.is("required") || mode.is("any"))
        || matches!(choice.get("type").escaped(), b"any" | b"tool" | b"function" | b"custom")
        || request.field("function_call").is_object()
}

pub fn ends_in_prefill(request: &Document) -> bool {
    let role = request.messages().next_back().unwrap_or_default().get("role");
    role.is("assistant") || role.is("model")
}

fn either<'a>(object: Json<'a>, key: &str, other: &str) -> Json<'a> {
    Some(object.get(key)).filter(|value| value.is_set()).unwrap_or_else(|| object.get(other))
}

fn json_format<'a>(format: Json<'a>, holder: Json<'a>) -> Option<Schema<'a>> {
    matches!(format.get("type").escaped(), b"json_schema" | b"json_object")
        .then(|| Schema::in_field(holder, "schema"))
}
