//! What a stream needs to know of its request, which it may outlive.

use std::sync::Arc;
use std::time::Instant;

use crate::call::{Call, CallStats, Hold, KeyAndModel};
use crate::core::now;
use crate::dialect::prefill::Prefill;
use crate::dialect::{Dialect, Document, Wants};
use crate::memory::UNCOUNTED;
use crate::provider::continues_reasoning;
use crate::route::Route;
use crate::stream::anomaly::AnomalyDetector;
use crate::stream::gate::Mode;
use crate::stream::{State, background, hold};

pub struct Setup {
    pub route: Arc<Route>,
    pub stats: Arc<CallStats>,
    pub dialect: Dialect,
    pub attempt: u32,
    pub anomalies: AnomalyDetector,
    pub is_hedge: bool,
    /// The request is kept in case it must confirm an anomaly: it is small, or this server may be new to us.
    pub keeps_request: bool,
    pub mode: Mode,
    pub choices: u64,
    /// It runs in the background, so the provider can send it again.
    pub is_stored: bool,
    /// Text that the client has may be of use in a recovery.
    pub may_go_on: bool,
    /// Set if a cut in the answer could be hidden only by holding it.
    pub last_resort_for: Option<KeyAndModel>,
    pub continues_reasoning: bool,
    pub counts_comments: bool,
    pub estimated_input: u64,
}

impl Setup {
    pub fn of(call: &Call, response: &http::HeaderMap, sent_at: Instant) -> Self {
        let (request, dialect) = (&call.request, call.endpoint().dialect);
        let document = request.generation();
        let wants = document.map(|document| Wants::of(dialect, document)).unwrap_or_default();
        let (is_stored, hold) = (background::is_stored(call), hold::chosen(call));
        let prefill = document.map_or(Prefill::Off, |it| call.route.prefill(dialect, &request.model, it));
        let may_call_again = hold == Hold::Auto && wants.has_tools;
        let is_continued =
            is_stored || call.route.config.is_relayed || prefill.suits(dialect, wants) && !wants.is_forced();
        let last_resort_for =
            (hold == Hold::Auto && request.is_repeatable && !is_continued).then(|| call.key_and_model());
        let State { last_resort, endings, .. } = call.route.state::<State>();
        let anomalies = AnomalyDetector::new(call, sent_at);
        Self {
            route: call.route.clone(),
            stats: call.stats().clone(),
            attempt: call.attempt,
            is_hedge: call.is_hedge,
            keeps_request: request.body.len() <= UNCOUNTED
                || !anomalies.was_recognized(endings, false, sent_at),
            anomalies,
            mode: match hold {
                // What cannot be asked again gains nothing from being held.
                _ if !(request.is_repeatable || is_stored && hold == Hold::Auto) => Mode::Live,
                Hold::Opening => Mode::Opening,
                Hold::Tools => Mode::Tools,
                Hold::All => Mode::All,
                Hold::Auto => Mode::Auto {
                    holds_calls: !wants.forces_tool,
                    // The far end of a link has waited already.
                    waits_for_call: wants.has_tools && !wants.is_forced() && !call.route.config.is_relayed,
                    holds_answer: last_resort_for.is_some_and(|whose| last_resort.is_on(whose, now())),
                },
            },
            choices: document.map_or(1, |document| dialect.choices(document)),
            may_go_on: !wants.is_forced() && (may_call_again || prefill != Prefill::Off),
            continues_reasoning: continues_reasoning(prefill, response),
            counts_comments: dialect.counts_comments(&request.head.headers),
            estimated_input: document.map_or(0, Document::estimated_tokens),
            dialect,
            is_stored,
            last_resort_for,
        }
    }
}
