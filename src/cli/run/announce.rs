//! Tells the user of long waits and of notices while the program has the terminal.
//!
//! A program that prints lines gets lines among them. A full-screen one would be garbled by those, so there the
//! window's title says what is going on, and what is urgent goes to tmux's status line or becomes a notification.

use std::io::{IsTerminal, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::say;
use crate::app::App;
use crate::cli::text::printable;
use crate::server::status::{self, CallStatus};
use crate::telemetry::activity::Doing;
use crate::telemetry::notice::{self, Kind, Notice};

const TICK: Duration = Duration::from_millis(500);
/// A wait is in the title once it is known to last this long. A silence is there as soon as it counts as one.
const SHOWN_WAIT_MS: u64 = 3_000;
/// From these lengths on they interrupt the user. Healthy models think in silence, so that takes longer.
const URGENT_WAIT_MS: u64 = 10_000;
const URGENT_SILENCE_MS: u64 = 60_000;
const REMINDER: Duration = Duration::from_secs(300);
/// How long a notice stays in the title.
const NOTICE_MS: u64 = 30_000;

/// It has a thread of its own, since a terminal or a pipe may stop taking output.
pub struct Announcer {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Announcer {
    pub fn start(app: Arc<App>) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("announcer".into()).spawn(move || {
            let (mut editor, mut terminal) = (Editor::default(), Terminal::default());
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                terminal.show(editor.news(&status::calls(&app.routes()), &notice::recent(), Instant::now()));
            }
            terminal.close(editor.news(&[], &notice::recent(), Instant::now()));
        })?;
        Ok(Self { stop, thread })
    }

    /// Gives the title back, and prints the notices that were not printed.
    pub fn finish(self) {
        drop(self.stop);
        drop(self.thread.join());
    }
}

#[derive(Debug, Default, PartialEq)]
struct News {
    title: Option<String>,
    /// A wait that has become long.
    wait: Option<String>,
    notices: Vec<(Kind, String)>,
}

/// Chooses what is worth saying.
#[derive(Default)]
struct Editor {
    last_notice: u64,
    /// When the user was told of the waits that are going on.
    told_at: Option<Instant>,
}

impl Editor {
    /// `calls` has the most held up first.
    fn news(&mut self, calls: &[CallStatus], notices: &[Notice], now: Instant) -> News {
        let longer_than = |wait_ms, silence_ms| {
            calls.iter().find(|CallStatus { activity, .. }| match activity.doing {
                Doing::Waiting => activity.since_ms + activity.next_try_ms.unwrap_or(0) >= wait_ms,
                Doing::Silent => activity.since_ms >= silence_ms,
                Doing::Running => false,
            })
        };
        let words = |call: &CallStatus| match call.session {
            Some(_) => call.activity.text.clone(),
            None => format!("{} ({})", call.activity.text, call.route),
        };
        let shown = longer_than(SHOWN_WAIT_MS, 0);
        self.told_at.take_if(|told_at| shown.is_none() || now - *told_at >= REMINDER);
        let urgent = longer_than(URGENT_WAIT_MS, URGENT_SILENCE_MS).filter(|_| self.told_at.is_none());
        self.told_at = self.told_at.or(urgent.map(|_| now));

        let unseen = notices.iter().filter(|notice| notice.number > self.last_notice);
        let unseen = unseen.map(|notice| (notice.kind, notice.text.clone())).collect();
        self.last_notice = notices.last().map_or(self.last_notice, |notice| notice.number);
        let fresh = notices.iter().filter(|notice| notice.age_ms < NOTICE_MS);
        let weightiest = fresh.max_by_key(|notice| notice.kind != Kind::Progress);
        News {
            title: shown.map(words).or_else(|| weightiest.map(|notice| notice.text.clone())),
            wait: urgent.map(words),
            notices: unseen,
        }
    }
}

#[derive(Default)]
struct Terminal {
    /// Ours, while the one before it is on the terminal's stack.
    title: Option<String>,
    /// Notices that came while the screen was the program's.
    unprinted: Vec<String>,
}

