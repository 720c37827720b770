//! Selects the forward proxy and the CA certificates for a URL, from the variables that clients read.

use std::path::PathBuf;

use url::Url;

use super::proxy_server::{InvalidProxy, ProxyServer};
use super::tls::{Roots, Trust};
use super::{is_loopback, no_proxy};
use crate::core::setting::Env;

/// Each is also read in lower case.
pub const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];
pub const NO_PROXY: &str = "NO_PROXY";
/// Each names a PEM file or a directory of them, which is trusted in addition to the system's roots.
pub const CA_VARIABLES: [&str; 6] = [
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// The order in which a client reads the proxy variables. The first that is not empty applies.
#[derive(Debug, Clone, Copy)]
pub struct Precedence {
    /// For `http` URLs, and for `https` URLs.
    pub http: &'static [&'static str],
    pub https: &'static [&'static str],
    pub is_lower_case_first: bool,
    /// A host in either spelling of `NO_PROXY` bypasses the proxy.
    pub merges_no_proxy: bool,
}

impl Precedence {
    pub const DEFAULT: Self = Self {
        http: &["HTTP_PROXY", "ALL_PROXY"],
        https: &["HTTPS_PROXY", "ALL_PROXY"],
        is_lower_case_first: false,
        merges_no_proxy: false,
    };

    pub fn get_spellings(&self, name: &str) -> [String; 2] {
        let (upper, lower) = (name.to_ascii_uppercase(), name.to_ascii_lowercase());
        if self.is_lower_case_first { [lower, upper] } else { [upper, lower] }
    }

    /// The spellings of `name` that have a value, each with that value.
    fn find_values<'a>(&self, env: &'a Env, name: &str) -> impl Iterator<Item = (String, &'a str)> + use<'a> {
        self.get_spellings(name)
            .into_iter()
            .filter_map(|name| get_value(env, &name).map(|value| (name, value)))
    }

    /// The variable that names the proxy for `scheme`, and its value.
    pub fn find_proxy<'a>(&self, env: &'a Env, scheme: &str) -> Option<(String, &'a str)> {
        let names = if scheme == "https" { self.https } else { self.http };
        names.iter().find_map(|name| self.find_values(env, name).next())
    }
}

/// How connections to one origin leave this machine. The default is direct, with the system's roots.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Egress {
    /// With an `Err`, every connection fails.
    pub proxy: Option<Result<ProxyServer, InvalidProxy>>,
    pub trust: Trust,
}

/// The network variables in force.
#[derive(Clone)]
pub struct Network {
    precedence: Precedence,
    /// From the environment and the user's own files.
    user: Env,
    /// The same, together with a project's files, which may come from a cloned repository.
    with_project: Env,
}

impl Network {
    pub fn new(precedence: Precedence, user: &Env, with_project: &Env) -> Self {
        let filter =
            |env: &Env| env.clone().into_iter().filter(|(name, _)| is_network_variable(name)).collect();
        Self { precedence, user: filter(user), with_project: filter(with_project) }
    }

    pub fn from_env(env: &Env) -> Self {
        Self::new(Precedence::DEFAULT, env, env)
    }

    /// A project must not be able to read a request that `holds_secret` of ours. So its CA is not trusted for such
    /// a request, and its proxy carries only TLS.
    pub fn select_egress(&self, url: &Url, holds_secret: bool, roots: Roots) -> Egress {
        let ca_env = if holds_secret { &self.user } else { &self.with_project };
        let proxy_env = if url.scheme() == "https" { &self.with_project } else { ca_env };
        let values = CA_VARIABLES.iter().filter_map(|name| Some((*name, get_value(ca_env, name)?)));
        let mut ca_paths: Vec<PathBuf> = values
            .flat_map(|(name, value)| match name {
                "SSL_CERT_DIR" => std::env::split_paths(value).collect(),
                _ => vec![value.into()],
            })
            .collect();
        ca_paths.sort();
        ca_paths.dedup();
        Egress { proxy: self.select_proxy(proxy_env, url), trust: Trust { roots, ca_paths } }
    }

