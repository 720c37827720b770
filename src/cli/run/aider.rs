//! aider, through LiteLLM's variables. aider lays its own files and flags over them, so whatever we miss goes
//! straight to its provider.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::files;
use super::launch::Launch;
use super::network::{LOWER_CASE_FIRST, Layer, ProgramNetwork};
use super::routing::{Base, Credential, KeyUse, Routing};
use crate::cli::Error;
use crate::provider::Provider;
use crate::upstream::network::{NO_PROXY, is_network_variable};

const FLAG: &[&str] = &["--openai-api-base"];
/// LiteLLM's default, since only there does DeepSeek continue a reply.
const DEEPSEEK: &str = "https://api.deepseek.com/beta";

/// Each provider's prefix in a model's name, and its variables in the order that LiteLLM reads them. With none
/// set we set the last, which hides no other.
const PROVIDERS: [(&str, Provider, &[&str]); 6] = [
    ("openai", Provider::OpenAi, &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    ("anthropic", Provider::Anthropic, &["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"]),
    ("moonshot", Provider::Moonshot, &["MOONSHOT_API_BASE"]),
    ("deepseek", Provider::DeepSeek, &["DEEPSEEK_API_BASE"]),
    ("openrouter", Provider::OpenRouter, &["OPENROUTER_API_BASE"]),
    ("groq", Provider::Groq, &["GROQ_API_BASE"]),
];

/// aider lays its `.env` files over its environment, and `--set-env` over them.
pub fn read_network(launch: &Launch) -> Result<ProgramNetwork, Error> {
    let yaml = read_yaml(launch)?;
    let settings =
        yaml.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<Vec<_>>().join(" ")
            + " "
            + &launch.var("AIDER_SET_ENV").unwrap_or_default();
    let mut words = settings.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if let Some(name) = words.find(|word| is_network_variable(word)) {
        return Err(format!("aider's `set-env` option sets {name}; export it instead").into());
    }
    // A `--set-env` of ours would hide the user's from the YAML or the variable.
    let is_final = launch.value(&["--set-env"]).is_none()
        && (settings.contains("set-env") || launch.var("AIDER_SET_ENV").is_some());
    let own_files =
        [std::env::home_dir().map(|home| home.join(".env")), launch.value(&["--env-file"]).map(Into::into)];
    let mut layers = Vec::new();
    for source in list_dotenv_files(launch, &yaml)? {
        let text = files::text(&source).unwrap_or_default();
        let variables: BTreeMap<_, _> = files::parse_dotenv(&text).collect();
        // Python's parser accepts lines that ours does not.
        let is_missed = |name: &&str| is_network_variable(name) && !variables.contains_key(*name);
        if let Some(name) = files::list_assigned_names(&text).find(is_missed) {
            return Err(
                format!("cannot parse {name} in {}; put its value in quotes", source.display()).into()
            );
        }
        let is_from_project = !own_files.iter().flatten().any(|own| *own == source);
        layers.push(Layer { source, variables, is_from_project, is_final });
    }
    let flags = launch.values(&["--set-env"]);
    let pairs = flags.iter().filter_map(|(_, pair)| pair.split_once('='));
    let variables = pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect();
    layers.push(Layer { source: "--set-env".into(), variables, is_from_project: false, is_final: false });
    Ok(ProgramNetwork::new(LOWER_CASE_FIRST, layers))
}

/// Repeats our `NO_PROXY` in `--set-env` if aider's files would override it.
pub fn override_no_proxy(launch: &mut Launch, network: &ProgramNetwork) {
    if network.layers.iter().all(|layer| !layer.is_final) {
        for (name, value) in network.list_overridden(launch, &[NO_PROXY, "no_proxy"]) {
            launch.add_flag(&["--set-env"], format!("{name}={value}"));
        }
    }
}

fn read_yaml(launch: &Launch) -> Result<String, Error> {
    let paths = places(".aider.conf.yml", launch.value(&["--config", "-c"]))?;
    paths.iter().map(|path| Ok(files::text(path)? + "\n")).collect()
}

fn list_dotenv_files(launch: &Launch, yaml: &str) -> Result<Vec<PathBuf>, Error> {
    let given = launch.value(&["--env-file"]).or_else(|| launch.var("AIDER_ENV_FILE"));
    places(".env", given.or_else(|| scalar(yaml, "env-file")))
}

pub fn point(launch: &mut Launch, routing: &mut Routing) -> Result<(), Error> {
    let (mut saved, yaml) = (BTreeMap::new(), read_yaml(launch)?);
    for path in list_dotenv_files(launch, &yaml)? {
        saved.extend(files::dotenv(&files::text(&path).unwrap_or_default()));
    }
    let var = |launch: &Launch, name: &str| saved.get(name).cloned().or_else(|| launch.var(name));
    let option = |launch: &Launch, name: &str| {
        let variable = format!("AIDER_{}", name.to_uppercase().replace('-', "_"));
        launch
            .value(&[&format!("--{name}")])
            .or_else(|| var(launch, &variable))
            .or_else(|| scalar(&yaml, name))
    };
    let model = option(launch, "model").unwrap_or_default();
    let selected = model.split_once('/').map(|(prefix, _)| prefix);

    let mut verdict: Result<(), Error> = match selected {
        Some(prefix) => Err(format!("no base URL is known for aider's `{prefix}/` models").into()),
        None if routing.is_forced => Err("say whose calls it is for, with --model PROVIDER/MODEL".into()),
        None => Ok(()),
    };
    for (prefix, provider, names) in PROVIDERS {
        let is_selected = selected == Some(prefix);
        let last = names[names.len() - 1];
        let name = names.iter().copied().find(|name| var(launch, name).is_some()).unwrap_or(last);
        let has_flag = name == "OPENAI_API_BASE";
        let flagged = option(launch, "openai-api-base").filter(|_| has_flag);
        let is_overridden = flagged.is_some() || saved.contains_key(name);
        let usual = (provider == Provider::DeepSeek).then(|| DEEPSEEK.to_owned());
        let key = option(launch, &format!("{prefix}-api-key"));
        let key = key.or_else(|| var(launch, provider.key_variable()?));
        let url = flagged.or_else(|| var(launch, name)).or(usual);
        let base = Base::new(provider, url, Credential::under_name(provider, key));
        let url = match is_selected {
            _ if is_overridden && !has_flag => {
                routing.record_key_use(&base, KeyUse::Passed);
                Err(format!("aider takes {name} from a .env file; export it instead").into())
            }
            true => routing.choose(&base),
            false => routing.keep(&base),
        };
        let pointed =
            url.map(|url| if is_overridden { launch.add_flag(FLAG, url) } else { launch.set(name, url) });
        if is_selected {
            verdict = pointed;
        }
    }
    verdict
}

/// Where aider looks for a file: at home, at the repository's root, here, and where it is told. The last wins.
fn places(name: &str, given: Option<String>) -> Result<Vec<PathBuf>, Error> {
    let here = std::env::current_dir()?;
    let root = files::project(&here).pop().filter(|root| root.join(".git").exists());
    let folders = [std::env::home_dir(), root, Some(here)].into_iter().flatten();
    Ok(folders.map(|folder| folder.join(name)).chain(given.map(PathBuf::from)).collect())
}

/// The last top-level `key: value` line's value, which is one word for each key that we read.
fn scalar(yaml: &str, key: &str) -> Option<String> {
    let value = yaml.lines().rev().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?;
    Some(value.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'']).to_owned())
}
