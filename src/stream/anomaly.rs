//! Responses that end cleanly at the transport, but not as a complete one is known to end.
//!
//! The first such response is a failure. If the next one has the same anomaly, that is how this server or model
//! responds, and it is relayed as it came.

use std::time::{Duration, Instant};

use crate::call::Call;
use crate::core::{Cause, Failure, Table, fingerprint};

/// An anomaly is relayed once this many consecutive responses have had it.
const REPEAT_COUNT: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Anomaly {
    Empty,
    /// Under a finish reason, a tool call is missing or truncated, or the provider could not parse it.
    MalformedCall,
    /// Arguments that are truncated after about so many tokens, with no finish reason or after the client has been
    /// given part of them. It is never relayed.
    TruncatedCall(u64),
    UnrecognizedBody,
    MalformedEvent,
    /// An end marker with no finish reason, after about so many tokens. Gateways also write that after an interruption.
    MissingFinish(u64),
    /// A finish reason with this hash, which is not known to be successful.
    UnknownFinish(u64),
    /// A model that was asked for its tool call made none.
    NoCall,
}

impl Anomaly {
    /// `is_repeated` makes the failure final, so that no third generation is paid for.
    pub fn into_failure(self, is_repeated: bool) -> Failure {
        let (cause, message) = match self {
            Self::Empty => (Cause::Garbage, "the completion is empty"),
            Self::MalformedCall => (Cause::Garbage, "a tool call is missing, truncated or malformed"),
            Self::TruncatedCall(_) => (Cause::Cut, "the stream ended inside a tool call's arguments"),
            Self::UnrecognizedBody => {
                (Cause::Garbage, "the provider answered 200 with something other than an answer")
            }
            Self::MalformedEvent => (Cause::Garbage, "the stream has an event that is not JSON"),
            Self::MissingFinish(_) => (Cause::Cut, "the stream ended before the answer finished"),
            Self::UnknownFinish(_) => {
                (Cause::Cut, "the finish reason is not one that is known to be successful")
            }
            Self::NoCall => (Cause::Garbage, "the model did not make its call again"),
        };
        Failure {
            billed: true,
            is_final: is_repeated,
            oddity: Some(self.hash()),
            ..Failure::new(cause, message)
        }
    }

    /// Returns a hash of this anomaly, whose lowest byte is its `get_kind`.
    fn hash(self) -> u64 {
        fingerprint(format!("{self:?}").as_bytes()) << 8 | u64::from(self.get_kind())
    }

    /// Two anomalies of one kind count as a repeat.
    fn get_kind(self) -> u8 {
        match self {
            Self::Empty => 0,
            Self::MalformedCall => 1,
            Self::TruncatedCall(_) => 2,
            Self::UnrecognizedBody => 3,
            Self::MalformedEvent => 4,
            Self::MissingFinish(_) | Self::UnknownFinish(_) => 5,
            Self::NoCall => 6,
        }
    }

    /// Returns what is remembered between requests, if a server may do this in all of its responses.
    fn to_server_trait(self) -> Option<Self> {
        match self {
            Self::MissingFinish(_) => Some(Self::MissingFinish(0)),
            Self::MalformedEvent | Self::UnknownFinish(_) => Some(self),
            _ => None,
        }
    }
}

/// How the last responses of one key and model ended.
#[derive(Clone, Copy)]
enum LastEnding {
    Recognized,
    /// `count` consecutive responses have had `anomaly`. The last of them ended at `ended_at`.
    Anomalous {
        anomaly: Anomaly,
        count: u8,
        ended_at: Instant,
    },
}

impl LastEnding {
    /// Returns true if the last response ended with a successful finish reason, or the last but one did.
    fn is_recognized(self) -> bool {
        matches!(self, Self::Recognized | Self::Anomalous { count: 0, .. })
    }
}

/// A route's endings, by a hash of the key, the model and the dialect, and by whether the response called a tool.
pub struct EndingHistory(Table<(u64, bool), LastEnding>);

impl Default for EndingHistory {
    fn default() -> Self {
        Self(Table::new(1024, Duration::from_secs(24 * 3600)))
    }
}

/// Compares one attempt's response with those before it.
pub struct AnomalyDetector {
    /// The hash of the anomaly for which this attempt is made, if there was one.
    previous: Option<u64>,
    source: u64,
    started_at: Instant,
}

impl AnomalyDetector {
    pub fn new(call: &Call, started_at: Instant) -> Self {
        let (key, model) = call.key_and_model();
        Self {
            previous: call.earlier.as_ref().and_then(|failure| failure.oddity),
            source: (key ^ model).wrapping_add(call.endpoint().dialect as u64),
            started_at,
        }
    }

    /// Returns true if the previous attempt of this request had an anomaly of the same kind.
    pub fn is_repeated(&self, anomaly: Anomaly) -> bool {
        match anomaly {
            // At another length it is another interruption.
            Anomaly::TruncatedCall(_) => self.previous == Some(anomaly.hash()),
            _ => self.previous.is_some_and(|previous| previous as u8 == anomaly.get_kind()),
        }
    }

    pub fn was_recognized(&self, history: &EndingHistory, has_call: bool, now: Instant) -> bool {
        history.0.get(&(self.source, has_call), now).is_some_and(LastEnding::is_recognized)
    }

    pub fn record_recognized(&self, history: &EndingHistory, has_call: bool, now: Instant) {
        history.0.insert((self.source, has_call), LastEnding::Recognized, now);
    }

    /// Records `anomaly` in a response that has content. Returns true if it is a repeat, in any request.
    pub fn record_anomaly(
        &self,
        history: &EndingHistory,
        anomaly: Anomaly,
        has_call: bool,
        now: Instant,
    ) -> bool {
        let Some(server_trait) = anomaly.to_server_trait() else { return self.is_repeated(anomaly) };
        let is_missing_finish = matches!(anomaly, Anomaly::MissingFinish(_));
        let create = || LastEnding::Anomalous { anomaly: server_trait, count: 1, ended_at: now };
        history.0.update((self.source, has_call), now, create, |last| {
            let sends_finish_reasons = is_missing_finish && last.is_recognized();
            let (count, ended_at) = match *last {
                // On a server that sends finish reasons, a missing one is an interruption, and those fall anywhere.
                _ if self.previous == Some(anomaly.hash())
                    || self.is_repeated(anomaly) && !sends_finish_reasons =>
                {
                    (REPEAT_COUNT, now)
                }
                LastEnding::Recognized if sends_finish_reasons => (0, now),
                // Concurrent responses count once, since one fault at a gateway ends them all.
                LastEnding::Anomalous { anomaly, count, ended_at } if anomaly == server_trait => {
                    if ended_at <= self.started_at && ended_at < now {
                        (count.saturating_add(1), now)
                    } else {
                        (count, ended_at)
                    }
                }
                _ => (1, now),
            };
            *last = LastEnding::Anomalous { anomaly: server_trait, count, ended_at };
            count >= REPEAT_COUNT
        })
    }

    /// Returns how many more responses must have `anomaly` before it is relayed. Returns `None` if the last
    /// response did not have it.
    pub fn count_needed_repeats(
        &self,
        history: &EndingHistory,
        anomaly: Anomaly,
        has_call: bool,
        now: Instant,
    ) -> Option<u8> {
        match history.0.get(&(self.source, has_call), now)? {
            LastEnding::Anomalous { anomaly: last, count, .. } if anomaly.to_server_trait() == Some(last) => {
                Some(REPEAT_COUNT.saturating_sub(count))
            }
            _ => None,
        }
    }
}
