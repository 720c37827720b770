//! Probes of start-up and memory.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Bench, KIMI, plain_provider,
    workload::{Exchange, HUGE, PACED, SMALL},
};
use crate::{
    contender::{Contender, Setup},
    mock::{
        client::PATIENCE,
        provider::{Reply, Step},
    },
    process::MIB,
    report::{figure, heading, median, row},
};

/// How long an allocator gets to return memory.
const REST: Duration = Duration::from_secs(3);

impl Bench {
    pub(super) async fn start(&self, peers: &[Contender]) -> Result<()> {
        heading("Start-up", &["", "Ready after, ms", "Idle memory, MiB"]);
        let exchange = Exchange::new(SMALL)?;
        let provider = plain_provider(exchange.reply.clone())?;
        for contender in self.proxies.iter().chain(peers) {
            let (mut ready, mut idle) = (Vec::new(), Vec::new());
            for _ in 0..if contender.is_peer() { 1 } else { self.options.rounds } {
                let running = contender.start(&Setup::new(&provider, KIMI)).await?;
                exchange.perform(&running, &mut running.client()).await?;
                sleep(Duration::from_millis(100)).await;
                ready.push(running.ready_after.as_secs_f64() * 1e3);
                idle.push(running.process()?.resident()? / MIB);
            }
            row(&[contender.name(), &figure(median(&ready)), &figure(median(&idle))]);
        }
        Ok(())
    }

    pub(super) async fn streams(&self) -> Result<()> {
        let count = self.options.streams;
        heading(&format!("{count} open streams"), &["", "KiB each, beyond the request body", "Dropped"]);
        let exchange = Exchange::new(PACED)?;
        for contender in &self.proxies {
            // Every stream gets its first words, and the rest once all of them are open and measured.
            let release = CancellationToken::new();
            let (first, rest) = (exchange.expected.slice(..1000), exchange.expected.slice(1000..));
            let steps = [Step::Send(first), Step::Until(release.clone()), Step::Send(rest)];
            let provider = plain_provider(Reply::Stream(steps.into()))?;
            let running =
                contender.start(&Setup { connections: count + 512, ..Setup::new(&provider, KIMI) }).await?;
            let before = running.process()?.resident()?;
            let opening = stream::iter(0..count).map(async |_| {
                let mut body = running.client().send(exchange.call(&running)).await?.into_body();
                let first = body.frame().await.context("an empty answer")??.into_data().unwrap_or_default();
                anyhow::Ok((first.to_vec(), body))
            });
            let open = timeout(PATIENCE, opening.buffer_unordered(64).try_collect::<Vec<_>>()).await;
            let open = open?.with_context(|| format!("{} could not open every stream", contender.name()))?;
            sleep(Duration::from_millis(500)).await;
            let each = (running.process()?.resident()? - before) / count as f64
                - exchange.body(0).remaining() as f64;
            release.cancel();
            let ends = join_all(open.into_iter().map(async |(mut answer, body)| {
                answer.extend(timeout(PATIENCE, body.collect()).await??.to_bytes());
                exchange.check(&running, &answer)
            }));
            let dropped = ends.await.iter().filter(|end| end.is_err()).count();
            row(&[contender.name(), &figure(each / 1024.0), &dropped.to_string()]);
            ensure!(dropped == 0, "{} dropped {dropped} streams", contender.name());
        }
        Ok(())
    }

    pub(super) async fn memory(&self) -> Result<()> {
        let after = format!("{} s later, MiB", REST.as_secs());
        heading(
            "Six 20 MB requests, one at a time",
            &["", "Before, MiB", "Peak, MiB", "Peak rise, in bodies", &after],
        );
        let (small, huge) = (Exchange::new(SMALL)?, Exchange::new(HUGE)?);
        let provider = plain_provider(huge.reply.clone())?;
        for running in &self.lineup(&provider, "", &small).await?[1..] {
            let (process, mut client) = (running.process()?, running.client());
            let before = process.resident()?;
            for _ in 0..6 {
                huge.perform(running, &mut client).await?;
            }
            sleep(REST).await;
            let (peak, after) = (process.peak_resident()?, process.resident()?);
            let figures =
                [before / MIB, peak / MIB, (peak - before) / huge.body(0).remaining() as f64, after / MIB];
            row(&[[running.contender.name().to_owned()].as_slice(), &figures.map(figure)].concat());
        }
        Ok(())
    }
}
