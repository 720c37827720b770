//! What the link has done for a route.

use prometheus::IntCounter;
use serde::{Deserialize, Serialize};

use super::link_of;
use crate::route::Route;
use crate::telemetry::metrics::{Family, Metrics};

const RESUMES: Family = Family {
    name: "link_resumes_total",
    labels: &["route"],
    help: "Times that a call went on over a new connection to the far end.",
};
const BYTES: Family = Family {
    name: "link_bytes_total",
    labels: &["route", "direction", "form"],
    help: "Bytes of bodies to and from the far end, plain and as compressed for the link.",
};

pub struct Counters {
    pub(super) resumes: IntCounter,
    pub(super) sent_plain: IntCounter,
    pub(super) sent_on_link: IntCounter,
    pub(super) received_plain: IntCounter,
    pub(super) received_on_link: IntCounter,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    /// `HOST:PORT`
    pub far_end: String,
    /// Calls need the link, and the last try to connect failed.
    pub is_down: bool,
    pub resumes: u64,
    /// In both directions.
    pub bytes_saved: u64,
}

impl Counters {
    pub fn new(route: &str, metrics: &Metrics) -> Self {
        let bytes = |direction, form| metrics.counter(&BYTES, &[route, direction, form]);
        Self {
            resumes: metrics.counter(&RESUMES, &[route]),
            sent_plain: bytes("up", "plain"),
            sent_on_link: bytes("up", "compressed"),
            received_plain: bytes("down", "plain"),
            received_on_link: bytes("down", "compressed"),
        }
    }
}

/// `None` for a route with no `via`.
pub fn summary(route: &Route) -> Option<Summary> {
    let (link, counters) = (link_of(route)?, route.state::<Counters>());
    let plain = counters.sent_plain.get() + counters.received_plain.get();
    Some(Summary {
        far_end: link.destination.address.host_and_port(),
        is_down: link.state.borrow().failure.is_some(),
        resumes: counters.resumes.get(),
        bytes_saved: plain.saturating_sub(counters.sent_on_link.get() + counters.received_on_link.get()),
    })
}
