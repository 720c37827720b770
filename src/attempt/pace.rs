//! Learns from a 429 how fast the requests that wait may leave.
//!
//! The rate is what the provider accepted in the second before it refused, less a margin. It then creeps up,
//! slowly at first, so that a limit that has lifted is found without hitting one that has not.

use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);
const MARGIN: f64 = 0.93;
/// After this long without a 429 the rate has doubled.
const DOUBLING: f64 = 15.0;
/// With nothing accepted to go by, start at this rate and speed up with each departure.
const BLIND_RATE: f64 = 4.0;
const BLIND_GROWTH: f64 = 1.3;
const MEMORY: Duration = Duration::from_secs(60);

/// The round of departures that an attempt belongs to. All refusals from one round teach one lesson.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Round(u32);

#[derive(Debug)]
pub struct Pace {
    round: u32,
    sent_in_round: u32,
    recent: Recent,
    last_departure: Instant,
    lesson: Option<Lesson>,
}

#[derive(Debug, Clone, Copy)]
struct Lesson {
    accepted: f64,
    period: Duration,
    /// The rate that was refused, if one had been learned.
    refused_rate: Option<f64>,
    was_round_wasted: bool,
    resume_at: Instant,
}

/// Departures in this second and the one before.
#[derive(Debug)]
struct Recent {
    since: Instant,
    current: f64,
    previous: f64,
}

impl Recent {
    fn roll(&mut self, now: Instant) {
        match now.saturating_duration_since(self.since) {
            age if age >= 2 * SECOND => *self = Self { since: now, current: 0.0, previous: 0.0 },
            age if age >= SECOND => {
                *self = Self { since: self.since + SECOND, current: 0.0, previous: self.current }
            }
            _ => {}
        }
    }

