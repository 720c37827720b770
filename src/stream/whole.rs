//! A response that is not a stream: reads it whole if it could be retried, and fails one that is no answer.

use std::time::Instant;

use bytes::Bytes;
use http::Method;

use super::State;
use super::anomaly::{Anomaly, AnomalyDetector};
use crate::call::plain::{self, Gathered};
use crate::call::{Body, Call, Outcome, Reply};
use crate::core::{Cause, Failure, Received, Usage, now, off_thread_if};
use crate::dialect::{Answer, Dialect, Document, Kind};
use crate::provider::failure_under_200;
use crate::upstream::Download;
use crate::wire::headers::{self, Media};

/// A larger answer is passed on as it comes, unchecked.
const MAX_ANSWER: usize = 64 << 20;
/// A larger download is not kept from its client just so that it can be retried.
const MAX_DOWNLOAD: u64 = 4 << 20;
/// Reading this much of an embedding's numbers takes about a millisecond.
const LARGE_ANSWER: usize = 1 << 20;

/// `is_answer` says that this is a generation's 200.
pub async fn read(call: &Call, reply: Reply<Download>, is_answer: bool, sent_at: Instant) -> Outcome {
    let (Reply { status, headers, body: mut download }, request) = (reply, &call.request);
    // Without `alt=sse`, Gemini streams one JSON array.
    let is_array_stream = call.endpoint().dialect == Dialect::Gemini
        && !request.wants_events
        && request.head.path.ends_with(":streamGenerateContent");
    let is_worth_holding = request.is_repeatable
        && (headers::media(&headers) == Media::Json
            || download.known_len().is_some_and(|len| len <= MAX_DOWNLOAD));
    let is_empty = download.known_len() == Some(0) || request.head.method == Method::HEAD;
    let gathered = if is_empty || (is_answer || is_worth_holding) && !is_array_stream {
        let gathered = plain::gather(call, &mut download, MAX_ANSWER).await;
        gathered.map_err(|failure| Failure { billed: is_answer, ..failure })?
    } else {
        Gathered::Beginning(Default::default())
    };
    let body = match gathered {
        Gathered::Beginning(beginning) => Body::Opaque(plain::opaque(call, beginning, download)),
        Gathered::Whole(body) if is_answer => {
            return checked(call, Received { status, headers, body }, sent_at).await;
        }
        Gathered::Whole(body) => {
            if call.endpoint().kind == Kind::Computation {
                call.stats().count_tokens(&call.route, read_answer(call, &body).await.1);
            }
            Body::Whole(body)
        }
    };
    Ok(Reply { status, headers, body })
}

async fn read_answer(call: &Call, text: &Bytes) -> (Answer, Usage) {
    let (dialect, text) = (call.endpoint().dialect, text.clone());
    off_thread_if(text.len() > LARGE_ANSWER, move || dialect.read_answer(&text)).await
}

/// Counts a whole answer's tokens, and fails one that is not an answer.
async fn checked(call: &Call, received: Received, sent_at: Instant) -> Outcome {
    let text = call.request.plain(&received.headers, &received.body, MAX_ANSWER).await.unwrap_or_default();
    let (answer, usage) = read_answer(call, &text).await;
    let Some(failure) = fault(call, answer, &text, &received, sent_at) else {
        call.stats().count_tokens(&call.route, usage);
        return Ok(Reply {
            status: received.status,
            headers: received.headers,
            body: Body::Whole(received.body),
        });
    };
    let estimate = call.request.generation().filter(|_| failure.billed && usage.input == 0);
    let estimated_input = estimate.map_or(0, Document::estimated_tokens);
    call.stats().count_tokens(&call.route, Usage { estimated_input, wasted: usage.output, ..usage });
    Err(Failure { billed: failure.billed || usage.output > 0, ..failure })
}

fn fault(call: &Call, answer: Answer, text: &[u8], received: &Received, sent_at: Instant) -> Option<Failure> {
    let as_it_came = || Some(Box::new(received.clone()));
    let anomaly = match answer {
        Answer::Good => return None,
        Answer::Error => {
            let failure = failure_under_200(text, &call.route.rules());
            let response = if failure.cause.class().is_none() { as_it_came() } else { failure.response };
            return Some(Failure { billed: failure.cause == Cause::Server, response, ..failure });
        }
        Answer::Broken => {
            return Some(Failure {
                billed: true,
                ..Failure::new(Cause::Garbage, "the provider's answer stops short")
            });
        }
        Answer::Empty => Anomaly::Empty,
        Answer::MalformedCall => Anomaly::MalformedCall,
        Answer::UnknownFinish(reason) => Anomaly::UnknownFinish(reason),
        Answer::Odd => Anomaly::UnrecognizedBody,
    };
    let history = &call.route.state::<State>().endings;
    let is_repeated = call.route.config.is_relayed
        || AnomalyDetector::new(call, sent_at).record_anomaly(history, anomaly, false, now());
    let failure = anomaly.into_failure(is_repeated);
    match anomaly {
        Anomaly::Empty if call.is_hedge => Some(failure),
        // An SDK that reads a web page as a stream would take it for an empty completion.
        Anomaly::UnrecognizedBody if call.request.wants_events && !begins_json(text) => Some(failure),
        _ if is_repeated => None,
        Anomaly::UnrecognizedBody => Some(failure),
        // The client can see these for itself, so it gets the response if there is no retry.
        _ => call.request.is_repeatable.then(|| Failure { response: as_it_came(), ..failure }),
    }
}

fn begins_json(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'{' | b'[', ..])
}
