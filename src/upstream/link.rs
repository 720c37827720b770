//! Where a connection goes, and by what way.

use std::time::Duration;

use http::Uri;
use url::{Host, Position, Url};

use super::Egress;
use super::proxy_server::{InvalidProxy, ProxyServer};

#[derive(Debug, Clone, PartialEq)]
pub struct Link {
    /// Scheme, host and port.
    pub origin: Uri,
    pub is_tls: bool,
    pub is_loopback: bool,
    pub egress: Egress,
    pub connect_timeout: Duration,
}

impl Link {
    /// `url` must be one that [`Link::origin_of`] accepts.
    pub fn new(url: &Url, egress: Egress, connect_timeout: Duration) -> Self {
        Self {
            origin: Self::origin_of(url).expect("the configuration has checked its URLs"),
            is_tls: url.scheme() == "https",
            is_loopback: is_loopback(url),
            egress,
            connect_timeout,
        }
    }

    /// `None` if the host cannot stand in an HTTP request.
    pub fn origin_of(url: &Url) -> Option<Uri> {
        format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]).parse().ok()
    }

    pub fn proxy_server(&self) -> Option<&Result<ProxyServer, InvalidProxy>> {
        self.egress.proxy.as_ref()
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}
