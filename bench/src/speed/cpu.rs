//! CPU time of the proxy alone, for each request or event.

use std::{process::Command, time::Duration};

use anyhow::{Error, Result, ensure};

use super::{Bench, lane::Lane, workload::Workload};
use crate::{
    contender::Contender,
    process::Process,
    report::{figure, heading, median, row},
};

impl Bench {
    /// Prints the table, and returns what failed.
    pub(super) async fn cpu(&self, workloads: &[&Workload], peers: &[Contender]) -> Vec<Error> {
        let mut failures = Vec::new();
        let peers = if workloads.iter().any(|workload| workload.is_headline) { peers } else { &[] };
        let mut columns = vec!["Workload", "Per", "nginx"];
        columns.extend(self.proxies[1..].iter().flat_map(|proxy| [proxy.name(), "Ratio"]));
        columns.push("Target");
        columns.extend(peers.iter().map(Contender::name));
        if !workloads.is_empty() {
            heading("CPU time of the proxy, in microseconds", &columns);
        }
        for workload in workloads {
            let per = if workload.is_stream() { "event" } else { "request" };
            let mut cells = vec![format!("{} (`{}`)", workload.about, workload.name), per.to_owned()];
            match self.medians(workload, if workload.is_headline { peers } else { &[] }).await {
                Ok(micros) => {
                    let (ours, theirs) = micros.split_at(self.proxies.len());
                    cells.push(figure(ours[0]));
                    cells.extend(
                        ours[1..].iter().flat_map(|own| [figure(*own), format!("**{:.2}**", own / ours[0])]),
                    );
                    cells.push(workload.target.map(|target| format!("{target:?}")).unwrap_or_default());
                    cells.extend(theirs.iter().copied().map(figure));
                }
                Err(error) => {
                    cells.push("failed".to_owned());
                    failures.push(error.context(workload.name));
                }
            }
            cells.resize(columns.len(), String::new());
            row(&cells);
        }
        failures
    }

    async fn medians(&self, workload: &Workload, peers: &[Contender]) -> Result<Vec<f64>> {
        let mut lanes = Vec::new();
        for contender in self.proxies.iter().chain(peers) {
            let lane = Lane::new(contender, *workload).await?;
            lane.load(self.options.seconds / 2).await?;
            lanes.push(lane);
        }
        let _perf = self.perf(lanes[1].running.process()?).await?;
        for turn in self.turns(lanes.len()) {
            lanes[turn].round(self.options.seconds).await?;
        }
        Ok(lanes.iter().map(|lane| median(&lane.micros)).collect())
    }

    async fn perf(&self, proxy: &Process) -> Result<Option<Process>> {
        let Some(file) = &self.options.perf else { return Ok(None) };
        let mut command = Command::new("perf");
        command.args(["record", "-q", "-p", &proxy.pid().to_string(), "-o"]).arg(file);
        let mut perf = Process::spawn(command.args(self.options.perf_args.split_whitespace()))?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        ensure!(perf.is_running(), "perf could not attach");
        Ok(Some(perf))
    }
}
