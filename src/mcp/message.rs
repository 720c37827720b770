//! JSON-RPC messages as MCP uses them: what each is, and whether sending it twice is harmless.

use std::borrow::Cow;

use crate::wire::json::{Cursor, Json};

/// Any other method, known or not, may have a side effect.
const REPEATABLE: [&str; 20] = [
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "completion/complete",
    "logging/setLevel",
    "tasks/list",
    "tasks/get",
    "tasks/result",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/roots/list_changed",
];

/// All parts are missing for a batch, and for what is not JSON.
#[derive(Default)]
pub struct Message<'a> {
    pub text: &'a [u8],
    pub id: Json<'a>,
    pub method: Cow<'a, str>,
    pub params: Json<'a>,
    pub result: Json<'a>,
    pub error: Json<'a>,
}

impl<'a> Message<'a> {
    pub fn read(text: &'a [u8]) -> Self {
        let unmarked = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
        let (mut message, mut cursor) = (Self { text, ..Self::default() }, Cursor::new(unmarked));
        let read = cursor.object(|key, cursor| {
            let value = cursor.value()?;
            match key {
                b"id" => message.id = value,
                b"method" => message.method = value.text().unwrap_or_default(),
                b"params" => message.params = value,
                b"result" => message.result = value,
                b"error" => message.error = value,
                _ => {}
            }
            Ok(())
        });
        read.and_then(|()| cursor.end()).map(|()| message).unwrap_or_default()
    }

    pub fn is_request(&self) -> bool {
        !self.method.is_empty() && self.id.is_set()
    }

    pub fn is_response(&self) -> bool {
        self.method.is_empty() && (self.result.exists() || self.error.is_set())
    }

    /// A second copy of a response finds no request waiting for it.
    pub fn is_repeatable(&self) -> bool {
        self.is_response() || REPEATABLE.contains(&&*self.method)
    }

    pub fn called_tool(&self) -> Option<Cow<'a, str>> {
        let params = (self.method == "tools/call").then_some(self.params)?;
        // Of two names, servers take the last.
        params.members().filter(|(key, _)| *key == b"name").last()?.1.text()
    }

    /// The id of the request that this notification cancels.
    pub fn cancelled_id(&self) -> Option<Json<'a>> {
        (self.method == "notifications/cancelled")
            .then(|| self.params.get("requestId"))
            .filter(|id| id.is_set())
    }

    /// Each tool in a `tools/list` result, with its `readOnlyHint` and its `idempotentHint`.
    pub fn listed_tools(&self) -> impl Iterator<Item = (Cow<'a, str>, [bool; 2])> {
        self.result.get("tools").items().filter_map(|tool| {
            let is_set = |hint| tool.get("annotations").get(hint).is_true();
            Some((tool.get("name").text()?, ["readOnlyHint", "idempotentHint"].map(is_set)))
        })
    }

    /// Whether the server puts a question to the user or the model, which a second run would put again.
    pub fn is_question(&self) -> bool {
        self.is_request() && !matches!(&*self.method, "ping" | "roots/list")
    }

    pub fn is_progress(&self) -> bool {
        self.method == "notifications/progress"
    }

    pub fn changes_tools(&self) -> bool {
        self.method == "notifications/tools/list_changed"
    }

    /// The token of a request that wants progress, or of the progress itself.
    pub fn progress_token(&self) -> Json<'a> {
        if self.is_progress() { self.params } else { self.params.get("_meta") }.get("progressToken")
    }

    /// The id of the `subscriptions/listen` request that this message belongs to.
    pub fn subscription_id(&self) -> Json<'a> {
        let mut meta = if self.result.exists() { self.result } else { self.params }.get("_meta").members();
        // A slash may be escaped.
        meta.find(|(key, _)| key.ends_with(b"/subscriptionId")).map(|(_, id)| id).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_harmless_is_repeatable() {
        for (text, expected) in [
            (r#"{"id":1,"method":"tools\/list"}"#, true),
            (r#"{"id":1,"method":"tools/call","params":{"name":"read"}}"#, true),
            (r#"{"id":1,"method":"tools/call","params":{"name":"read","name":"write"}}"#, false),
            (r#"{"id":1,"method":"tools/call","params":{"arguments":{"name":"read"}}}"#, false),
            (r#"{"id":1,"method":"ping","method":"tools/call"}"#, false),
            (r#"{"id":1,"method":"vendor/list"}"#, false),
            (r#"{"id":1,"result":{}}"#, true),
            (r#"[{"id":1,"method":"ping"}]"#, false),
            (r#"{"id":1,"method":"ping"}{"#, false),
        ] {
            let message = Message::read(text.as_bytes());
            let is_repeatable =
                message.is_repeatable() || message.called_tool().is_some_and(|it| it == "read");
            assert_eq!(is_repeatable, expected, "{text}");
        }
    }
}
