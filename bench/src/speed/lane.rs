//! Keeps one proxy busy with one workload, and checks its work.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::workload::{Exchange, Settings, Workload};
use crate::{
    contender::{Contender, Running, Setup},
    mock::provider::{Provider, Transport},
};

/// One proxy under one workload, with a provider of its own.
pub struct Lane {
    workload: Workload,
    pub running: Running,
    provider: Provider,
    exchange: Exchange,
    pub micros: Vec<f64>,
}

impl Lane {
    pub async fn new(contender: &Contender, workload: Workload) -> Result<Self> {
        let settings = &workload.settings.text()?;
        let exchange = Exchange::new(workload)?;
        let provider = Provider::start(Arc::new(exchange.reply.clone()), workload.transport)?;
        let running =
            contender.start(&Setup { settings, ..Setup::new(&provider, &[workload.route()]) }).await?;
        Ok(Self { workload, running, provider, exchange, micros: Vec::new() })
    }

    pub async fn round(&mut self, length: Duration) -> Result<()> {
        let (cpu, requests) = (self.running.process()?.cpu()?, self.exchange.requests.get());
        self.load(length).await?;
        let spent = self.running.process()?.cpu()? - cpu;
        let units = (self.exchange.requests.get() - requests) * self.exchange.units;
        self.micros.push(spent.as_secs_f64() * 1e6 / units as f64);
        self.check_provider()
    }

    /// Keeps every connection busy for `length`, then lets each finish its request. Connections are new each
    /// time, so that one lucky spread of them over a proxy's workers cannot tilt every round.
    pub async fn load(&self, length: Duration) -> Result<()> {
        let (exchange, running, end) = (&self.exchange, &self.running, Instant::now() + length);
        let connections = (0..self.workload.connections).map(async |_| {
            let mut client = running.client();
            loop {
                exchange.perform(running, &mut client).await?;
                if Instant::now() >= end {
                    return anyhow::Ok(());
                }
            }
        });
        try_join_all(connections).await.map(drop)
    }

    /// A right answer is not enough: the provider must have been sent the work.
    fn check_provider(&self) -> Result<()> {
        let (contender, counts) = (&self.running.contender, &self.provider.counts);
        let (name, sent, arrived) =
            (contender.name(), self.exchange.requests.get(), counts.requests.load(Relaxed));
        ensure!(arrived >= sent, "{name} passed on {arrived} of {sent} requests");
        let (sent, arrived) = (self.exchange.bytes.get(), counts.body_bytes.load(Relaxed));
        let least = match self.workload.settings {
            // The preset prunes histories, and a peer writes the JSON its own way.
            Settings::File(_) => 1,
            _ if contender.is_peer() => sent / 10 * 9,
            _ => sent,
        };
        ensure!(arrived >= least, "{name} passed on {arrived} of {sent} bytes");
        let wants_http2 = contender.is_steadfast() && self.workload.transport == Transport::TlsHttp2;
        ensure!(!wants_http2 || counts.http2_requests.load(Relaxed) > 0, "{name} did not use HTTP/2");
        Ok(())
    }
}
