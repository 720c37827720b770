//! Says in a few words what a running call is waiting for, and since when.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::millis;
use super::timeline::StepKind;
use crate::core::{Cause, Failure};

/// A shorter gap between tokens is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(3);
/// Healthy models are often quiet for less than this.
pub const SILENT: Duration = Duration::from_secs(20);

crate::named_enum! {
    pub enum Doing {
        Running = "running",
        /// The provider has the request, and has said nothing for a while.
        Silent = "silent",
        /// Held up by a failure, a breaker or a rate limit.
        Waiting = "waiting",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activity {
    pub doing: Doing,
    pub text: String,
    /// Since the call's last token, or else its start.
    pub since_ms: u64,
    pub next_try_ms: Option<u64>,
}

/// What is known of the tokens that a call has produced.
#[derive(Clone, Copy)]
pub struct Output {
    pub started: Instant,
    pub last_token: Option<Instant>,
    pub is_stream: bool,
}

/// What has held a call up.
#[derive(Clone, Copy, Default)]
pub struct Delay {
    pub trouble: Option<Trouble>,
    pub pause: Option<Pause>,
    /// The latest attempt after a failure or a pause: its number, and when it was sent.
    pub attempt: Option<(u32, Instant)>,
}

/// The gist of a failure.
#[derive(Clone, Copy)]
pub struct Trouble {
    cause: Cause,
    is_offline: bool,
    at: Instant,
}

#[derive(Clone, Copy)]
pub struct Pause {
    pub kind: StepKind,
    pub since: Instant,
    pub until: Instant,
}

impl Trouble {
    pub fn new(failure: &Failure, at: Instant) -> Self {
        Self { cause: failure.cause, is_offline: failure.is_offline, at }
    }

    /// Whether it could have opened a breaker.
    pub fn is_outage(self) -> bool {
        self.cause.is_unreachable() || matches!(self.cause, Cause::Overloaded | Cause::Server)
    }

    /// `None` for a timeout, which the length of the silence tells better.
    fn words(self) -> Option<&'static str> {
        Some(match self.cause {
            _ if self.is_offline => "network unreachable",
            Cause::Timeout => return None,
            Cause::Connect => "provider unreachable",
            Cause::Dns => "host name not found",
            Cause::Tls | Cause::Certificate => "TLS failed",
            Cause::Reset => "connection lost",
            Cause::Cut => "answer cut off",
            Cause::RateLimit => "rate limited",
            Cause::Quota => "quota spent",
            Cause::Overloaded => "provider overloaded",
            Cause::Garbage => "unusable answer",
            Cause::Invalid => "answer failed a check",
            _ => "provider error",
        })
    }
}

impl Activity {
    pub fn of(output: Output, delay: Delay, now: Instant) -> Self {
        let last_news = output.last_token.unwrap_or(output.started);
        let quiet = now.saturating_duration_since(last_news);
        let silence =
            format!("no {} for {}", if output.is_stream { "token" } else { "answer" }, spoken(quiet));
        // A token since the failure means that it is over.
        let trouble = delay.trouble.filter(|it| delay.pause.is_some() || it.at >= last_news);
        let words = trouble.and_then(Trouble::words);
        let next_try = delay.pause.filter(|pause| pause.kind != StepKind::Paced);
        let next_try = next_try.map(|pause| pause.until.saturating_duration_since(now));
        let (doing, text) = match (delay.pause, next_try, delay.attempt.filter(|_| trouble.is_some())) {
            (_, Some(wait), _) => {
                let cause = words.unwrap_or(if trouble.is_some() { &silence } else { "provider down" });
                // Rounded up, so that it never reads "in 0 s" while time is left.
                let wait = spoken(wait + Duration::from_millis(999));
                (Doing::Waiting, format!("{cause}, next try in {wait}"))
            }
            (Some(_), None, _) => (Doing::Waiting, "rate limited, queued for its turn".into()),
            (None, None, Some((number, sent))) => match words {
                Some(cause) if now.saturating_duration_since(sent) < SILENT => {
                    (Doing::Waiting, format!("{cause}, on attempt {number}"))
                }
                _ => (Doing::Silent, format!("{silence}, on attempt {number}")),
            },
            _ if quiet >= SILENT => (Doing::Silent, silence),
            _ if quiet >= NOTICEABLE => (Doing::Running, silence),
            _ if output.last_token.is_some() => (Doing::Running, "receiving tokens".into()),
            _ => (Doing::Running, "request sent".into()),
        };
        Self { doing, text, since_ms: millis(quiet), next_try_ms: next_try.map(millis) }
    }

    /// The greatest is the one that a user most wants to hear of.
    pub fn urgency(&self) -> (u8, u64) {
        (self.doing as u8, self.since_ms)
    }
}

/// Such as "7 s", "4 min" or "1 h 5 min".
pub fn spoken(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wait_has_its_words() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let says = |now, last_token: Option<u64>, delay| {
            let output = Output { started: start, last_token: last_token.map(at), is_stream: true };
            let activity = Activity::of(output, delay, at(now));
            format!("{}: {}", activity.doing.name(), activity.text)
        };
        let failed = |cause, is_offline, when| Some(Trouble { cause, is_offline, at: at(when) });
        let pause = |kind, until| Some(Pause { kind, since: start, until: at(until) });
        let none = Delay::default();

        assert_eq!(says(1, None, none), "running: request sent");
        assert_eq!(says(900, Some(899), none), "running: receiving tokens");
        assert_eq!(says(900, Some(650), none), "silent: no token for 4 min");
        assert_eq!(says(3900, None, none), "silent: no token for 1 h 5 min");

        let limited = Delay { trouble: failed(Cause::RateLimit, false, 1), ..none };
        let backoff = Delay { pause: pause(StepKind::Backoff, 9), ..limited };
        assert_eq!(says(2, None, backoff), "waiting: rate limited, next try in 7 s");
        let retried = Delay { attempt: Some((2, at(9))), ..limited };
        assert_eq!(says(10, None, retried), "waiting: rate limited, on attempt 2");
        assert_eq!(says(40, None, retried), "silent: no token for 40 s, on attempt 2");
        assert_eq!(says(40, Some(39), retried), "running: receiving tokens");

        let parked = Delay { pause: pause(StepKind::Parked, 65), ..none };
        assert_eq!(says(60, None, parked), "waiting: provider down, next try in 5 s");
        let offline = Delay { trouble: failed(Cause::Connect, true, 1), ..parked };
        assert_eq!(says(60, None, offline), "waiting: network unreachable, next try in 5 s");
        let paced = Delay { pause: pause(StepKind::Paced, 600), ..none };
        assert_eq!(says(5, None, paced), "waiting: rate limited, queued for its turn");
        let raced =
            Delay { trouble: failed(Cause::Timeout, false, 300), attempt: Some((2, at(300))), ..none };
        assert_eq!(says(301, None, raced), "silent: no token for 5 min, on attempt 2");
    }
}
