//! The forward proxy and the CA certificates that a route's connections use.

use url::Url;

use super::RouteSettings;
use crate::upstream::{Egress, Link};

impl RouteSettings {
    /// For the route's provider or its remote server, at `url`. The route's `proxy` overrides the variables.
    pub fn build_link(&self, url: &Url) -> Link {
        let mut egress = self.select_egress(url, self.holds_credentials());
        egress.proxy = self.proxy.clone().map(Ok).or(egress.proxy);
        Link::new(url, egress, self.timeouts.connect.0)
    }

    /// From the variables and `ca_file`.
    pub fn select_egress(&self, url: &Url, holds_secret: bool) -> Egress {
        self.network.select_egress(url, holds_secret, self.extra_roots.clone())
    }
}
