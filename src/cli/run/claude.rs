//! Claude Code. The `env` of its settings files beats the environment, and `--settings` beats them.

use std::path::PathBuf;

use serde_json::{Map, json};

use super::claude_files::{self, json_or_file};
use super::files;
use super::launch::Launch;
use super::network::ProgramNetwork;
use super::routing::{Base, Credential, Routing};
use crate::cli::Error;
use crate::provider::Provider;
use crate::upstream::network::{NO_PROXY, PROXY_VARIABLES, Precedence};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// On by default with Anthropic, but off at any other base URL, since a gateway may not support them.
const DIRECT_FEATURES: [(&str, &str); 2] =
    [("ENABLE_TOOL_SEARCH", "true"), ("CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING", "1")];
/// Claude Code gives up on a stream of keep-alives, which is all it sees of an answer that we hold back.
/// This is the longest wait that it accepts.
const LONGEST_WAIT: (&str, &str) = ("CLAUDE_STREAM_IDLE_TIMEOUT_MS", "1800000");

/// Claude Code has one proxy for both schemes.
const PRECEDENCE: Precedence = Precedence {
    http: &PROXY_VARIABLES,
    https: &PROXY_VARIABLES,
    is_lower_case_first: true,
    merges_no_proxy: true,
};
const CLIENT_CERTIFICATE: &str = "CLAUDE_CODE_CLIENT_CERT";

pub fn read_network(launch: &Launch) -> Result<ProgramNetwork, Error> {
    let network = ProgramNetwork::new(PRECEDENCE, claude_files::read_env_layers(launch)?);
    if network.merge_layers(launch, true).get(CLIENT_CERTIFICATE).is_some_and(|path| !path.is_empty()) {
        return Err(format!(
            "{CLIENT_CERTIFICATE} is set, and the proxy cannot present a client certificate"
        )
        .into());
    }
    Ok(network)
}

/// Gives Claude Code, through one `--settings`, those of our variables that its files would override.
pub fn override_settings(launch: &mut Launch, network: &ProgramNetwork) -> Result<(), Error> {
    let overridden = network.list_overridden(launch, &[BASE_URL, NO_PROXY, "no_proxy"]);
    let env: Map<_, _> = overridden.into_iter().map(|(name, value)| (name, value.into())).collect();
    if env.is_empty() {
        return Ok(());
    }
    // Only the last `--settings` counts, and the user's own may hold keys.
    let value = match launch.value(&["--settings"]) {
        None => json!({"env": env}).to_string(),
        Some(given) => {
            let mut settings = json_or_file(&given)?;
            files::merge(&mut settings, json!({"env": env}));
            launch.private_file(settings.to_string())?
        }
    };
    launch.add_flag(&["--settings"], value);
    Ok(())
}

pub fn point(launch: &mut Launch, routing: &mut Routing, network: &ProgramNetwork) -> Result<(), Error> {
    let own_file = launch.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
    // Claude Code asks whether to trust a project before it obeys its files, and we must not answer for it.
    let sets_url = |path: &PathBuf| files::text(path).is_ok_and(|text| text.contains(BASE_URL));
    if let Some(path) = project_files()?.filter(|path| *path != own_file).find(sets_url) {
        return Err(format!("{} sets {BASE_URL}; move it to your own settings", path.display()).into());
    }
    if let Some(layer) = network.layers.iter().find(|it| it.is_final && it.variables.contains_key(BASE_URL)) {
        return Err(format!("{} sets {BASE_URL}", layer.source.display()).into());
    }
    let variables = network.merge_layers(launch, false);
    let setting = |name: &str| variables.get(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let key = setting("ANTHROPIC_AUTH_TOKEN").or_else(|| setting("ANTHROPIC_API_KEY"));
    let base = Base::new(Provider::Anthropic, setting(BASE_URL), Credential::or_login(key));
    let url = routing.choose(&base)?;
    let is_direct =
        base.usual_provider() == Provider::Anthropic && routing.leads_to(&url, Provider::Anthropic);
    let wanted = DIRECT_FEATURES.into_iter().filter(|_| is_direct).chain([LONGEST_WAIT]);
    let unset: Vec<_> = wanted.filter(|(name, _)| setting(name).is_none()).collect();
    unset.into_iter().for_each(|(name, value)| launch.set(name, value));
    launch.set(BASE_URL, url);
    Ok(())
}

fn project_files() -> Result<impl Iterator<Item = PathBuf>, Error> {
    let folders = files::project(&std::env::current_dir()?).into_iter();
    Ok(folders.flat_map(|folder| {
        ["settings.local.json", "settings.json"].map(|name| folder.join(".claude").join(name))
    }))
}
