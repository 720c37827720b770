//! Probes of waiting: added latency, stalls, throughput and cold connections.

use std::{
    cell::{Cell, RefCell},
    process::Command,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use futures_util::{
    StreamExt, TryStreamExt,
    future::{try_join, try_join_all},
    stream,
};
use http_body_util::BodyExt;
use hyper::http::request::Parts;
use tokio::time::{sleep, timeout};

use super::{
    Bench, KIMI, plain_provider,
    workload::{Exchange, HUGE, PACED, SMALL},
};
use crate::{
    contender::{Running, Setup},
    mock::{
        client::PATIENCE,
        provider::{Provider, Reply, Script, Transport},
    },
    report::{figure, heading, median, quantile, row},
};

const PAUSE: Duration = Duration::from_secs(120);

/// Streams for small requests, and a document for large ones.
struct BySize {
    small: Reply,
    large: Reply,
}

impl Script for BySize {
    fn reply(&self, head: &Parts, _: &[u8]) -> Reply {
        let length =
            head.headers.get("content-length").and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
        // Guards prune a large request to some tens of kilobytes.
        if length < Some(4 << 10) { self.small.clone() } else { self.large.clone() }
    }
}

impl Bench {
    pub(super) async fn latency(&self) -> Result<()> {
        heading(
            "Latency at 1,000 requests a second, in microseconds",
            &["", "p50", "p99", "Added p50", "Added p99"],
        );
        let exchange = Exchange::new(SMALL)?;
        let provider = plain_provider(exchange.reply.clone())?;
        let lineup = self.lineup(&provider, "", &exchange).await?;
        // Enough requests that ten of them lie beyond the 99th percentile.
        let requests = (self.options.seconds.as_millis() as usize).max(1000);
        let figures = self
            .interleave(&lineup, async |running| {
                let micros = steady_load(running, &exchange, requests).await?;
                Ok([median(&micros), quantile(&micros, 0.99)])
            })
            .await?;
        for (running, [p50, p99]) in lineup.iter().zip(&figures) {
            figure_row(running, &[*p50, *p99, p50 - figures[0][0], p99 - figures[0][1]]);
        }
        Ok(())
    }

    pub(super) async fn stall(&self) -> Result<()> {
        // A call that is held would look like a stall.
        let live = "stream.hold = 'opening'";
        self.gaps("", live).await?;
        let guards = "context = { max_tool_result_chars = 6000, max_input_tokens = 30000 }";
        self.gaps(", with guards on", &[live, guards].join("\n")).await
    }

    async fn gaps(&self, condition: &str, settings: &str) -> Result<()> {
        heading(
            &format!("Longest gap in eight paced streams{condition}, in milliseconds"),
            &["", "Alone", "Beside 20 MB requests"],
        );
        let (paced, huge) = (Exchange::new(PACED)?, Exchange::new(HUGE)?);
        let provider = plain_provider(BySize { small: paced.reply.clone(), large: huge.reply.clone() })?;
        let lineup = self.lineup(&provider, settings, &paced).await?;
        let figures = self
            .interleave(&lineup, async |running| {
                let alone = longest_gap(running, &paced).await?;
                let done = Cell::new(false);
                let neighbours = async {
                    let gap = longest_gap(running, &paced).await;
                    done.set(true);
                    gap
                };
                let uploads = async {
                    while !done.get() {
                        huge.perform(running, &mut running.client()).await?;
                    }
                    Ok(())
                };
                Ok([alone, try_join(neighbours, uploads).await?.0])
            })
            .await?;
        lineup.iter().zip(&figures).for_each(|(running, figures)| figure_row(running, figures));
        Ok(())
    }

    pub(super) async fn cores(&self) -> Result<()> {
        let columns =
            ["", "Requests a second", "CPU each, microseconds", "Cores used", "Busiest thread's share"];
        heading("1 KB requests from wrk, 64 connections", &columns);
        let exchange = Exchange::new(SMALL)?;
        let provider = plain_provider(exchange.reply.clone())?;
        let lineup = self.lineup(&provider, "", &exchange).await?;
        let length = (self.options.seconds.as_secs_f64().ceil() as u64).max(1);
        let figures = self
            .interleave(&lineup[1..], async |running| {
                let before = running.process()?.cpu()?;
                let (answers, seconds) = wrk(running, &exchange, length)?;
                let spent = (running.process()?.cpu()? - before).as_secs_f64();
                Ok([answers / seconds, spent * 1e6 / answers, spent / seconds])
            })
            .await?;
        for (running, [rate, each, cores]) in lineup[1..].iter().zip(figures) {
            let process = running.process()?;
            figure_row(
                running,
                &[rate, each, cores, process.busiest_thread()?.div_duration_f64(process.cpu()?)],
            );
        }
        Ok(())
    }

    pub(super) async fn warm(&self) -> Result<()> {
        heading(
            &format!("TLS connections to the provider around a pause of {PAUSE:?}"),
            &["", "Before", "New after"],
        );
        let exchange = Exchange::new(SMALL)?;
        let lanes = self.proxies.iter().map(async |contender| {
            let provider = Provider::start(Arc::new(exchange.reply.clone()), Transport::TlsHttp2)?;
            let running = contender.start(&Setup::new(&provider, KIMI)).await?;
            // Each request comes on a new connection, so that every worker of the proxy gets some.
            let requests = async || {
                for _ in 0..64 {
                    exchange.perform(&running, &mut running.client()).await?;
                }
                anyhow::Ok(provider.counts.connections.load(Relaxed))
            };
            let before = requests().await?;
            sleep(PAUSE).await;
            row(&[contender.name(), &before.to_string(), &(requests().await? - before).to_string()]);
            anyhow::Ok(())
        });
        try_join_all(lanes).await.map(drop)
    }

    /// The median over all rounds of each figure that `measure` gives, for each of `lineup`.
    async fn interleave<const N: usize>(
        &self,
        lineup: &[Running],
        measure: impl AsyncFn(&Running) -> Result<[f64; N]>,
    ) -> Result<Vec<[f64; N]>> {
        let mut samples = vec![Vec::new(); lineup.len()];
        for turn in self.turns(lineup.len()) {
            samples[turn].push(measure(&lineup[turn]).await?);
        }
        let column =
            |rounds: &[[f64; N]], index: usize| rounds.iter().map(|round| round[index]).collect::<Vec<_>>();
        Ok(samples.iter().map(|rounds| std::array::from_fn(|index| median(&column(rounds, index)))).collect())
    }
}

fn figure_row(running: &Running, figures: &[f64]) {
    let name = running.contender.name().to_owned();
    row(&[name].into_iter().chain(figures.iter().copied().map(figure)).collect::<Vec<_>>());
}

/// Starts a request every millisecond, whether or not the last has been answered. Returns microseconds.
async fn steady_load(running: &Running, exchange: &Exchange, requests: usize) -> Result<Vec<f64>> {
    let idle = RefCell::new(Vec::new());
    let timed = async |()| {
        let mut client = idle.borrow_mut().pop().unwrap_or_else(|| running.client());
        let sent = Instant::now();
        exchange.perform(running, &mut client).await?;
        let micros = sent.elapsed().as_secs_f64() * 1e6;
        idle.borrow_mut().push(client);
        anyhow::Ok(micros)
    };
    // A thread keeps the beat: the runtime's timer is too coarse, and would send requests in pairs.
    let (beat, mut beats) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let start = Instant::now();
        (0..requests as u64).try_for_each(|number| {
            std::thread::sleep(Duration::from_millis(number).saturating_sub(start.elapsed()));
            beat.send(())
        })
    });
    stream::poll_fn(|context| beats.poll_recv(context)).map(timed).buffer_unordered(256).try_collect().await
}

