//! Holds an answer until it is checked, and asks for a bad one again with the complaint.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::{StatusCode, header};

use super::Validation;
use super::check::Findings;
use super::leniency::Agent;
use crate::call::{Below, Resend};
use crate::call::{Body, Call, Hold, Outcome, Reply, Request};
use crate::core::setting::Size;
use crate::core::{Cause, Failure, Received, off_thread};
use crate::dialect::expected::ends_in_prefill;
use crate::dialect::{Complaint, Kind, Speaker, choices, escaped};
use crate::stream::Events;
use crate::stream::Opened;
use crate::wire::headers;
use crate::wire::json::Json;
use crate::wire::splice::Edit;

pub fn is_on(call: &Call) -> bool {
    call.route.settings::<Validation>().is_on()
        && call.endpoint().kind == Kind::Generation
        && call.resume.is_none()
}

/// Each new request goes through the planner, which may refuse it.
pub async fn validate(mut call: Call, next: Below<Opened>) -> Outcome<Opened> {
    let request = call.request.clone();
    if !off_thread(move || needs_check(&request)).await? {
        return next.run(call).await;
    }
    call.hold = Hold::All;
    let max_attempts = call.route.settings::<Validation>().max_attempts;
    let mut reply = next.run(call.clone()).await.map_err(without_unchecked_text)?;
    let mut fault_counts = Vec::new();
    loop {
        let Some(found) = faults(&call, &mut reply).await? else { return Ok(reply) };
        drop(reply);
        fault_counts.push(found.faults.len());
        let attempts = fault_counts.len() as u32;
        let rejection = Failure { is_final: attempts >= max_attempts, ..invalid() };
        let again = with_complaint(&call, &found, &fault_counts).again(Resend::After(rejection));
        reply = next.run(again).await.map_err(|failure| match failure.cause {
            Cause::Invalid => failure_for_client(&call, &found, attempts),
            _ => without_unchecked_text(failure),
        })?;
    }
}

fn needs_check(request: &Request) -> Result<bool, Failure> {
    let settings = request.head.route.settings::<Validation>();
    let document = request
        .generation()
        .filter(|document| document.is_well_formed())
        .ok_or("the body is not a JSON object, or is nested too deeply".to_owned());
    document.and_then(|document| settings.apply_to(request.head.endpoint.dialect, document)).map_err(|why| {
        Failure::refusal(
            StatusCode::BAD_REQUEST,
            "cannot_validate",
            format!("the answer could not be validated: {why}"),
        )
    })
}

fn findings(request: &Request, body: Option<Bytes>, is_stream: bool) -> Result<Findings, Failure> {
    let (dialect, route) = (request.head.endpoint.dialect, &request.head.route);
    let (Some(body), Some(document)) =
        (body.filter(|body| is_stream || Json::parse(body).is_ok()), request.generation())
    else {
        return Err(Failure::new(Cause::Garbage, "the answer cannot be read, so it cannot be validated"));
    };
    let agent = Agent::of(headers::text(&request.head.headers, header::USER_AGENT).unwrap_or_default());
    Ok(route.settings::<Validation>().check(
        dialect,
        document,
        agent,
        &choices::read(dialect, &body, is_stream),
    ))
}

/// Adds two turns of plain text. Replaying the tool calls themselves would need results for them, and the
/// reasoning and signatures that each provider wants back in its own way.
fn with_complaint(call: &Call, found: &Findings, fault_counts: &[usize]) -> Call {
    let (mut again, dialect) = (call.clone(), call.endpoint().dialect);
    // Thinking is signed with the conversation before it. Were ours in it, the client's next turn would fail.
    let Some(document) = call.request.generation().filter(|_| !found.is_signed) else { return again };
    let turn = |speaker, text: &str| dialect.turn(speaker, &escaped(text));
    let turns = [turn(Speaker::Model, &found.said), turn(Speaker::User, &found.complaint(fault_counts))];
    again.edits.extend(match document.messages().next_back().filter(|_| ends_in_prefill(document)) {
        Some(prefill) => vec![Edit::insert(
            prefill.span_in(document.text()).start,
            [&turns.join(&b','), &b","[..]].concat(),
        )],
        None => dialect.append_turns(document, &turns),
    });
    again
}

/// A stream that fails for good is handed up with what it had said, which nobody has checked.
fn without_unchecked_text(mut failure: Failure) -> Failure {
    if let (Some(response), Some(event)) = (&mut failure.response, &failure.event)
        && response.status == StatusCode::OK
    {
        response.body = Bytes::clone(event);
    }
    failure
}

/// What is wrong with the answer, if anything.
async fn faults(call: &Call, reply: &mut Reply<Opened>) -> Result<Option<Findings>, Failure> {
    if reply.status != StatusCode::OK {
        return Ok(None);
    }
    let (request, limit) = (call.request.clone(), call.route.settings::<crate::stream::Settings>().max_held);
    let body = whole_body(&mut reply.body, limit).await?;
    let body = request.plain(&reply.headers, &body, limit.0).await.ok();
    let is_stream = matches!(reply.body, Opened::Events(_));
    let found = off_thread(move || findings(&request, body, is_stream)).await?;
    if found.skipped_schema {
        tracing::warn!(route = &*call.route.name, request = %call.stats().id, "a schema could not be used, so only the JSON was checked");
    }
    Ok(Some(found).filter(|found| !found.faults.is_empty()))
}

/// The faults may quote the answer, so they go in the response and not in the message that is logged.
fn failure_for_client(call: &Call, found: &Findings, attempts: u32) -> Failure {
    let message =
        format!("the model's answer was invalid on attempt {attempts}: {}", found.faults.join("; "));
    let told = Failure { message, ..invalid() };
    let body = call.endpoint().dialect.error_body(&Complaint::of(&told)).into();
    Failure { response: Some(Box::new(Received::json(told.status, body))), ..invalid() }
}

/// 422, since agents send a request again after any 5xx, and each try would be charged three times.
fn invalid() -> Failure {
    Failure {
        status: StatusCode::UNPROCESSABLE_ENTITY,
        code: "invalid_answer",
        billed: true,
        is_final: true,
        ..Failure::new(Cause::Invalid, "the model's answer failed validation")
    }
}

fn too_large(limit: Size) -> Failure {
    Failure {
        message: format!("the answer is larger than stream.max_held ({limit}), so it cannot be validated"),
        ..invalid()
    }
}

/// All of an answer's bytes. `body` can still be sent afterwards.
async fn whole_body(body: &mut Opened, limit: Size) -> Result<Bytes, Failure> {
    match body {
        Opened::Plain(Body::Whole(bytes)) => Ok(bytes.clone()),
        Opened::Events(events) if events.is_finished() => {
            events.hold_until(Events::has_ended).await?;
            Ok(Bytes::copy_from_slice(events.held()))
        }
        Opened::Plain(Body::Opaque(flow)) => {
            let mut read = Vec::new();
            while let Some(chunk) = flow.try_next().await? {
                read.extend_from_slice(&chunk);
                if read.len() > limit.0 {
                    return Err(too_large(limit));
                }
            }
            let read = Bytes::from(read);
            *flow = Box::pin(stream::iter([Ok(read.clone())]));
            Ok(read)
        }
        Opened::Events(_) | Opened::Plain(Body::Stream(_)) => Err(too_large(limit)),
    }
}
