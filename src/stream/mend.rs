//! Asks for the rest of a stream, in each sound way in turn.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;

use super::events::UNVERIFIED_JOIN;
use super::gate::Mode;
use super::{Events, Opened, State, amend, background};
use crate::call::{Below, Call, Hold, Reply, Resend};
use crate::core::{Cause, Failure, now};
use crate::dialect::prefill::Prefill;
use crate::dialect::resume::{Cut, Means, Resume};
use crate::dialect::{Complaint, Wants};
use crate::telemetry::metrics::Recovery;

pub struct Mender {
    pub call: Call,
    pub next: Below<Opened>,
}

pub type Mending = BoxFuture<'static, Option<Mended>>;

pub struct Mended {
    pub events: Box<Events>,
    /// `None` if the client had nothing, so that the request was simply sent again.
    pub resume: Option<Arc<Resume>>,
}

impl Mender {
    pub fn after_cut(&self, events: &Events, cut: &Failure) -> Option<Mending> {
        let mut ways = self.ways(events, cut.is_of_connection(), false);
        if cut.relayed.is_some() {
            // The remote server has tried all that its route can do, but it knows nothing of the fallbacks.
            ways.retain(|call| !call.is_pinned);
        }
        self.mending(events, ways, Resend::After(cut.clone()))
    }

    pub fn beside_stall(&self, events: &Events) -> Option<Mending> {
        self.mending(events, self.ways(events, true, true), Resend::BesideStall)
    }

    pub fn has_way(&self, events: &Events) -> bool {
        !self.ways(events, true, true).is_empty()
    }

    /// Generates the response again, only to record how it ends. Returns `None` if that would not decide whether
    /// `events` is complete. A continuation could not: a model may add to a complete text, or stop after a partial one.
    pub fn confirm_anomaly(&self, events: &Events, cut: &Failure) -> Option<Mending> {
        // A client that has nothing can be given the second response itself.
        let is_delivering = events.client_position().so_far.has_opening;
        if !is_delivering || !events.needs_confirmation() || !self.call.request.is_repeatable {
            return None;
        }
        let mut call = self.call.clone().pinned_to(events.route()).again(Resend::After(cut.clone()));
        call.hold = Hold::All;
        Some(Box::pin(self.next.run(call).map(|_| None)))
    }

    /// A response that we put in the background would run on, and be charged for, with nobody to read it.
    pub fn cancel_stored(&self, events: &Events) {
        if let Some(id) = events.stored_id() {
            background::cancel(&self.call.clone().pinned_to(events.route()), id, &self.next);
        }
    }

    /// The calls that could get the rest, cheapest first.
    fn ways(&self, events: &Events, is_link_to_blame: bool, is_hedge: bool) -> Vec<Call> {
        let (request, route, has) = (&self.call.request, events.route(), events.client_progress());
        let pinned = self.call.clone().pinned_to(route);
        let dialect = self.call.endpoint().dialect;
        let begun_calls = events.get_begun_calls();
        let has_tools = request.generation().is_some_and(|document| Wants::of(dialect, document).has_tools);
        // An answer that is wholly new may come from a fallback.
        let anew = || if route.name == self.call.route.name { self.call.clone() } else { pinned.clone() };
        let resuming = |mut call: Call, means, prefill| {
            call.resume = Some(Arc::new(Resume {
                means,
                progress: has.clone(),
                prefill,
                begun_calls: begun_calls.clone(),
                has_tools,
                is_hedge,
            }));
            call
        };
        let fetch = events
            .stored_id()
            .filter(|_| is_link_to_blame)
            .and_then(|id| background::fetch(&pinned, id, &has));
        let mut ways = Vec::from_iter(fetch.map(|fetch| resuming(fetch, Means::Fetch, Prefill::Off)));
        let Some(document) = request.generation().filter(|_| request.is_repeatable) else { return ways };
        if !has.so_far.has_opening {
            let mut call = anew();
            if is_hedge && !begun_calls.is_empty() {
                // It may replace the call that is being written only once it is known to make one.
                call.hold = Hold::All;
            }
            ways.push(call);
            return ways;
        }
        let is_refused =
            route.state::<State>().prefill_refusals.get(&pinned.key_and_model(), now()).is_some();
        let prefill =
            if is_refused { Prefill::Off } else { route.prefill(dialect, &request.model, document) };
        let is_auto = matches!(events.mode(), Mode::Auto { .. });
        // After a fault of the answer itself, the same reasoning would only lead there again.
        let continues_reasoning = events.continues_reasoning() && is_link_to_blame;
        let was_calling = !begun_calls.is_empty();
        let cut = Cut { dialect, request: document, prefill, continues_reasoning, is_auto, was_calling };
        ways.extend(cut.means(&has).into_iter().map(|means| match means {
            Means::Restart => resuming(anew(), means, Prefill::Off),
            Means::Prefill | Means::OverlapPrefill | Means::ReasonOn => {
                resuming(pinned.clone(), means, prefill)
            }
            _ => resuming(pinned.clone(), means, Prefill::Off),
        }));
        ways
    }

