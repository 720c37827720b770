//! Puts the proxy between an agent and the MCP servers that it has configured.

mod claude;
mod codex;
mod opencode;
mod probe;

use futures_util::future::join_all;
use http::header::AUTHORIZATION;
use serde_json::Value;

use super::files::entries;
use super::launch::Launch;
use super::routing::Routing;
use crate::cli::Error;

const LOGIN: &str = "it uses an OAuth login, which is filed under its own URL";

/// A server that the agent is going to use.
struct Server {
    name: String,
    /// As it stands in the agent's settings.
    entry: Value,
    transport: Transport,
}

enum Transport {
    /// The program and its arguments.
    Stdio(Vec<String>),
    Http {
        url: String,
        /// The agent sends credentials of its own, or has been told not to log in.
        never_logs_in: bool,
    },
    /// It must be left as it is, for this reason.
    Direct(&'static str),
}

/// Where the agent is to find a server instead.
enum Detour {
    /// The agent starts `steadfast mcp` for this command.
    StandIn {
        steadfast: String,
        command: Vec<String>,
    },
    Url(String),
}

type Find = fn(&Launch) -> Result<Vec<Server>, Error>;
type Point = fn(&mut Launch, Vec<(Server, Detour)>) -> Result<(), Error>;

/// A server that cannot be routed is left as it is, with a note.
pub async fn route(program: &str, launch: &mut Launch, routing: &mut Routing) {
    let (find, point): (Find, Point) = match program {
        // These commands manage servers and their logins, so they must see them as they are.
        _ if launch.words().any(|word| word == "mcp") => return,
        "claude" => (claude::find, claude::point),
        "codex" => (codex::find, codex::point),
        "opencode" => (opencode::find, opencode::point),
        _ => return,
    };
    if let Err(reason) = route_all(find, point, launch, routing).await {
        launch.notes.push(format!("MCP servers are not proxied: {reason}"));
    }
}

async fn route_all(
    find: Find,
    point: Point,
    launch: &mut Launch,
    routing: &mut Routing,
) -> Result<(), Error> {
    let mut servers = find(launch)?;
    join_all(servers.iter_mut().map(|server| probe::check(&mut server.transport, &routing.config))).await;
    let steadfast = std::env::current_exe()?.to_string_lossy().into_owned();
    let mut routed = Vec::new();
    for server in servers {
        let detour = match &server.transport {
            Transport::Stdio(command) if stands_in(command) => continue,
            Transport::Stdio(command) => {
                Ok(Detour::StandIn { steadfast: steadfast.clone(), command: command.clone() })
            }
            Transport::Http { url, .. } => routing.keep_mcp(&server.name, url).map(Detour::Url),
            Transport::Direct(reason) => Err((*reason).into()),
        };
        match detour {
            Ok(detour) => routed.push((server, detour)),
            Err(reason) => {
                launch.notes.push(format!("MCP server `{}` is not proxied: {reason}", server.name))
            }
        }
    }
    if routed.is_empty() { Ok(()) } else { point(launch, routed) }
}

/// Whether the user has put `steadfast mcp` before the server already.
fn stands_in(command: &[String]) -> bool {
    let is_steadfast =
        |program| std::path::Path::new(program).file_stem().is_some_and(|it| it == "steadfast");
    matches!(command, [program, first, ..] if is_steadfast(program) && first == "mcp")
}

/// The words of a command that is given as a program, a list, or both.
fn stdio(parts: &[&Value]) -> Transport {
    let words = parts.iter().flat_map(|part| match part {
        Value::Array(words) => &words[..],
        Value::Null => &[],
        word => std::slice::from_ref(*word),
    });
    let words: Option<Vec<String>> = words.map(|word| word.as_str().map(Into::into)).collect();
    let words = words.filter(|words| !words.is_empty());
    words.map_or(Transport::Direct("its command is not a list of strings"), Transport::Stdio)
}

fn sets_authorization(headers: &Value) -> bool {
    entries(headers).any(|(name, _)| name.eq_ignore_ascii_case(AUTHORIZATION.as_str()))
}

/// Whether an agent's store of logins has one for this URL. The stores name the fields in two ways.
fn has_login(store: &Value, url: &str) -> bool {
    entries(store).any(|(_, login)| ["serverUrl", "server_url"].iter().any(|key| login[key] == url))
}
