//! Reads providers' errors, and words ours in each dialect.

mod read;

use http::StatusCode;
use serde_json::json;

pub use read::ProviderError;

use self::read::{tells_of_overflow, unwrapped};
use super::{Dialect, Progress};
use crate::core::Failure;
use crate::wire::coding;
use crate::wire::json::{Json, quote};
use crate::wire::sse::{self, Event};

/// An error to be worded.
#[derive(Debug)]
pub struct Complaint {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
    is_our_last_word: bool,
}

impl Complaint {
    /// In the provider's words where it gave some, since agents act on them.
    pub fn of(failure: &Failure) -> Self {
        let body = failure.response.as_ref().and_then(|response| {
            coding::decode(&response.headers, &response.body, ProviderError::MAX_LEN).ok()
        });
        let error = body
            .as_deref()
            .filter(|body| Json::parse(body).is_ok())
            .map(ProviderError::read)
            .unwrap_or_default();
        let status =
            Some(failure.client_status()).filter(|status| status.as_u16() >= 400).unwrap_or(failure.status);
        let code =
            [&*error.code, &*error.kind].into_iter().find(|code| !code.is_empty()).unwrap_or(failure.code);
        let message = if error.message.is_empty() {
            format!("steadfast: {}", failure.message)
        } else {
            error.message.to_string()
        };
        Self { status, code: code.to_owned(), message, is_our_last_word: failure.is_our_last_word() }
    }

    /// Whether the provider says that the request does not fit the model's context.
    pub fn is_context_overflow(&self) -> bool {
        tells_of_overflow(&format!("{} {}", self.code, self.message).to_lowercase())
    }

    pub fn is_not_found(&self) -> bool {
        let words = format!("{} {}", self.code, self.message).to_lowercase();
        self.status == StatusCode::NOT_FOUND
            || ["not found", "not_found", "not exist", "no such"].iter().any(|phrase| words.contains(phrase))
    }

    fn openai(&self, code: &str) -> serde_json::Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "server_error",
        };
        json!({"message": self.message, "type": kind, "param": null, "code": code})
    }

    fn anthropic(&self, kind: &str) -> String {
        format!(r#"{{"type":"error","error":{{"type":"{kind}","message":{}}}}}"#, quote(&self.message))
    }

    fn anthropic_type(&self) -> &'static str {
        match self.status.as_u16() {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            503 | 529 => "overloaded_error",
            504 => "timeout_error",
            _ => "api_error",
        }
    }

    fn gemini_status(&self) -> &'static str {
        match self.status.as_u16() {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            400..500 => "INVALID_ARGUMENT",
            504 => "DEADLINE_EXCEEDED",
            _ => "UNAVAILABLE",
        }
    }
}

impl Dialect {
    pub fn error_body(self, complaint: &Complaint) -> String {
        let message = &complaint.message;
        match self {
            Self::Chat | Self::Responses => json!({"error": complaint.openai(&complaint.code)}).to_string(),
            Self::Messages => complaint.anthropic(complaint.anthropic_type()),
            Self::Gemini => {
                json!({"error": {"code": complaint.status.as_u16(), "message": message, "status": complaint.gemini_status()}})
                    .to_string()
            }
        }
    }

    /// An event that the official SDKs raise on. Agents ask again after `server_error` and stop at codes they do not know.
    pub fn error_event(self, complaint: &Complaint, progress: &Progress) -> Vec<u8> {
        let code = if complaint.status.is_server_error() { "server_error" } else { &complaint.code };
        let (name, data) = match self {
            Self::Chat => ("", json!({"error": complaint.openai(code)}).to_string()),
            // Codex reads `response.error`; the SDKs raise only on a top-level `error`.
            Self::Responses => {
                let id = serde_json::from_slice(&progress.id).unwrap_or_else(|_| json!("resp_failed"));
                // Codex asks again after any code but a few, of which this is the most general.
                let codex_code = if complaint.is_our_last_word { "invalid_prompt" } else { code };
                let error = json!({"code": codex_code, "message": complaint.message});
                let event = json!({
                    "type": "response.failed",
                    "sequence_number": progress.so_far.sequence_number.map_or(0, |last| last.saturating_add(1)),
                    "response": {"id": id, "object": "response", "status": "failed", "output": [], "error": error},
                    "error": complaint.openai(code),
                });
                ("response.failed", event.to_string())
            }
            Self::Messages => {
                // It is the one type of event that OpenCode retries.
                let kind = if complaint.status.is_server_error() {
                    "overloaded_error"
                } else {
                    complaint.anthropic_type()
                };
                ("error", complaint.anthropic(kind))
            }
            Self::Gemini => ("", self.error_body(complaint)),
        };
        sse::encode(name.as_bytes(), data.as_bytes())
    }

    /// Whether the provider's own error event serves the client as it is. One that is worth a retry must be
    /// in a form that agents do retry, and one that follows content in a form that SDKs raise on.
    pub fn passes_error_event(self, event: &Event, is_hopeless: bool, follows_content: bool) -> bool {
        match self {
            Self::Messages => event.name == b"error",
            Self::Responses if !follows_content => is_hopeless,
            Self::Chat | Self::Responses | Self::Gemini => {
                is_hopeless
                    && Json::parse(&event.data).is_ok_and(|root| unwrapped(root).get("error").is_filled())
            }
        }
    }
}
