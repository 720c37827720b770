//! Counts a stream's tokens when it is dropped, and estimates those that the provider did not report.

use super::Events;
use crate::core::Usage;
use crate::dialect::resume::{Means, Resume};

pub struct Tally {
    /// The estimated tokens of the answer that earlier attempts gave the client.
    inherited: u64,
    is_billed: bool,
    fate: Fate,
}

/// What became of the output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unused,
    Delivered,
    /// The stream failed or lost a race, and a recovery kept so many of its tokens.
    Left {
        kept: u64,
    },
    /// The provider sends it again, and reports it then.
    Fetched,
}

impl Tally {
    pub fn new(resume: Option<&Resume>) -> Self {
        Self { inherited: resume.map_or(0, kept_by), is_billed: false, fate: Fate::Unused }
    }

    pub fn note_delivery(&mut self) {
        if self.fate == Fate::Unused {
            self.fate = Fate::Delivered;
        }
    }

    /// The stream was taken for a failure, and has been delivered after all.
    pub fn record_late_delivery(&mut self) {
        self.fate = Fate::Delivered;
    }

    pub fn note_failure(&mut self, is_billed: bool) {
        (self.is_billed, self.fate) = (is_billed, Fate::Left { kept: 0 });
    }
}

fn kept_by(resume: &Resume) -> u64 {
    if resume.means == Means::Restart { 0 } else { resume.said().estimated_tokens() }
}

impl Events {
    /// Another stream has taken this one's place, by way of `resume`.
    pub(in crate::stream) fn hand_over(&mut self, resume: Option<&Resume>) {
        self.tally.fate = match resume {
            Some(resume) if resume.means == Means::Fetch => Fate::Fetched,
            _ => Fate::Left { kept: resume.map_or(0, kept_by).saturating_sub(self.tally.inherited) },
        };
    }

    /// The failure that ended it has been found to be one that is charged for.
    pub(in crate::stream) fn note_billed(&mut self) {
        self.tally.is_billed = true;
    }

    fn usage(&self) -> Usage {
        let (own, estimate) = (self.own_progress(), self.own_progress().estimated_output());
        if self.tally.fate == Fate::Fetched {
            return Usage { saved: estimate, ..Usage::default() };
        }
        let mut usage = own.usage;
        if own.finish.is_none() && !own.finished || usage.output == 0 {
            usage.estimated_output = estimate.saturating_sub(usage.output);
        }
        if usage.input == 0 && (own.so_far.has_words || self.tally.is_billed) {
            usage.estimated_input = self.setup.estimated_input;
        }
        let output = usage.output.saturating_add(usage.estimated_output);
        (usage.saved, usage.wasted) = match self.tally.fate {
            Fate::Delivered | Fate::Fetched => (0, 0),
            Fate::Unused => (0, output),
            Fate::Left { kept } => (kept.min(output), output.saturating_sub(kept)),
        };
        usage
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.setup.stats.count_tokens(&self.setup.route, self.usage());
        self.silence.record(&self.setup.route);
    }
}
