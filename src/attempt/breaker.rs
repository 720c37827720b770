//! The circuit breaker, as a state machine.

use std::time::{Duration, Instant};

use super::trend::Trend;

/// The pause grows no further than this, or than `cooldown` if that is longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const GROWTH: f64 = 1.5;

#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    pub failures: u32,
    pub cooldown: Duration,
}

crate::named_enum! {
    /// In the order of the metric's values.
    #[derive(PartialOrd, Ord)]
    pub enum Phase {
        Closed = "closed",
        HalfOpen = "half_open",
        Open = "open",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Success,
    Failure,
    /// The attempt says nothing about health, or its client left.
    Neutral,
}

/// Given to an admitted attempt, and handed back with its result.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stamp {
    epoch: u32,
    pub is_probe: bool,
}

#[derive(Debug, Default)]
pub struct Breaker {
    streak: u32,
    /// Changes at each opening and closing, so that failures of attempts begun earlier are ignored.
    epoch: u32,
    pause: Duration,
    open: Option<Open>,
}

/// Probes leave in rounds. A round that brings no verdict within `cooldown` is followed by one twice as
/// large, so neither a hung probe nor a slow generation holds the others up for long.
#[derive(Debug, Clone, Copy)]
struct Open {
    next_round: Instant,
    round_size: u32,
    slots: u32,
}

impl Breaker {
    pub fn phase(&self, now: Instant) -> Phase {
        match self.open {
            None => Phase::Closed,
            Some(open) if open.round_size == 0 && now < open.next_round => Phase::Open,
            Some(_) => Phase::HalfOpen,
        }
    }

    /// When to ask again, if no attempt may leave now.
    pub fn blocked_until(&self, now: Instant) -> Option<Instant> {
        self.open.filter(|open| open.slots == 0 && now < open.next_round).map(|open| open.next_round)
    }

    pub fn admit(&mut self, now: Instant, thresholds: Thresholds) -> Stamp {
        if let Some(open) = &mut self.open {
            if open.slots == 0 && now >= open.next_round {
                let round_size = open.round_size.saturating_mul(2).max(1);
                *open = Open {
                    next_round: now + thresholds.cooldown.min(LONGEST_PAUSE),
                    round_size,
                    slots: round_size,
                };
            }
            open.slots = open.slots.saturating_sub(1);
        }
        Stamp { epoch: self.epoch, is_probe: self.open.is_some() }
    }

    /// Returns the new phase if the breaker tripped or closed.
    pub fn record(
        &mut self,
        stamp: Stamp,
        signal: Signal,
        trend: Trend,
        now: Instant,
        thresholds: Thresholds,
    ) -> Option<Phase> {
        let is_current = stamp.epoch == self.epoch;
        match (signal, &mut self.open) {
            (Signal::Success, None) => self.streak = 0,
            (Signal::Success, Some(_)) if stamp.is_probe => {
                *self = Self { epoch: self.epoch.wrapping_add(1), pause: self.pause, ..Self::default() };
                return Some(Phase::Closed);
            }
            (Signal::Neutral, Some(open)) if stamp.is_probe && is_current => open.slots += 1,
            (Signal::Failure, Some(_)) if is_current => self.trip(trend, now, thresholds),
            (Signal::Failure, None) if is_current => {
                self.streak += 1;
                if self.streak >= thresholds.failures {
                    self.pause = Duration::ZERO;
                    self.trip(trend, now, thresholds);
                    return Some(Phase::Open);
                }
            }
            _ => {}
        }
        None
    }

    /// Whether nothing would be lost by forgetting this breaker.
    pub fn is_at_rest(&self) -> bool {
        self.open.is_none() && self.streak == 0
    }

    fn trip(&mut self, trend: Trend, now: Instant, thresholds: Thresholds) {
        self.pause = match trend {
            _ if self.pause.is_zero() => thresholds.cooldown,
            Trend::Worsening => self.pause.mul_f64(GROWTH).min(LONGEST_PAUSE.max(thresholds.cooldown)),
            Trend::Steady => self.pause,
            Trend::Easing | Trend::Calm => self.pause.div_f64(GROWTH).max(thresholds.cooldown / 2),
        };
        self.epoch = self.epoch.wrapping_add(1);
        self.open = Some(Open { next_round: now + self.pause, round_size: 0, slots: 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLDS: Thresholds = Thresholds { failures: 5, cooldown: Duration::from_secs(2) };

    fn attempt(breaker: &mut Breaker, signal: Signal, trend: Trend, now: Instant) -> Option<Phase> {
        let stamp = breaker.admit(now, THRESHOLDS);
        breaker.record(stamp, signal, trend, now, THRESHOLDS)
    }

    fn tripped(now: Instant) -> Breaker {
        let mut breaker = Breaker::default();
        let changes: Vec<_> =
            (0..5).map(|_| attempt(&mut breaker, Signal::Failure, Trend::Worsening, now)).collect();
        assert_eq!(changes, [None, None, None, None, Some(Phase::Open)]);
        breaker
    }

    #[test]
    fn a_two_minute_outage_costs_two_dozen_probes() {
        let start = Instant::now();
        let (mut breaker, mut now, mut pauses) = (tripped(start), start, Vec::new());
        while now - start < Duration::from_secs(120) {
            let next = breaker.blocked_until(now).unwrap();
            pauses.push((next - now).as_millis());
            now = next;
            attempt(&mut breaker, Signal::Failure, Trend::Worsening, now);
        }
        assert_eq!(pauses[..5], [2000, 3000, 4500, 5000, 5000]);
        assert_eq!(pauses.len(), 26);
        now = breaker.blocked_until(now).unwrap();
        attempt(&mut breaker, Signal::Failure, Trend::Easing, now);
        assert_eq!((breaker.blocked_until(now).unwrap() - now).as_millis(), 3333);
    }

    #[test]
    fn a_silent_probe_is_followed_by_more_and_a_departed_one_by_the_next() {
        let start = Instant::now();
        let mut breaker = tripped(start);
        let now = start + THRESHOLDS.cooldown;
        let departed = breaker.admit(now, THRESHOLDS);
        assert_eq!(
            (breaker.phase(now), breaker.blocked_until(now)),
            (Phase::HalfOpen, Some(now + THRESHOLDS.cooldown))
        );
        breaker.record(departed, Signal::Neutral, Trend::Calm, now, THRESHOLDS);
        assert_eq!(breaker.blocked_until(now), None);
        breaker.admit(now, THRESHOLDS);

        let later = now + THRESHOLDS.cooldown;
        breaker.admit(later, THRESHOLDS);
        assert_eq!(breaker.blocked_until(later), None);
        assert_eq!(attempt(&mut breaker, Signal::Success, Trend::Calm, later), Some(Phase::Closed));
    }

    #[test]
    fn results_of_attempts_begun_before_the_trip_are_ignored() {
        let now = Instant::now();
        let early = Breaker::default().admit(now, THRESHOLDS);
        let mut breaker = tripped(now);
        for signal in [Signal::Success, Signal::Failure] {
            assert_eq!(breaker.record(early, signal, Trend::Worsening, now, THRESHOLDS), None);
            assert_eq!(breaker.blocked_until(now), Some(now + THRESHOLDS.cooldown));
        }
    }
}
