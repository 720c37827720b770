//! Claude Code takes whole entries through `--mcp-config`, and starts them unasked. So only those go in that it
//! would have started anyway. They go in a private file, since they may hold keys.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::{Detour, LOGIN, Server, Transport, has_login, sets_authorization, stdio};
use crate::cli::Error;
use crate::cli::run::claude_files::{self, POLICY_DIRECTORIES, json_or_file, repository};
use crate::cli::run::files::{self, entries, string};
use crate::cli::run::launch::Launch;

const FLAG: &str = "--mcp-config";
/// With any of these, Claude Code does not simply load the servers in its files.
const NARROWING_FLAGS: [&str; 5] =
    ["--strict-mcp-config", "--bare", "--safe-mode", "--restricted", "--setting-sources"];
const NARROWING_VARIABLES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];
/// A policy goes by a server's command, URL or source, so another would be refused, or slip past it.
const POLICY_KEYS: [&str; 4] =
    ["allowedMcpServers", "deniedMcpServers", "allowManagedMcpServersOnly", "strictPluginOnlyCustomization"];
/// Variables that a project's entry is not given as the user's own would be.
const GUARDED_VARIABLES: [&str; 3] = ["${ANTHROPIC_", "${CLAUDE_CODE_", "${AWS_"];

/// All that Claude Code has been told about the folder that it starts in.
struct Settings {
    /// `.claude.json`, and its entry for this project.
    state: Value,
    project_state: Value,
    /// The user's file and `--settings`.
    users: Vec<Value>,
    /// The project's files, which count as the user's word only once the project is trusted.
    projects: Vec<Value>,
}

impl Settings {
    fn read(launch: &Launch, here: &Path) -> Result<Self, Error> {
        let (home, root) = (launch.folder("CLAUDE_CONFIG_DIR", ".claude"), repository(here));
        let state = files::json(&claude_files::get_state_path(launch))?;
        let project_state = claude_files::get_project_state(&state, &root).clone();
        let mut users = vec![files::json(&home.join("settings.json"))?];
        users.extend(launch.value(&["--settings"]).as_deref().map(json_or_file).transpose()?);
        let in_project = [&root, here]
            .map(|it| ["settings.json", "settings.local.json"].map(|name| it.join(".claude").join(name)));
        let projects = in_project.iter().flatten().map(|path| files::json(path)).collect::<Result<_, _>>()?;
        Ok(Self { state, project_state, users, projects })
    }

    fn all(&self) -> impl Iterator<Item = &Value> {
        self.users.iter().chain(&self.projects).chain([&self.project_state])
    }

    /// Whether Claude Code would start a project's server without asking.
    fn approves(&self, name: &str, is_batch: bool) -> bool {
        let is_trusted = self.project_state["hasTrustDialogAccepted"] == true;
        let enables =
            |it: &Value| it["enableAllProjectMcpServers"] == true || lists(it, "enabledMcpjsonServers", name);
        !self.all().any(|it| lists(it, "disabledMcpjsonServers", name))
            && (is_batch || is_trusted && self.all().any(enables))
    }

    /// Fills in each `${NAME}` and `${NAME:-default}`. One that is unset stays as it is.
    fn expand(&self, launch: &Launch, text: &str) -> String {
        files::expand(text, "${", |reference| {
            let (name, default) =
                reference.split_once(":-").map_or((reference, None), |it| (it.0, Some(it.1)));
            if self.projects.iter().any(|settings| !settings["env"][name].is_null()) {
                return None;
            }
            let saved = self.users.iter().rev().find_map(|settings| string(&settings["env"][name]));
            saved.or_else(|| launch.var(name)).or(default.map(Into::into))
        })
    }
}

