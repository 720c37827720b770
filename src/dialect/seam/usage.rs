//! Reports a continued answer as one generation: the first request's input, and the prefill as output.
//! After a restart the answer is wholly the new generation's, and so is its usage.

use super::Seam;
use crate::dialect::resume::Means;
use crate::wire::json::Json;
use crate::wire::splice::Edit;
use crate::wire::sse::Event;

impl Seam {
    pub(super) fn messages_usage(&self, event: &Event, usage: Json) -> Vec<Edit> {
        if self.means == Means::Restart {
            return Vec::new();
        }
        let (first, second) = (self.first.usage, self.second.usage);
        let is_prefill_counted =
            matches!(self.means, Means::Prefill | Means::OverlapPrefill | Means::ReasonOn)
                && first.input > 0
                && second.input > first.input;
        let grown = is_prefill_counted.then(|| second.input - first.input);
        let mut counts =
            vec![("output_tokens", second.output.saturating_add(grown.unwrap_or(self.pieces_said())))];
        if first.input > 0 {
            counts.extend([
                ("input_tokens", first.input.saturating_sub(first.cached).saturating_sub(first.cache_write)),
                ("cache_read_input_tokens", first.cached),
                ("cache_creation_input_tokens", first.cache_write),
            ]);
        }
        recount(event, usage, &counts)
    }

    /// Chat and Responses report usage only at the end, so the prefill's size is known only as its count of
    /// pieces. Moving that from input to output leaves the total as the provider gave it.
    pub(super) fn openai_usage(&self, event: &Event, usage: Json) -> Vec<Edit> {
        if self.means == Means::Restart || !usage.is_filled() {
            return Vec::new();
        }
        let second = self.second.usage;
        let prefilled = self.pieces_said().min(second.input.saturating_sub(second.cached));
        let (input, output) = (second.input - prefilled, second.output.saturating_add(prefilled));
        let counts = [
            ("prompt_tokens", input),
            ("input_tokens", input),
            ("completion_tokens", output),
            ("output_tokens", output),
        ];
        recount(event, usage, &counts)
    }

    fn pieces_said(&self) -> u64 {
        self.said.since_restart().pieces()
    }
}

/// Replaces those of `counts` that `usage` has.
fn recount(event: &Event, usage: Json, counts: &[(&str, u64)]) -> Vec<Edit> {
    let present = counts.iter().filter(|(key, _)| usage.get(key).is_set());
    present.map(|(key, count)| Edit::replace(&event.data, usage.get(key), count.to_string())).collect()
}
