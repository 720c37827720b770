//! A provider that fails a share of its attempts. What happens to an attempt follows from the seed, the
//! turn and the attempt's number alone, so every proxy meets the same faults.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
};

use bytes::Buf;
use fastrand::Rng;
use hyper::http::request::Parts;

use super::{
    Dialect,
    answer::{Events, Generation, error_document, error_event},
    client::{Call, Payload, post},
    judge::Received,
    provider::{Reply, Script, Step, paced},
};

const WORDS: usize = 20;
/// The one route whose bodies the proxy is expected to edit, and whose provider honours a prefill.
pub const PREFILL_ROUTE: &str = "moonshot";

#[derive(Clone, Copy)]
enum Fault {
    ResetBeforeHeaders,
    ServerError,
    RateLimit,
    Broken(Place, Ending),
}

#[derive(Clone, Copy)]
enum Place {
    Opening,
    Text,
    Tool,
}

#[derive(Clone, Copy)]
enum Ending {
    ErrorEvent,
    Reset,
    Clean,
}

/// Equally likely.
const FAULTS: [Fault; 9] = [
    Fault::ResetBeforeHeaders,
    Fault::ServerError,
    Fault::RateLimit,
    Fault::Broken(Place::Opening, Ending::ErrorEvent),
    Fault::Broken(Place::Text, Ending::ErrorEvent),
    Fault::Broken(Place::Text, Ending::Reset),
    Fault::Broken(Place::Text, Ending::Clean),
    Fault::Broken(Place::Tool, Ending::Reset),
    Fault::Broken(Place::Tool, Ending::Clean),
];

/// What the provider saw.
#[derive(Default)]
pub struct Ledger {
    pub attempts_by_route: HashMap<String, usize>,
    pub attempts_by_turn: HashMap<usize, usize>,
    pub continuations: usize,
    /// Requests that no correct proxy would have sent.
    pub complaints: Vec<String>,
}

pub struct Faulty {
    seed: u64,
    rate: f64,
    events_per_write: usize,
    pub ledger: Mutex<Ledger>,
}

impl Faulty {
    pub fn new(seed: u64, rate: f64, events_per_write: usize) -> Self {
        Self { seed, rate, events_per_write, ledger: Mutex::default() }
    }

    /// A request that says which turn it is, and what its body should be on arrival.
    pub fn call(dialect: Dialect, route: &str, turn: usize, stream: bool, mut body: Payload) -> Call {
        let body = body.copy_to_bytes(body.remaining());
        let mut call = post(&dialect.path(route, stream), super::client::payload(body.clone()));
        call.headers_mut().insert("x-bench-turn", turn.into());
        call.headers_mut().insert("x-bench-stream", u16::from(stream).into());
        call.headers_mut().insert("x-bench-digest", digest(&body[..]).into());
        call
    }

    pub fn attempts(&self, turn: usize) -> usize {
        self.ledger.lock().unwrap().attempts_by_turn.get(&turn).copied().unwrap_or(0)
    }

    /// Whether `received` is, from start to end, one of the generations made for `turn`.
    pub fn made(&self, turn: usize, received: &Received) -> bool {
        (0..self.attempts(turn)).any(|attempt| received.is(&self.generation(turn, attempt)))
    }

    pub fn fails(&self, turn: usize, attempt: usize) -> bool {
        self.dice(turn, attempt).f64() < self.rate
    }

    fn dice(&self, turn: usize, attempt: usize) -> Rng {
        Rng::with_seed(digest((self.seed, "fault", turn, attempt)))
    }

    fn generation(&self, turn: usize, attempt: usize) -> Generation {
        Generation::new(digest((self.seed, "words", turn, attempt)), WORDS)
    }

    fn attempt(&self, head: &Parts, body: &[u8]) -> Result<Reply, &'static str> {
        let number = |name| head.headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        let dialect = Dialect::of_path(path).ok_or("unknown path")?;
        let route = path.split('/').nth(1).unwrap_or_default();
        let turn = number("x-bench-turn").ok_or("a request header was lost")? as usize;
        let attempt = self.attempts(turn);
        let mut ledger = self.ledger.lock().unwrap();
        ledger.attempts_by_turn.insert(turn, attempt + 1);
        *ledger.attempts_by_route.entry(route.to_owned()).or_default() += 1;

