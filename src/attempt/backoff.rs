//! How long to wait before the next attempt.

use std::borrow::Cow;
use std::time::Duration;

pub use super::trend::Trend;

/// A backoff policy. Register one with [`crate::Policies::with`] and name it in `backoff.policy`.
pub trait Backoff: Send + Sync + 'static {
    /// `attempt` is the number of the attempt that just failed, from 1. The proxy adds jitter to the wait,
    /// then clamps it to `bounds`.
    fn wait(&self, attempt: u32, route: &RouteSummary, bounds: Bounds) -> Wait;

    /// The share by which a wait may be longer or shorter, unless `backoff.jitter` is set.
    fn jitter(&self) -> f64 {
        0.1
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RouteSummary {
    /// Of the last ten attempts; `None` with no history.
    pub success_rate: Option<f64>,
    pub trend: Trend,
    /// What is left of the pause, while the breaker is open.
    pub breaker_pause: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub initial: Duration,
    pub max: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    pub duration: Duration,
    /// Shown in the retry's log line.
    pub reason: Cow<'static, str>,
}

impl Wait {
    pub fn new(duration: Duration, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { duration, reason: reason.into() }
    }

    /// `random` is in `0.0..1.0`.
    pub(crate) fn settled(self, jitter: f64, random: f64, bounds: Bounds) -> Self {
        let shaken = scaled(self.duration, 1.0 + jitter * (2.0 * random - 1.0));
        Self { duration: shaken.clamp(bounds.initial, bounds.max), ..self }
    }
}

fn scaled(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// `initial × factor^(attempt − 1)`.
pub struct Exponential {
    pub factor: f64,
}

impl Backoff for Exponential {
    fn wait(&self, attempt: u32, _: &RouteSummary, bounds: Bounds) -> Wait {
        let grown = scaled(bounds.initial, self.factor.powf(attempt.saturating_sub(1).into()));
        Wait::new(grown.min(bounds.max), "exponential backoff")
    }
}

/// The policy named `default`: it follows the breaker and the trend.
pub struct ByTrend {
    pub base: Duration,
    pub not_easing: Duration,
    pub worsening: Duration,
}

impl Backoff for ByTrend {
    fn wait(&self, _: u32, route: &RouteSummary, _: Bounds) -> Wait {
        match (route.breaker_pause, route.trend) {
            (Some(pause), _) => Wait::new(pause, "the breaker is open"),
            (None, Trend::Calm | Trend::Easing) => Wait::new(self.base, "failures are few or easing"),
            (None, Trend::Steady) => Wait::new(self.not_easing, "failures are not easing"),
            (None, Trend::Worsening) => Wait::new(self.worsening, "failures are worsening"),
        }
    }

    fn jitter(&self) -> f64 {
        0.2
    }
}

/// Follows the route's recent success rate.
pub struct Adaptive;

impl Backoff for Adaptive {
    fn wait(&self, _: u32, route: &RouteSummary, bounds: Bounds) -> Wait {
        let Some(rate) = route.success_rate else { return Wait::new(bounds.initial, "no history") };
        let duration = match rate {
            rate if rate > 0.8 => bounds.initial,
            rate if rate > 0.5 => (bounds.initial + bounds.max) / 2,
            _ => bounds.max,
        };
        Wait::new(duration, format!("success rate {:.0}%", rate * 100.0))
    }

    fn jitter(&self) -> f64 {
        0.15
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: Bounds = Bounds { initial: Duration::from_millis(500), max: Duration::from_secs(10) };
    const CALM: RouteSummary = RouteSummary { success_rate: None, trend: Trend::Calm, breaker_pause: None };

    fn millis(policy: &dyn Backoff, attempt: u32, route: RouteSummary, random: f64) -> u128 {
        let wait = policy.wait(attempt, &route, BOUNDS).settled(policy.jitter(), random, BOUNDS);
        (wait.duration.as_micros() + 500) / 1000
    }

    #[test]
    fn exponential_grows_to_the_maximum_within_its_jitter() {
        let policy = Exponential { factor: 1.5 };
        assert_eq!(
            [1, 2, 3, 9, u32::MAX].map(|attempt| millis(&policy, attempt, CALM, 0.5)),
            [500, 750, 1125, 10_000, 10_000]
        );
        assert_eq!([0.0, 1.0].map(|random| millis(&policy, 2, CALM, random)), [675, 825]);
        assert_eq!([millis(&policy, 1, CALM, 0.0), millis(&policy, 20, CALM, 1.0)], [500, 10_000]);
    }

    #[test]
    fn default_follows_the_breaker_then_the_trend() {
        let [base, not_easing, worsening] = [800, 2500, 8000].map(Duration::from_millis);
        let policy = ByTrend { base, not_easing, worsening };
        assert_eq!(
            Trend::ALL.map(|trend| millis(&policy, 1, RouteSummary { trend, ..CALM }, 0.5)),
            [800, 800, 2500, 8000]
        );
        let open =
            RouteSummary { breaker_pause: Some(Duration::from_secs(2)), trend: Trend::Worsening, ..CALM };
        assert_eq!([0.0, 1.0].map(|random| millis(&policy, 1, open, random)), [1600, 2400]);
    }

    #[test]
    fn adaptive_follows_the_success_rate() {
        let rates = [None, Some(0.9), Some(0.8), Some(0.6), Some(0.5)];
        let waits =
            rates.map(|success_rate| millis(&Adaptive, 1, RouteSummary { success_rate, ..CALM }, 0.5));
        assert_eq!(waits, [500, 500, 5250, 5250, 10_000]);
    }
}
