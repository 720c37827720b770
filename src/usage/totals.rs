//! Sums over calls, in which an unknown cost stays unknown.

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::core::Usage;

crate::named_enum! {
    /// Where the cost of a call comes from.
    pub enum Basis {
        Reported = "reported",
        /// The configuration or the catalogue.
        Listed = "listed",
        /// No price was known. One that is given later still applies.
        Unlisted = "unlisted",
        /// It may have been billed, but nothing is known of its tokens.
        Uncounted = "uncounted",
        /// It failed before it used any token.
        Nothing = "nothing",
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub calls: u64,
    pub failed: u64,
    /// Failed attempts of calls that were answered all the same.
    pub hidden_failures: u64,
    pub tokens: Usage,
    /// Of the calls whose cost is known; `None` if there is none.
    pub dollars: Option<f64>,
    pub unpriced_calls: u64,
    /// Some of `dollars` is for tokens that were estimated.
    pub is_estimate: bool,
}

impl Totals {
    pub fn has_tokens(&self) -> bool {
        self.tokens != Usage::default()
    }

    /// Sets the cost of calls that all have this basis.
    pub fn priced(self, basis: Basis, dollars: f64) -> Self {
        let is_estimate = self.tokens.estimated_input > 0 || self.tokens.estimated_output > 0;
        match basis {
            Basis::Reported | Basis::Listed => Self { dollars: Some(dollars), is_estimate, ..self },
            Basis::Unlisted | Basis::Uncounted => Self { unpriced_calls: self.calls, ..self },
            Basis::Nothing => self,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.hidden_failures += other.hidden_failures;
        self.tokens.add(other.tokens);
        self.dollars = self.dollars.into_iter().chain(other.dollars).reduce(|a, b| a + b);
        self.unpriced_calls += other.unpriced_calls;
        self.is_estimate |= other.is_estimate;
    }

    /// Such as "$1.20", "~$0.0312", "$1.20 + unknown" or "unknown".
    pub fn cost(&self) -> String {
        let about = if self.is_estimate { "~" } else { "" };
        let known = match self.dollars.unwrap_or_default() {
            dollars if dollars == 0.0 || dollars >= 0.1 => format!("{about}${dollars:.2}"),
            ..0.0001 => "<$0.0001".into(),
            dollars => format!("{about}${dollars:.4}"),
        };
        match (self.dollars, self.unpriced_calls) {
            (_, 0) => known,
            (None, _) => "unknown".into(),
            (Some(_), _) => format!("{known} + unknown"),
        }
    }
}

impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let known = (self.dollars.unwrap_or_default() * 1e9).round() / 1e9;
        let mut fields = serializer.serialize_struct("Totals", 9)?;
        fields.serialize_field("calls", &self.calls)?;
        fields.serialize_field("failed", &self.failed)?;
        fields.serialize_field("hidden_failures", &self.hidden_failures)?;
        fields.serialize_field("tokens", &Usage { cost_nanos: 0, ..self.tokens })?;
        fields.serialize_field("cost_usd", &(self.unpriced_calls == 0).then_some(known))?;
        fields.serialize_field("known_cost_usd", &self.dollars.map(|_| known))?;
        fields.serialize_field("unpriced_calls", &self.unpriced_calls)?;
        fields.serialize_field("cost_is_estimate", &self.is_estimate)?;
        fields.serialize_field("cost_text", &self.cost())?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(calls: &[(Basis, f64, u64)]) -> String {
        let mut sum = Totals::default();
        for &(basis, dollars, estimated_output) in calls {
            let tokens = Usage { estimated_output, ..Usage::default() };
            sum.add(&Totals { calls: 1, tokens, ..Totals::default() }.priced(basis, dollars));
        }
        sum.cost()
    }

    #[test]
    fn an_unknown_cost_never_reads_as_zero_nor_an_estimate_as_exact() {
        use Basis::*;
        assert_eq!(cost(&[(Unlisted, 0.0, 0), (Nothing, 0.0, 0)]), "unknown");
        assert_eq!(cost(&[(Uncounted, 0.0, 0), (Listed, 0.0, 0)]), "$0.00 + unknown");
        assert_eq!(cost(&[(Reported, 1.0, 0), (Listed, 0.2, 0)]), "$1.20");
        assert_eq!(cost(&[(Listed, 0.03, 5), (Listed, 0.0012, 0)]), "~$0.0312");
        assert_eq!(cost(&[(Listed, 0.000_01, 0)]), "<$0.0001");
        assert_eq!(cost(&[(Nothing, 0.0, 0)]), "$0.00");
    }
}