        let mut generation = self.generation(turn, attempt);
        if route != PREFILL_ROUTE {
            if number("x-bench-digest") != Some(digest(body)) {
                // The one change that is in order asks for the call behind a whole text that the client has.
                let request = String::from_utf8_lossy(body);
                let mut earlier = (0..attempt).map(|attempt| self.generation(turn, attempt));
                let begun = earlier
                    .find(|begun| request.contains(super::quote(begun.text.trim_end()).trim_matches('"')));
                let arguments = begun.ok_or("the body was changed")?.arguments;
                generation = Generation { text: String::new(), arguments, ..generation };
            }
        } else if let Some(prefill) = prefill(body)? {
            ledger.continuations += 1;
            let mut earlier = (0..attempt).map(|attempt| self.generation(turn, attempt));
            let begun = earlier
                .find(|begun| begun.text.starts_with(&prefill))
                .ok_or("a prefill was never generated")?;
            generation =
                Generation { id: generation.id, text: begun.text[prefill.len()..].to_owned(), ..begun };
        }
        let mut dice = self.dice(turn, attempt);
        let fault = (dice.f64() < self.rate).then(|| FAULTS[dice.usize(..FAULTS.len())]);
        let refusal = |status| Reply::Json(status, error_document(dialect, status).into());
        Ok(match fault {
            Some(Fault::ResetBeforeHeaders) => Reply::Reset,
            Some(Fault::ServerError) => refusal([500, 502, 503][dice.usize(..3)]),
            Some(Fault::RateLimit) => refusal(429),
            _ if number("x-bench-stream") == Some(0) => {
                let mut document = generation.document(dialect).into_bytes();
                if fault.is_some() {
                    document.truncate(dice.usize(..document.len()));
                }
                Reply::Json(200, document.into())
            }
            Some(Fault::Broken(place, ending)) => {
                self.broken(dialect, &generation.events(dialect), place, ending, dice)
            }
            None => Reply::Stream(paced(&generation.events(dialect).all, self.events_per_write).into()),
        })
    }

    fn broken(
        &self,
        dialect: Dialect,
        events: &Events,
        place: Place,
        ending: Ending,
        mut dice: Rng,
    ) -> Reply {
        let cut = match place {
            Place::Text if events.text.len() > 1 => dice.usize(events.text.start + 1..events.text.end),
            Place::Opening | Place::Text => events.text.start,
            Place::Tool => dice.usize(events.tool.clone()),
        };
        let mut steps = paced(&events.all[..cut], self.events_per_write);
        steps.push(Step::Pause);
        match ending {
            Ending::ErrorEvent => steps.push(Step::Send(error_event(dialect))),
            Ending::Reset => {
                let torn = events.all[cut].slice(..dice.usize(1..events.all[cut].len() - 2));
                steps.extend([Step::Send(torn), Step::Pause, Step::Reset]);
            }
            Ending::Clean => {}
        }
        Reply::Stream(steps.into())
    }
}

impl Script for Faulty {
    const READS_BODIES: bool = true;

    fn reply(&self, head: &Parts, body: &[u8]) -> Reply {
        self.attempt(head, body).unwrap_or_else(|complaint| {
            self.ledger.lock().unwrap().complaints.push(format!("{complaint}: {}", head.uri));
            Reply::Json(400, format!(r#"{{"error":{{"message":"{complaint}"}}}}"#).into())
        })
    }
}

/// The text that a chat request asks to have continued, in Moonshot's partial mode.
fn prefill(body: &[u8]) -> Result<Option<String>, &'static str> {
    let json: serde_json::Value = serde_json::from_slice(body).map_err(|_| "the body is no longer JSON")?;
    let last =
        json["messages"].as_array().and_then(|messages| messages.last()).ok_or("the messages were lost")?;
    Ok(last["content"].as_str().filter(|_| last["partial"] == true).map(str::to_owned))
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
