//! Gives a connection up on evidence that it is dead, and never for its silence.

mod line;
mod rule;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use line::{Line, LineSocket};

use self::rule::{Action, Rule, Signs, Trial};
use super::Dialler;
use crate::core::{now, spawn};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const TRIAL_PAUSE: Duration = Duration::from_secs(2);

/// New connections that are opened only to see whether they work. All the lines to one place share them.
#[derive(Default)]
pub struct Trials {
    last: Mutex<Option<Trial>>,
    /// When the last one that failed had ended.
    pub failed_at: Mutex<Option<Instant>>,
    /// Held while one is running, and for a pause after it.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// Runs until the line is closed or given up.
pub async fn watch(line: Weak<Line>, dialler: Arc<Dialler>) -> Option<()> {
    let (mut rule, mut pause) = (Rule::new(now()), LOOK_EVERY);
    loop {
        tokio::time::sleep(pause).await;
        let line = line.upgrade()?;
        let signs = Signs { trial: *dialler.trials.last.lock(), ..line.signs() };
        pause = if signs.has_heard { LOOK_EVERY * 2 } else { LOOK_EVERY };
        match rule.next(signs, now()) {
            Action::Wait => {}
            Action::Ping => line.ping(),
            Action::TryNewConnection => start_trial(&dialler, now()),
            Action::GiveUp(why) => {
                line.give_up(why);
                return None;
            }
        }
    }
}

fn start_trial(dialler: &Arc<Dialler>, started_at: Instant) {
    let Ok(turn) = dialler.trials.turn.clone().try_lock_owned() else { return };
    let dialler = dialler.clone();
    spawn(async move {
        let has_worked = dialler.walk(|_| {}).await.is_ok();
        *dialler.trials.last.lock() = Some(Trial { started_at, took: now() - started_at, has_worked });
        if !has_worked {
            *dialler.trials.failed_at.lock() = Some(now());
        }
        tokio::time::sleep(TRIAL_PAUSE).await;
        drop(turn);
    });
}