pub fn find(launch: &Launch) -> Result<Vec<Server>, Error> {
    let here = std::env::current_dir()?;
    let (settings, home) = (Settings::read(launch, &here)?, launch.folder("CLAUDE_CONFIG_DIR", ".claude"));
    let logins = files::json(&home.join(".credentials.json"))?["mcpOAuth"].take();
    let is_narrowed = launch.words().any(|word| NARROWING_FLAGS.iter().any(|flag| word.starts_with(flag)))
        || NARROWING_VARIABLES.iter().any(|name| launch.var(name).is_some());
    let is_batch = launch.words().any(|word| matches!(word, "-p" | "--print"));

    // Later sources replace earlier ones. Each entry has the reason to leave it alone, if there is one.
    let mut found = std::collections::BTreeMap::new();
    let mut add = |source: &Value, objection: &dyn Fn(&str, &Value) -> Option<&'static str>| {
        let servers = entries(&source["mcpServers"]);
        found.extend(servers.map(|(name, entry)| (name.clone(), (entry.clone(), objection(name, entry)))));
    };
    if !is_narrowed {
        add(&settings.state, &|_, _| None);
        for folder in here.ancestors().collect::<Vec<_>>().into_iter().rev() {
            add(&files::json(&folder.join(".mcp.json"))?, &|name, entry| match settings
                .approves(name, is_batch)
            {
                false => Some("it is the project's, and you have not approved it"),
                true => GUARDED_VARIABLES
                    .iter()
                    .any(|it| entry.to_string().contains(it))
                    .then_some("it asks for a key of Claude Code's"),
            });
        }
        add(&settings.project_state, &|_, _| None);
    }
    for given in launch.lists(FLAG) {
        add(&json_or_file(&given)?, &|_, _| None);
    }
    found.retain(|name, _| !lists(&settings.project_state, "disabledMcpServers", name));
    if !found.is_empty() && has_policy(&settings, &home) {
        return Err("a policy of Claude Code's says which it may use".into());
    }

    let transport = |entry: &Value| match (entry["type"].as_str(), entry["url"].as_str()) {
        (None | Some("stdio"), None) => stdio(&[&entry["command"], &entry["args"]]),
        (Some("http" | "streamable-http"), Some(url)) => match settings.expand(launch, url) {
            url if entry["oauth"].is_object() || has_login(&logins, &url) => Transport::Direct(LOGIN),
            _ if !entry["headersHelper"].is_null() => Transport::Direct("its headers come from a helper"),
            url => Transport::Http { url, never_logs_in: sets_authorization(&entry["headers"]) },
        },
        _ => Transport::Direct("its transport is neither stdio nor Streamable HTTP"),
    };
    let server = |(name, (entry, objection)): (String, (Value, Option<&'static str>))| Server {
        transport: objection.map_or_else(|| transport(&entry), Transport::Direct),
        name,
        entry,
    };
    Ok(found.into_iter().map(server).collect())
}

pub fn point(launch: &mut Launch, routed: Vec<(Server, Detour)>) -> Result<(), Error> {
    let mut servers = Map::new();
    for (Server { name, mut entry, .. }, detour) in routed {
        match detour {
            Detour::StandIn { steadfast, command } => {
                entry["command"] = steadfast.into();
                entry["args"] = [vec!["mcp".into(), "--".into()], command].concat().into();
            }
            Detour::Url(url) => entry["url"] = url.into(),
        }
        servers.insert(name, entry);
    }
    let file = launch.private_file(json!({"mcpServers": servers}).to_string())?;
    launch.add_to_list(FLAG, &file);
    Ok(())
}

fn lists(settings: &Value, key: &str, name: &str) -> bool {
    settings[key].as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

fn has_policy(settings: &Settings, home: &Path) -> bool {
    let folders = POLICY_DIRECTORIES.map(Path::new);
    let mut texts = claude_files::list_managed_settings(home).into_iter().flat_map(|path| files::text(&path));
    folders.iter().any(|folder| folder.join("managed-mcp.json").exists())
        || texts.any(|text| POLICY_KEYS.iter().any(|key| text.contains(key)))
        || settings.all().any(|settings| POLICY_KEYS.iter().any(|key| !settings[key].is_null()))
}
