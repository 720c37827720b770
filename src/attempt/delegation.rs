//! How the planners at the two ends of a link divide one request.
//!
//! The remote server retries its own route. Where a planner with no link would change the key or the route, it hands
//! the failure back, because only the client proxy has the other keys and the fallbacks.

use std::sync::Weak;

use serde::{Deserialize, Serialize};

use crate::call::Call;

/// What the client proxy can try in place of the target that it has sent to the remote server.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Alternatives {
    pub fallback_count: u32,
    pub has_spare_key: bool,
    /// The client proxy knows the route's `prefill`, so it can send a continuation with a spare key.
    pub can_continue: bool,
    /// The target is a fallback for a route that has answered, so its failures count as an outage.
    pub is_address_trusted: bool,
    /// The request has left this target for a fallback because of a limit, so this time it joins the queue.
    pub was_passed_over: bool,
}

/// A request that the remote server runs for a client proxy.
pub struct Delegation {
    pub alternatives: Alternatives,
    /// Has a strong reference for the call's entry, and one for each connection that is reading its response.
    pub connections: Weak<()>,
}

impl Delegation {
    /// The alternatives that apply to `call`, which may be a recovery of the delegated request.
    pub fn get_alternatives(&self, call: &Call) -> Alternatives {
        let Alternatives { fallback_count, has_spare_key, can_continue, .. } = self.alternatives;
        let may_change_key = !call.is_pinned || can_continue && call.request.document.is_some();
        Alternatives {
            fallback_count: if call.is_pinned { 0 } else { fallback_count },
            // The remote server's own key replaces whichever the client proxy sends.
            has_spare_key: has_spare_key && may_change_key && call.route.config.key.is_none(),
            ..self.alternatives
        }
    }

    pub fn is_client_connected(&self) -> bool {
        self.connections.strong_count() > 1
    }
}
