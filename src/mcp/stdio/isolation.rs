//! A request that was running when the server crashed may be the cause. Its retry runs alone, so that a second
//! crash affects no other request.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, RwLock, oneshot};
use tokio::time::timeout;

use crate::core::{Cause, Failure, spawn};
use crate::mcp::outgoing::Outgoing;

/// How long a retry waits for running requests to end, and then how long it keeps new ones waiting.
const ISOLATION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Isolation(Arc<RwLock<()>>);

/// Held while a request runs.
#[derive(Default)]
pub struct Permit {
    _shared: Option<OwnedRwLockReadGuard<()>>,
    /// Dropping it releases the write lock.
    _exclusive: Option<oneshot::Sender<()>>,
}

impl Isolation {
    pub async fn acquire_permit(&self, outgoing: &Outgoing, is_retry: bool) -> Result<Permit, Failure> {
        if outgoing.is_own || !outgoing.awaits_response() || outgoing.method == "ping" {
            return Ok(Permit::default());
        } else if !is_retry {
            return Ok(Permit { _shared: Some(self.0.clone().read_owned().await), _exclusive: None });
        }
        let Ok(guard) = timeout(ISOLATION_TIMEOUT, self.0.clone().write_owned()).await else {
            let message = "the server's process ended, and a retry could crash it during other running calls";
            return Err(Failure::new(Cause::Refused, message));
        };
        let (sender, released) = oneshot::channel();
        spawn(async move {
            let _ = timeout(ISOLATION_TIMEOUT, released).await;
            drop(guard);
        });
        Ok(Permit { _shared: None, _exclusive: Some(sender) })
    }
}
