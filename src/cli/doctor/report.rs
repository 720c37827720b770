//! Prints each step as it ends, and never a key.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::cli::text::printable;
use crate::route::Route;

/// Providers quote a refused key whole, or its two ends around stars.
const TELLING_LEN: usize = 8;
const MAX_WORDS_LEN: usize = 400;

crate::named_enum! {
    pub enum Step {
        Proxy = "proxy",
        Dns = "DNS",
        Connect = "connect",
        Tls = "TLS",
        FarEnd = "far end",
        Key = "key",
        Quota = "quota",
        FirstToken = "first token",
        Cache = "cache",
    }
}

pub struct Problem {
    step: Step,
    took: Option<Duration>,
    finding: String,
    fix: String,
}

impl Problem {
    pub fn new(step: Step, finding: impl ToString, fix: impl Into<String>) -> Self {
        Self { step, took: None, finding: finding.to_string(), fix: fix.into() }
    }

    pub fn since(self, started: Instant) -> Self {
        Self { took: Some(started.elapsed()), ..self }
    }
}

pub struct Report {
    secrets: Vec<String>,
}

impl Report {
    pub fn begin(route: &Route, key: Option<&str>) -> Self {
        let far_end = crate::remote::summary(route).map(|link| format!("via {}", link.far_end));
        print(&format!("{}: {}", route.name, far_end.unwrap_or_else(|| route.config.public_url())));
        let url = &route.config.url;
        let in_url = url.query_pairs().map(|(_, value)| value.into_owned());
        let in_url = in_url
            .chain(route.config.list_secret_segments().map(str::to_owned))
            .filter(|value| value.len() >= TELLING_LEN);
        let others = [key, url.password(), Some(url.username())].into_iter().flatten().map(str::to_owned);
        Self { secrets: in_url.chain(others).filter(|secret| !secret.is_empty()).collect() }
    }

    pub fn pass(&self, step: Step, took: Option<Duration>, finding: &str) {
        self.line("ok", step, took, finding);
    }

    pub fn fail(&self, problem: &Problem) {
        self.line("FAIL", problem.step, problem.took, &problem.finding);
        print(&format!("  fix:  {}", problem.fix));
    }

    fn line(&self, verdict: &str, step: Step, took: Option<Duration>, finding: &str) {
        let took = took.map(|took| format!("{} ms", took.as_millis())).unwrap_or_default();
        print(&format!("  {verdict:<5} {:<11} {took:>8}  {}", step.name(), self.clean(finding)));
    }

    /// A finding may hold a provider's words: this makes them one short line, without keys.
    fn clean(&self, finding: &str) -> String {
        let shows = |word: &str, secret: &String| {
            let mut pieces = secret.as_bytes().windows(TELLING_LEN.min(secret.len()));
            pieces.any(|piece| memchr::memmem::find(word.as_bytes(), piece).is_some())
        };
        let words = finding.split_whitespace();
        let words = words.take(MAX_WORDS_LEN).map(|word| {
            let is_secret = word.contains("***") || self.secrets.iter().any(|secret| shows(word, secret));
            if is_secret { "(key)" } else { word }
        });
        words.collect::<Vec<_>>().join(" ").chars().take(MAX_WORDS_LEN).collect()
    }
}

/// With no reader, the exit code still tells.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", printable(line));
}
