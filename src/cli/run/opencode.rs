//! OpenCode, through `OPENCODE_CONFIG_CONTENT`, which it lays over its files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::files::{self, entries, string};
use super::launch::Launch;
use super::routing::{Base, Credential, Routing};
use crate::cli::Error;
use crate::provider::Provider;

pub const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
const FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];

const GOOGLE_KEYS: &[&str] = &["GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"];

/// OpenCode's name for a provider, its variables for the key, and the URL where that is not the built-in route's.
const CATALOGUE: [(&str, Provider, &[&str], Option<&str>); 12] = [
    ("openai", Provider::OpenAi, &["OPENAI_API_KEY"], None),
    ("anthropic", Provider::Anthropic, &["ANTHROPIC_API_KEY"], None),
    ("moonshotai", Provider::Moonshot, &["MOONSHOT_API_KEY"], None),
    ("moonshotai-cn", Provider::MoonshotCn, &["MOONSHOT_API_KEY"], None),
    ("kimi-code-plan-cn", Provider::Kimi, &["KIMI_API_KEY"], None),
    ("kimi-code-plan-global", Provider::Kimi, &["KIMI_API_KEY"], Some("https://api.kimi.ai/coding/v1")),
    ("deepseek", Provider::DeepSeek, &["DEEPSEEK_API_KEY"], None),
    ("openrouter", Provider::OpenRouter, &["OPENROUTER_API_KEY"], None),
    ("google", Provider::Gemini, GOOGLE_KEYS, None),
    ("groq", Provider::Groq, &["GROQ_API_KEY"], None),
    ("zai", Provider::Zai, &["ZHIPU_API_KEY"], None),
    ("zai-coding-plan", Provider::Zai, &["ZHIPU_API_KEY"], Some("https://api.z.ai/api/coding/paas/v4")),
];

pub fn point(launch: &mut Launch, routing: &mut Routing) -> Result<(), Error> {
    let (mut inline, config) = (inline(launch)?, config(launch)?);
    let logins = files::json(&data_folder(launch).join("auth.json"))?;
    if entries(&logins).any(|(_, login)| login["type"] == "wellknown") {
        return Err("OpenCode fetches your organization's settings, and they may hold base URLs".into());
    }

    let model = launch.value(&["--model", "-m"]).or_else(|| string(&config["model"]));
    let selected = match model {
        Some(model) => model.split_once('/').map(|(name, _)| name.to_owned()),
        None => last_used(launch),
    };
    let mut names: BTreeSet<&str> = entries(&config["provider"]).map(|(name, _)| name.as_str()).collect();
    // To name a provider is to switch it on, and to make it a candidate for the default model.
    if selected.is_some() || names.is_empty() {
        let has_key = |name: &&str| logins[name].is_object() || exported_key(launch, name).is_some();
        names.extend(CATALOGUE.map(|(name, ..)| name).into_iter().filter(has_key));
    }
    names.extend(selected.as_deref());

    let mut verdict = match selected {
        None if routing.is_forced => Err("say whose calls it is for, with -m PROVIDER/MODEL".into()),
        _ => Ok(()),
    };
    for name in names {
        let is_selected = selected.as_deref() == Some(name);
        let url = match base(launch, name, &config["provider"][name], &logins[name]) {
            Some(base) if is_selected => routing.choose(&base),
            Some(base) => routing.keep(&base),
            None => {
                Err(format!("OpenCode's provider `{name}` needs an API key and `options.baseURL`").into())
            }
        };
        match url {
            Ok(url) => files::merge(&mut inline, json!({"provider": {name: {"options": {"baseURL": url}}}})),
            Err(reason) if is_selected => verdict = Err(reason),
            Err(_) => {}
        }
    }
    if inline["provider"].is_object() {
        launch.set(INLINE, inline.to_string());
    }
    verdict
}

/// What the user, and so far we, have put in the variable.
pub fn inline(launch: &Launch) -> Result<Value, Error> {
    let text = launch.added_var(INLINE).or_else(|| launch.var(INLINE)).unwrap_or_default();
    Ok(files::parse_json(&text).ok_or_else(|| format!("{INLINE} is not a JSON object"))?)
}

