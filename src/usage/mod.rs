//! The stored record of calls, tokens and cost. It holds counts and names, never a prompt, an answer or a key.

mod catalogue;
mod pending;
mod prices;
mod recorder;
mod report;
mod store;
mod totals;

use std::sync::Arc;

pub use catalogue::{MODELS_DEV, load_catalogue};
pub use prices::Prices;
pub use recorder::{Recording, flush, problem};
pub use report::{Group, Grouping, Report, midnight};
pub use totals::Totals;

use self::recorder::Ended;
use crate::call::{Call, CallStats};
use crate::dialect::Kind;
use crate::route::Route;
use crate::session::Turn;
use crate::telemetry::metrics::Outcome;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no folder for it; set HOME or XDG_STATE_HOME")]
    NoFolder,
    #[error("it was written by a newer steadfast (format {0}), and is left alone")]
    Newer(i64),
    #[error("it is damaged, or is another program's file, and is left alone; move it away to start afresh")]
    Damaged,
    #[error("{0}")]
    Database(rusqlite::Error),
    #[error("{0}")]
    File(#[from] std::io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged,
            _ => Self::Database(error),
        }
    }
}

impl Error {
    fn is_locked(&self) -> bool {
        matches!(self, Self::Database(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy))
    }

    /// A sentence for the user, with the file's path.
    pub fn explained(&self) -> String {
        let place = store::path().map(|path| format!(" in {}", path.display())).unwrap_or_default();
        format!("cannot use the usage record{place}: {self}")
    }
}

/// The layer: has a call to a model recorded once all its attempts have ended.
pub fn record(call: &mut Call) {
    let (head, kind) = (&call.request.head, call.endpoint().kind);
    if !matches!(kind, Kind::Generation | Kind::Computation) {
        return;
    }
    let (route, model) = (head.route.clone(), call.request.model.clone());
    let days = head.snapshot.general.usage_days;
    call.stats().on_end(move |stats| {
        let ended = ended(stats, route, model, days);
        // Counting a prompt's tokens is free, and is no call in the user's eyes.
        if kind == Kind::Generation || ended.totals.has_tokens() {
            recorder::submit(ended);
        }
    });
}

fn ended(stats: &CallStats, route: Arc<Route>, asked_model: String, days: Option<u16>) -> Ended {
    let mut account = stats.account();
    let outcome = account.outcome();
    let is_answered = matches!(outcome, Outcome::Ok | Outcome::Recovered);
    Ended {
        route: account.fallback.take().unwrap_or(route),
        asked_model,
        session: Turn::of(stats).map(|turn| (turn.session_id(), turn.session_name())),
        totals: Totals {
            calls: 1,
            failed: (outcome == Outcome::Failed).into(),
            hidden_failures: if is_answered { account.failures.into() } else { 0 },
            tokens: account.usage,
            ..Totals::default()
        },
        may_be_billed: is_answered || outcome == Outcome::Cancelled && account.attempts > account.failures,
        prompt: account.last_usage.input,
        days,
    }
}