impl Terminal {
    fn show(&mut self, News { title, wait, notices }: News) {
        if !is_full_screen() {
            self.set_title(None);
            return say(&notices.into_iter().map(|(_, text)| text).chain(wait).collect::<Vec<_>>());
        }
        self.set_title(title);
        let urgent = notices.into_iter().filter(|(kind, _)| *kind != Kind::Progress).map(|(_, text)| text);
        let urgent: Vec<_> = urgent.collect();
        if let Some(text) = wait.as_ref().or(urgent.last()) {
            notify(&format!("steadfast: {}", printable(text)));
        }
        self.unprinted.extend(urgent);
    }

    fn close(mut self, last: News) {
        if self.title.is_some() {
            // The title that was put aside is the program's, and the program has gone.
            send("\x1b[23;2t\x1b]2;\x07");
        }
        self.unprinted.extend(last.notices.into_iter().map(|(_, text)| text));
        say(&self.unprinted);
    }

    /// It is set again at every tick, since agents put their own spinner there.
    fn set_title(&mut self, title: Option<String>) {
        match (&self.title, &title) {
            (None, None) => {}
            // A terminal that has no stack of titles is left with none, rather than with old news.
            (Some(_), None) => send("\x1b]2;\x07\x1b[23;2t"),
            (before, Some(text)) => {
                let push = if before.is_none() { "\x1b[22;2t" } else { "" };
                send(&format!("{push}\x1b]2;{} - steadfast\x07", printable(text)));
            }
        }
        self.title = title;
    }
}

/// Such programs take the terminal out of its line-by-line mode.
fn is_full_screen() -> bool {
    let stderr = std::io::stderr();
    #[cfg(unix)]
    if let Ok(modes) = rustix::termios::tcgetattr(&stderr) {
        return !modes.local_modes.contains(rustix::termios::LocalModes::ICANON);
    }
    stderr.is_terminal()
}

fn notify(text: &str) {
    if std::env::var_os("TMUX").is_none() {
        return send(&format!("\x1b]9;{text}\x07"));
    }
    // tmux would run or expand what follows these.
    let text = text.replace('#', "＃").replace('%', "％").replace(';', ",");
    let mut tmux = Command::new("tmux");
    tmux.args(["display-message", "-d", "5000", &text]);
    drop(tmux.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status());
}

/// In one write, which the program's own cannot split. None of these sequences moves the cursor.
fn send(sequence: &str) {
    drop(std::io::stderr().write_all(sequence.as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::activity::Activity;

    fn call(doing: Doing, seconds: u64, next_try: Option<u64>) -> [CallStatus; 1] {
        let next_try_ms = next_try.map(|seconds| seconds * 1000);
        let activity = Activity { doing, text: "text".into(), since_ms: seconds * 1000, next_try_ms };
        [CallStatus { request: String::new(), route: "r".into(), session: None, activity }]
    }

    #[test]
    fn a_wait_interrupts_once_it_is_long_and_then_seldom() {
        let (mut editor, start) = (Editor::default(), Instant::now());
        let mut at = |second, calls: &[CallStatus]| {
            let news = editor.news(calls, &[], start + Duration::from_secs(second));
            (news.title.is_some(), news.wait.is_some())
        };
        assert_eq!(at(0, &call(Doing::Waiting, 0, Some(1))), (false, false));
        assert_eq!(at(2, &call(Doing::Waiting, 2, Some(2))), (true, false));
        assert_eq!(at(4, &call(Doing::Waiting, 4, Some(8))), (true, true));
        assert_eq!(at(200, &call(Doing::Waiting, 200, None)), (true, false));
        assert_eq!(at(310, &call(Doing::Waiting, 310, None)), (true, true));
        assert_eq!(at(311, &call(Doing::Running, 0, None)), (false, false));
        assert_eq!(at(340, &call(Doing::Silent, 29, None)), (true, false));
        assert_eq!(at(380, &call(Doing::Silent, 69, None)), (true, true));
    }

    #[test]
    fn a_notice_is_passed_on_once_and_progress_does_not_cover_an_alert() {
        let notice = |number, kind, text: &str| Notice { number, kind, text: text.into(), age_ms: 0 };
        let board = [notice(1, Kind::Alert, "over the limit"), notice(2, Kind::Progress, "step 2")];
        let (mut editor, now) = (Editor::default(), Instant::now());
        assert_eq!(editor.news(&[], &board, now).notices.len(), 2);
        assert_eq!(
            editor.news(&[], &board, now),
            News { title: Some("over the limit".into()), ..News::default() }
        );
    }
}
