//! Answers an agent that sends a request again after a final error of ours, so that it pays for no more generations.
//!
//! Codex does that after a 422, Kimi Code after any error event, and Claude Code after a 400 or 422, each time with
//! other models, tools and options.

use std::time::Duration;

use http::{StatusCode, header};

use crate::call::{Call, Next, Outcome, Request};
use crate::core::{Failure, Table, fingerprint_after, now};
use crate::dialect::Document;
use crate::dialect::session::SessionId;
use crate::wire::headers;
use crate::wire::json::Json;

/// Longer than those agents go on, and short enough that a person's own retry is a new try.
const LIFE: Duration = Duration::from_secs(15);

/// The last refusal of each session and caller, with the fingerprint of its turn.
pub struct Refusals(Table<(SessionId, u64), (u64, Failure)>);

impl Default for Refusals {
    fn default() -> Self {
        Self(Table::new(1024, LIFE))
    }
}

pub async fn repeat_refusals(call: Call, next: Next) -> Outcome {
    let request = call.request.clone();
    let (Some(session), Some(document)) = (agents_session(&request), request.generation()) else {
        return next.run(call).await;
    };
    let (refusals, key) = (&request.head.route.state::<Refusals>().0, (session, request.credential));
    if let Some((_, refusal)) = refusals.get(&key, now()).filter(|(refused, _)| *refused == turn(document)) {
        return Err(refusal);
    }
    let outcome = next.run(call).await;
    let is_claude_code = client(&request).starts_with("claude-cli/");
    if let Err(failure) = &outcome
        && failure.is_our_last_word()
        && (is_claude_code || request.head.stats.account().attempts > 0)
    {
        let mut repeat = Failure { event: None, ..failure.clone() };
        if is_claude_code {
            // After more 400s it would turn its features off one by one, some for the rest of the session.
            repeat.status = StatusCode::FAILED_DEPENDENCY;
            repeat.response.iter_mut().for_each(|response| response.status = repeat.status);
        }
        refusals.insert(key, (turn(document), repeat), now());
    }
    outcome
}

fn client(request: &Request) -> &str {
    headers::text(&request.head.headers, header::USER_AGENT).unwrap_or_default()
}

/// A plain SDK obeys `x-should-retry`, so when it asks again its program means to.
fn agents_session(request: &Request) -> Option<SessionId> {
    let is_plain_sdk = ["OpenAI/", "Anthropic/"].iter().any(|sdk| client(request).contains(sdk));
    request.session().filter(|session| session.is_named && !is_plain_sdk)
}

/// What stays the same however an agent rewrites a request: what its user said, and how far the work has come.
fn turn(document: &Document) -> u64 {
    // Claude Code moves its own notes between messages.
    let add = |digest, text: Json| {
        let said = text.escaped();
        let said =
            said[..memchr::memmem::find(said, b"<system-reminder>").unwrap_or(said.len())].trim_ascii();
        if said.is_empty() { digest } else { fingerprint_after(digest, said) }
    };
    let start = [document.field("previous_response_id"), document.field("input")].into_iter().fold(0, add);
    document.messages().fold(start, |digest, message| match message.pick(["role", "content", "parts"]) {
        [role, ..] if role.is("system") || role.is("developer") => digest,
        [role, content, parts] if role.is("user") => {
            content.items().chain(parts.items()).map(|part| part.get("text")).fold(add(digest, content), add)
        }
        _ => fingerprint_after(digest, b""),
    })
}
