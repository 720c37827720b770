//! The log. No request ever waits for its reader.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// How far the reader may fall behind before lines are dropped.
const MAX_BACKLOG: usize = 1 << 20;
/// How long the last lines may hold up the exit.
const LAST_LINES: Duration = Duration::from_secs(2);

crate::named_enum! {
    pub enum LogFormat {
        Text = "text",
        Json = "json",
    }
}

/// Logs to a writer that does not block, such as a file. `RUST_LOG` sets the level.
pub fn init<W>(format: LogFormat, colour: bool, writer: W)
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // A write that fails would be reported on standard error, which may be the very thing that failed.
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(writer);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy())
        // HTTP libraries log URLs and headers, keys and all.
        .with(filter_fn(|event| event.target().starts_with(env!("CARGO_CRATE_NAME"))))
        .init();
    // These were posted before there was a log.
    super::notice::recent().iter().for_each(|notice| tracing::warn!("{}", notice.text));
}

/// Logs to standard error. Keep the result until the program ends: dropping it waits for the last lines.
pub fn to_stderr(format: LogFormat) -> LastLines {
    let backlog = Arc::new(Backlog::default());
    // A file has no reader to wait for, and written directly it loses nothing to a crash.
    if is_stderr_a_file() {
        init(format, false, io::stderr);
    } else {
        init(format, io::stderr().is_terminal(), backlog.clone());
        let backlog = backlog.clone();
        std::thread::spawn(move || backlog.copy_to(io::stderr()));
    }
    LastLines(backlog)
}

fn is_stderr_a_file() -> bool {
    #[cfg(unix)]
    return rustix::fs::fstat(io::stderr())
        .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file());
    #[cfg(not(unix))]
    return false;
}

#[must_use]
pub struct LastLines(Arc<Backlog>);

impl Drop for LastLines {
    fn drop(&mut self) {
        let is_busy = |pending: &mut Pending| pending.is_writing || !pending.lines.is_empty();
        self.0.changed.wait_while_for(&mut self.0.pending.lock(), is_busy, LAST_LINES);
    }
}

/// Lines on their way to a pipe or a terminal, either of which blocks when nobody reads it.
#[derive(Default)]
struct Backlog {
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Default)]
struct Pending {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

impl Backlog {
    fn copy_to(&self, mut output: impl Write) {
        let mut pending = self.pending.lock();
        loop {
            self.changed.wait_while(&mut pending, |pending| pending.lines.is_empty());
            let Pending { lines, dropped, .. } =
                std::mem::replace(&mut *pending, Pending { is_writing: true, ..Pending::default() });
            MutexGuard::unlocked(&mut pending, || {
                if dropped > 0 {
                    tracing::warn!("dropped {dropped} log lines, because nothing was reading them");
                }
                output.write_all(&lines).unwrap_or_default();
            });
            pending.is_writing = false;
            self.changed.notify_all();
        }
    }
}

impl Write for &Backlog {
    /// Is given one whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut pending = self.pending.lock();
        if pending.lines.len() < MAX_BACKLOG {
            pending.lines.extend_from_slice(line);
            self.changed.notify_all();
        } else {
            pending.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
