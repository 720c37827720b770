//! Kimi Code CLI. Only a model that is defined by `KIMI_MODEL_*` variables can be redirected from outside.
//! `KIMI_CODE_BASE_URL` is never set: the CLI files a login under its base URL, so a new one logs the user out.

use std::collections::BTreeMap;

use serde_json::Value;

use super::files::{self, entries, string};
use super::launch::Launch;
use super::network::{LOWER_CASE_FIRST, ProgramNetwork};
use super::routing::{Base, Credential, Routing};
use crate::cli::Error;
use crate::provider::Provider;
use crate::upstream::network::Precedence;

const CAPABILITIES: &str = "KIMI_MODEL_CAPABILITIES";

/// The keys of a provider and of a model in `config.toml`, and the variables that say the same.
const EQUIVALENTS: [(&str, &str); 9] = [
    ("type", "KIMI_MODEL_PROVIDER_TYPE"),
    ("base_url", "KIMI_MODEL_BASE_URL"),
    ("api_key", "KIMI_MODEL_API_KEY"),
    ("model", "KIMI_MODEL_NAME"),
    ("max_context_size", "KIMI_MODEL_MAX_CONTEXT_SIZE"),
    ("max_output_size", "KIMI_MODEL_MAX_OUTPUT_SIZE"),
    ("capabilities", CAPABILITIES),
    ("display_name", "KIMI_MODEL_DISPLAY_NAME"),
    ("reasoning_key", "KIMI_MODEL_REASONING_KEY"),
];

type Variables = BTreeMap<&'static str, String>;

/// Kimi Code reads only its environment, and falls back on `HTTP_PROXY` for `https` URLs.
pub fn get_network() -> ProgramNetwork {
    ProgramNetwork::new(
        Precedence { https: &["HTTPS_PROXY", "ALL_PROXY", "HTTP_PROXY"], ..LOWER_CASE_FIRST },
        Vec::new(),
    )
}

pub fn point(launch: &mut Launch, routing: &mut Routing) -> Result<(), Error> {
    let variables = if launch.var("KIMI_MODEL_NAME").is_some() {
        Some(EQUIVALENTS.iter().filter_map(|(_, name)| Some((*name, launch.var(name)?))).collect())
    } else {
        default_model(
            launch,
            &files::toml(&launch.folder("KIMI_CODE_HOME", ".kimi-code").join("config.toml"))?,
        )
    };
    let variables = variables.filter(|_| launch.value(&["--model", "-m"]).is_none());
    let (base, variables) = variables.and_then(|variables| Some((base(&variables)?, variables))).ok_or(
        "Kimi can be redirected only for its default model, with an API key rather than a login; \
         set KIMI_MODEL_NAME and KIMI_MODEL_API_KEY",
    )?;
    let url = routing.choose(&base)?;
    variables.into_iter().for_each(|(name, value)| launch.set(name, value));
    launch.set("KIMI_MODEL_BASE_URL", url);
    Ok(())
}

/// `None` if the variables cannot say all that the file does.
fn default_model(launch: &Launch, config: &Value) -> Option<Variables> {
    let model = &config["models"][config["default_model"].as_str()?];
    let provider = &config["providers"][model["provider"].as_str()?];
    let mut variables = Variables::new();
    for (key, value) in entries(provider).chain(entries(model)).filter(|(key, _)| *key != "provider") {
        let (key, value) = match value {
            Value::String(name) if key == "api_key_env" => ("api_key", launch.var(name)?),
            Value::Array(items) => (&**key, items.iter().filter_map(string).collect::<Vec<_>>().join(",")),
            Value::Number(number) => (&**key, number.to_string()),
            _ => (&**key, string(value)?),
        };
        variables.insert(EQUIVALENTS.iter().find(|(known, _)| *known == key)?.1, value);
    }
    // With none named, Kimi would take the model to think and to read images.
    if variables.get(CAPABILITIES).is_none_or(String::is_empty) {
        variables.insert(CAPABILITIES, "tool_use".into());
    }
    let needed = ["KIMI_MODEL_NAME", "KIMI_MODEL_API_KEY", "KIMI_MODEL_BASE_URL"];
    needed.iter().all(|name| variables.contains_key(name)).then_some(variables)
}

fn base(variables: &Variables) -> Option<Base> {
    let provider = match variables.get("KIMI_MODEL_PROVIDER_TYPE").map(|kind| kind.to_lowercase()).as_deref()
    {
        None | Some("kimi") => Provider::Moonshot,
        Some("openai") => Provider::OpenAi,
        Some("anthropic") => Provider::Anthropic,
        Some(_) => return None,
    };
    let credential = Credential::or_login(variables.get("KIMI_MODEL_API_KEY").cloned());
    Some(Base::new(provider, variables.get("KIMI_MODEL_BASE_URL").cloned(), credential))
}
