//! Drives the steadfast binary from outside, against a mock provider. See docs/benchmarks.md.

mod checks;
mod contender;
mod cuts;
mod link;
mod mock;
mod process;
mod repair;
mod report;
mod soak;
mod speed;
mod storm;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Parser)]
#[command(bin_name = "bench/run")]
enum Command {
    /// CPU, memory and latency beside nginx
    Speed(speed::Options),
    /// How many paced turns arrive whole after one cut, on a fresh proxy
    Cuts(cuts::Options),
    /// How many agent turns arrive whole when the provider keeps failing
    Storm(storm::Options),
    /// The resumable link: whole turns on a flapping link, bytes uploaded, round trips and CPU
    Link(link::Options),
    /// A long run of mixed requests with faults, departures and reloads
    Soak(soak::Options),
    /// How many real files with one fault come back exactly, when the model's reply is right
    Repair(repair::Options),
    /// The time that validation and repair take
    Checks(checks::Options),
    /// Traffic for a binary that records a profile for the compiler
    Train(speed::TrainingOptions),
}

fn main() -> Result<()> {
    let command = Command::parse();
    // Thousands of open streams need as many descriptors, here and in the proxies, which inherit the limit.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    runtime()?.block_on(async {
        match command {
            Command::Speed(options) => speed::run(options).await,
            Command::Cuts(options) => cuts::run(options).await,
            Command::Storm(options) => storm::run(options).await,
            Command::Link(options) => link::run(options).await,
            Command::Soak(options) => soak::run(options).await,
            Command::Repair(options) => repair::run(options).await,
            Command::Checks(options) => checks::run(options).await,
            Command::Train(options) => speed::train(options).await,
        }
    })
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the repository")
}

fn release_binary() -> PathBuf {
    repository().join("target/dist/steadfast")
}
