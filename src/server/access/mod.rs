//! Who may use the proxy. With an access token, whoever sends it; without one, what the proxy holds is for the
//! account that runs it.

mod browser;
mod caller;
pub mod owner_token;
mod token;

use http::{HeaderMap, StatusCode, Version, header};

pub use caller::Caller;

use self::caller::Account;
use crate::core::Failure;
use crate::route::{Route, Snapshot};
use crate::wire::headers;

/// What a request asks for.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// `/metrics` and `/healthz`.
    Monitoring,
    /// The status page, and what it reads and does.
    Status,
    /// An endpoint whose body chooses the route.
    AnyRoute,
    Route(&'a Route),
    /// A path that leads nowhere.
    Nothing,
}

/// Refuses the request, or takes the access token out of it.
pub fn admit(
    snapshot: &Snapshot,
    caller: &Caller,
    wanted: Wanted,
    version: Version,
    headers: &mut HeaderMap,
    query: &mut Option<String>,
) -> Result<(), Failure> {
    browser::check(&snapshot.general, headers, matches!(wanted, Wanted::Monitoring | Wanted::Status))?;
    match (wanted, &snapshot.access_token) {
        (Wanted::Monitoring, _) => Ok(()),
        // Even from our own account, which may be running a gateway for others.
        (_, Some(token)) => {
            let tokens = std::iter::once(token).chain(&snapshot.run_token);
            token::check(tokens.map(|it| it.expose()), headers, query)
        }
        (Wanted::Status, None) => match identify_account(caller, version, headers) {
            Account::Own => Ok(()),
            _ if owner_token::read_token().is_ok_and(|it| token::check([&*it], headers, query).is_ok()) => {
                Ok(())
            }
            account => Err(build_status_error(account, headers)),
        },
        _ if !spends_held_key(snapshot, wanted) => Ok(()),
        _ => match identify_account(caller, version, headers) {
            Account::Own => Ok(()),
            Account::Other => Err(refusal(
                "other_account",
                "only the account that runs the proxy may use a key that it holds, or a URL that may contain one",
            )),
            Account::Unknown => Err(refusal(
                "unknown_account",
                "the proxy holds a key, or a URL that may contain one, and cannot tell who is calling",
            )),
        },
    }
}

/// A tunnel or a gateway that our own account runs calls on behalf of anyone. nginx's default `proxy_pass` has long
/// added no header, but speaks HTTP/1.0, which no SDK or browser does.
fn identify_account(caller: &Caller, version: Version, headers: &HeaderMap) -> Account {
    const GATEWAY_HEADERS: [&str; 5] =
        ["via", "cdn-loop", "x-envoy-external-address", "tailscale-user-login", "tailscale-funnel-request"];
    let is_from_gateway =
        |name: &str| name.ends_with("-ip") || name.contains("forwarded") || GATEWAY_HEADERS.contains(&name);
    match caller.account() {
        Account::Own if version < Version::HTTP_11 => Account::Unknown,
        Account::Own if headers.keys().any(|name| is_from_gateway(name.as_str())) => Account::Unknown,
        account => account,
    }
}

/// A browser gets 401, since it sends a password only after that status.
fn build_status_error(account: Account, headers: &HeaderMap) -> Failure {
    let (code, reason) = match account {
        Account::Other => ("other_account", "this caller is another account"),
        Account::Own | Account::Unknown => ("unknown_account", "the proxy cannot tell who is calling"),
    };
    let message = format!(
        "only the account that runs the proxy may see or cancel its sessions, and {reason}; run `steadfast status` \
         as that account, or `steadfast status --page` for a link to the page (with Compose, after `docker compose \
         exec steadfast`), or start the proxy with a secret in STEADFAST_ACCESS_TOKEN and send that"
    );
    let is_browser = headers::text(headers, header::ACCEPT).is_some_and(|types| types.contains("text/html"));
    Failure::refusal(if is_browser { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN }, code, message)
}

fn spends_held_key(snapshot: &Snapshot, wanted: Wanted) -> bool {
    match wanted {
        Wanted::Route(route) => {
            route.config.holds_credentials()
                || snapshot.fallbacks(route).any(|(route, _)| route.config.holds_credentials())
        }
        Wanted::AnyRoute => {
            let mut model_routes = snapshot.routes.iter().filter(|route| route.config.mcp_name().is_none());
            model_routes.any(|route| route.config.holds_credentials())
        }
        Wanted::Monitoring | Wanted::Status | Wanted::Nothing => false,
    }
}

fn refusal(code: &'static str, reason: &str) -> Failure {
    let fix = "to let this caller in, start the proxy with a secret in STEADFAST_ACCESS_TOKEN, and send that as the API key";
    Failure::refusal(StatusCode::FORBIDDEN, code, format!("{reason}; {fix}"))
}
