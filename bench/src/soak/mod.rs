//! The soak: mixed requests with faults, departures and reloads, then an audit of the proxy.

mod audit;
mod traffic;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use self::{
    audit::{Audit, Sample},
    traffic::{ROUTES, Traffic},
};
use crate::{
    contender::{Contender, Running, Setup},
    link::{
        FarEnd,
        wire::{Conditions, Drops, Wire},
    },
    mock::{
        faults::Faulty,
        provider::{Provider, Transport},
    },
    process::Process,
    storm::percent,
};

const AGENTS: usize = 64;
const SAMPLES: usize = 100;
const RELOAD_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The binary to test
    #[arg(long, value_name = "FILE", default_value_os_t = crate::release_binary())]
    steadfast: PathBuf,
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1000..))]
    requests: u32,
    /// The percentage of attempts that fail
    #[arg(long, value_name = "PERCENT", default_value_t = 5.0, value_parser = percent)]
    rate: f64,
    /// Fail if the requests are not done in this time
    #[arg(long, default_value_t = 15)]
    minutes: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Go through a far end, over a link that drops about once a second
    #[arg(long)]
    remote: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let script = Arc::new(Faulty::new(options.seed, options.rate / 100.0, 12));
    let provider = Provider::start(script.clone(), Transport::Plain)?;
    let mut remote = if options.remote { Some(start_far_end(&options, &provider).await?) } else { None };
    let via = remote.as_ref().map(|(far, link)| far.via(link.address)).unwrap_or_default();
    let setup = Setup { settings: &settings(&via, 0), ..Setup::new(&provider, ROUTES) };
    let mut running = Contender::steadfast("steadfast", &options.steadfast)?.start(&setup).await?;
    let traffic = Traffic::new(&script, options.seed, options.requests as usize)?;
    let mut watched = vec![("the proxy", running.process()?, Vec::new())];
    watched.extend(remote.iter().map(|(far, _)| ("the far end", &far.process, Vec::new())));
    let (start, mut reloads) = (Instant::now(), 0);
    let stopped = tokio::select! {
        _ = join_all((0..AGENTS).map(|_| traffic.agent(running.client()))) => None,
        Err(error) = reload(&running, &provider, &via, &mut reloads) => Some(error),
        Err(error) = watch(&traffic, &mut watched) => Some(error),
        () = sleep(Duration::from_secs(60) * options.minutes) => Some(anyhow!("out of time")),
    };
    let took = start.elapsed();
    let mut audit = Audit::new(format!("Soak, {}% of attempts failing, seed {}", options.rate, options.seed));
    let progress = format!("{} in {} s, with {reloads} reloads", traffic.begun(), took.as_secs());
    let cause = stopped.as_ref().map(|error| format!("; stopped: {error:#}")).unwrap_or_default();
    audit.check("Requests", stopped.is_none(), &(progress + &cause));
    audit.answers(&traffic.tally.borrow(), &script.ledger.lock().unwrap());
    for (who, _, samples) in watched.iter().filter(|_| stopped.is_none()) {
        audit.flatness(who, samples);
    }
    audit.survival("the proxy", running.is_running(), &running.log()?);
    if let Some((far, _)) = &mut remote {
        audit.survival("the far end", far.process.is_running(), &far.log()?);
    }
    if stopped.is_none() {
        let metrics = audit::settled_metrics(&running).await?;
        audit.counters(&metrics, &traffic.tally.borrow(), &script.ledger.lock().unwrap(), options.remote);
    }
    ensure!(audit.failures == 0, "{} checks failed", audit.failures);
    Ok(())
}

async fn start_far_end(options: &Options, provider: &Provider) -> Result<(FarEnd, Wire)> {
    let config = Setup { settings: &settings("", 0), ..Setup::new(provider, ROUTES) }.steadfast();
    let far = FarEnd::start(&options.steadfast, &config).await?;
    let (mean_gap, outage) = (Duration::from_secs(1), Duration::from_millis(20));
    let drops = Drops { seed: options.seed, mean_gap, outage, are_silent: false };
    let link = Wire::to(far.address, Conditions { drops: Some(drops), ..Conditions::default() }).await?;
    Ok((far, link))
}

/// Waits are short so that the run is; each reload changes one of them.
fn settings(via: &str, version: usize) -> String {
    format!(
        "{via}[backoff]\ninitial = \"2ms\"\nmax = \"{}ms\"\n[breaker]\ncooldown = \"50ms\"",
        20 + version % 7
    )
}

/// Every fourth file is broken, which must change nothing.
async fn reload(
    running: &Running,
    provider: &Provider,
    via: &str,
    reloads: &mut usize,
) -> Result<Infallible> {
    loop {
        sleep(RELOAD_EVERY).await;
        *reloads += 1;
        let settings =
            if reloads.is_multiple_of(4) { "[backoff".to_owned() } else { settings(via, *reloads) };
        running.configure(&Setup { settings: &settings, ..Setup::new(provider, ROUTES) }.steadfast())?;
        running.process()?.signal(Signal::SIGHUP)?;
    }
}

/// Takes one sample for each hundredth of the requests.
async fn watch(traffic: &Traffic<'_>, watched: &mut [(&str, &Process, Vec<Sample>)]) -> Result<Infallible> {
    loop {
        sleep(Duration::from_millis(50)).await;
        for (who, process, samples) in &mut *watched {
            while samples.len() < traffic.begun() * SAMPLES / traffic.total {
                samples.push(Sample {
                    resident: process.resident()?,
                    descriptors: process.descriptors()? as f64,
                });
                if samples.len().is_multiple_of(10) {
                    eprintln!("{}%, {who}: {}", samples.len() * 100 / SAMPLES, samples[samples.len() - 1]);
                }
            }
        }
    }
}
