//! The proxy's own occasional calls, which need none of the relay's care.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, Proxy, RequestBuilder};
use url::Url;

use super::proxy_server::ProxyServer;
use super::{Egress, causes, tls};

pub fn request(
    method: Method,
    url: Url,
    egress: &Egress,
    timeout: Duration,
) -> Result<RequestBuilder, String> {
    let proxy = egress.proxy.clone().transpose().map_err(|error| error.to_string())?;
    let client = Client::builder()
        .tls_backend_preconfigured(tls::client_config(
            &egress.trust,
            url.scheme() == "https" || proxy.is_some(),
        ))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    let client = match proxy {
        Some(server) => client.proxy(Proxy::all(format_with_credentials(&server)).map_err(problem)?),
        None => client.no_proxy(),
    };
    Ok(client.build().map_err(problem)?.request(method, url))
}

fn format_with_credentials(server: &ProxyServer) -> String {
    let user_info = server.credentials.as_ref().map(|(user, password)| {
        let [user, password] = [user, password].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        format!("{user}:{password}@")
    });
    server.to_string().replacen("://", &format!("://{}", user_info.unwrap_or_default()), 1)
}

/// Without the URL, which may be a secret.
pub fn problem(error: reqwest::Error) -> String {
    let error = error.without_url();
    causes(&error).last().unwrap_or(&error).to_string()
}