/// In milliseconds, over eight streams at once.
async fn longest_gap(running: &Running, exchange: &Exchange) -> Result<f64> {
    let streams = (0..8).map(async |_| {
        let mut body = running.client().send(exchange.call(running)).await?.into_body();
        let (mut answer, mut last, mut longest) = (Vec::new(), Instant::now(), Duration::ZERO);
        while let Some(frame) = body.frame().await {
            longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            answer.extend(frame?.into_data().unwrap_or_default());
        }
        exchange.check(running, &answer).map(|()| longest.as_secs_f64() * 1e3)
    });
    Ok(quantile(&timeout(PATIENCE, try_join_all(streams)).await??, 1.0))
}

/// The number of answers, all of them right, and the seconds they took.
fn wrk(running: &Running, exchange: &Exchange, seconds: u64) -> Result<(f64, f64)> {
    let mut command = Command::new("wrk");
    command
        .args(["-t1", "-c64", &format!("-d{seconds}"), "-s"])
        .arg(crate::repository().join("bench/check.lua"));
    command.args([&format!("http://{}{}", running.address, exchange.path), "--"]);
    command.args([
        std::io::read_to_string(exchange.body(0).reader())?,
        String::from_utf8(exchange.expected.to_vec())?,
    ]);
    let output = command.output().context("cannot run wrk")?;
    let printed = String::from_utf8(output.stdout)?;
    let checked =
        printed.lines().filter_map(|line| line.strip_prefix("checked ")).flat_map(|line| line.split(' '));
    let [right, wrong, micros] = checked.map(str::parse).collect::<Result<Vec<f64>, _>>()?[..] else {
        bail!("wrk failed: {}", String::from_utf8_lossy(&output.stderr));
    };
    ensure!(
        right > 0.0 && wrong == 0.0,
        "{} gave {right} right and {wrong} wrong answers",
        running.contender.name()
    );
    Ok((right, micros / 1e6))
}
