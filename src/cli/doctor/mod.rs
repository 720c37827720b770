//! `steadfast doctor`: walks the way to a provider, and names the step that fails.

mod advice;
mod link;
mod probe;
mod report;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use url::Url;

use self::advice::Situation;
use self::probe::Probe;
use self::report::{Problem, Report, Step};
use super::Error;
use super::providers::is_same_base;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::{Config, Sources};
use crate::core::Cause;
use crate::route::{General, Route, Snapshot};
use crate::upstream::{Dialler, is_loopback};

/// Some caches are written only after the answer, or on one machine of several.
const CACHE_REPEATS: u32 = 2;
const CACHE_PAUSE: Duration = Duration::from_secs(1);

/// An SDK's key is for wherever its base URL points.
const SDKS: [(&str, &str); 2] =
    [("OPENAI_API_KEY", "OPENAI_BASE_URL"), ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")];

#[derive(clap::Args)]
pub struct Options {
    /// A route's name, a base URL or mcp/NAME [default: the default route, or else each that is configured or has a key]
    route: Option<String>,
    /// The model to ask [default: a small one from the provider's list]
    #[arg(long, short, value_name = "NAME")]
    model: Option<String>,
    /// The variable that holds the key [default: the provider's usual one]
    #[arg(long, value_name = "VARIABLE")]
    key_env: Option<String>,
    /// Also send one long prompt two or three times, to see whether the prompt cache hits
    #[arg(long)]
    cache: bool,
}

/// A key, and the variable that it came from.
struct FoundKey {
    variable: String,
    value: String,
}

pub async fn doctor(options: Options, mut sources: Sources, policies: Policies) -> Result<ExitCode, Error> {
    let server = options.route.as_deref().filter(|name| name.starts_with("mcp/"));
    sources.upstream = options.route.clone().filter(|_| server.is_none()).or(sources.upstream);
    if sources.upstream.is_none() {
        sources.overrides.extend(sdk_routes(&sources, &Config::load(&sources, &policies.names())?));
    }
    let app = App::new(sources, policies)?;
    let (snapshot, sources) = (app.snapshot(), &app.sources);
    let routes: Vec<&Arc<Route>> = match snapshot.default_route() {
        _ if server.is_some() => server.and_then(|name| snapshot.route(name)).into_iter().collect(),
        Some(route) => vec![route],
        None if options.key_env.is_some() => {
            return Err("--key-env needs a route, to say whose key it is".into());
        }
        None => snapshot.routes.iter().filter(|route| is_in_use(&snapshot, route, sources)).collect(),
    };
    if routes.is_empty() {
        let names: Vec<&str> = snapshot.routes.iter().map(|route| &*route.name).collect();
        return Err(format!("name a base URL or one of these routes: {}", names.join(", ")).into());
    }
    let mut is_well = true;
    for route in routes.into_iter().flat_map(|route| route.with_each_key(None)) {
        let key = find_key(&snapshot, route, sources, options.key_env.as_deref());
        if options.key_env.is_some() && key.is_none() {
            return Err("the variable that --key-env names is not set".into());
        }
        let report = Report::begin(route, key.as_ref().map(|key| &*key.value));
        if let Err(problem) = examine(&snapshot, route, key.as_ref(), &options, &report).await {
            report.fail(&problem);
            is_well = false;
        }
    }
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A route for each SDK's base URL that has none, named after its variable.
fn sdk_routes(sources: &Sources, config: &Config) -> Vec<(String, String)> {
    let is_new = |url: &&String| {
        url.starts_with("http") && !config.routes.iter().any(|route| leads_to(route, &config.general, url))
    };
    let route = |base: &str| {
        let url = sources.env.get(base).filter(is_new)?;
        Some((format!("routes.{}.url", base.to_lowercase()), url.clone()))
    };
    SDKS.iter().filter_map(|(_, base)| route(base)).collect()
}

/// Whether a base URL is the route's own, or the proxy's for that route.
fn leads_to(route: &crate::route::RouteSettings, general: &General, base: &str) -> bool {
    let is_proxy = |url: &Url| is_loopback(url) && url.port() == general.listen_parts().map(|(_, port)| port);
    let names_route = |url: Url| url.path().split('/').nth(1) == Some(&*route.name);
    // The route `default` is whichever URL each command was given.
    is_same_base(&route.url, base)
        || route.name != "default" && Url::parse(base).ok().filter(is_proxy).is_some_and(names_route)
}

/// Where two providers share a variable, only one of them is sent it unasked.
fn is_in_use(snapshot: &Snapshot, route: &Route, sources: &Sources) -> bool {
    route.config.is_configured
        || route.config.provider.owns_key_variable() && find_key(snapshot, route, sources, None).is_some()
}

fn find_key(snapshot: &Snapshot, route: &Route, sources: &Sources, named: Option<&str>) -> Option<FoundKey> {
    let var = |name: &str| sources.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let leads_here = |base| var(base).map(|url| leads_to(&route.config, &snapshot.general, url));
    let borrowed = SDKS.iter().filter(|(_, base)| leads_here(base) == Some(true)).map(|(key, _)| *key);
    let is_lent =
        |usual: &&str| SDKS.iter().any(|(key, base)| key == usual && leads_here(base) == Some(false));
    let usual = route.config.provider.key_variable().filter(|usual| !is_lent(usual));
    let found = |variable: &str| Some(FoundKey { variable: variable.into(), value: var(variable)?.into() });
    let is_token =
        |key: &FoundKey| snapshot.access_token.as_ref().is_some_and(|token| token.expose() == key.value);
    match route.config.api_key_env.as_deref().or(named) {
        Some(variable) => found(variable),
        None => usual.into_iter().chain(borrowed).filter_map(found).find(|key| !is_token(key)),
    }
}

async fn examine(
    snapshot: &Arc<Snapshot>,
    route: &Arc<Route>,
    key: Option<&FoundKey>,
    options: &Options,
    report: &Report,
) -> Result<(), Problem> {
    let link = crate::remote::way(route).unwrap_or(&route.pool.link);
    let dialler = Dialler::new(link);
    let situation = Situation { route, link, key, is_tunnelled: link.proxy_server().is_some() };
    link::walk(&dialler, &situation, report).await?;
    if route.config.mcp_name().is_some() {
        return Ok(());
    }
    let probe = Probe::new(snapshot, route, key)?;

    let started = Instant::now();
    let listed = probe.models().await;
    let listed_in = listed.is_ok().then(|| started.elapsed());
    let models = match listed {
        Ok(models) => models,
        // Not every server has a list, and not every key may read it.
        Err(failure)
            if failure.cause == Cause::Rejected
                && (options.model.is_some() || matches!(failure.status.as_u16(), 404 | 405)) =>
        {
            Vec::new()
        }
        Err(failure) => return Err(situation.explain(&failure, Step::Key, started)),
    };
    let model = options.model.as_deref().or_else(|| probe::small_model(&models)).ok_or_else(|| {
        Problem::new(
            Step::FirstToken,
            "the provider lists no model to ask",
            "check the base URL, or name a model with --model",
        )
    })?;

    // Some lists are open to all, so only an answer proves the key.
    let started = Instant::now();
    let answer = probe
        .ask(model, None)
        .await
        .map_err(|failure| situation.explain(&failure, Step::FirstToken, started))?;
    let accepted = key.map_or("none was needed".into(), |key| format!("{} is accepted", key.variable));
    report.pass(Step::Key, listed_in, &accepted);
    report.pass(Step::Quota, None, "a call was allowed");
    report.pass(Step::FirstToken, Some(answer.first_token), &format!("from {model}"));
    if options.cache { measure_cache(&probe, model, &situation, report).await } else { Ok(()) }
}

async fn measure_cache(
    probe: &Probe,
    model: &str,
    situation: &Situation<'_>,
    report: &Report,
) -> Result<(), Problem> {
    let (prefix, started) = (probe.long_prefix(), Instant::now());
    let ask = async || {
        probe
            .ask(model, Some(&prefix))
            .await
            .map_err(|failure| situation.explain(&failure, Step::Cache, started))
    };
    let cold = ask().await?;
    let mut spent = cold.usage.input;
    if spent == 0 {
        let fix = "hits cannot be measured here; look for them in the provider's console";
        return Err(Problem::new(Step::Cache, "the provider reports no token counts", fix));
    }
    for _ in 0..CACHE_REPEATS {
        tokio::time::sleep(CACHE_PAUSE).await;
        let warm = ask().await?;
        spent += warm.usage.input;
        if warm.usage.cached > 0 {
            let (cached, input, cold) = (warm.usage.cached, warm.usage.input, cold.first_token.as_millis());
            let finding = format!(
                "{cached} of {input} tokens hit; the first token took {cold} ms when cold; {spent} input tokens spent"
            );
            report.pass(Step::Cache, Some(warm.first_token), &finding);
            return Ok(());
        }
    }
    Err(Problem::new(
        Step::Cache,
        format!("no hit in {CACHE_REPEATS} repeats of one prompt; {spent} input tokens spent"),
        "check that this model has a prompt cache, and that no gateway spreads calls over accounts or drops cache fields",
    ))
}
