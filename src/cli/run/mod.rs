//! `steadfast run`: one program behind a private proxy.

mod aider;
mod announce;
pub mod child;
mod claude;
mod claude_files;
mod codex;
pub mod files;
mod kimi;
mod launch;
mod mcp;
mod network;
mod opencode;
mod private_file;
mod routing;
mod sdk;
mod secrets;
mod summary;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use self::announce::Announcer;
use self::launch::Launch;
use self::network::{LOWER_CASE_FIRST, ProgramNetwork};
use self::routing::Routing;
use super::Error;
use super::client::directory::{self, Entry};
use super::text::printable;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::{Config, Sources};
use crate::server::Server;
use crate::telemetry::log;

/// A call is counted when its connection closes, a moment after the program has gone.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Say nothing of waits and notices while the program runs
    #[arg(long, short)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub async fn run(options: Options, mut sources: Sources, policies: Policies) -> Result<ExitCode, Error> {
    let mut launch = Launch::new(options.command, sources.env.clone());
    let program = Path::new(&launch.program).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let network = adopt_network(&program, &mut launch, &mut sources);
    // Under `--listen`, and over the address that the file gives to `serve`.
    let listen = if launch.uses_localhost { "localhost:0" } else { "127.0.0.1:0" };
    sources.overrides.insert(0, ("listen".into(), listen.into()));
    let mut routing =
        Routing::new(Config::load(&sources, &policies.names())?, sources.upstream.is_some(), &sources.env);
    let (pointed, network) = match network {
        Ok(network) => (point(&program, &mut launch, &mut routing, &network), Some(network)),
        Err(reason) => (Err(reason), None),
    };
    // An agent may call its provider directly, unless the user asked for another one.
    match &pointed {
        Err(reason) if routing.is_forced => {
            return Err(format!("--upstream cannot be obeyed: {reason}").into());
        }
        Err(reason) => launch.notes.push(format!("not proxied: {reason}")),
        Ok(()) => {}
    }
    if let Some(network) = network {
        mcp::route(&program, &mut launch, &mut routing).await;
        match program.as_str() {
            "aider" => aider::override_no_proxy(&mut launch, &network),
            "claude" => claude::override_settings(&mut launch, &network)?,
            _ => {}
        }
    }
    let token = sources.run_token.insert(secrets::generate_run_token()?);
    let withheld = secrets::withhold(&mut launch, &routing, token, pointed.is_ok());
    sources.overrides.extend(routing.into_overrides());

    let app = App::new(sources, policies)?;
    let (file, log_path) = tempfile::Builder::new().prefix("steadfast-").suffix(".log").tempfile()?.keep()?;
    log::init(app.snapshot().general.log_format, false, Arc::new(file));
    let limits = child::Limits::now()?;
    let server = Server::start(&app)?;
    say(&[format!("status at http://{}, log in {}", server.address(), log_path.display())]);
    say(&launch.notes);
    if !withheld.is_empty() {
        say(&[format!("the proxy holds the keys in {}; the program gets placeholders", withheld.join(", "))]);
    }

    let folder = std::env::current_dir().unwrap_or_default().display().to_string();
    let listing = directory::list(&Entry { address: server.address().to_string(), program, folder })
        .inspect_err(|error| {
            tracing::info!("`steadfast status` will need --listen to find this proxy: {error}")
        });
    let announcer = (!options.quiet).then(|| Announcer::start(app.clone())).transpose()?;
    let ending = child::run(launch.command(server.address())?, limits).await;
    announcer.into_iter().for_each(Announcer::finish);
    drop(listing);
    let code = match ending {
        Ok(code) => code,
        Err(error) => {
            say(&[format!("cannot run {}: {error}", launch.program.display())]);
            std::fs::remove_file(log_path)?;
            // As shells do.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    server.drain(SETTLE).await;
    say(&summary::summary(&app.snapshot(), &launch));
    // Windows has exit codes that `ExitCode` cannot hold.
    std::process::exit(code)
}

/// Makes the program's proxy and CA ours. Fails if it cannot safely be pointed at us.
fn adopt_network(program: &str, launch: &mut Launch, sources: &mut Sources) -> Result<ProgramNetwork, Error> {
    let network = match program {
        "aider" => aider::read_network(launch)?,
        "claude" => claude::read_network(launch)?,
        "codex" => codex::read_network(launch)?,
        "kimi" => kimi::get_network(),
        "opencode" => ProgramNetwork::new(LOWER_CASE_FIRST, Vec::new()),
        _ => sdk::read_network(launch, sources.upstream.is_some())?,
    };
    let listen = sources.overrides.iter().rfind(|(key, _)| key == "listen");
    let address = listen.and_then(|(_, address)| address.parse::<SocketAddr>().ok());
    sources.network = Some(network.apply(launch, address.map(|it| it.ip()))?);
    Ok(network)
}

fn point(
    program: &str,
    launch: &mut Launch,
    routing: &mut Routing,
    network: &ProgramNetwork,
) -> Result<(), Error> {
    match program {
        "aider" => aider::point(launch, routing),
        "claude" => claude::point(launch, routing, network),
        "codex" => codex::point(launch, routing),
        "kimi" => kimi::point(launch, routing),
        "opencode" => opencode::point(launch, routing),
        _ => sdk::point(launch, routing),
    }
}

/// The terminal may be gone, which must not cost the exit code.
fn say(lines: &[String]) {
    for line in lines {
        let _ = writeln!(std::io::stderr(), "steadfast: {}", printable(line));
    }
}
