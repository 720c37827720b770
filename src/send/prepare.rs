//! The edits that depend on the route: its name for the model, cache hints, and the request for the rest of a cut answer.

use crate::call::Call;
use crate::dialect::{Dialect, Document, cache_hints};
use crate::memory::UNCOUNTED;
use crate::provider::CacheHint;
use crate::wire::json::quote;
use crate::wire::splice::Edit;

pub fn prepare(call: &mut Call) {
    let request = call.request.clone();
    if let Some(document) = &request.document {
        let name = call.route.model(&request.model);
        if name != request.model && document.field("model").exists() {
            let rename = document.set("model", &quote(name));
            call.edits.push(rename);
        }
        if let Some(hint) = request.generation().and_then(|document| cache_hint(call, document)) {
            call.edits.push(hint);
            call.route.metrics.cache_keys.inc_by(call.resume.is_none().into());
        }
        if let Some(resume) = &call.resume {
            let rest = resume.edits(request.head.endpoint.dialect, document);
            call.edits.extend(rest);
        }
    }
    count_edits(call);
}

/// What the edits add counts against `max_memory` for as long as this attempt keeps them.
fn count_edits(call: &mut Call) {
    let added = call.edits.iter().map(|edit| edit.with.len()).sum();
    if added > UNCOUNTED {
        let mut room = call.request.head.snapshot.memory.room();
        room.count(added);
        call.edits[0].with = room.attach(call.edits[0].with.clone());
    }
}

fn cache_hint(call: &Call, document: &Document) -> Option<Edit> {
    let (route, dialect) = (&call.route, call.endpoint().dialect);
    let (hint, cache) = (route.config.provider.facts().cache_hint?, &route.config.cache);
    if hint == CacheHint::Key && cache.key {
        return cache_hints::cache_key(dialect, document, call.request.session()?);
    }
    if hint != CacheHint::Breakpoint || dialect != Dialect::Messages || !cache.breakpoints {
        return None;
    }
    // A cache write that is never read costs extra, so wait until the prefix is seen to repeat. A continuation
    // reads the cache that the cut attempt used, and starts none of its own.
    let is_worth_it = match &call.resume {
        Some(resume) => resume.progress.usage.uses_cache(),
        None => call.stats().conversation()?.keeps_prefix(),
    };
    (is_worth_it && !cache_hints::has_cache_control(document.text()))
        .then(|| cache_hints::cache_control(document))
}