    fn select_proxy(&self, env: &Env, url: &Url) -> Option<Result<ProxyServer, InvalidProxy>> {
        let list_count = if self.precedence.merges_no_proxy { 2 } else { 1 };
        let mut lists = self.precedence.find_values(env, NO_PROXY).take(list_count);
        if is_loopback(url) || lists.any(|(_, list)| no_proxy::matches(list, url)) {
            return None;
        }
        self.precedence.find_proxy(env, url.scheme()).map(parse_variable)
    }

    /// Fails if the variable that applies to `http` or to `https` URLs is unusable.
    pub fn validate(&self) -> Result<(), InvalidProxy> {
        let variables =
            ["https", "http"].map(|scheme| self.precedence.find_proxy(&self.with_project, scheme));
        variables.into_iter().flatten().try_for_each(|variable| parse_variable(variable).map(drop))
    }
}

/// The values may hold a password.
impl std::fmt::Debug for Network {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_set().entries(self.with_project.keys()).finish()
    }
}

/// Most clients let a `socks5` server resolve names, and a network that needs one often has no usable DNS.
fn parse_variable((name, value): (String, &str)) -> Result<ProxyServer, InvalidProxy> {
    let with_remote_dns = value.strip_prefix("socks5://").map(|rest| format!("socks5h://{rest}"));
    ProxyServer::parse(with_remote_dns.as_deref().unwrap_or(value), &name)
}

pub fn is_network_variable(name: &str) -> bool {
    PROXY_VARIABLES
        .iter()
        .chain(&CA_VARIABLES)
        .chain([&NO_PROXY])
        .any(|known| known.eq_ignore_ascii_case(name))
}

/// An empty variable counts as unset. Windows ignores the case of names.
fn get_value<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    let in_any_case = || env.iter().find(|(key, _)| cfg!(windows) && key.eq_ignore_ascii_case(name));
    let (_, value) = env.get_key_value(name).or_else(in_any_case)?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_env(text: &str) -> Env {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn describe_proxy(egress: &Egress) -> String {
        match &egress.proxy {
            None => "direct".into(),
            Some(Ok(server)) => server.to_string(),
            Some(Err(_)) => "error".into(),
        }
    }

    #[test]
    fn the_first_variable_with_a_value_applies_even_if_it_is_unusable() {
        for (variables, url, expected) in [
            ("HTTPS_PROXY= https_proxy=b:1", "https://llm.test", "http://b:1"),
            ("HTTPS_PROXY=a:1 https_proxy=b:1 ALL_PROXY=?", "https://llm.test", "http://a:1"),
            ("HTTP_PROXY=a:1 all_proxy=socks5://b", "https://llm.test", "socks5h://b:1080"),
            ("HTTPS_PROXY=a:1", "http://llm.test", "direct"),
            ("HTTPS_PROXY=ftp://a ALL_PROXY=b:1", "https://llm.test", "error"),
            ("ALL_PROXY=ftp://a NO_PROXY= no_proxy=llm.test", "https://llm.test", "direct"),
            ("ALL_PROXY=ftp://a", "http://localhost", "direct"),
            ("ALL_PROXY=a:1 REQUEST_METHOD=GET", "https://llm.test", "http://a:1"),
        ] {
            let egress = Network::from_env(&parse_env(variables)).select_egress(
                &url.parse().unwrap(),
                true,
                Roots::new(),
            );
            assert_eq!(describe_proxy(&egress), expected, "{variables}");
        }
    }

    #[test]
    fn a_project_cannot_read_a_request_that_holds_our_secret() {
        let user = parse_env("ALL_PROXY=user:1 SSL_CERT_FILE=user.pem");
        let with_project = parse_env("ALL_PROXY=project:1 SSL_CERT_FILE=project.pem");
        let network = Network::new(Precedence::DEFAULT, &user, &with_project);
        for (url, holds_secret, proxy, ca_path) in [
            ("https://llm.test", false, "http://project:1", "project.pem"),
            ("http://llm.test", false, "http://project:1", "project.pem"),
            ("https://llm.test", true, "http://project:1", "user.pem"),
            ("http://llm.test", true, "http://user:1", "user.pem"),
        ] {
            let egress = network.select_egress(&url.parse().unwrap(), holds_secret, Roots::new());
            assert_eq!(
                (describe_proxy(&egress), egress.trust.ca_paths),
                (proxy.into(), vec![ca_path.into()])
            );
        }
    }
}
