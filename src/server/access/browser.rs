//! A web page can make a browser call localhost, and must not get to spend a key.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode, header};

use crate::core::Failure;
use crate::route::General;
use crate::upstream::is_loopback;
use crate::wire::headers;

/// The compose service, and the names that containers have for their host.
const CONTAINER_NAMES: [&str; 3] = ["steadfast", "host.docker.internal", "host.containers.internal"];
/// Desktop applications' own pages, which no web site can claim to be.
const APP_SCHEMES: [&str; 5] = ["app", "tauri", "file", "vscode-file", "vscode-webview"];

/// `may_be_linked` is for pages that only show something, which a link on any site may open.
pub fn check(general: &General, headers: &HeaderMap, may_be_linked: bool) -> Result<(), Failure> {
    let refuse = |code, message| Err(Failure::refusal(StatusCode::FORBIDDEN, code, message));
    if headers
        .get(header::HOST)
        .is_some_and(|host| !host.to_str().is_ok_and(|host| is_own_host(general, host)))
    {
        return refuse(
            "foreign_host",
            "this Host is not the proxy's; if it should be, add it to allow_hosts",
        );
    }
    let is_foreign = match headers.get(header::ORIGIN) {
        Some(origin) => !origin.to_str().is_ok_and(|origin| is_trusted_origin(general, origin, headers)),
        // Links, images and scripts are fetched with no Origin.
        None => {
            headers::text(headers, &headers::FETCH_SITE) == Some("cross-site")
                && !(may_be_linked && headers::text(headers, "sec-fetch-dest") == Some("document"))
        }
    };
    if is_foreign {
        return refuse(
            "foreign_origin",
            "requests from this Origin are refused; if they are yours, add it to allow_origins",
        );
    }
    Ok(())
}

fn is_own_host(general: &General, host: &str) -> bool {
    let is_usual = |name| {
        host.strip_prefix(name).is_some_and(|port: &str| port.bytes().all(|byte| byte.is_ascii_digit()))
    };
    if is_usual("localhost:") || is_usual("127.0.0.1:") {
        return true;
    }
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    let name = name.trim_matches(['[', ']']);
    let is = |known: &str| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(host);
    // Rebinding needs a name, so any address will do where the proxy listens beyond loopback.
    name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || !general.listens_on_loopback())
        || is("localhost")
        || CONTAINER_NAMES.into_iter().chain(general.listen_parts().map(|(host, _)| host)).any(is)
        || general.allow_hosts.iter().any(|allowed| is(allowed))
}

fn is_trusted_origin(general: &General, origin: &str, headers: &HeaderMap) -> bool {
    let is_own_page =
        origin.split_once("://").is_some_and(|(_, host)| headers::text(headers, header::HOST) == Some(host));
    is_own_page
        || general
            .allow_origins
            .iter()
            .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
        || url::Url::parse(origin).is_ok_and(|url| is_loopback(&url) || APP_SCHEMES.contains(&url.scheme()))
}
