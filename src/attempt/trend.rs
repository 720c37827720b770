//! How a route's last ten attempts went.

crate::named_enum! {
    /// The last five attempts against the five before them.
    pub enum Trend {
        /// Two failures in ten, or fewer.
        Calm = "calm",
        Easing = "easing",
        /// Failures are not easing.
        Steady = "steady",
        Worsening = "worsening",
    }
}

const KEPT: u32 = 10;
const HALF: u32 = KEPT / 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct History {
    /// One bit an attempt, the newest lowest.
    failures: u16,
    len: u32,
}

impl History {
    pub fn record(&mut self, failed: bool) {
        self.failures = (self.failures << 1 | u16::from(failed)) & ((1 << KEPT) - 1);
        self.len = (self.len + 1).min(KEPT);
    }

    pub fn success_rate(self) -> Option<f64> {
        (self.len > 0).then(|| f64::from(self.len - self.failures.count_ones()) / f64::from(self.len))
    }

    pub fn trend(self) -> Trend {
        let earlier = (self.failures >> HALF).count_ones();
        let recent = self.failures.count_ones() - earlier;
        match recent.cmp(&earlier) {
            _ if recent + earlier <= 2 => Trend::Calm,
            _ if recent == HALF => Trend::Worsening,
            std::cmp::Ordering::Less => Trend::Easing,
            std::cmp::Ordering::Equal => Trend::Steady,
            std::cmp::Ordering::Greater => Trend::Worsening,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trend_compares_the_two_halves() {
        for (attempts, trend, rate) in [
            ("", Trend::Calm, None),
            ("...x", Trend::Calm, Some(0.75)),
            ("xxx......x", Trend::Easing, Some(0.6)),
            ("x.x...x..x", Trend::Steady, Some(0.6)),
            (".......xxx", Trend::Worsening, Some(0.7)),
            ("xxxxxxxxxxxx", Trend::Worsening, Some(0.0)),
            ("xxxxx..........", Trend::Calm, Some(1.0)),
        ] {
            let mut history = History::default();
            attempts.chars().for_each(|attempt| history.record(attempt == 'x'));
            assert_eq!((history.trend(), history.success_rate()), (trend, rate), "{attempts}");
        }
    }
}
