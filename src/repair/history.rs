//! What is remembered between the repairs of one session, and when a session is refused.

use std::time::{Duration, Instant};

use super::envelope::Envelope;
use super::job::History;
use super::trend::Sample;
use super::{SESSION_LIFE, Settings};
use crate::core::Table;

const MAX_SESSIONS: usize = 1024;
/// A larger envelope is not kept for the session's next request.
const MAX_KEPT_ENVELOPE: usize = 64 << 10;

/// Digests of the caller's key and of the session's name, so that callers never see each other's code.
pub type Key = (u64, u64);

#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub wait: Duration,
}

/// Each history, with the time of its last sample.
pub struct Repairs(Table<Key, (History, Instant)>);

impl Default for Repairs {
    fn default() -> Self {
        Self(Table::new(MAX_SESSIONS, SESSION_LIFE))
    }
}

impl Repairs {
    /// The session's past, unless it is being refused. One that has sat out its refusal starts afresh.
    pub fn history(&self, key: Key, settings: &Settings, now: Instant) -> Result<History, Refusal> {
        let Some((history, since)) = self.0.get(&key, now) else { return Ok(History::default()) };
        let Some(reason) = history.trend.exhausted(settings.patience) else { return Ok(history) };
        let wait = (since + settings.cooldown.0).saturating_duration_since(now);
        if !wait.is_zero() {
            return Err(Refusal { reason, wait });
        }
        self.0.remove(&key);
        Ok(History::default())
    }

    /// Adds a request's `sample`, with the last envelope that was sent for it.
    pub fn record(&self, key: Key, sample: Sample, sent: Option<&Envelope>, now: Instant) {
        let is_small = |envelope: &Envelope| {
            envelope.context.original_code.len() <= MAX_KEPT_ENVELOPE
                && serde_json::to_vec(envelope).is_ok_and(|json| json.len() <= MAX_KEPT_ENVELOPE)
        };
        let kept = sent.map(Envelope::remembered).filter(|envelope| is_small(envelope));
        let add = |(history, since): &mut (History, Instant)| {
            history.trend.observe(sample);
            (history.last_envelope, *since) = (kept, now);
        };
        self.0.update(key, now, || (History::default(), now), add);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_session_is_refused_for_the_cooldown_and_alone() {
        let (repairs, settings, start) = (Repairs::default(), Settings::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for _ in 0..4 {
            repairs.record((0, 1), Sample::new("e", Some(2), None), None, start);
        }
        let refusal = repairs.history((0, 1), &settings, at(20)).unwrap_err();
        assert_eq!(refusal.wait, Duration::from_secs(40));
        assert!(refusal.reason.contains("[2, 2, 2, 2]"), "{refusal:?}");
        assert!(repairs.history((0, 2), &settings, at(20)).is_ok());
        assert!(repairs.history((0, 1), &settings, at(60)).is_ok());
        repairs.record((0, 1), Sample::new("e", Some(2), None), None, at(60));
        assert_eq!(repairs.history((0, 1), &settings, at(61)).unwrap().trend.summary(3).error_counts, [2]);
    }
}
