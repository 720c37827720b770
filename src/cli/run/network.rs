//! The program's proxy and CA variables, from its environment and its own files. We use them in its place, and
//! make it reach us directly: most clients would send even a loopback request to their proxy, key included.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use super::launch::{Launch, PROXY_IP};
use crate::cli::Error;
use crate::core::setting::Env;
use crate::upstream::Network;
use crate::upstream::network::{NO_PROXY, Precedence};

/// As curl, Python and Bun read them.
pub const LOWER_CASE_FIRST: Precedence = Precedence { is_lower_case_first: true, ..Precedence::DEFAULT };

/// Variables that the program lays over its environment.
pub struct Layer {
    /// The file or the flag that holds them.
    pub source: PathBuf,
    pub variables: Env,
    /// It may come from a cloned repository.
    pub is_from_project: bool,
    /// It overrides whatever we can give the program.
    pub is_final: bool,
}

pub struct ProgramNetwork {
    pub precedence: Precedence,
    /// A later one overrides an earlier one.
    pub layers: Vec<Layer>,
    /// The program's `NO_PROXY` may hold CIDR ranges.
    pub accepts_cidr: bool,
}

impl ProgramNetwork {
    pub fn new(precedence: Precedence, layers: Vec<Layer>) -> Self {
        Self { precedence, layers, accepts_cidr: false }
    }

    /// The variables that the program ends up with.
    pub fn merge_layers(&self, launch: &Launch, with_project: bool) -> Env {
        let layers = self.layers.iter().filter(|layer| with_project || !layer.is_from_project);
        launch
            .environment
            .clone()
            .into_iter()
            .chain(layers.flat_map(|layer| layer.variables.clone()))
            .collect()
    }

    /// Returns what our own connections use. Fails if the program's calls to us would go to its proxy.
    /// `listen_ip` is from `--listen`; without it we may listen on `localhost`.
    pub fn apply(&self, launch: &mut Launch, listen_ip: Option<IpAddr>) -> Result<Network, Error> {
        let variables = self.merge_layers(launch, true);
        let [name, _] = self.precedence.get_spellings(NO_PROXY);
        let own_ip = listen_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let mut final_layers = self.layers.iter().rev().filter(|layer| layer.is_final);
        if let Some(layer) = final_layers.find(|layer| layer.variables.contains_key(&name))
            && self.precedence.find_proxy(&variables, "http").is_some()
            && !self.lists_address(&layer.variables[&name], own_ip)
        {
            let mut entries = layer.variables[&name].split(',');
            launch.uses_localhost = listen_ip.is_none() && entries.any(|entry| entry.trim() == "localhost");
            if !launch.uses_localhost {
                let source = layer.source.display();
                return Err(format!(
                    "calls to us would go to your proxy; add {own_ip} to {name} in {source}"
                )
                .into());
            }
        }
        for (name, list) in build_no_proxy(&variables) {
            launch.set(name, list);
        }
        Ok(Network::new(self.precedence, &self.merge_layers(launch, false), &variables))
    }

    /// Those of `names` that we have set, with their values, where a layer would override the environment.
    pub fn list_overridden(&self, launch: &Launch, names: &[&str]) -> Vec<(String, String)> {
        let keys = || self.layers.iter().flat_map(|layer| layer.variables.keys());
        let overridden = names.iter().filter(|name| keys().any(|key| key.eq_ignore_ascii_case(name)));
        overridden.filter_map(|name| Some((name.to_string(), launch.added_var(name)?))).collect()
    }

    fn lists_address(&self, list: &str, address: IpAddr) -> bool {
        let contains = |entry: &str| {
            entry.parse() == Ok(address)
                || self.accepts_cidr
                    && entry.parse().is_ok_and(|range: ipnet::IpNet| range.contains(&address))
        };
        list == "*" || list.split(',').map(str::trim).any(contains)
    }
}

/// Both spellings of `NO_PROXY`, with our address added. Without a proxy variable there are none, since on macOS
/// and Windows they would make Python ignore the system's proxy.
fn build_no_proxy(variables: &Env) -> Vec<(&'static str, String)> {
    let get_list = |name: &str| variables.get(name).map(|list| list.trim()).filter(|list| !list.is_empty());
    let add_own_ip = |(name, other)| match get_list(name).or_else(|| get_list(other)) {
        Some("*") => (name, "*".into()),
        Some(hosts) => (name, format!("{hosts},{PROXY_IP}")),
        None => (name, PROXY_IP.into()),
    };
    let has_proxy = variables.keys().any(|name| name.to_ascii_lowercase().ends_with("_proxy"));
    [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")]
        .into_iter()
        .filter(|_| has_proxy)
        .map(add_own_ip)
        .collect()
}