    fn in_last_second(&mut self, now: Instant) -> f64 {
        self.roll(now);
        self.current + self.previous * (1.0 - now.saturating_duration_since(self.since).as_secs_f64())
    }
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        let recent = Recent { since: now, current: 0.0, previous: 0.0 };
        Self { round: 0, sent_in_round: 0, recent, last_departure: now, lesson: None }
    }

    /// When the pause after the last 429 ends, while it lasts.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.lesson.map(|lesson| lesson.resume_at).filter(|&resume_at| now < resume_at)
    }

    /// Whether the attempt of `round` is the only one that has left since the last pause.
    pub fn is_first_after_pause(&self, round: Round) -> bool {
        self.lesson.is_some() && round == Round(self.round) && self.sent_in_round == 1
    }

    /// When the first request in the queue may leave.
    pub fn next_departure(&self, now: Instant) -> Instant {
        match self.lesson {
            Some(lesson) if self.sent_in_round == 0 => lesson.resume_at,
            Some(lesson) => lesson.resume_at.max(self.last_departure + self.interval(now)),
            None => now,
        }
    }

    /// The time between two departures from the queue.
    pub fn interval(&self, now: Instant) -> Duration {
        let blind = || BLIND_RATE * BLIND_GROWTH.powf(self.sent_in_round.into());
        SECOND.div_f64(self.learned_rate(now).unwrap_or_else(blind))
    }

    pub fn depart(&mut self, now: Instant) -> Round {
        self.lesson.take_if(|lesson| now > lesson.resume_at + MEMORY);
        self.recent.roll(now);
        self.recent.current += 1.0;
        self.sent_in_round = self.sent_in_round.saturating_add(1);
        self.last_departure = now;
        Round(self.round)
    }

    /// `asked` is the provider's wait, and `usual` the pause to take when it names none.
    pub fn refused(&mut self, round: Round, asked: Option<Duration>, usual: Duration, now: Instant) {
        let asked = asked.filter(|wait| !wait.is_zero());
        let resume_at = now + asked.unwrap_or(usual);
        if round == Round(self.round) {
            self.lesson = Some(Lesson {
                accepted: self.recent.in_last_second(now),
                period: asked.unwrap_or(2 * usual).clamp(Duration::from_millis(1), SECOND),
                refused_rate: self.learned_rate(now),
                was_round_wasted: self.sent_in_round == 1,
                resume_at,
            });
            (self.round, self.sent_in_round) = (self.round.wrapping_add(1), 0);
        }
        self.recent.current = (self.recent.current - 1.0).max(0.0);
        if let Some(lesson) = &mut self.lesson {
            lesson.accepted -= 1.0;
            lesson.resume_at = lesson.resume_at.max(resume_at);
        }
    }

    fn learned_rate(&self, now: Instant) -> Option<f64> {
        let lesson = self.lesson?;
        let seen = MARGIN * lesson.accepted / lesson.period.as_secs_f64();
        let rate = match lesson.refused_rate {
            // The pause was too short, which says nothing of the rate.
            Some(refused) if lesson.was_round_wasted => refused,
            Some(refused) => seen.clamp(0.7 * refused, 0.85 * refused),
            None if lesson.accepted >= 0.5 => seen,
            None => return None,
        };
        let calm = now.saturating_duration_since(lesson.resume_at).as_secs_f64();
        Some(rate.max(0.5) * (1.0 + (calm / DOUBLING).powi(5)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five a second. Given the time and the times accepted so far, returns the wait that a request needs.
    type Limiter = fn(f64, &[f64]) -> f64;

    fn sliding(now: f64, accepted: &[f64]) -> f64 {
        accepted.iter().rev().nth(4).map_or(0.0, |fifth| fifth + 1.0 - now)
    }

    fn fixed(now: f64, accepted: &[f64]) -> f64 {
        let window = |time: f64| (time + 0.3).floor();
        if accepted.iter().filter(|&&time| window(time) == window(now)).count() < 5 {
            0.0
        } else {
            window(now) + 0.7 - now
        }
    }

    fn bucket(now: f64, accepted: &[f64]) -> f64 {
        accepted.iter().fold(0.0, |full_at: f64, &time| full_at.max(time) + 0.2) - 0.8 - now
    }

    /// Sends fifty at once; returns the seconds taken and the 429s after the first burst.
    fn drain(limiter: Limiter, hint: fn(f64) -> Option<f64>) -> (f64, u32) {
        let start = Instant::now();
        let (mut pace, mut now, mut accepted, mut refusals) = (Pace::new(start), start, Vec::new(), 0);
        let mut rounds: Vec<Round> = (0..50).map(|_| pace.depart(start)).collect();
        while accepted.len() < 50 {
            let round = rounds.pop().unwrap_or_else(|| {
                now = pace.next_departure(now).max(now) + Duration::from_millis(1);
                pace.depart(now)
            });
            let time = (now - start).as_secs_f64();
            match limiter(time, &accepted) {
                ..1e-9 => accepted.push(time),
                wait => {
                    refusals += 1;
                    pace.refused(
                        round,
                        hint(wait).map(Duration::from_secs_f64),
                        Duration::from_millis(500),
                        now,
                    );
                }
            }
        }
        (accepted[49], refusals - 45)
    }

    #[test]
    fn fifty_calls_against_five_a_second_drain_near_the_ideal_time() {
        for (name, limiter) in [("sliding", sliding as Limiter), ("fixed", fixed), ("bucket", bucket)] {
            for hint in [|_| None, |_| Some(1.0), Some] {
                let (seconds, refusals) = drain(limiter, hint);
                assert!(
                    seconds < 1.4 * 9.0 && refusals < 20,
                    "{name}, {:?}: {seconds} s, {refusals} refusals",
                    hint(0.5)
                );
            }
        }
    }

    #[test]
    fn a_passing_refusal_of_everything_costs_little() {
        let (seconds, refusals) = drain(|now, _| 0.9 - now, |_| Some(1.0));
        assert!(seconds < 2.5 && refusals == 5, "{seconds} s, {refusals} refusals");
    }
}
