//! `steadfast repair`: the repair loop on a file.

mod check;
mod workfile;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use http::HeaderMap;

use self::check::UserCheck;
use self::workfile::Workfile;
use super::Error;
use super::serve::Stop;
use super::text::printable_lines;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::Sources;
use crate::core::setting::Span;
use crate::repair::endpoint::{RouteModel, find_route};
use crate::repair::job::{History, Job, Task};
use crate::repair::{Settings, run};
use crate::telemetry::log;
use crate::upstream::credentials::Key;

#[derive(Args)]
#[command(group(ArgGroup::new("fault").args(["error", "check"]).required(true).multiple(true)))]
pub struct Repair {
    file: PathBuf,
    /// What is wrong with the file
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    error: Option<String>,
    /// A shell command that fails while the file is wrong; it supplies the error and judges each patch
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// How long one run of the check may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = span)]
    check_timeout: Span,
    /// Change the file if the repair succeeds
    #[arg(long)]
    write: bool,
    /// The route to ask [default: the default route]
    #[arg(long)]
    route: Option<String>,
    /// The model to ask [default: repair.model]
    #[arg(long)]
    model: Option<String>,
    /// The variable that holds the key, for a route with none of its own
    #[arg(long, value_name = "VARIABLE")]
    api_key_env: Option<String>,
    /// The file's language [default: by its extension]
    #[arg(long)]
    language: Option<String>,
}

fn span(text: &str) -> Result<Span, toml::de::Error> {
    toml::Value::from(text).try_into()
}

pub async fn repair(args: Repair, sources: Sources, policies: Policies) -> Result<(), Error> {
    let app = App::new(sources, policies)?;
    log::init(app.snapshot().general.log_format, std::io::stderr().is_terminal(), std::io::stderr);
    let (mut stop, hangup) = (Stop::listen()?, hangup()?);
    // Dropping the repair ends its check and puts the file back.
    tokio::select! {
        result = repair_file(&args, &app) => return result,
        () = stop.asked() => {}
        () = hangup => {}
    }
    Err("interrupted".into())
}

/// Resolves when the terminal is closed.
fn hangup() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_close()?;
    Ok(async move { _ = signal.recv().await })
}

async fn repair_file(args: &Repair, app: &App) -> Result<(), Error> {
    let name = args.file.display().to_string();
    let file = Workfile::open(&args.file).map_err(|error| format!("{name}: {error}"))?;
    let route = find_route(&app.snapshot(), args.route.as_deref())?;
    let model = args.model.clone().or_else(|| route.settings::<Settings>().model.clone());
    let model = model.ok_or("no model is named; use --model, or set repair.model")?;
    let mut model = RouteModel::new(app.stack(), app.snapshot(), route.clone(), model, HeaderMap::new());
    if let Some(variable) = &args.api_key_env {
        let key = app.sources.env.get(variable).and_then(|key| Key::new(key.trim()));
        let key = key.ok_or("the variable that --api-key-env names holds no key")?;
        key.apply(route.config.provider, model.dialect, &mut model.headers);
    }

    let mut check = UserCheck { command: args.check.as_deref(), timeout: args.check_timeout.0, file: &file };
    let objection = check.run_on_file().await?;
    let errors: Vec<&str> =
        args.error.iter().chain(objection.iter().map(|o| &o.output)).map(String::as_str).collect();
    if errors.is_empty() {
        _ = writeln!(std::io::stderr(), "The check passes, so there is nothing to repair.");
        return Ok(());
    }
    let task = Task {
        code: file.original.clone(),
        error: errors.join("\n"),
        error_count: objection.and_then(|objection| objection.error_count),
        language: args.language.clone(),
        file: Some(name.clone()),
        ..Task::default()
    };
    let job = Job::new(task, route.settings::<Settings>().clone(), History::default())?;
    let report = run::repair(job, &mut model, &mut check).await;
    if let Some(error) = report.error {
        return Err(format!("{name} is not repaired: {error}").into());
    }
    // A pipe gets the exact diff, for `patch`; a terminal must not obey what a model wrote.
    let diff = if std::io::stdout().is_terminal() { printable_lines(&report.diff) } else { report.diff };
    std::io::stdout().write_all(diff.as_bytes())?;
    if args.write {
        file.keep(&report.code).map_err(|error| format!("{name}: {error}"))?;
    }
    let fate = if args.write { "The file is changed" } else { "The file is unchanged; --write changes it" };
    _ = writeln!(std::io::stderr(), "Attempt {} was accepted. {fate}.", report.attempts);
    Ok(())
}
