//! Cost beside nginx: CPU for each workload, then the probes of memory and latency.

mod cpu;
mod lane;
mod latency;
mod memory;
mod train;
mod workload;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub use self::train::{TrainingOptions, train};
use self::workload::{Exchange, WORKLOADS};
use crate::{
    contender::{Contender, Running, Setup, peers},
    mock::provider::{Provider, Script, Transport},
};

#[derive(clap::Args)]
pub struct Options {
    /// Workloads and probes to run; `gemini*` matches by prefix [default: all but `warm`]
    names: Vec<String>,
    /// Print the names and stop
    #[arg(long)]
    list: bool,
    /// The binary to measure; give it again to compare builds
    #[arg(long, value_name = "FILE", default_values_os_t = [crate::release_binary()])]
    steadfast: Vec<PathBuf>,
    /// Each figure is the median of this many interleaved rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one proxy's part of a round
    #[arg(long, default_value = "0.4", value_parser = seconds)]
    seconds: Duration,
    /// Profile the first binary with `perf record` while one workload runs
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// More arguments for `perf record`
    #[arg(long, value_name = "ARGS", default_value = "-F 10000", allow_hyphen_values = true)]
    perf_args: String,
    /// The Python in which to look for SMG, TensorZero and LiteLLM
    #[arg(long, value_name = "FILE", default_value = "python3")]
    python: PathBuf,
    /// How many streams the `streams` probe holds open
    #[arg(long, default_value_t = 5000)]
    streams: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Probe {
    /// Time until ready, and idle memory
    Start,
    /// Added latency at 1,000 requests a second
    Latency,
    /// Memory for each open stream
    Streams,
    /// Memory taken for 20 MB bodies, and given back
    Memory,
    /// Gaps in other streams during 20 MB requests
    Stall,
    /// Requests a second under wrk, and how threads share the work
    Cores,
    /// Whether a TLS connection outlasts a two-minute pause
    Warm,
}

/// nginx, then each steadfast binary.
struct Bench {
    options: Options,
    proxies: Vec<Contender>,
}

pub async fn run(options: Options) -> Result<()> {
    let probes =
        Probe::value_variants().iter().filter_map(|probe| Some((*probe, probe.to_possible_value()?)));
    let probes: Vec<_> = probes.collect();
    let workloads = WORKLOADS.iter().map(|workload| (workload.name, workload.about.to_owned()));
    let about =
        probes.iter().map(|(_, value)| (value.get_name(), value.get_help().unwrap_or_default().to_string()));
    let known: Vec<_> = workloads.chain(about).collect();
    if options.list {
        known.iter().for_each(|(name, about)| println!("{name:18}{about}"));
        return Ok(());
    }
    for pattern in &options.names {
        ensure!(
            known.iter().any(|(name, _)| matches(pattern, name)),
            "nothing is named {pattern}; see --list"
        );
    }
    let wanted = |name: &str| match &options.names[..] {
        [] => name != "warm",
        patterns => patterns.iter().any(|pattern| matches(pattern, name)),
    };
    let workloads: Vec<_> = WORKLOADS.iter().filter(|workload| wanted(workload.name)).collect();
    let probes: Vec<_> = probes.iter().filter(|(_, value)| wanted(value.get_name())).collect();
    ensure!(options.perf.is_none() || workloads.len() == 1, "--perf needs the name of exactly one workload");

    let mut proxies = vec![Contender::Nginx];
    for (index, binary) in options.steadfast.iter().enumerate() {
        let name = if options.steadfast.len() == 1 {
            "steadfast".into()
        } else {
            format!("steadfast {}", index + 1)
        };
        eprintln!("{name} is {}", binary.display());
        proxies.push(Contender::steadfast(&name, binary)?);
    }
    let peers = peers(&options.python)?;
    let bench = Bench { options, proxies };
    let mut failures = bench.cpu(&workloads, &peers).await;
    for (probe, value) in probes {
        let outcome = match probe {
            Probe::Start => bench.start(&peers).await,
            Probe::Latency => bench.latency().await,
            Probe::Streams => bench.streams().await,
            Probe::Memory => bench.memory().await,
            Probe::Stall => bench.stall().await,
            Probe::Cores => bench.cores().await,
            Probe::Warm => bench.warm().await,
        };
        failures.extend(outcome.err().map(|error| error.context(value.get_name().to_owned())));
    }
    failures.iter().for_each(|failure| eprintln!("FAILED {failure:#}"));
    ensure!(failures.is_empty(), "{} measurements failed", failures.len());
    Ok(())
}

impl Bench {
    /// The order of every round's turns among `count` contenders. It rotates, so that none is always first.
    fn turns(&self, count: usize) -> impl Iterator<Item = usize> + use<> {
        (0..usize::from(self.options.rounds))
            .flat_map(move |round| (0..count).map(move |turn| (round + turn) % count))
    }

    /// The provider with no proxy, then with each proxy, all having answered once.
    async fn lineup(&self, provider: &Provider, settings: &str, first: &Exchange) -> Result<Vec<Running>> {
        let mut lineup = Vec::new();
        for contender in [Contender::Direct].iter().chain(&self.proxies) {
            let running = contender.start(&Setup { settings, ..Setup::new(provider, KIMI) }).await?;
            first.perform(&running, &mut running.client()).await?;
            lineup.push(running);
        }
        Ok(lineup)
    }
}

/// The route on which the most features are on by default.
const KIMI: &[&str] = &["kimi"];

fn plain_provider(script: impl Script) -> Result<Provider> {
    Provider::start(Arc::new(script), Transport::Plain)
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
