//! The changes to a request that recovery needs: what an earlier recovery left in it is put right, and its response
//! may be put in the background. They are made last, to the text that would otherwise be sent.

use futures_util::future::BoxFuture;

use super::{Opened, State, background};
use crate::call::{Below, Call, Outcome, Resend};
use crate::core::{Cause, Failure, fingerprint_after, now};
use crate::dialect::fragments::{self, Removal};
use crate::dialect::session::SessionId;
use crate::dialect::{Complaint, Dialect, Document};
use crate::wire::splice::{self, Edit};

pub fn amend(call: &mut Call) {
    let request = call.request.clone();
    let Some(document) = &request.document else { return };
    if call.resume.is_none() && background::is_ours(call) {
        call.edits.push(document.set("background", "true"));
        // Otherwise some projects lose a background response after a few minutes.
        if !document.field("store").is_true() {
            call.edits.push(document.set("store", "true"));
        }
    }
    name_stored_response(call, document);
    // A remote server edits the history itself, since it is the one that learns what the provider accepts.
    if document.has_fragment_mark() && !call.route.config.is_relayed {
        remove_fragments(call, document);
    }
}

/// Sends `call`. If the provider rejects a history that holds our marker, sends it in each other form.
pub fn send_amended(call: &Call, next: &Below<Opened>) -> BoxFuture<'static, Outcome<Opened>> {
    let request = &call.request;
    if request.is_repeatable && request.document.as_ref().is_some_and(Document::has_fragment_mark) {
        Box::pin(send_each_form(call.clone(), next.clone()))
    } else {
        next.run(call.clone())
    }
}

async fn send_each_form(call: Call, next: Below<Opened>) -> Outcome<Opened> {
    let rejection = match next.run(call.clone()).await {
        Err(failure) if may_be_caused_by_removal(&failure) => failure,
        outcome => return outcome,
    };
    let Some(document) = &call.request.document else { return Err(rejection) };
    let key = get_conversation_key(&call);
    let removals = &call.request.head.route.state::<State>().removals;
    let mut rejected = vec![fragments::removal(document, get_removal(&call))];
    for removal in [Removal::All, Removal::Unsigned, Removal::Nothing] {
        let edits = fragments::removal(document, removal);
        if rejected.contains(&edits) {
            continue;
        }
        rejected.push(edits);
        let previous = removals.insert(key, removal, now()).unwrap_or_default();
        match next.run(call.clone().again(Resend::Amended(rejection.clone()))).await {
            Err(failure) => {
                removals.insert(key, previous, now());
                if !may_be_caused_by_removal(&failure) {
                    return Err(failure);
                }
            }
            outcome => return outcome,
        }
    }
    Err(rejection)
}

fn may_be_caused_by_removal(failure: &Failure) -> bool {
    failure.cause == Cause::Rejected
        && failure.may_be_amended
        && failure.relayed.is_none()
        && matches!(failure.status.as_u16(), 400 | 404 | 422)
        && !Complaint::of(failure).is_context_overflow()
}

fn get_conversation_key(call: &Call) -> (u64, Option<SessionId>) {
    (call.request.credential, call.request.session())
}

fn get_removal(call: &Call) -> Removal {
    let removals = &call.request.head.route.state::<State>().removals;
    removals.get(&get_conversation_key(call), now()).unwrap_or_default()
}

fn name_stored_response(call: &mut Call, document: &Document) {
    let previous = match call.endpoint().dialect {
        Dialect::Responses => document.field("previous_response_id"),
        Dialect::Messages => document.field("thread").get("previous_message_id"),
        Dialect::Chat | Dialect::Gemini => return,
    };
    let stored_ids = &call.request.head.route.state::<State>().stored_ids;
    if previous.is_filled()
        && let Some(stored) = stored_ids.get(&id_key(call, previous.raw()), now())
    {
        call.edits.push(Edit::replace(document.text(), previous, stored));
    }
}

fn remove_fragments(call: &mut Call, document: &Document) {
    let scope = get_removal(call);
    let removal = fragments::removal(document, scope);
    if removal.is_empty() {
        return;
    }
    let (text, dialect) = (document.text(), call.endpoint().dialect);
    let turns = document.field(dialect.conversation_field()).span_in(text);
    if call.edits.iter().all(|edit| edit.range.end <= turns.start || edit.range.start >= turns.end - 1) {
        return call.edits.extend(removal);
    }
    // Two sets of edits to one list could take the same comma, so the others are made first.
    let Some(edited) = Document::scan(dialect, splice::apply(text, &call.edits).concat().into()) else {
        return;
    };
    let cleaned = splice::apply(edited.text(), &fragments::removal(&edited, scope)).concat();
    let mut room = call.request.head.snapshot.memory.room();
    room.count(cleaned.len());
    call.edits = vec![Edit { range: 0..text.len(), with: room.attach(cleaned) }];
}

/// A response keeps the id that its client saw first, since SDKs refuse a change. But the provider has the whole
/// answer under the id of the recovery, so a later turn that follows from it must name that.
pub fn note_stored_id(call: &Call, shown: &[u8], stored: &[u8]) {
    let is_stored = |document| call.endpoint().dialect.stores_answer(document);
    if !stored.is_empty() && call.request.generation().is_some_and(is_stored) {
        let stored_ids = &call.request.head.route.state::<State>().stored_ids;
        stored_ids.insert(id_key(call, shown), String::from_utf8_lossy(stored).into(), now());
    }
}

fn id_key(call: &Call, id: &[u8]) -> u64 {
    fingerprint_after(call.request.credential, id)
}
