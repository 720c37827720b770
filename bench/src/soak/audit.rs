//! The checks that a soak must pass, printed as a table.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::Result;

use super::traffic::{LEAVING_ROUTE, ROUTES, Tally};
use crate::{
    contender::Running,
    mock::faults::Ledger,
    process::MIB,
    report::{figure, heading, median, row},
};

const GAUGES: [&str; 2] = ["steadfast_in_flight_requests", "steadfast_parked_requests"];

pub struct Sample {
    pub resident: f64,
    pub descriptors: f64,
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} MiB, {} descriptors", figure(self.resident / MIB), self.descriptors)
    }
}

pub struct Audit {
    pub failures: usize,
}

impl Audit {
    pub fn new(title: String) -> Self {
        heading(&title, &["Check", "Found", ""]);
        Self { failures: 0 }
    }

    pub fn check(&mut self, name: &str, passed: bool, found: &str) {
        self.failures += usize::from(!passed);
        row(&[name, found, if passed { "ok" } else { "**FAILED**" }]);
    }

    fn none_of(&mut self, name: &str, cases: &[impl fmt::Display]) {
        self.check(name, cases.is_empty(), &cases.len().to_string());
        cases.iter().take(5).for_each(|case| eprintln!("  {case}"));
    }

    pub fn answers(&mut self, tally: &Tally, ledger: &Ledger) {
        let (whole, errors): (usize, usize) = (tally.whole.values().sum(), tally.errors.values().sum());
        let (departures, continued) = (tally.departures, ledger.continuations);
        let found =
            format!("{whole} whole, {errors} visible errors, {departures} departures; {continued} prefills");
        self.check("Outcomes", whole > 0 && departures > 0 && continued > 0, &found);
        self.none_of("Wrong answers", &tally.wrong);
        self.none_of("Hangs, and errors that could have been hidden", &tally.needless);
        self.none_of("Requests damaged on the way", &ledger.complaints);
    }

    pub fn survival(&mut self, who: &str, is_running: bool, log: &str) {
        self.check(&format!("Still running, {who}"), is_running, if is_running { "yes" } else { "no" });
        let panics: Vec<_> = log.lines().filter(|line| line.contains("panicked")).collect();
        self.none_of(&format!("Panics, {who}"), &panics);
    }

    /// Compares the last fifth of the run with the middle fifth, by when pools and tables should have filled.
    pub fn flatness(&mut self, who: &str, samples: &[Sample]) {
        let fifth = samples.len() / 5;
        let levels = |of: fn(&Sample) -> f64| {
            let values: Vec<_> = samples.iter().map(of).collect();
            (median(&values[2 * fifth..3 * fifth]), median(&values[4 * fifth..]))
        };
        let (middle, end) = levels(|sample| sample.resident / MIB);
        self.check(
            &format!("Memory of {who}, MiB"),
            end <= middle * 1.1 + 2.0,
            &format!("{}, then {}", figure(middle), figure(end)),
        );
        let (middle, end) = levels(|sample| sample.descriptors);
        self.check(
            &format!("Descriptors of {who}"),
            end <= middle * 1.1 + 32.0,
            &format!("{middle}, then {end}"),
        );
    }

    pub fn counters(&mut self, metrics: &str, tally: &Tally, ledger: &Ledger, is_remote: bool) {
        for route in ROUTES {
            let of_route = |counts: &HashMap<&str, usize>| counts.get(route).copied().unwrap_or(0);
            let label = format!("route=\"{route}\"");
            // A client can leave between the moment that one side counts and the moment that the other does.
            let slack = if *route == LEAVING_ROUTE { tally.departures } else { 0 };
            let mut compare = |what: &str, counted: Option<usize>, seen: usize, by: &str| {
                // A near end never hears of the retries that a far end made for a client that left.
                let unheard = if is_remote && what == "Attempts" { slack } else { 0 };
                let agree =
                    counted.is_some_and(|counted| counted + unheard >= seen && counted <= seen + slack);
                let counted = counted.map_or("no metric".to_owned(), |counted| counted.to_string());
                self.check(&format!("{what}, `{route}`"), agree, &format!("{counted}; {by} saw {seen}"));
            };
            let arrived = ledger.attempts_by_route.get(*route).copied().unwrap_or(0);
            // These met a drop of the link before they were sent.
            let unsent = ["reason=\"connect\"", "reason=\"tls\""].map(|reason| {
                sum(metrics, "steadfast_upstream_errors_total", &[&label, reason]).unwrap_or(0)
            });
            let unsent: usize = if is_remote { unsent.iter().sum() } else { 0 };
            compare(
                "Attempts",
                sum(metrics, "steadfast_upstream_attempts_total", &[&label])
                    .map(|all| all.saturating_sub(unsent)),
                arrived,
                "the provider",
            );
            let ended = |outcome| {
                sum(metrics, "steadfast_requests_total", &[&label, &format!("outcome=\"{outcome}\"")])
            };
            let answered = ended("ok").zip(ended("recovered")).map(|(ok, recovered)| ok + recovered);
            compare("Answered", answered, of_route(&tally.whole), "clients");
            compare("Failed", ended("failed"), of_route(&tally.errors), "clients");
            compare("Cancelled", ended("cancelled"), 0, "clients");
        }
        if is_remote {
            let resumes = sum(metrics, "steadfast_link_resumes_total", &[]).unwrap_or(0);
            self.check("Calls resumed after a drop", resumes > 0, &resumes.to_string());
        }
        for gauge in GAUGES {
            let level = sum(metrics, gauge, &[]);
            let found = level.map_or("no metric".to_owned(), |level| level.to_string());
            self.check(&format!("`{gauge}`"), level == Some(0), &found);
        }
    }
}

/// The metrics once nothing is in flight, or after ten seconds.
pub async fn settled_metrics(running: &Running) -> Result<String> {
    let mut metrics = String::new();
    for _ in 0..50 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        metrics = running.client().get("/metrics").await?;
        if GAUGES.iter().all(|gauge| sum(&metrics, gauge, &[]) == Some(0)) {
            break;
        }
    }
    Ok(metrics)
}

/// The total of the series of `name` that carry all of `labels`; `None` if there is none, or one is not a count.
fn sum(metrics: &str, name: &str, labels: &[&str]) -> Option<usize> {
    let series =
        metrics.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.split_once("} "));
    let wanted = series.filter(|(own, _)| labels.iter().all(|label| own.contains(label)));
    wanted.map(|(_, value)| value.parse().ok()).reduce(|total, value| Some(total? + value?))?
}
