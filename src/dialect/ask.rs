//! A request to a model that the proxy writes itself, in any dialect.

use http::{HeaderMap, HeaderValue, header};
use serde_json::json;

use super::Dialect;

/// Messages has no default of its own.
const MESSAGES_MAX_TOKENS: u32 = 8192;

/// One user turn, with an optional system prompt.
#[derive(Default)]
pub struct Question<'a> {
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub user: &'a str,
    pub max_tokens: Option<u32>,
    /// OpenAI's own chat takes the limit as `max_completion_tokens`, which many other servers do not know.
    pub is_for_openai: bool,
    pub is_streamed: bool,
    /// Asks for the prompt to be cached and for the token counts, where a dialect needs to be asked.
    pub measures_cache: bool,
}

impl Question<'_> {
    /// The path, and the query. `version` is `/v1` if an OpenAI-style base URL lacks it, and otherwise empty.
    pub fn address(&self, dialect: Dialect, version: &str) -> (String, Option<String>) {
        let gemini = |action| format!("/v1beta/models/{}:{action}", self.model);
        match dialect {
            Dialect::Chat => (format!("{version}/chat/completions"), None),
            Dialect::Responses => (format!("{version}/responses"), None),
            Dialect::Messages => ("/v1/messages".into(), None),
            Dialect::Gemini if self.is_streamed => (gemini("streamGenerateContent"), Some("alt=sse".into())),
            Dialect::Gemini => (gemini("generateContent"), None),
        }
    }

    pub fn body(&self, dialect: Dialect) -> String {
        let Self { model, system, user, .. } = *self;
        let turns = json!([{"role": "user", "content": user}]);
        let mut body = match dialect {
            Dialect::Chat => json!({"model": model, "messages": turns}),
            Dialect::Responses => json!({"model": model, "input": user, "store": false}),
            Dialect::Messages => {
                json!({"model": model, "max_tokens": MESSAGES_MAX_TOKENS, "messages": turns})
            }
            Dialect::Gemini => json!({"contents": [{"role": "user", "parts": [{"text": user}]}]}),
        };
        if let Some(system) = system {
            match dialect {
                Dialect::Chat => body["messages"] = json!([{"role": "system", "content": system}, turns[0]]),
                Dialect::Responses => body["instructions"] = system.into(),
                Dialect::Messages => body["system"] = system.into(),
                Dialect::Gemini => body["systemInstruction"] = json!({"parts": [{"text": system}]}),
            }
        }
        if let Some(limit) = self.max_tokens {
            *match dialect {
                Dialect::Chat if self.is_for_openai => &mut body["max_completion_tokens"],
                Dialect::Chat | Dialect::Messages => &mut body["max_tokens"],
                Dialect::Responses => &mut body["max_output_tokens"],
                Dialect::Gemini => &mut body["generationConfig"]["maxOutputTokens"],
            } = limit.into();
        }
        if self.is_streamed && dialect != Dialect::Gemini {
            body["stream"] = true.into();
        }
        match dialect {
            Dialect::Messages if self.measures_cache => {
                body["messages"][0]["content"] =
                    json!([{"type": "text", "text": user, "cache_control": {"type": "ephemeral"}}]);
            }
            Dialect::Chat if self.measures_cache && self.is_streamed => {
                body["stream_options"] = json!({"include_usage": true});
            }
            _ => {}
        }
        body.to_string()
    }
}

/// Adds the headers without which a provider refuses such a request.
pub fn add_headers(dialect: Dialect, headers: &mut HeaderMap) {
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if dialect == Dialect::Messages {
        headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
    }
}
