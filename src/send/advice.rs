//! What to do about the usual first mistakes. A running proxy gives it as hints, and `steadfast doctor` as fixes.

use http::StatusCode;

use crate::call::Call;
use crate::core::{Cause, Failure};
use crate::dialect::Complaint;
use crate::provider::Provider;
use crate::route::Route;
use crate::telemetry::notice;
use crate::upstream::{Link, credentials};

/// Tells the user in the log and on the page. The client still gets the provider's own bytes.
pub fn hint(text: &str) {
    tracing::warn!("hint: {text}");
    notice::post(notice::Kind::Hint, text);
}

/// Gives a hint if a failed attempt looks like a mistake in the setup.
pub fn consider(call: &Call, failure: &Failure) {
    let route = &*call.route;
    let sent = || super::outgoing(call).ok().filter(|_| route.config.mcp_name().is_none());
    let advice = if refuses_key(failure) {
        sent().map(|sent| {
            let key = credentials::presented(sent.headers(), sent.uri().query()).next();
            let name = if route.config.holds_credentials() { "the route's key" } else { "the client's key" };
            match key {
                Some(key) => for_key(route.config.provider, name, &String::from_utf8_lossy(&key)),
                None => "no key was sent; give the client one, or set the route's `api_key_env`".into(),
            }
        })
    } else if route.config.is_relayed {
        // Only the far end knows the provider's address.
        (failure.cause == Cause::Refused && failure.is_final)
            .then(|| "`steadfast doctor` walks the link".into())
    } else if matches!(failure.client_status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        return consider_path(call);
    } else {
        let is_setup = match failure.cause {
            Cause::Certificate => true,
            // One hint for a request is enough, and an outage is no mistake.
            _ if call.attempt > 0 || failure.is_offline || route.has_built_in_address => false,
            Cause::Connect => route.pool.link.is_loopback,
            _ => true,
        };
        for_link(failure.cause, &route.pool.link).filter(|_| is_setup).map(Into::into)
    };
    if let Some(advice) = advice {
        hint(&format!("route `{}`: {}; {advice}", route.name, failure.message));
    }
}

/// Gives a hint if the server has no API at the call's path, and the path looks wrong.
pub fn consider_path(call: &Call) {
    let sent = super::outgoing(call)
        .ok()
        .filter(|_| call.route.config.mcp_name().is_none() && !call.route.config.is_relayed);
    if let Some(advice) = sent.and_then(|sent| for_path(&call.route, sent.uri().path())) {
        hint(&format!("route `{}` has no API at the path that was asked for; {advice}", call.route.name));
    }
}

pub fn refuses_key(failure: &Failure) -> bool {
    match (failure.cause, failure.client_status()) {
        (Cause::Rejected, StatusCode::UNAUTHORIZED) => true,
        // Gemini refuses a key with 400.
        (Cause::Rejected, StatusCode::BAD_REQUEST) => Complaint::of(failure).message.contains("API key"),
        _ => false,
    }
}

/// For a key that `provider` has refused. The advice calls it `name`, and shows nothing of it.
pub fn for_key(provider: Provider, name: &str, key: &str) -> String {
    let renew = format!("check that {name} is whole, and has not been revoked");
    match (Provider::issuer_of(key), provider.facts().key_advice) {
        (Some(issuer), _) if issuer != provider && provider.is_known() => {
            format!(
                "{name} looks like another provider's; use the route `{}`, or a key for this one",
                issuer.name()
            )
        }
        (Some(issuer), _) if issuer != provider => {
            format!(
                "{name} looks like a key for the route `{}`; if this server takes those, {renew}",
                issuer.name()
            )
        }
        (None, Some(advice)) => format!("{advice}; otherwise {renew}"),
        _ => renew,
    }
}

pub fn for_link(cause: Cause, link: &Link) -> Option<&'static str> {
    Some(match cause {
        Cause::Certificate => {
            "if a company proxy or a private CA signs it, name that CA's PEM file in `ca_file`; \
             otherwise check the host's name and this machine's clock"
        }
        Cause::Dns | Cause::Connect if link.proxy_server().is_some() => FOR_PROXY_SERVER,
        Cause::Dns => "check the host's spelling, and this machine's network, VPN and resolver",
        Cause::Connect if link.is_loopback => {
            "start the local server, or correct the port in the route's `url`"
        }
        Cause::Connect => {
            "check the port and the firewall; if this network needs a proxy, set HTTPS_PROXY or the route's `proxy`"
        }
        Cause::Tls => {
            "if this port speaks plain HTTP, write http:// in the route's `url`; \
             otherwise something on the way breaks the handshake, so try another network or a `proxy`"
        }
        _ => return None,
    })
}

pub const FOR_PROXY_SERVER: &str = "check that the proxy server is running, its password, and that it may reach \
    this host; the route's `proxy`, or else HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, choose it";

/// `path` is the one that the provider was asked for.
fn for_path(route: &Route, path: &str) -> Option<&'static str> {
    let is_version = |segment: &&str| matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]);
    let (own, segments) = (route.config.url.path().trim_end_matches('/'), Vec::from_iter(path.split('/')));
    if ["/chat/completions", "/responses", "/messages"].iter().any(|endpoint| own.ends_with(endpoint)) {
        Some("its `url` must be the base URL, without the endpoint's name at the end")
    } else if segments.windows(2).any(|pair| pair.iter().all(is_version)) {
        Some("the version is there twice, so take /v1 off the end of the client's base URL")
    } else if !segments.iter().any(is_version) && !route.has_built_in_address && !path.starts_with("/api/") {
        Some("most servers want /v1 at the end of the base URL, so add it to the route's `url`")
    } else {
        None
    }
}
