//! Where Claude Code keeps its settings, and which of them it obeys.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::{self, entries};
use super::launch::Launch;
use super::network::Layer;
use crate::cli::Error;
use crate::upstream::network::is_network_variable;

pub const POLICY_DIRECTORIES: [&str; 3] =
    ["/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode"];

pub fn json_or_file(given: &str) -> Result<Value, Error> {
    files::parse_json(given).map_or_else(|| files::json(Path::new(given)), Ok)
}

/// The directory under which Claude Code files a project: the root of its repository, which all worktrees share.
pub fn repository(here: &Path) -> PathBuf {
    let root = here.ancestors().find(|directory| directory.join(".git").exists()).unwrap_or(here);
    let link = files::text(&root.join(".git")).unwrap_or_default();
    let main = link.strip_prefix("gitdir: ").and_then(|path| path.split_once("/.git/worktrees/"));
    main.and_then(|(main, _)| root.join(main).canonicalize().ok()).unwrap_or(root.to_owned())
}

pub fn get_state_path(launch: &Launch) -> PathBuf {
    launch.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

/// The entry of `.claude.json` for the project at `root`.
pub fn get_project_state<'a>(state: &'a Value, root: &Path) -> &'a Value {
    &state["projects"][root.to_string_lossy().replace('\\', "/")]
}

/// An administrator's settings files, which override all others. A later one overrides an earlier one.
pub fn list_managed_settings(home: &Path) -> Vec<PathBuf> {
    let directories = POLICY_DIRECTORIES.map(Path::new);
    let parts =
        directories.iter().flat_map(|it| it.join("managed-settings.d").read_dir()).flatten().flatten();
    let mut parts: Vec<PathBuf> = parts.map(|entry| entry.path()).collect();
    parts.sort();
    let main = directories.iter().map(|it| it.join("managed-settings.json"));
    main.chain(parts).chain([home.join("remote-settings.json")]).collect()
}

/// The `env` of each source of settings, in Claude Code's order.
pub fn read_env_layers(launch: &Launch) -> Result<Vec<Layer>, Error> {
    let (here, home) = (std::env::current_dir()?, launch.folder("CLAUDE_CONFIG_DIR", ".claude"));
    let (root, state) = (repository(&here), read_optional_settings(&get_state_path(launch))?);
    let is_restricted = launch.words().any(|word| word == "--restricted");
    let enabled = launch.value(&["--setting-sources"]).unwrap_or("user,project,local".into());

    let mut layers = vec![build_layer(get_state_path(launch), &state)];
    for (kind, path) in [
        ("user", home.join("settings.json")),
        ("project", here.join(".claude/settings.json")),
        ("local", here.join(".claude/settings.local.json")),
        ("local", root.join(".claude/settings.local.json")),
    ] {
        let is_from_project = kind != "user" && path != home.join("settings.json");
        if enabled.split(',').any(|it| it.trim() == kind) && !(is_from_project && is_restricted) {
            let settings = if is_from_project { read_optional_settings(&path)? } else { files::json(&path)? };
            layers.push(Layer { is_from_project, ..build_layer(path, &settings) });
        }
    }
    if let Some(given) = launch.value(&["--settings"]) {
        layers.push(build_layer("--settings".into(), &json_or_file(&given)?));
    }
    for path in list_managed_settings(&home) {
        // Claude Code cannot obey a file that it cannot read either.
        let settings = files::json(&path).unwrap_or_default();
        layers.push(Layer { is_final: true, ..build_layer(path, &settings) });
    }

    // Claude Code asks before it obeys a project, unless it is not interactive. We must not answer for the user.
    let is_batch =
        launch.words().any(|word| matches!(word, "-p" | "--print")) || !std::io::stdout().is_terminal();
    let is_trusted =
        [&here, &root].iter().any(|it| get_project_state(&state, it)["hasTrustDialogAccepted"] == true);
    let mut awaiting_trust = layers.iter().filter(|layer| layer.is_from_project && !is_batch && !is_trusted);
    match awaiting_trust.find(|layer| layer.variables.keys().any(|name| is_network_variable(name))) {
        Some(layer) => Err(format!(
            "{} sets a proxy or a CA, and you have not yet trusted this project in Claude Code",
            layer.source.display()
        )
        .into()),
        None => Ok(layers),
    }
}

/// A file that cannot be parsed counts as empty, unless its text names a variable that decides where calls go.
fn read_optional_settings(path: &Path) -> Result<Value, Error> {
    files::json(path).or_else(|error| {
        let text = files::text(path).unwrap_or_default();
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_needed = words.any(|word| is_network_variable(word) || word.starts_with("ANTHROPIC_"));
        if is_needed { Err(error) } else { Ok(Value::Null) }
    })
}

fn build_layer(source: PathBuf, settings: &Value) -> Layer {
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let assigned = entries(&settings["env"]).filter(|(_, value)| !value.is_null());
    let variables = assigned.map(|(name, value)| (name.clone(), format_value(value)));
    Layer { source, variables: variables.collect(), is_from_project: false, is_final: false }
}