pub fn config(launch: &Launch) -> Result<Value, Error> {
    let mut config = json!({});
    for path in config_files(launch)? {
        files::merge(&mut config, files::json(&path)?);
    }
    files::merge(&mut config, inline(launch)?);
    Ok(config)
}

pub fn data_folder(launch: &Launch) -> PathBuf {
    launch.folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

/// The provider of the model that OpenCode starts with when none is named.
fn last_used(launch: &Launch) -> Option<String> {
    let state = files::json(&launch.folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json"));
    string(&state.ok()?["recent"][0]["providerID"])
}

fn exported_key(launch: &Launch, name: &str) -> Option<String> {
    let (_, _, variables, _) = CATALOGUE.iter().find(|(known, ..)| *known == name)?;
    variables.iter().find_map(|variable| launch.var(variable))
}

/// In OpenCode's order: a later file wins.
fn config_files(launch: &Launch) -> Result<Vec<PathBuf>, Error> {
    let global = launch.folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let mut paths: Vec<PathBuf> =
        ["config.json"].iter().chain(&FILES).map(|name| global.join(name)).collect();
    paths.extend(launch.var("OPENCODE_CONFIG").map(PathBuf::from));
    let here = std::env::current_dir()?;
    let first =
        launch.words().next().filter(|word| *word != "run" && here.join(word).is_dir()).map(str::to_owned);
    let start = here.join(launch.value(&["--dir"]).or(first).unwrap_or_default());
    let is_off = launch
        .var("OPENCODE_DISABLE_PROJECT_CONFIG")
        .is_some_and(|flag| flag == "1" || flag.eq_ignore_ascii_case("true"));
    let project = if is_off { Vec::new() } else { files::project(&start.canonicalize().unwrap_or(start)) };
    let hidden = project.iter().cloned().chain(std::env::home_dir()).map(|folder| folder.join(".opencode"));
    let folders = project
        .iter()
        .rev()
        .cloned()
        .chain(hidden)
        .chain(launch.var("OPENCODE_CONFIG_DIR").map(PathBuf::from));
    paths.extend(folders.flat_map(|folder| FILES.map(|name| folder.join(name))));
    Ok(paths)
}

/// `None` if we cannot be sure where the provider's calls go.
fn base(launch: &Launch, name: &str, settings: &Value, login: &Value) -> Option<Base> {
    let known = CATALOGUE.iter().find(|(known, ..)| *known == name);
    let (provider, listed) =
        known.map_or((Provider::Generic, None), |(_, provider, _, url)| (*provider, *url));
    let text = |value: &Value| string(value).map(|text| expand(launch, &text));
    let own = text(&settings["options"]["baseURL"]).filter(|url| !url.is_empty());
    // A login's plug-in picks its own host, and one base URL would hide those of single models.
    let has_model_urls = entries(&settings["models"]).any(|(_, model)| !model["provider"]["api"].is_null());
    if login["type"] == "oauth" || own.is_none() && has_model_urls {
        return None;
    }
    let from_sdk = match provider {
        Provider::OpenAi => launch.var("OPENAI_BASE_URL"),
        Provider::Anthropic => launch.var("ANTHROPIC_BASE_URL"),
        _ => None,
    };
    let url = own.or_else(|| text(&settings["api"])).or(from_sdk).or(listed.map(str::to_owned));
    let is_signed = settings["npm"].as_str().unwrap_or(name).contains("bedrock");
    let key = text(&settings["options"]["apiKey"]).or_else(|| string(&login["key"]));
    let credential = Credential::under_name(provider, key.or_else(|| exported_key(launch, name)));
    let is_known = url.as_ref().map_or(known.is_some(), |url| !url.contains('{'));
    (is_known && !is_signed).then_some(Base { url, provider, adds_version: false, credential })
}

/// Fills in each `{env:NAME}`.
pub fn expand(launch: &Launch, text: &str) -> String {
    files::expand(text, "{env:", |name| Some(launch.var(name).unwrap_or_default()))
}
