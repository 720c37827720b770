//! Turns an error status into a failure, so that every layer above shares one verdict.

use super::advice;
use crate::call::plain::{self, Gathered};
use crate::call::{Below, Call, Outcome, Reply};
use crate::core::Received;
use crate::provider::{VerdictRules, failure_from_response};
use crate::upstream::Download;
use crate::wire::headers::{self, Media};

/// A larger body is no error message, and is passed on as it is.
const MAX_ERROR: usize = 16 << 20;

/// With no fallback a redirect is an ordinary response, which the client may follow.
fn has_fallback(call: &Call) -> bool {
    call.request.generation().is_some() && !call.request.head.route.config.fallback.is_empty()
}

pub async fn classify(call: Call, next: Below<Download>) -> Outcome<Download> {
    let mut reply = next.run(call.clone()).await.map_err(|mut failure| {
        advice::consider(&call, &failure);
        if call.route.rules().matches_pattern(&format!("{} {}", failure.code, failure.message)) {
            failure.retry_certificate_error();
        }
        failure
    })?;
    reply.body.set_slot(call.slot.clone());
    if reply.status.as_u16() < 400 && !(reply.status.is_redirection() && has_fallback(&call)) {
        // Some gateways answer any unknown path with their own web page.
        if call.request.generation().is_some() && headers::media(&reply.headers) == Media::Html {
            advice::consider_path(&call);
        }
        return Ok(reply);
    }
    let Reply { status, headers, body: mut download } = reply;
    match plain::gather(&call, &mut download, MAX_ERROR).await? {
        Gathered::Whole(body) => {
            let rules = VerdictRules { earlier: call.earlier.as_deref(), ..call.route.rules() };
            let failure = failure_from_response(Received { status, headers, body }, &rules);
            advice::consider(&call, &failure);
            Err(failure)
        }
        Gathered::Beginning(beginning) => {
            call.stats().account().has_failed = true;
            download.put_back(beginning);
            Ok(Reply { status, headers, body: download })
        }
    }
}
