//! Short messages for the user, who may never read the log.
//!
//! The page and `steadfast status` list them, and `steadfast run` shows them beside its program.

use std::collections::VecDeque;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::millis;
use crate::core::abridge;

const MAX_NOTICES: usize = 20;
const MAX_TEXT: usize = 600;

/// Like the log, it belongs to the whole process.
static BOARD: Mutex<Board> = Mutex::new(Board { posted: 0, notices: VecDeque::new() });

crate::named_enum! {
    pub enum Kind {
        /// How a job is getting on. It interrupts nobody, and replaces the one before.
        Progress = "progress",
        /// Something has happened that the user should know now.
        Alert = "alert",
        /// A mistake of the user's, and its cure.
        Hint = "hint",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    /// Rises with each new text.
    pub number: u64,
    pub kind: Kind,
    pub text: String,
    /// Since it was last posted.
    pub age_ms: u64,
}

/// Oldest first, each with the time when it was last posted.
struct Board {
    posted: u64,
    notices: VecDeque<(Notice, Instant)>,
}

/// Tells the user one line, which must hold no key or prompt. It never blocks, and it does not log.
/// A text that is still on the board is not announced again.
pub fn post(kind: Kind, text: impl AsRef<str>) {
    BOARD.lock().post(kind, abridge(text.as_ref(), MAX_TEXT), Instant::now());
}

/// Oldest first.
pub fn recent() -> Vec<Notice> {
    BOARD.lock().read(Instant::now())
}

impl Board {
    fn post(&mut self, kind: Kind, text: String, now: Instant) {
        if let Some((_, posted_at)) = self.notices.iter_mut().find(|(notice, _)| notice.text == text) {
            *posted_at = now;
            return;
        }
        if kind == Kind::Progress {
            self.notices.retain(|(notice, _)| notice.kind != Kind::Progress);
        }
        if self.notices.len() == MAX_NOTICES {
            self.notices.pop_front();
        }
        self.posted += 1;
        self.notices.push_back((Notice { number: self.posted, kind, text, age_ms: 0 }, now));
    }

    fn read(&self, now: Instant) -> Vec<Notice> {
        let aged = |(notice, at): &(Notice, Instant)| Notice { age_ms: millis(now - *at), ..notice.clone() };
        self.notices.iter().map(aged).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_and_repeats_push_out_no_alert() {
        let (mut board, now) = (Board { posted: 0, notices: VecDeque::new() }, Instant::now());
        for step in 0..100 {
            board.post(Kind::Alert, "over the limit".into(), now);
            board.post(Kind::Progress, format!("step {step}"), now);
        }
        let read: Vec<_> = board.read(now).into_iter().map(|notice| (notice.number, notice.text)).collect();
        assert_eq!(read, [(1, "over the limit".into()), (101, "step 99".into())]);
        (0..100).for_each(|number| board.post(Kind::Hint, number.to_string(), now));
        assert_eq!(board.read(now).len(), MAX_NOTICES);
    }
}
