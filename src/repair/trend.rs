//! Whether repairs are getting anywhere.

use serde::Serialize;

const KEPT: usize = 10;

/// What is known of the code after one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub errors: Option<u32>,
    pub confidence: Option<f64>,
    /// Stands in for a count: the same error again is no progress.
    fingerprint: u64,
}

impl Sample {
    pub fn new(error: &str, errors: Option<u32>, confidence: Option<f64>) -> Self {
        Self { errors, confidence, fingerprint: crate::core::fingerprint(error.trim().as_bytes()) }
    }

    fn improves_on(&self, earlier: &Self) -> bool {
        match (self.errors, earlier.errors) {
            (Some(now), Some(before)) => now < before || now == 0,
            _ => self.fingerprint != earlier.fingerprint,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Falling,
    Flat,
    Rising,
    Unknown,
}

/// The trend as the model is told it.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub errors: Direction,
    pub confidence: Direction,
    pub error_counts: Vec<u32>,
    pub should_continue: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Trend {
    samples: Vec<Sample>,
    /// Results in a row that were no better than those before them.
    stalled: u32,
}

impl Trend {
    /// Adds a result. It is progress if it beats the last two, so that errors which go back and forth stall.
    pub fn observe(&mut self, sample: Sample) {
        let progress = self.samples.iter().rev().take(2).all(|earlier| sample.improves_on(earlier));
        self.stalled = if progress { 0 } else { self.stalled + 1 };
        self.push(sample);
    }

    /// Notes an attempt that left the code as it was. Nothing was measured, so no patience is spent.
    pub fn stand_still(&mut self) {
        if let Some(&last) = self.samples.last() {
            self.push(last);
        }
    }

    fn push(&mut self, sample: Sample) {
        if self.samples.len() == KEPT {
            self.samples.remove(0);
        }
        self.samples.push(sample);
    }

    /// Why to stop, once `patience` results in a row have brought no progress.
    pub fn exhausted(&self, patience: u32) -> Option<String> {
        (self.stalled >= patience).then(|| match self.error_counts().as_slice() {
            [] | [_] => {
                format!("errors have stopped falling: the same error came back {} times", self.stalled)
            }
            counts => format!("errors have stopped falling: the counts were {counts:?}"),
        })
    }

    /// The last count of errors less the one before it.
    pub fn error_delta(&self) -> i64 {
        self.last_two(|sample| sample.errors).map_or(0, |(before, now)| i64::from(now) - i64::from(before))
    }

    pub fn summary(&self, patience: u32) -> Summary {
        Summary {
            errors: direction(self.last_two(|sample| sample.errors)),
            confidence: direction(self.last_two(|sample| sample.confidence)),
            error_counts: self.error_counts(),
            should_continue: self.stalled < patience,
        }
    }

    fn error_counts(&self) -> Vec<u32> {
        self.samples.iter().filter_map(|sample| sample.errors).collect()
    }

    fn last_two<T>(&self, value: impl Fn(&Sample) -> Option<T>) -> Option<(T, T)> {
        let [before, now] = self.samples.last_chunk()?;
        value(before).zip(value(now))
    }
}

fn direction<T: PartialOrd>(pair: Option<(T, T)>) -> Direction {
    match pair {
        Some((before, now)) if now < before => Direction::Falling,
        Some((before, now)) if now > before => Direction::Rising,
        Some(_) => Direction::Flat,
        None => Direction::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(samples: impl IntoIterator<Item = Sample>) -> Trend {
        let mut trend = Trend::default();
        samples.into_iter().for_each(|sample| trend.observe(sample));
        trend
    }

    #[test]
    fn counts_that_stop_falling_exhaust_patience() {
        let stops = |counts: &[u32]| {
            trend(counts.iter().map(|&n| Sample::new("", Some(n), None))).exhausted(3).is_some()
        };
        assert!(stops(&[4, 4, 4, 4]) && stops(&[1, 2, 3, 4]) && stops(&[5, 4, 5, 4, 5]));
        assert!(!stops(&[4, 4, 4]) && !stops(&[9, 8, 7, 6, 5]) && !stops(&[0, 0, 0, 0]));
        assert!(!stops(&[1, 20, 15, 10, 5]), "fixing a syntax error uncovers the others");
    }

    #[test]
    fn without_counts_a_new_error_is_progress() {
        let stops = |errors: &str| {
            trend(errors.split(' ').map(|e| Sample::new(e, None, None))).exhausted(3).is_some()
        };
        assert!(stops("a a a a") && stops("a b a b a"));
        assert!(!stops("a b c d e"));
    }

    #[test]
    fn directions_compare_the_last_two_attempts() {
        let mut trend = trend([Sample::new("", Some(5), Some(0.2)), Sample::new("", Some(2), Some(0.7))]);
        let summary = trend.summary(3);
        assert_eq!(
            (summary.errors, summary.confidence, trend.error_delta()),
            (Direction::Falling, Direction::Rising, -3)
        );
        trend.stand_still();
        assert_eq!((trend.summary(3).errors, trend.error_delta()), (Direction::Flat, 0));
    }
}
