//! One server process: writes its input, forwards signals to it, and decides when it has ended.

use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::group_signal::GroupSignalDetector;

/// How long the output of a process that has exited may stay open. Its own children can hold the pipe.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a process that can no longer serve may take to exit before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The same number on every Unix.
const SIGTERM: i32 = 15;

/// A line, and a channel that tells its sender when it has been consumed.
pub type QueuedLine = (Bytes, oneshot::Sender<()>);

pub enum Control {
    /// The client is shutting the server down, by this signal or by the end of its input. The client decides how
    /// long that may take, as it does without a proxy.
    Shutdown(Option<i32>),
    /// The proxy is shutting the server down.
    Terminate,
    /// The process has closed its standard input.
    InputBroken,
}

/// Writes whole lines, even if their senders are dropped. A line that could not be written has not run. An empty
/// line is not written: it only reports that all earlier ones have been.
pub async fn write_input(
    mut input: ChildStdin,
    mut lines: mpsc::UnboundedReceiver<QueuedLine>,
    controls: mpsc::UnboundedSender<Control>,
) {
    while let Some((line, written)) = lines.recv().await {
        if !line.is_empty() && input.write_all(&[&line[..], b"\n"].concat()).await.is_err() {
            return drop(controls.send(Control::InputBroken));
        }
        let _ = written.send(());
    }
}

/// Drives `read_output` until the process has ended. `is_client_slow` tells whether output is waiting for the client.
pub async fn wait_for_exit(
    mut child: Child,
    read_output: impl Future<Output = ()>,
    mut controls: mpsc::UnboundedReceiver<Control>,
    is_client_slow: impl Fn() -> bool,
) -> Option<ExitStatus> {
    let (mut read_output, mut detector) = (pin!(read_output), GroupSignalDetector::start());
    let (mut is_output_open, mut has_exited, mut is_unusable) = (true, false, false);
    let (mut is_shutting_down, mut is_terminating, mut deadline) = (false, false, None);
    while is_output_open || !has_exited {
        tokio::select! {
            () = &mut read_output, if is_output_open => (is_output_open, is_unusable) = (false, true),
            status = child.wait(), if !has_exited => {
                has_exited = true;
                // A launcher that exits with 0 can leave its own child serving.
                is_unusable |= !status.is_ok_and(|status| status.success());
            }
            Some(control) = controls.recv() => match control {
                Control::Shutdown(signal) => {
                    is_shutting_down = true;
                    if let Some(signal) = signal
                        && !(detector.take_signal().await && is_in_own_group(&child))
                    {
                        send_signal(&child, signal);
                    }
                }
                Control::Terminate => {
                    is_terminating = true;
                    send_signal(&child, SIGTERM);
                }
                Control::InputBroken => is_unusable = true,
            },
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if !(has_exited && is_client_slow()) {
                    break;
                }
                deadline = None;
            }
        }
        let timeout = match has_exited {
            true => (is_unusable || is_shutting_down || is_terminating).then_some(OUTPUT_TIMEOUT),
            false => (is_unusable && !is_shutting_down || is_terminating).then_some(EXIT_TIMEOUT),
        };
        let latest = timeout.map(|timeout| Instant::now() + timeout);
        deadline = latest.map(|latest| deadline.map_or(latest, |deadline: Instant| deadline.min(latest)));
    }
    let _ = child.start_kill();
    child.wait().await.ok()
}

#[cfg(unix)]
fn send_signal(child: &Child, signal: i32) {
    use rustix::process::{Pid, Signal, kill_process};
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let _ = pid.zip(Signal::from_named_raw(signal)).map(|(pid, signal)| kill_process(pid, signal));
}

/// The console sends Ctrl-C to the process itself.
#[cfg(not(unix))]
fn send_signal(_: &Child, _: i32) {}

#[cfg(unix)]
fn is_in_own_group(child: &Child) -> bool {
    use rustix::process::{Pid, getpgid, getpgrp};
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    pid.is_some() && getpgid(pid) == Ok(getpgrp())
}

#[cfg(not(unix))]
fn is_in_own_group(_: &Child) -> bool {
    false
}
