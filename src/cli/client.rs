//! Finds the proxies that are running, and talks to them.

pub mod directory;

use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use url::Url;

use super::Error;
use super::text::printable;
use crate::attempt::Policies;
use crate::config::{Config, Sources};
use crate::core::setting::Secret;
use crate::dialect::ProviderError;
use crate::server::owner_token;
use crate::upstream::{is_loopback, own_request, tcp_table};
use crate::wire::headers;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Running {
    pub address: String,
    token: Option<Secret>,
    /// For the proxy of a `steadfast run`: its program, and where that runs.
    job: Option<String>,
}

/// The proxy that the settings would start and, unless `--listen` chose that one, the user's `run` proxies.
pub struct Proxies {
    configured: Result<Running, String>,
    is_chosen: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unanswered {
    /// `None` if nothing answered.
    pub status: Option<StatusCode>,
    message: String,
}

impl Proxies {
    pub fn new(sources: &Sources, policies: &Policies) -> Self {
        Self {
            configured: Running::find(sources, policies).map_err(|error| error.to_string()),
            is_chosen: sources.overrides.iter().any(|(key, _)| key == "listen"),
        }
    }

    /// At least one. Settings that do not load in this shell still leave the `run` proxies to be found.
    pub fn now(&self) -> Result<Vec<Running>, Error> {
        let configured = self.configured.as_ref().ok();
        let listed = if self.is_chosen { Vec::new() } else { directory::read() };
        let runs = listed.into_iter().map(|entry| Running {
            address: reachable(&entry.address),
            token: configured.and_then(|proxy| proxy.token.clone()),
            job: Some(format!("{} in {}", entry.program, entry.folder)),
        });
        let mut all: Vec<_> = runs.collect();
        match &self.configured {
            Err(problem) if all.is_empty() => return Err(problem.clone().into()),
            // A `run --listen` may have taken the usual address.
            Ok(served) if !all.iter().any(|run| run.is_at(&served.address)) => all.insert(0, served.clone()),
            _ => {}
        }
        Ok(all)
    }
}

fn is_own_user(user: u32) -> bool {
    match user {
        #[cfg(unix)]
        _ if user == rustix::process::geteuid().as_raw() => true,
        _ => false,
    }
}

/// A proxy that listens on every address is asked on loopback.
fn reachable(listen: &str) -> String {
    let address = listen.replace("[::]:", "[::1]:");
    address.strip_prefix("0.0.0.0:").map_or(address.clone(), |port| format!("127.0.0.1:{port}"))
}

impl Running {
    /// The proxy that these settings would start.
    pub fn find(sources: &Sources, policies: &Policies) -> Result<Self, Error> {
        let config = Config::load_without_keys(sources, &policies.names())?;
        Ok(Self { address: reachable(&config.general.listen), token: config.access_token, job: None })
    }

    pub fn is_run(&self) -> bool {
        self.job.is_some()
    }

    fn is_at(&self, address: &str) -> bool {
        ["127.0.0.1", "[::1]"].iter().any(|ip| address.replace("localhost", ip) == self.address)
    }

    /// A link to the page that works wherever the proxy cannot identify the browser's account.
    pub fn build_page_url(&self) -> Result<String, Error> {
        if self.token.is_some() || !self.may_be_own() {
            return Ok(format!("http://{}/", self.address));
        }
        let token = owner_token::read_or_create_token()
            .map_err(|error| format!("cannot create the owner token: {error}"))?;
        Ok(format!("http://owner:{token}@{}/", self.address))
    }

    /// Whether the address is loopback, and no other account is known to listen there.
    fn may_be_own(&self) -> bool {
        let url = Url::parse(&format!("http://{}/", self.address)).ok().filter(is_loopback);
        let addresses = url.and_then(|url| url.socket_addrs(|| None).ok());
        addresses.is_some_and(|it| it.into_iter().filter_map(tcp_table::find_listener_owner).all(is_own_user))
    }

    /// The owner token is sent only to a proxy that may be this account's, and that has refused the request without it.
    pub async fn ask(&self, method: Method, path: &[&str]) -> Result<Bytes, Unanswered> {
        match self.send_request(method.clone(), path, self.token.as_ref().map(Secret::expose)).await {
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) && self.may_be_own() => {
                let token = owner_token::read_or_create_token().map_err(|_| error)?;
                self.send_request(method, path, Some(&token)).await
            }
            result => result,
        }
    }

    async fn send_request(
        &self,
        method: Method,
        path: &[&str],
        token: Option<&str>,
    ) -> Result<Bytes, Unanswered> {
        let base = format!("http://{}/", self.address);
        let silent =
            |problem| Unanswered { status: None, message: format!("no proxy answers at {base}: {problem}") };
        let unreachable = |error| silent(own_request::problem(error));
        let mut url = Url::parse(&base).map_err(|error| silent(error.to_string()))?;
        url.path_segments_mut().expect("an HTTP URL has a path").clear().extend(path);
        let mut request = own_request::request(method, url, &Default::default(), PATIENCE).map_err(silent)?;
        if let Some(token) = token {
            request = request.header(&headers::TOKEN, token);
        }
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if status.is_success() {
            return Ok(body);
        }
        let reason = match ProviderError::read(&body).message.strip_prefix("steadfast: ") {
            _ if status == StatusCode::UNAUTHORIZED => {
                "give this command the proxy's configuration, with its access token".into()
            }
            Some(reason) => printable(reason),
            None => "check that --listen is the proxy's address".into(),
        };
        Err(Unanswered { status: Some(status), message: format!("{base} answered {status}: {reason}") })
    }
}

impl std::fmt::Display for Running {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.job {
            Some(job) => write!(out, "run {job}, at {}", self.address),
            None => write!(out, "serve, at {}", self.address),
        }
    }
}
