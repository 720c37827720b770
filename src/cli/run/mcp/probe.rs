//! Asks a remote server what an agent's settings cannot tell: a login may be in a keyring, or be still to come.

use std::time::Duration;

use http::{Method, StatusCode, header};
use reqwest::Response;
use url::Url;

use super::{LOGIN, Transport};
use crate::config::Config;
use crate::upstream::{Egress, own_request};

/// The agent's start waits for this.
const TIMEOUT: Duration = Duration::from_millis(1500);
const PING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;
const OAUTH_METADATA: &str = "/.well-known/oauth-protected-resource";
const OLD_TRANSPORT: &str = "it does not speak Streamable HTTP at its URL";

/// Leaves the server to the agent if the proxy would get in its way. No credential of the agent's is sent.
pub async fn check(transport: &mut Transport, config: &Config) {
    let Transport::Http { url, never_logs_in } = transport else { return };
    match endpoint(url, *never_logs_in, config).await {
        Ok(endpoint) => *url = endpoint.into(),
        Err(reason) => *transport = Transport::Direct(reason),
    }
}

async fn endpoint(text: &str, never_logs_in: bool, config: &Config) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.filter(|_| !text.contains('{')).ok_or("its URL cannot be worked out")?;
    if url.path().trim_end_matches('/').ends_with("/sse") {
        return Err(OLD_TRANSPORT);
    }
    // The URL may hold a secret, and its route would then trust no CA that a project names.
    let egress = config.select_egress(&url, true);
    // A server may let strangers in and offer a login as well. OAuth needs TLS.
    let is_secure = url.scheme() == "https";
    let offers_login = async |path: String| {
        let url = url.join(&path).ok().filter(|_| is_secure && !never_logs_in)?;
        let response =
            ask(Method::GET, url, &egress).await.filter(|response| response.status().is_success())?;
        response
            .headers()
            .get(header::CONTENT_TYPE)?
            .as_bytes()
            .starts_with(b"application/json")
            .then_some(())
    };
    let (answer, for_path, for_host) = tokio::join!(
        ask(Method::POST, url.clone(), &egress),
        offers_login(format!("{OAUTH_METADATA}{}", url.path())),
        offers_login(OAUTH_METADATA.into()),
    );
    let Some(answer) = answer else {
        return if is_secure {
            Err("it did not answer at the start, so it may need a login")
        } else {
            Ok(url)
        };
    };
    match answer.status() {
        _ if for_path.or(for_host).is_some() => Err(LOGIN),
        StatusCode::UNAUTHORIZED
            if !never_logs_in && answer.headers().contains_key(header::WWW_AUTHENTICATE) =>
        {
            Err(LOGIN)
        }
        StatusCode::UNAUTHORIZED if !never_logs_in && is_secure => Err(LOGIN),
        StatusCode::METHOD_NOT_ALLOWED => Err(OLD_TRANSPORT),
        // The agent would follow it from the proxy's URL, and lose its way or its key.
        status if status.is_redirection() => {
            let target =
                answer.headers().get(header::LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            let keeps_request = matches!(status.as_u16(), 307 | 308);
            target.filter(|it| keeps_request && it.origin() == url.origin()).ok_or("it redirects elsewhere")
        }
        _ => Ok(url),
    }
}

async fn ask(method: Method, url: Url, egress: &Egress) -> Option<Response> {
    let body = if method == Method::POST { PING } else { "" };
    let request = own_request::request(method, url, egress, TIMEOUT).ok()?;
    let request = request.header(header::ACCEPT, "application/json, text/event-stream");
    request.header(header::CONTENT_TYPE, "application/json").body(body).send().await.ok()
}
