//! Codex takes single keys through `-c`, so headers and variables stay where they are.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Detour, LOGIN, Server, Transport, has_login, sets_authorization, stdio};
use crate::cli::Error;
use crate::cli::run::codex::{self, OVERRIDE};
use crate::cli::run::files::{self, entries};
use crate::cli::run::launch::Launch;

const POLICY: &str = "/etc/codex/requirements.toml";
const LOGIN_KEYS: [&str; 4] = ["oauth", "oauth_resource", "scopes", "auth"];

pub fn find(launch: &Launch) -> Result<Vec<Server>, Error> {
    if !files::toml(Path::new(POLICY))?["mcp_servers"].is_null() {
        return Err(format!("{POLICY} allows them by their commands and URLs").into());
    }
    let home = launch.folder("CODEX_HOME", ".codex");
    let (users, logins) = (codex::config(launch, &home)?, files::json(&home.join(".credentials.json"))?);
    let (mut config, mut untrusted) = (users.clone(), json!({}));
    let folders = project_folders(launch)?;
    for (depth, folder) in folders.iter().enumerate().rev() {
        let file = folder.join(".codex/config.toml");
        // A folder with no word of its own is trusted as its repository is.
        let trust = |folder: &PathBuf| users["projects"][&*folder.to_string_lossy()]["trust_level"].as_str();
        let is_trusted = trust(folder).or(folders[depth..].last().and_then(trust)) == Some("trusted");
        match is_trusted {
            _ if file == home.join("config.toml") => {}
            true => files::merge(&mut config, files::toml(&file)?),
            false => files::merge(&mut untrusted, files::toml(&file).unwrap_or(json!({}))),
        }
    }
    files::merge(&mut config, codex::overrides(launch));
    let transport = |name: &str, entry: &Value| match entry["url"].as_str() {
        // Codex may yet be told to trust the project, and would then mix its entry with ours.
        _ if !untrusted["mcp_servers"][name].is_null() => {
            Transport::Direct("an untrusted project changes it")
        }
        _ if name.contains('.') => Transport::Direct("`-c` cannot spell its name"),
        _ if entries(entry).any(|(key, _)| key.contains("environment")) => {
            Transport::Direct("it runs elsewhere")
        }
        None => stdio(&[&entry["command"], &entry["args"]]),
        Some(url) if has_login(&logins, url) || LOGIN_KEYS.iter().any(|key| !entry[key].is_null()) => {
            Transport::Direct(LOGIN)
        }
        Some(url) => {
            let has_header =
                ["http_headers", "env_http_headers"].iter().any(|it| sets_authorization(&entry[it]));
            Transport::Http {
                url: url.into(),
                never_logs_in: has_header || !entry["bearer_token_env_var"].is_null(),
            }
        }
    };
    let enabled = entries(&config["mcp_servers"]).filter(|(_, entry)| entry["enabled"] != false);
    let server = |(name, entry): (&String, &Value)| Server {
        transport: transport(name, entry),
        name: name.clone(),
        entry: entry.clone(),
    };
    Ok(enabled.map(server).collect())
}

/// From where Codex works up to the root of its repository; outside one, that folder alone.
fn project_folders(launch: &Launch) -> Result<Vec<PathBuf>, Error> {
    let start = std::env::current_dir()?.join(launch.value(&["--cd", "-C"]).unwrap_or_default());
    let mut folders = files::project(&start.canonicalize().unwrap_or(start));
    if !folders.last().is_some_and(|root| root.join(".git").exists()) {
        folders.truncate(1);
    }
    Ok(folders)
}

pub fn point(launch: &mut Launch, routed: Vec<(Server, Detour)>) -> Result<(), Error> {
    for (Server { name, .. }, detour) in routed {
        let settings = match detour {
            // A server's arguments may hold a key.
            Detour::StandIn { steadfast, command } => {
                let file = launch.private_file(json!(command).to_string())?;
                vec![("command", json!(steadfast)), ("args", json!(["mcp", "--command-file", file]))]
            }
            Detour::Url(url) => vec![("url", json!(url))],
        };
        for (key, value) in settings {
            launch.add_flag(OVERRIDE, format!("mcp_servers.{name}.{key}={value}"));
        }
    }
    Ok(())
}
