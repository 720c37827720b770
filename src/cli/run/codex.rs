//! Codex, through `-c`. It ignores `OPENAI_BASE_URL`.

use std::path::Path;

use serde_json::{Value, json};

use super::files::{self, string};
use super::launch::Launch;
use super::network::{Layer, ProgramNetwork};
use super::routing::{Base, Credential, Routing};
use crate::cli::Error;
use crate::provider::Provider;
use crate::upstream::network::Precedence;

pub const OVERRIDE: &[&str] = &["-c", "--config"];
/// Where Codex sends a ChatGPT login's calls.
const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";

/// Codex lays the `.env` in its home over its environment, except for its own `CODEX_*` variables.
pub fn read_network(launch: &Launch) -> Result<ProgramNetwork, Error> {
    let source = launch.folder("CODEX_HOME", ".codex").join(".env");
    let text = files::text(&source).unwrap_or_default();
    let variables = files::parse_dotenv(&text)
        .filter(|(name, _)| !name.to_ascii_uppercase().starts_with("CODEX_"))
        .collect();
    let layers = vec![Layer { source, variables, is_from_project: false, is_final: true }];
    Ok(ProgramNetwork { accepts_cidr: true, ..ProgramNetwork::new(Precedence::DEFAULT, layers) })
}

pub fn point(launch: &mut Launch, routing: &mut Routing) -> Result<(), Error> {
    let home = launch.folder("CODEX_HOME", ".codex");
    let config = config(launch, &home)?;
    let name = string(&config["model_provider"]).unwrap_or("openai".into());
    if launch.words().any(|word| word == "--oss") {
        return Err("Codex finds the server for --oss by itself".into());
    }
    let (key, base) = if name == "openai" {
        let auth = files::json(&home.join("auth.json"))?;
        ("openai_base_url".into(), built_in(launch, routing, &config, &auth))
    } else {
        (format!("model_providers.{name}.base_url"), custom(launch, &config["model_providers"][&name]))
    };
    // `-c` splits its key at every dot.
    let base = base.filter(|_| !name.contains('.'));
    let base = base.ok_or(format!("Codex's provider `{name}` has no plain `{key}` in config.toml"))?;
    launch.add_flag(OVERRIDE, format!("{key}={}", json!(routing.choose(&base)?)));
    Ok(())
}

/// The user's own layers. A project's file is not the user's word on where a key may go.
pub fn config(launch: &Launch, home: &Path) -> Result<Value, Error> {
    let mut config = files::toml(Path::new("/etc/codex/config.toml"))?;
    if !launch.words().any(|word| word == "--ignore-user-config") {
        files::merge(&mut config, files::toml(&home.join("config.toml"))?);
    }
    if let Some(profile) = launch.value(&["--profile", "-p"]).or_else(|| string(&config["profile"])) {
        // Older versions keep profiles in the one file.
        let inline = config["profiles"][&profile].as_object().cloned().unwrap_or_default();
        files::merge(&mut config, Value::Object(inline));
        files::merge(&mut config, files::toml(&home.join(format!("{profile}.config.toml")))?);
    }
    files::merge(&mut config, overrides(launch));
    Ok(config)
}

pub fn overrides(launch: &Launch) -> Value {
    let mut config = json!({});
    for (_, setting) in launch.values(OVERRIDE) {
        let as_text = || {
            let (key, value) = setting.split_once('=')?;
            files::parse_toml(&format!("{key}={}", json!(value.trim())))
        };
        files::merge(&mut config, files::parse_toml(&setting).or_else(as_text).unwrap_or(json!({})));
    }
    config
}

fn custom(launch: &Launch, provider: &Value) -> Option<Base> {
    let key = provider["env_key"].as_str().and_then(|name| launch.var(name));
    // A signature covers the host.
    let url = string(&provider["base_url"]).filter(|_| provider["aws"].is_null())?;
    Some(Base::new(Provider::Generic, Some(url), Credential::or_login(key)))
}

/// The built-in provider's URL depends on how the user logged in, which a keyring hides from us.
fn built_in(launch: &Launch, routing: &Routing, config: &Value, auth: &Value) -> Option<Base> {
    let is_exec = launch.words().any(|word| matches!(word, "exec" | "e"));
    let is_chatgpt = auth["auth_mode"].as_str().is_some_and(|mode| mode.starts_with("chatgpt"));
    let key = launch.var("CODEX_API_KEY").filter(|_| is_exec);
    let key = key.or_else(|| string(&auth["OPENAI_API_KEY"]).filter(|_| !is_chatgpt));
    let url = match string(&config["openai_base_url"]) {
        None if key.is_some() => None,
        None if auth["tokens"].is_object() => Some(CHATGPT.into()),
        None if routing.is_forced => None,
        url => Some(url?),
    };
    Some(Base::new(Provider::OpenAi, url, Credential::or_login(key)))
}
