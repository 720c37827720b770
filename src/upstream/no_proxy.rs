//! Matches a URL against a `NO_PROXY` list. No standard defines the syntax, so each client's forms are accepted.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Url;

pub fn matches(list: &str, url: &Url) -> bool {
    let host = normalize_host(url.host_str().unwrap_or_default());
    let mut entries = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
    entries.any(|entry| matches_entry(&entry.to_ascii_lowercase(), host, url))
}

fn matches_entry(entry: &str, host: &str, url: &Url) -> bool {
    let (scheme, entry) = entry.split_once("://").unwrap_or((url.scheme(), entry));
    let (pattern, port) = split_port(entry.trim_end_matches('/'));
    let pattern = normalize_host(pattern);
    if pattern.is_empty() || scheme != url.scheme() || port.is_some() && port != url.port_or_known_default() {
        return false;
    }
    match host.parse::<IpAddr>() {
        _ if pattern == "*" => true,
        Ok(address) => {
            pattern.parse() == Ok(address)
                || pattern.parse().is_ok_and(|network: IpNet| network.contains(&address))
                || pattern.split_once(".*").is_some_and(|(prefix, _)| host.starts_with(&format!("{prefix}.")))
        }
        Err(_) => {
            let domain = pattern.trim_start_matches(['*', '.']);
            host.strip_suffix(domain).is_some_and(|labels| labels.is_empty() || labels.ends_with('.'))
        }
    }
}

/// The colons of an IPv6 address without brackets begin no port.
fn split_port(entry: &str) -> (&str, Option<u16>) {
    let parts = entry.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
    parts.and_then(|(host, port)| Some((host, Some(port.parse().ok()?)))).unwrap_or((entry, None))
}

fn normalize_host(host: &str) -> &str {
    host.trim_matches(['[', ']']).trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_its_hosts_and_no_others() {
        for (list, matching, other) in [
            ("corp.test", "https://llm.corp.test", "https://notcorp.test"),
            (".corp.test", "https://corp.test.", "https://corp.test.example"),
            ("*.CORP.test", "https://a.b.corp.test", "https://test"),
            ("a.test b.test", "https://b.test", "https://c.test"),
            ("a.test;b.test, c.test,,", "https://b.test", "https://d.test"),
            ("corp.test:443", "https://corp.test", "https://corp.test:8443"),
            ("https://corp.test/", "https://corp.test", "http://corp.test"),
            ("10.1.2.3", "http://10.1.2.3:8000", "http://110.1.2.3"),
            ("10.0.0.0/8", "http://10.1.2.3", "http://11.1.2.3"),
            ("192.168.*.*", "http://192.168.1.2", "http://192.16.81.2"),
            ("10.*", "http://10.1.2.3", "http://100.1.2.3"),
            ("fd00::1", "http://[fd00:0::1]:1", "http://[fd00::2]:1"),
            ("[fd00::1]:8000", "http://[fd00::1]:8000", "http://[fd00::1]"),
            ("fd00::/8", "http://[fd12::1]", "http://[fe00::1]"),
        ] {
            assert!(matches(list, &matching.parse().unwrap()), "{list} {matching}");
            assert!(!matches(list, &other.parse().unwrap()), "{list} {other}");
        }
        for url in ["https://corp.test", "http://10.1.2.3"].map(|url| url.parse().unwrap()) {
            assert!(matches("*", &url) && !matches("", &url) && !matches(".", &url));
        }
    }
}
