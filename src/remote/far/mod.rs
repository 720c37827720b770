//! The far end: it finishes each call whatever the link does, and keeps the answer until it is fetched.

mod entry;
mod gate;
mod job;
mod peers;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

#[cfg(test)]
pub(super) use requests::read_order;

use self::peers::Peers;
use super::address::secret_header;
use super::{Identity, tls};
use crate::call::{Inbound, Next};
use crate::core::now;
use crate::route::Snapshot;

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// A far end that is accepting connections.
pub struct FarEnd {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    tls: TlsAcceptor,
    secret: HeaderValue,
    stack: Next<Inbound>,
    /// The configuration in force.
    snapshot: Box<dyn Fn() -> Arc<Snapshot> + Send + Sync>,
    peers: Mutex<Peers>,
}

impl FarEnd {
    pub fn start(
        listener: TcpListener,
        identity: &Identity,
        stack: Next<Inbound>,
        snapshot: impl Fn() -> Arc<Snapshot> + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let shared = Arc::new(Shared {
            tls: Arc::new(tls::server_config(&identity.key)?).into(),
            secret: secret_header(&identity.secret),
            stack,
            snapshot: Box::new(snapshot),
            peers: Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(gate::accept(shared.clone(), listener));
        tasks.spawn(sweep(shared.clone()));
        Ok(Self { shared, _tasks: tasks })
    }

    /// Starts no more calls, and ends when those that it has are fetched.
    pub async fn drain(&self) {
        self.shared.peers.lock().is_draining = true;
        while self.shared.peers.lock().has_open_calls() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

async fn sweep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        shared.peers.lock().sweep(now());
    }
}
