//! Which tools a server has annotated as safe to repeat, and for how long that holds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::exchange::Exchange;
use super::message::Message;
use super::state::Binding;
use crate::core::fingerprint;

const MAX_TOOLS: usize = 4096;
/// Tools on later pages are not trusted until the client lists them again.
const MAX_PAGES: usize = 32;

/// The tools that the server last listed as read-only or idempotent.
#[derive(Default)]
pub struct SafeTools(HashMap<u64, SafeTool>);

struct SafeTool {
    is_read_only: bool,
    stale_at: Option<Instant>,
}

impl SafeTools {
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(&fingerprint(name.as_bytes()))
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        self.0.get(&fingerprint(name.as_bytes())).is_some_and(|tool| tool.is_read_only)
    }

    pub fn is_stale(&self, name: &str, now: Instant) -> bool {
        self.0.get(&fingerprint(name.as_bytes())).and_then(|tool| tool.stale_at).is_some_and(|at| at <= now)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes a `tools/list` exchange. A first page begins a new list, which may leave tools out.
    pub fn note(&mut self, request: &Message, page: &Message, now: Instant) {
        if !request.params.get("cursor").is_set() {
            self.clear();
        }
        // Older servers give no lifetime, and announce a change instead.
        let lifetime = Some(page.result.get("ttlMs")).filter(|ttl| ttl.is_set());
        let stale_at =
            lifetime.and_then(|ttl| now.checked_add(Duration::from_millis(ttl.number().unwrap_or(0))));
        for (name, [is_read_only, is_idempotent]) in page.listed_tools() {
            let name = fingerprint(name.as_bytes());
            if !is_read_only && !is_idempotent {
                self.0.remove(&name);
            } else if self.0.len() < MAX_TOOLS {
                self.0.insert(name, SafeTool { is_read_only, stale_at });
            }
        }
    }
}

/// Lists the tools again, in the session `home` or else the current one. If that fails, none is trusted.
pub async fn relist(exchange: &Exchange, home: Option<&Binding>) {
    // With no session, each request says who its client is and which revision it speaks.
    let meta = Message::read(&exchange.outgoing.body).params.get("_meta").members();
    let meta = meta.filter(|(key, _)| key.starts_with(b"io.modelcontextprotocol"));
    let meta: Vec<_> = meta.map(|(key, value)| [b"\"", key, b"\":", value.raw()].concat()).collect();
    let meta = (!meta.is_empty()).then(|| [br#""_meta":{"#, &meta.join(&b',')[..], b"}"].concat());
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let params = meta.clone().into_iter().chain(cursor).collect::<Vec<_>>().join(&b',');
        let request = [br#"{"jsonrpc":"2.0","id":0,"method":"tools/list","params":{"#, &params[..], b"}}"];
        let page = exchange.ask(request.concat(), home).await.map(|reply| reply.body).unwrap_or_default();
        let result = Message::read(&page).result;
        match result.get("nextCursor") {
            _ if !result.exists() => return exchange.caller.tools.lock().clear(),
            next if next.is_set() => cursor = Some([br#""cursor":"#, next.raw()].concat()),
            _ => return,
        }
    }
}