    fn mending(&self, events: &Events, ways: Vec<Call>, mut why: Resend) -> Option<Mending> {
        let stored = events.stored_id().map(|id| (self.call.clone().pinned_to(events.route()), id.to_vec()));
        let next = self.next.clone();
        let needs_call = matches!(why, Resend::BesideStall) && !events.get_begun_calls().is_empty();
        (!ways.is_empty()).then(move || -> Mending {
            Box::pin(async move {
                for call in ways {
                    let is_join_in_doubt =
                        matches!(&why, Resend::Amended(failure) if failure.code == UNVERIFIED_JOIN);
                    if means(&call) == Means::OverlapPrefill && !is_join_in_doubt {
                        continue;
                    }
                    match next.run(call.clone().again(why)).await {
                        Ok(Reply { body: Opened::Events(events), .. }) => {
                            if needs_call && call.resume.is_none() && events.get_begun_calls().is_empty() {
                                break;
                            }
                            if let Some((call, id)) = stored.filter(|_| means(&call) != Means::Fetch) {
                                background::cancel(&call, &id, &next);
                            }
                            return Some(mended(&call, events));
                        }
                        Err(failure) if is_of_this_way(&failure) => {
                            note_refusal(&call, &failure);
                            why = Resend::Amended(failure);
                        }
                        Ok(_) | Err(_) => break,
                    }
                }
                None
            })
        })
    }
}

fn means(call: &Call) -> Means {
    call.resume.as_ref().map_or(Means::Restart, |resume| resume.means)
}

fn mended(call: &Call, events: Box<Events>) -> Mended {
    let how = match means(call) {
        Means::Fetch => Recovery::Resume,
        Means::Restart => Recovery::Restart,
        Means::ReasonOn | Means::Prefill | Means::OverlapPrefill | Means::Ask | Means::CallAgain => {
            Recovery::Continue
        }
    };
    events.route().metrics.recoveries[how as usize].inc();
    if let Some(resume) = call.resume.as_ref().filter(|resume| resume.means != Means::Fetch) {
        amend::note_stored_id(call, &resume.progress.id, &events.own_progress().id);
    }
    Mended { events, resume: call.resume.clone() }
}

/// Whether another way of asking might not meet this failure.
fn is_of_this_way(failure: &Failure) -> bool {
    failure.may_be_amended && matches!(failure.cause, Cause::Rejected | Cause::Garbage)
}

/// Only a refusal of the prefill as such says anything about the next answer, and only for the same key.
fn note_refusal(call: &Call, failure: &Failure) {
    const SIGNS: [&str; 7] =
        ["prefill", "prefix", "partial", "assistant", "final_message", "last message", "user message"];
    let words = Complaint::of(failure).message.to_lowercase();
    let is_unknown = [StatusCode::NOT_FOUND, StatusCode::NOT_IMPLEMENTED].contains(&failure.status);
    if means(call) == Means::Prefill
        && failure.cause == Cause::Rejected
        && (is_unknown || SIGNS.iter().any(|sign| words.contains(sign)))
    {
        call.route.state::<State>().prefill_refusals.insert(call.key_and_model(), (), now());
        tracing::warn!(
            route = &*call.route.name,
            "the model refused a prefill, so its cut answers will not be continued"
        );
    }
}
