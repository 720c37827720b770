//! Tells a dead connection from a slow one. It is handed the time and what was seen, and does no I/O.
//!
//! Silence alone ends nothing. A connection is in doubt while it owes an answer that even a busy peer would give.
//! It is dead once a new connection has worked, it has had its next chance to answer, and a second new connection
//! shows that the way was still open.

use std::time::{Duration, Instant};

use crate::upstream::tcp_table::TcpState;

/// How long an HTTP/2 connection may be silent before it is pinged. TCP has probed it by then.
const PING_AFTER: Duration = Duration::from_secs(6);
/// More than the round trip of a slow link.
const ROUND_TRIP: Duration = Duration::from_secs(2);
/// Time for several more probes, so that a lossy link is not taken for a dead one.
const GRACE: Duration = Duration::from_secs(6);
const WATCH_EVERY: Duration = Duration::from_secs(10);
/// The longest that TCP waits between two tries.
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);
/// In bytes a second. A ping travels behind any upload, which may lie in buffers that we cannot see.
const SLOWEST_UPLOAD: u64 = 8 << 10;

/// What can be seen of a connection at one moment.
#[derive(Default, Clone, Copy)]
pub struct Signs {
    /// Bytes have been read since the last look.
    pub has_heard: bool,
    /// It is kept for later, so closing it costs nothing.
    pub is_idle: bool,
    /// Its source address is gone, and the machine has another.
    pub has_moved: bool,
    pub tcp: Option<TcpState>,
    pub can_ping: bool,
    /// The ping that is still to be answered.
    pub ping: Option<Ping>,
    /// The last new connection that was tried to the same place.
    pub trial: Option<Trial>,
}

#[derive(Clone, Copy)]
pub struct Ping {
    pub sent_at: Instant,
    pub bytes_ahead: u64,
}

#[derive(Clone, Copy)]
pub struct Trial {
    pub started_at: Instant,
    pub took: Duration,
    pub has_worked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Wait,
    Ping,
    TryNewConnection,
    GiveUp(&'static str),
}

pub struct Rule {
    silent_since: Instant,
    doubt: Option<Doubt>,
}

struct Doubt {
    owed: Owed,
    since: Instant,
    /// A trial counts only if it starts from here on.
    next_trial_at: Instant,
    /// How long the first trial that worked took.
    first_trial: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owed {
    Acknowledgement,
    Pong,
}

impl Rule {
    pub fn new(now: Instant) -> Self {
        Self { silent_since: now, doubt: None }
    }

    pub fn next(&mut self, signs: Signs, now: Instant) -> Action {
        if signs.has_heard || signs.is_idle {
            self.silent_since = now;
        }
        if signs.has_moved {
            return Action::GiveUp("this machine's address has changed");
        }
        let silence = now - self.silent_since;
        let Some((owed, patience)) = owed(&signs, silence, now) else {
            self.doubt = None;
            let is_time = signs.can_ping && signs.ping.is_none() && silence >= PING_AFTER;
            return if is_time { Action::Ping } else { Action::Wait };
        };
        self.doubt.take_if(|doubt| {
            let was_acknowledged = signs.tcp.is_some_and(|tcp| tcp.quiet_for < now - doubt.since);
            doubt.owed != owed || owed == Owed::Acknowledgement && was_acknowledged
        });
        let doubt = self.doubt.get_or_insert(Doubt {
            owed,
            since: now,
            next_trial_at: now + ROUND_TRIP,
            first_trial: None,
        });
        if now < doubt.next_trial_at {
            doubt.keep_watch(signs.trial, now)
        } else if signs.is_idle {
            Action::GiveUp("the connection stopped answering while it was idle")
        } else {
            doubt.weigh(signs.trial, patience, now)
        }
    }
}

/// What the peer owes, and how long it may take to come even over a way that is open again.
fn owed(signs: &Signs, silence: Duration, now: Instant) -> Option<(Owed, Duration)> {
    if let Some(tcp) = signs.tcp.filter(|tcp| tcp.is_unanswered) {
        return Some((Owed::Acknowledgement, tcp.next_try_in + GRACE));
    }
    let ping = signs.ping.filter(|_| silence >= PING_AFTER)?;
    let has_arrived = now - ping.sent_at >= Duration::from_secs(ping.bytes_ahead / SLOWEST_UPLOAD);
    // The far end's TCP doubles its wait with each try, so the next try may take as long as the silence so far.
    has_arrived.then_some((Owed::Pong, silence.min(LONGEST_BACKOFF) + ROUND_TRIP))
}

impl Doubt {
    /// The peer's chance to answer counts only if the way stays open, so a long wait has trials of its own.
    fn keep_watch(&mut self, trial: Option<Trial>, now: Instant) -> Action {
        match trial.filter(|_| self.first_trial.is_some()) {
            Some(trial) if !trial.has_worked => self.start_over(now),
            Some(trial) if now - trial.started_at >= WATCH_EVERY => Action::TryNewConnection,
            _ => Action::Wait,
        }
    }

    fn start_over(&mut self, now: Instant) -> Action {
        (self.next_trial_at, self.first_trial) = (now, None);
        Action::TryNewConnection
    }

    fn weigh(&mut self, trial: Option<Trial>, patience: Duration, now: Instant) -> Action {
        let Some(trial) = trial.filter(|trial| trial.started_at >= self.next_trial_at) else {
            return Action::TryNewConnection;
        };
        if !trial.has_worked {
            return self.start_over(now);
        }
        // A second trial that was much slower than the first may have sat out another outage.
        if self.first_trial.is_some_and(|first| trial.took <= first + ROUND_TRIP) {
            return Action::GiveUp("it stayed mute while new connections worked");
        }
        (self.next_trial_at, self.first_trial) = (now + patience, Some(trial.took));
        Action::Wait
    }
}
