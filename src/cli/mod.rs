//! The command line.

mod check;
mod client;
mod doctor;
mod mcp;
mod providers;
mod remote;
mod repair;
mod run;
mod serve;
mod status;
mod text;
mod usage;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, CommandFactory, Parser, Subcommand};

use self::client::{Proxies, Running};
use crate::attempt::Policies;
use crate::config::Sources;

type Error = Box<dyn std::error::Error>;

/// A local reverse proxy that keeps LLM calls alive over bad links.
#[derive(Parser)]
#[command(name = "steadfast", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy (the default), at localhost:8484 unless told otherwise
    Serve,
    /// Run one program behind a private proxy on a free port, then say what was saved
    Run(run::Options),
    /// Run the far end of a resumable link, and print its address [default --listen: 0.0.0.0:8485]
    Remote(remote::Options),
    /// Stand in for a stdio MCP server, and keep it alive
    Mcp(mcp::Options),
    /// Walk DNS, connect, TLS, key and first token, and say which step fails and what to do
    Doctor(doctor::Options),
    /// Show what the running proxies are doing, and what each call waits for
    Status(status::Options),
    /// Show the recorded calls, tokens and cost; by default, today's
    Usage(usage::Options),
    /// Halt a session's calls, and refuse more until its user writes again
    Cancel {
        /// Its id, the first four or more characters of that, or its name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        session: String,
    },
    /// Validate the configuration and print what differs from the defaults, without secrets
    Check(check::Options),
    /// Ask a model to repair a file, and print the diff
    Repair(repair::Repair),
    /// Exit with 0 if the proxy is answering
    Health,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Settings {
    /// The configuration file [default: ~/.config/steadfast/steadfast.toml, if there is one]
    #[arg(long, short, global = true, value_name = "FILE", value_hint = clap::ValueHint::FilePath, env = "STEADFAST_CONFIG")]
    config: Option<OsString>,
    /// The proxy's address, as HOST:PORT
    #[arg(long, global = true, value_name = "ADDR")]
    listen: Option<String>,
    /// The route that serves /v1: a route's name, or a provider's base URL
    #[arg(long, global = true, value_name = "NAME|URL", env = "STEADFAST_UPSTREAM", hide_env_values = true)]
    upstream: Option<String>,
}

impl Settings {
    fn sources(self) -> Sources {
        Sources {
            overrides: self.listen.map(|address| ("listen".into(), address)).into_iter().collect(),
            upstream: self.upstream.filter(|upstream| !upstream.is_empty()),
            ..Sources::new(self.config.map(PathBuf::from))
        }
    }
}

/// Runs the `steadfast` command, with these backoff policies to choose from.
pub fn main(policies: Policies) -> ExitCode {
    let Cli { command, settings } = Cli::parse();
    // The near end records the calls that a far end serves.
    let _recording = (!matches!(command, Some(Command::Remote(_)))).then(crate::usage::Recording::start);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Error::from).and_then(|runtime| {
        runtime.block_on(run(command.unwrap_or(Command::Serve), settings.sources(), policies))
    });
    result.unwrap_or_else(|error| {
        // A reader such as `head` has had enough.
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
            writeln!(std::io::stderr(), "steadfast: {error}").unwrap_or_default();
        }
        ExitCode::FAILURE
    })
}

async fn run(command: Command, sources: Sources, policies: Policies) -> Result<ExitCode, Error> {
    match command {
        Command::Serve => serve::serve(sources, policies).await?,
        Command::Run(options) => return run::run(options, sources, policies).await,
        Command::Remote(options) => remote::remote(options, sources, policies).await?,
        Command::Mcp(options) => return mcp::mcp(options, policies).await,
        Command::Doctor(options) => return doctor::doctor(options, sources, policies).await,
        Command::Status(options) => status::status(&Proxies::new(&sources, &policies), options).await?,
        Command::Usage(options) => usage::usage(options, &sources, &policies).await?,
        Command::Cancel { session } => status::cancel(&Proxies::new(&sources, &policies), &session).await?,
        Command::Check(options) => check::check(options, &sources, &policies)?,
        Command::Repair(args) => repair::repair(args, sources, policies).await?,
        Command::Health => {
            drop(Running::find(&sources, &policies)?.ask(http::Method::GET, &["healthz"]).await?)
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "steadfast", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
