//! Reasoning that an account has refused because another account encrypted or signed it.
//!
//! Nothing is left out until it has been refused, since many accounts can read each other's. From then on the same
//! pieces are left out of every turn, so that the cache holds and newer reasoning is kept.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::Target;
use super::detours::{REMEMBERED, session};
use crate::call::{Call, Request};
use crate::core::{Table, fingerprint};
use crate::dialect::session::SessionId;
use crate::wire::json::Json;
use crate::wire::splice::{self, Edit};

/// Far more turns than fit any model's context.
const MAX_SEALS: usize = 8192;

type Fingerprints = Arc<HashSet<u64>>;

pub struct Seals {
    /// Until one is refused, a request needs no look-up.
    has_any: AtomicBool,
    /// By conversation and account.
    refused: Table<(SessionId, u64), Fingerprints>,
}

impl Default for Seals {
    fn default() -> Self {
        Self { has_any: AtomicBool::new(false), refused: Table::new(1024, REMEMBERED) }
    }
}

impl Seals {
    pub fn refused_by(&self, target: &Target, request: &Request, now: Instant) -> Option<Fingerprints> {
        let session = self.has_any.load(Relaxed).then(|| session(request))??;
        self.refused.get(&(session, target.account()), now)
    }

    /// A refusal does not say which piece is foreign, so it counts for all that the request has. Returns whether
    /// any of them is new, so that another attempt would differ.
    pub fn note_refusal(&self, target: &Target, request: &Request, now: Instant) -> bool {
        let (Some(document), Some(session)) = (&request.document, session(request)) else { return false };
        let (dialect, mut seals) = (request.head.endpoint.dialect, HashSet::new());
        dialect.without_sealed_reasoning(document.field(dialect.conversation_field()), &mut |seal| {
            seals.len() < MAX_SEALS && seals.insert(fingerprint(seal))
        });
        let known = self.refused_by(target, request, now).unwrap_or_default();
        let has_new = !seals.is_subset(&known);
        if has_new {
            self.has_any.store(true, Relaxed);
            self.refused.insert((session, target.account()), Arc::new(seals), now);
            let route = &*target.route.name;
            tracing::warn!(route, "earlier reasoning is from another account, and is left out from now on");
        }
        has_new
    }
}

/// Other layers' edits of the conversation are folded into this one, since two edits must not overlap.
pub fn leave_out(refused: &HashSet<u64>, call: &mut Call) {
    let (request, dialect) = (call.request.clone(), call.endpoint().dialect);
    let Some(document) = &request.document else { return };
    let conversation = document.field(dialect.conversation_field());
    if !conversation.is_array() {
        return;
    }
    let span = conversation.span_in(document.text());
    let is_inside = |edit: &Edit| span.start <= edit.range.start && edit.range.end <= span.end;
    let (inside, mut edits): (Vec<_>, Vec<_>) = call.edits.iter().cloned().partition(is_inside);
    let edited = splice::apply(&document.text().slice(..span.end), &inside).concat();
    let conversation = Json::at(&edited, span.start..edited.len());
    let items =
        dialect.without_sealed_reasoning(conversation, &mut |seal| refused.contains(&fingerprint(seal)));
    // The brackets stay, so that a later edit can still add a message.
    edits.push(Edit { range: span.start + 1..span.end - 1, with: items.into() });
    call.edits = edits;
}
