/// The tokens of one generation, or of several added up. The first four counts are the provider's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Includes `cached` and `cache_write`.
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    /// Our estimate for attempts that did not report their input. It is no part of `input`.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_input: u64,
    /// Our estimate of the output that attempts did not report. It is no part of `output`.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_output: u64,
    /// Of `output` and `estimated_output`, what was thrown away.
    #[serde(skip_serializing_if = "is_zero")]
    pub wasted: u64,
    /// Our estimate of the output that a recovery kept, and so did not generate again.
    #[serde(skip_serializing_if = "is_zero")]
    pub saved: u64,
    /// What the provider says that it charged, in billionths of a US dollar. Zero if it did not say.
    #[serde(skip_serializing_if = "is_zero")]
    pub cost_nanos: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// Takes in a later report on the same generation. Reports are running totals, so they never add up.
    pub fn update(&mut self, later: Self) {
        self.combine(later, u64::max);
    }

    /// Adds another generation.
    pub fn add(&mut self, other: Self) {
        self.combine(other, u64::saturating_add);
    }

    /// The metrics and the stored record rely on this order.
    pub fn counts(self) -> [u64; 8] {
        let Self { input, cached, cache_write, output, wasted, saved, .. } = self;
        [input, cached, cache_write, output, self.estimated_input, self.estimated_output, wasted, saved]
    }

    pub fn from_counts(counts: [u64; 8], cost_nanos: u64) -> Self {
        let [input, cached, cache_write, output, estimated_input, estimated_output, wasted, saved] = counts;
        Self {
            input,
            cached,
            cache_write,
            output,
            estimated_input,
            estimated_output,
            wasted,
            saved,
            cost_nanos,
        }
    }

    pub fn hit_rate(self) -> Option<f64> {
        (self.input > 0).then(|| (self.cached as f64 / self.input as f64).min(1.0))
    }

    /// Whether a prompt cache was read or written.
    pub fn uses_cache(self) -> bool {
        self.cached > 0 || self.cache_write > 0
    }

    fn combine(&mut self, other: Self, with: fn(u64, u64) -> u64) {
        let (own, others) = (self.counts(), other.counts());
        let counts = std::array::from_fn(|index| with(own[index], others[index]));
        *self = Self::from_counts(counts, with(self.cost_nanos, other.cost_nanos));
    }
}
