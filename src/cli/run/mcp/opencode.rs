//! OpenCode lays what we give it over each server's entry, so headers and variables stay where they are.

use serde_json::{Value, json};

use super::{Detour, LOGIN, Server, Transport, has_login, sets_authorization, stdio};
use crate::cli::Error;
use crate::cli::run::files::{self, entries};
use crate::cli::run::launch::Launch;
use crate::cli::run::opencode::{self, INLINE};

pub fn find(launch: &Launch) -> Result<Vec<Server>, Error> {
    let config = opencode::config(launch)?;
    let logins = files::json(&opencode::data_folder(launch).join("mcp-auth.json"))?;
    let transport = |name: &str, entry: &Value| match entry["type"].as_str()? {
        // Such a path is relative to the file that names it.
        "local" if entry["command"].to_string().contains("{file:") => {
            Some(Transport::Direct("its command holds the text of a file"))
        }
        "local" => Some(stdio(&[&entry["command"]])),
        "remote" => {
            let url = opencode::expand(launch, entry["url"].as_str()?);
            let has_login =
                entry["oauth"].is_object() || logins[name].is_object() || has_login(&logins, &url);
            Some(match entry["oauth"] == false {
                false if has_login => Transport::Direct(LOGIN),
                is_off => {
                    Transport::Http { url, never_logs_in: is_off || sets_authorization(&entry["headers"]) }
                }
            })
        }
        _ => None,
    };
    let enabled = entries(&config["mcp"]).filter(|(_, entry)| entry["enabled"] != false);
    let server = |(name, entry): (&String, &Value)| {
        Some(Server { transport: transport(name, entry)?, name: name.clone(), entry: entry.clone() })
    };
    Ok(enabled.filter_map(server).collect())
}

pub fn point(launch: &mut Launch, routed: Vec<(Server, Detour)>) -> Result<(), Error> {
    let mut inline = opencode::inline(launch)?;
    for (Server { name, .. }, detour) in routed {
        let entry = match detour {
            Detour::StandIn { steadfast, command } => {
                let command = [vec![steadfast, "mcp".into(), "--".into()], command].concat();
                json!({"type": "local", "command": command})
            }
            Detour::Url(url) => json!({"type": "remote", "url": url}),
        };
        files::merge(&mut inline, json!({"mcp": {name: entry}}));
    }
    launch.set(INLINE, inline.to_string());
    Ok(())
}
