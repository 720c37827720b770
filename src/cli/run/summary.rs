//! The closing lines: what the proxy did for the program.

use std::sync::Arc;

use super::launch::Launch;
use crate::cli::text::link_line;
use crate::cli::usage::{cost_line, token_lines};
use crate::core::{Cause, Usage, counted};
use crate::remote;
use crate::route::{Route, Snapshot};
use crate::telemetry::metrics::{Outcome, RouteMetrics};

pub fn summary(snapshot: &Snapshot, launch: &Launch) -> Vec<String> {
    let (servers, models): (Vec<_>, Vec<_>) =
        snapshot.routes.iter().partition(|it| it.config.mcp_name().is_some());
    let mut lines = model_lines(&models).unwrap_or_else(|| silence(snapshot, launch));
    let links =
        models.iter().filter(|route| route.metrics.attempts.get() > 0).filter_map(|it| remote::summary(it));
    lines.extend(links.map(|link| link_line(&link)));
    lines.extend(mcp_line(&servers));
    lines
}

fn mcp_line(servers: &[&Arc<Route>]) -> Option<String> {
    let count =
        |outcome| servers.iter().map(|route| route.metrics.requests[outcome as usize].get()).sum::<u64>();
    let (hidden, failed) = (count(Outcome::Recovered), count(Outcome::Failed));
    let messages = Some(Outcome::ALL.map(count).iter().sum()).filter(|messages| *messages > 0)?;
    Some(format!(
        "MCP: {}; failures were hidden from {hidden}, and {failed} failed",
        counted(messages, "message")
    ))
}

/// `None` if no call came.
fn model_lines(models: &[&Arc<Route>]) -> Option<Vec<String>> {
    let routes = || models.iter().map(|route| &route.metrics);
    let total = |count: &dyn Fn(&RouteMetrics) -> u64| routes().map(count).sum::<u64>();
    let outcomes =
        Outcome::ALL.map(|outcome| (outcome.name(), total(&|route| route.requests[outcome as usize].get())));
    let calls: u64 = outcomes.iter().map(|(_, count)| count).sum();
    if calls == 0 {
        return None;
    }
    let mut lines = vec![format!("{}: {}", counted(calls, "call"), list(outcomes))];

    let failures = Cause::ALL.map(|cause| (cause.name(), total(&|route| route.errors[cause as usize].get())));
    let failed: u64 = failures.iter().map(|(_, count)| count).sum();
    let waited: f64 = routes().map(|route| route.waited.get()).sum();
    let saved = counted(outcomes[Outcome::Recovered as usize].1, "call");
    lines.push(match failed {
        0 => format!("no attempt failed; waited {waited:.1}s"),
        _ => {
            let (failed, causes) = (counted(failed, "attempt"), list(failures));
            format!("{failed} failed ({causes}); failures were hidden from {saved}; waited {waited:.1}s")
        }
    });

    let mut usage = Usage::default();
    routes().for_each(|route| usage.add(route.tokens()));
    lines.extend(token_lines(usage));
    lines.extend(crate::usage::flush().as_ref().map(cost_line));
    lines.extend(crate::usage::problem());
    Some(lines)
}

fn silence(snapshot: &Snapshot, launch: &Launch) -> Vec<String> {
    let mut lines = vec!["no call came through the proxy".to_owned()];
    let pointers = launch.pointers().join(", ");
    if !pointers.is_empty() {
        lines.push(format!(
            "the program was pointed at it with {pointers}. It may have made no call, have a base URL of its own \
             in its code or settings, or use another provider or a subscription login"
        ));
    }
    if let Some(variable) = &snapshot.general.access_token_env {
        lines.push(format!("calls are refused unless their API key is the access token in {variable}"));
    }
    if !launch.notes.is_empty() {
        lines.extend_from_slice(&launch.notes);
    } else if pointers.is_empty() {
        lines.push("no key or setting tells which provider it uses; name one with --upstream".into());
    }
    lines
}

fn list(counts: impl IntoIterator<Item = (&'static str, u64)>) -> String {
    let some = counts.into_iter().filter(|(_, count)| *count > 0);
    some.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}
