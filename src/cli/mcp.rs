//! `steadfast mcp`: stands in for a stdio MCP server.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use futures_util::{Stream, StreamExt, stream};
use tokio::process::Command;

use super::Error;
use super::run::child;
use super::text::printable;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::Sources;
use crate::core::setting::Env;
use crate::mcp::stdio;
use crate::telemetry::log;

/// A process is quick to start, and clients give a call about a minute.
const SETTINGS: [(&str, &str); 4] = [
    ("URL", "http://localhost"),
    ("BACKOFF__INITIAL", "100ms"),
    ("BACKOFF__MAX", "2s"),
    ("RETRY__DEADLINE", "30s"),
];

#[derive(clap::Args)]
pub struct Options {
    /// A tool that may be called again after a crash, whatever its annotations; may be given more than once
    #[arg(long = "safe-tool", value_name = "NAME")]
    safe_tools: Vec<String>,
    /// Do not take the server's word that a tool is read-only or idempotent
    #[arg(long)]
    ignore_annotations: bool,
    /// Read the command from this file, as a JSON list, which keeps it off the client's command line
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    command_file: Option<PathBuf>,
    /// Replace this process with the command, which is then killed when the process PID ends
    #[cfg(target_os = "linux")]
    #[arg(long, value_name = "PID", hide = true)]
    exec_for_parent: Option<i32>,
    /// The server's program and its arguments
    #[arg(required_unless_present = "command_file", trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// It reads no configuration, since clients start their servers without the variables that one may need.
pub async fn mcp(options: Options, policies: Policies) -> Result<ExitCode, Error> {
    #[cfg(target_os = "linux")]
    if let (Some(parent), [program, arguments @ ..]) = (options.exec_for_parent, &options.command[..]) {
        std::process::exit(report_spawn_error(program, &exec_for_parent(parent, program, arguments)));
    }
    let given = [
        ("SAFE_TOOLS", toml::Value::from(options.safe_tools).to_string()),
        ("TRUST_ANNOTATIONS", (!options.ignore_annotations).to_string()),
    ];
    let settings = SETTINGS.map(|(key, value)| (key, value.to_owned())).into_iter().chain(given);
    let env: Env = settings.map(|(key, value)| (format!("STEADFAST_MCP__STDIO__{key}"), value)).collect();
    let snapshot = App::new(Sources { env, ..Sources::default() }, policies)?.snapshot();
    let route = snapshot.route("mcp/stdio").expect("it has just been configured").clone();
    let words = options.command_file.map_or(Ok(options.command), read_command)?;
    let program = words.first().ok_or("the command is empty")?.clone();
    let command = move || build_command(&words[0], &words[1..]);
    let last_lines = log::to_stderr(snapshot.general.log_format);
    let code = match stdio::stand_in(snapshot, route, command, listen_for_signals()?).await {
        Ok(status) => status.map_or(0, exit_code),
        Err(error) => report_spawn_error(&program, &error),
    };
    drop(last_lines);
    // A return would wait for the read of standard input.
    std::process::exit(code)
}

fn read_command(path: PathBuf) -> Result<Vec<OsString>, Error> {
    let text = super::run::files::text(&path)?;
    let words: Vec<String> = serde_json::from_str(&text)
        .map_err(|_| format!("{} does not exist, or is not a JSON list of strings", path.display()))?;
    Ok(words.into_iter().map(Into::into).collect())
}

/// Prints the error, and returns the exit code that shells use for it.
fn report_spawn_error(program: &OsStr, error: &io::Error) -> i32 {
    eprintln!("steadfast: cannot run {}: {error}", printable(&program.to_string_lossy()));
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// A client's SIGKILL cannot be forwarded, so on Linux the kernel is asked to kill the server when this process ends.
/// Only the child can ask for that, and `pre_exec` is unsafe, so the child starts as this program.
fn build_command(program: &OsStr, arguments: &[OsString]) -> Command {
    const OWN_EXECUTABLE: &str = "/proc/self/exe";
    let mut command;
    if cfg!(target_os = "linux") && std::fs::exists(OWN_EXECUTABLE).unwrap_or(false) {
        command = Command::new(OWN_EXECUTABLE);
        command.args(["mcp", "--exec-for-parent", &std::process::id().to_string(), "--"]).arg(program);
    } else {
        command = child::command(program);
    }
    command.args(arguments);
    command
}

/// Returns only on failure.
#[cfg(target_os = "linux")]
fn exec_for_parent(parent: i32, program: &OsStr, arguments: &[OsString]) -> io::Error {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
    // A sandbox may forbid this, and the server should still run.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if getppid() != Pid::from_raw(parent) {
        return io::Error::other("its parent process has ended");
    }
    std::process::Command::new(program).args(arguments).exec()
}

/// The numbers of the termination signals that this process receives.
#[cfg(unix)]
fn listen_for_signals() -> io::Result<impl Stream<Item = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind: SignalKind| {
        let mut arrivals = signal(kind)?;
        io::Result::Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| kind.as_raw_value()))
    };
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
    let signals = stream::select_all(kinds.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?);
    // Caught only once the server has started, so that it inherits what `nohup` set.
    let hangups = stream::once(async move { stream::iter(listen(SignalKind::hangup())).flatten() }).flatten();
    Ok(stream::select(signals, hangups))
}

#[cfg(not(unix))]
fn listen_for_signals() -> io::Result<impl Stream<Item = i32>> {
    const SIGINT: i32 = 2;
    let mut arrivals = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(|()| SIGINT))
}

fn exit_code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(1)
}
