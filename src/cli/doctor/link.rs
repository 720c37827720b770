//! The steps below HTTP, taken by the relay's own dialler.

use std::time::Instant;

use super::advice::Situation;
use super::report::{Problem, Report, Step};
use crate::remote;
use crate::upstream::{Dialler, Passed};

pub async fn walk(dialler: &Dialler, situation: &Situation<'_>, report: &Report) -> Result<(), Problem> {
    let link = situation.link;
    let proxy = dialler.get_proxy_server();
    let proxy = proxy.map_err(|failure| Problem::new(Step::Proxy, failure.message, "correct or unset it"))?;
    let proxy = proxy.map(|server| format!("{server} is set by {}", server.source));
    report.pass(Step::Proxy, None, proxy.as_deref().unwrap_or("none"));

    let mut started = Instant::now();
    let passed = |passed: Passed| {
        let took = Some(std::mem::replace(&mut started, Instant::now()).elapsed());
        match passed {
            Passed::Dns { host, addresses } => {
                let listed: Vec<String> = addresses.iter().map(|address| address.ip().to_string()).collect();
                report.pass(Step::Dns, took, &format!("{host} is {}", listed.join(", ")));
            }
            Passed::Connect(address) => report.pass(Step::Connect, took, &address.to_string()),
        }
    };
    if situation.route.config.is_relayed {
        let version = remote::check(situation.route, passed).await;
        let version = version.map_err(|failure| situation.explain(&failure, Step::FarEnd, started))?;
        report.pass(Step::Tls, None, "its key is the one that `via` pins");
        report.pass(Step::FarEnd, Some(started.elapsed()), &format!("{version} takes the secret"));
        return Ok(());
    }
    let dialled =
        dialler.walk(passed).await.map_err(|failure| situation.explain(&failure, Step::Connect, started))?;
    if link.is_tls {
        let http = if dialled.is_http2 { "HTTP/2" } else { "HTTP/1.1" };
        report.pass(Step::Tls, Some(started.elapsed()), &format!("trusted, with {http}"));
    }
    Ok(())
}
