//! Turns what a client sent into a request: read, decoded and scanned, once.

use std::sync::Arc;

use bytes::Bytes;
use http::{StatusCode, header};

use super::upload::{self, discarding};
use crate::call::{Below, Call, Head, Hold, Inbound, Outcome, Request};
use crate::core::{Failure, off_thread_if};
use crate::dialect::{Dialect, Document, Kind};
use crate::memory::UNCOUNTED;
use crate::upstream::credentials;
use crate::wire::headers;

/// Scanning this much takes a few milliseconds at worst.
const LARGE_TEXT: usize = 4 << 20;
/// What the scan's index and the layers' own lists take for each message or tool.
const BYTES_FOR_A_MESSAGE: usize = 64;

pub async fn ingest<B: 'static>(inbound: Inbound, next: Below<B>) -> Outcome<B> {
    let call = Call::new(read(inbound).await?);
    next.run(call).await
}

pub async fn read(Inbound { mut head, body }: Inbound) -> Result<Request, Failure> {
    if let Some(finish) = head.read_early.take() {
        return Ok(finish(head));
    }
    let (limit, budget) = (head.snapshot.general.max_body, &head.snapshot.memory);
    let hold = match inspect_head(&head) {
        Ok(hold) => hold,
        Err(refusal) => return Err(discarding(body, &head.headers, refusal)),
    };
    let body = upload::read(body, &head.headers, limit, budget).await?;
    headers::strip_hop_by_hop(&mut head.headers);
    let (dialect, kind) = (head.endpoint.dialect, head.endpoint.kind);
    let text = match kind {
        Kind::Read | Kind::Other => None,
        _ if !head.headers.contains_key(header::CONTENT_ENCODING) => Some(body.clone()),
        _ => Box::pin(upload::decode(&head.headers, &body, limit, budget)).await?,
    };
    let is_large = text.as_ref().is_some_and(|text| text.len() > LARGE_TEXT);
    let (document, is_repeatable) = off_thread_if(is_large, move || scan(dialect, kind, text)).await;
    let mut extensions = http::Extensions::new();
    let entry_count =
        document.as_ref().map_or(0, |document| document.messages().len() + document.tools().len());
    let index = entry_count * BYTES_FOR_A_MESSAGE;
    if index > UNCOUNTED {
        let mut room = budget.room();
        room.grow_to(index).await?;
        extensions.insert(Arc::new(room));
    }
    let field = |name| document.as_ref().map(|document| document.field(name)).unwrap_or_default();
    Ok(Request {
        model: head
            .endpoint
            .model_in(&head.path)
            .map(Into::into)
            .or_else(|| field("model").text())
            .unwrap_or_default()
            .into_owned(),
        wants_events: kind == Kind::Generation
            && match dialect {
                Dialect::Gemini => {
                    head.query.as_ref().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"))
                }
                _ => field("stream").is_true(),
            },
        is_repeatable,
        credential: credentials::digest(&head.headers, head.query.as_deref()),
        session: Default::default(),
        head,
        body,
        document,
        hold,
        extensions,
    })
}

/// The document, and whether the request may run twice.
fn scan(dialect: Dialect, kind: Kind, text: Option<Bytes>) -> (Option<Document>, bool) {
    let document = text.and_then(|text| Document::scan(dialect, text));
    let is_repeatable = match kind {
        Kind::Generation => document.as_ref().is_some_and(|document| !dialect.has_side_effects(document)),
        Kind::Computation => !document.as_ref().is_some_and(|document| dialect.has_side_effects(document)),
        Kind::Read => true,
        Kind::Other => false,
    };
    (document, is_repeatable)
}

/// Refuses what cannot be relayed, and returns the hold that the client asks for.
fn inspect_head(head: &Head) -> Result<Option<Hold>, Failure> {
    super::path::check(&head.path)?;
    let asked = head.headers.get(&headers::HOLD).map(|value| {
        value.to_str().ok().and_then(Hold::from_name).ok_or_else(|| {
            Failure::refusal(
                StatusCode::BAD_REQUEST,
                "invalid_hold",
                "x-steadfast-hold must be auto, opening, tools or all",
            )
        })
    });
    asked.transpose()
}
