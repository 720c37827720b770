//! Sockets, threads and the proxy's own endpoints.

mod access;
mod crowd;
mod dispatch;
pub mod endpoints;
mod listen;
pub mod status;
mod watch;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

pub use access::owner_token;
pub use watch::reload_on_change;
pub use worker::give_memory_back;

use self::worker::Workers;
use crate::app::App;

/// A proxy that is accepting connections.
pub struct Server {
    addresses: Vec<SocketAddr>,
    acceptors: JoinSet<()>,
    workers: Arc<Workers>,
    app: Arc<App>,
}

impl Server {
    /// To be called inside a runtime, which then does the accepting.
    pub fn start(app: &Arc<App>) -> io::Result<Self> {
        let descriptors = raise_file_limit();
        let listeners = listen::bind(&app.snapshot().general)?;
        let addresses =
            listeners.iter().map(tokio::net::TcpListener::local_addr).collect::<io::Result<Vec<_>>>()?;
        let workers = Arc::new(Workers::start(app, descriptors)?);
        let acceptors =
            listeners.into_iter().map(|listener| listen::accept(listener, workers.clone())).collect();
        for address in &addresses {
            tracing::info!("listening on http://{address}");
        }
        Ok(Self { addresses, acceptors, workers, app: app.clone() })
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Stops accepting, and gives running requests `patience` to end. Returns how many connections were left.
    pub async fn drain(mut self, patience: Duration) -> usize {
        self.acceptors.shutdown().await;
        let left = self.workers.drain(patience).await;
        crate::remote::settle(&self.app.snapshot()).await;
        left
    }
}

/// Each stream takes two descriptors, and many systems start a process with 256 or 1,024. Returns the new limit.
pub fn raise_file_limit() -> u64 {
    rlimit::increase_nofile_limit(1 << 20).unwrap_or_else(|error| {
        tracing::debug!("cannot raise the limit on open files: {error}");
        u64::MAX
    })
}
