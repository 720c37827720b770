//! Finds the anomalies in a stream that has ended cleanly, and decides whether it is relayed all the same.

use bytes::Bytes;

use super::Events;
use crate::core::{Cause, Failure, now};
use crate::dialect::seam::Unjoinable;
use crate::dialect::{Finish, Transcript, is_truncated_json};
use crate::stream::State;
use crate::stream::anomaly::{Anomaly, EndingHistory};
use crate::stream::gate::Mode;
use crate::wire::sse;

/// The code of a failure that an overlapping prefill may cure.
pub const UNVERIFIED_JOIN: &str = "unverified_join";

/// The end of a stream that failed for an anomaly, as the provider sent it.
pub struct WithheldEnding {
    anomaly: Anomaly,
    pub(super) bytes: Bytes,
}

impl Events {
    /// To be called when the stream has finished or sent its end marker. `is_finished` is false if that marker is
    /// the only sign of an end.
    pub(super) fn check_ending(&mut self, is_finished: bool) -> Result<(), Failure> {
        if self.setup.route.config.is_relayed {
            return Ok(());
        }
        let has_call = self.progress.so_far.has_tool_call;
        match self.find_ending_anomaly(is_finished) {
            Some(anomaly) => self.check_anomaly(anomaly),
            None if self.progress.finish == Some(Finish::Normal) && !self.has_malformed_event => {
                self.setup.anomalies.record_recognized(self.get_history(), has_call, now());
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn find_ending_anomaly(&self, is_finished: bool) -> Option<Anomaly> {
        let (progress, transcript) = (&self.progress, self.progress.transcript.as_ref());
        let has_call = progress.so_far.has_tool_call;
        let is_truncated = has_call && transcript.is_some_and(Transcript::has_cut_arguments);
        let lacks_call = progress.implies_tool_call && !has_call;
        let token_count = self.own_progress().estimated_output();
        let is_held = self.gate.reason().is_some();
        let is_in_doubt = self.mode() != Mode::Live && progress.is_finish_in_doubt();
        let has_partial_call = has_call && transcript.is_some_and(|it| !it.has_whole_calls());
        match progress.finish {
            _ if self.setup.is_hedge && !progress.so_far.has_words => Some(Anomaly::Empty),
            Some(Finish::Normal) if is_held && progress.is_empty() => Some(Anomaly::Empty),
            Some(Finish::Normal) if is_truncated && !self.client_position().so_far.has_tool_call => {
                Some(Anomaly::MalformedCall)
            }
            Some(Finish::Normal) if is_truncated && transcript.is_some_and(Transcript::ends_in_arguments) => {
                Some(Anomaly::TruncatedCall(token_count))
            }
            None if is_truncated => Some(Anomaly::TruncatedCall(token_count)),
            Some(Finish::Normal) if lacks_call && !self.client_position().so_far.has_answer => {
                Some(Anomaly::MalformedCall)
            }
            Some(Finish::Unknown(_)) if is_in_doubt && progress.implies_tool_call => {
                Some(Anomaly::MalformedCall)
            }
            Some(Finish::Unknown(reason)) if is_in_doubt => Some(Anomaly::UnknownFinish(reason)),
            Some(_) => None,
            None if is_finished && !has_partial_call && !progress.lacks_finish_reason() => None,
            // A closing usage report stands in for the finish reason, on a server that sends none.
            None if is_finished && !has_partial_call && !self.has_sent_finish_reasons() => None,
            None => Some(Anomaly::MissingFinish(token_count)),
        }
    }

    /// Returns `Ok` if the response is relayed in spite of `anomaly`.
    pub(super) fn check_anomaly(&mut self, anomaly: Anomaly) -> Result<(), Failure> {
        let is_repeated = self.record_anomaly(anomaly);
        let is_empty_hedge = anomaly == Anomaly::Empty && self.setup.is_hedge;
        if is_repeated && !matches!(anomaly, Anomaly::TruncatedCall(_)) && !is_empty_hedge {
            return Ok(());
        }
        self.withheld_ending = Some(Box::new(WithheldEnding { anomaly, bytes: Bytes::new() }));
        Err(anomaly.into_failure(is_repeated))
    }

    /// For an event that is not JSON. A recovery's stream cannot be rewritten around one.
    pub(super) fn check_malformed_event(&mut self, event: &sse::Event) -> Result<(), Failure> {
        let is_relayed = self.setup.route.config.is_relayed;
        if !is_relayed && is_truncated_json(&event.data) {
            return Err(Failure {
                billed: true,
                ..Failure::new(Cause::Garbage, "the stream has a truncated event")
            });
        }
        let anomaly = Anomaly::MalformedEvent;
        let is_repeated = is_relayed
            || self.has_malformed_event
            || self.setup.anomalies.record_anomaly(self.get_history(), anomaly, false, now());
        if !is_repeated || self.seam.is_some() {
            return Err(anomaly.into_failure(is_repeated));
        }
        // The transcript lacks whatever that event adds, so nothing can be continued from it.
        (self.has_malformed_event, self.progress.transcript) = (true, None);
        Ok(())
    }

    /// For a body that has ended cleanly with no finish, and with `rest` after its last event. Returns `Ok` if it
    /// holds nothing of this dialect, and is relayed.
    pub(super) fn check_unfinished_body(&mut self, rest: &[u8]) -> Result<(), Failure> {
        let interruption = || Failure::new(Cause::Cut, "the stream ended before the answer finished");
        if self.has_malformed_event
            || self.progress.so_far.has_opening
            || self.progress.so_far.has_words
            || self.seam.is_some()
        {
            return Err(interruption());
        }
        let has_content = |event: &sse::Event| {
            !event.data.is_empty() || !event.raw.trim_ascii().is_empty() && !sse::begins_with_field(event.raw)
        };
        let events: Vec<_> = sse::events(self.gate.get_held_bytes()).filter(has_content).collect();
        let has_foreign_rest = !sse::begins_with_field(rest) && !is_truncated_json(rest);
        let is_page = events.first().map_or(rest, |event| event.raw).trim_ascii_start().starts_with(b"<");
        if events.iter().any(|event| self.setup.dialect.recognizes_event(event))
            || !has_foreign_rest && (events.is_empty() || !rest.trim_ascii().is_empty())
        {
            return Err(interruption());
        }
        let anomaly = Anomaly::UnrecognizedBody;
        let is_repeated = self.setup.route.config.is_relayed || self.setup.anomalies.is_repeated(anomaly);
        // An SDK would read a web page as an empty completion.
        if is_repeated && !is_page { Ok(()) } else { Err(anomaly.into_failure(is_repeated)) }
    }

    /// Returns the failure of a recovery whose stream was not verified.
    pub(super) fn reject_recovery(&self, why: Unjoinable) -> Failure {
        let garbage = |message| Failure { billed: true, ..Failure::new(Cause::Garbage, message) };
        let anomaly = match why {
            Unjoinable::Empty => Anomaly::Empty,
            Unjoinable::NoCall => Anomaly::NoCall,
            Unjoinable::NoAnswer => return garbage("the model reasoned on and gave no answer"),
            Unjoinable::Text(message) => {
                return Failure { is_final: true, code: UNVERIFIED_JOIN, ..garbage(message) };
            }
            Unjoinable::Because(message) => return Failure { is_final: true, ..garbage(message) },
        };
        anomaly.into_failure(self.setup.anomalies.is_repeated(anomaly))
    }

    /// Returns the bytes of a stream that failed for an anomaly which its client can see for itself.
    pub(in crate::stream) fn get_self_evident_ending(&self) -> Option<&Bytes> {
        let ending = self.withheld_ending.as_ref()?;
        let is_evident =
            ending.anomaly == Anomaly::Empty || matches!(self.progress.finish, Some(Finish::Unknown(_)));
        is_evident.then_some(&ending.bytes)
    }

    /// Returns true if one more response with this stream's anomaly would show the stream to be complete.
    pub(in crate::stream) fn needs_confirmation(&self) -> bool {
        self.count_needed_repeats() == Some(1)
    }

    /// Returns true if a later response has ended without this stream's anomaly.
    pub(in crate::stream) fn is_anomaly_disproved(&self) -> bool {
        self.count_needed_repeats().is_none()
    }

    /// Returns the rest of the stream, if a later response has shown that its anomaly is how this server ends one.
    pub(in crate::stream) fn take_confirmed_ending(&mut self) -> Option<Bytes> {
        if self.count_needed_repeats() != Some(0) {
            return None;
        }
        self.tally.record_late_delivery();
        self.progress.trust_end();
        self.setup.stats.account().is_whole = true;
        self.withheld_ending.take().map(|ending| ending.bytes)
    }

    fn count_needed_repeats(&self) -> Option<u8> {
        let (anomaly, has_call) =
            (self.withheld_ending.as_ref()?.anomaly, self.progress.so_far.has_tool_call);
        self.setup.anomalies.count_needed_repeats(self.get_history(), anomaly, has_call, now())
    }

    fn has_sent_finish_reasons(&self) -> bool {
        [false, true]
            .into_iter()
            .any(|has_call| self.setup.anomalies.was_recognized(self.get_history(), has_call, now()))
    }

    fn record_anomaly(&self, anomaly: Anomaly) -> bool {
        let so_far = self.progress.so_far;
        match so_far.has_words {
            true => {
                self.setup.anomalies.record_anomaly(self.get_history(), anomaly, so_far.has_tool_call, now())
            }
            false => self.setup.anomalies.is_repeated(anomaly),
        }
    }

    fn get_history(&self) -> &EndingHistory {
        &self.setup.route.state::<State>().endings
    }
}
