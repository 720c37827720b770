//! The connections that one worker keeps for one route.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Connection;
use super::http1::Http1;
use super::http2::{Http2, Stream};
use crate::core::spawn;

/// Long enough to span an agent's tool runs and its user's pauses.
const KEEP_WARM: Duration = Duration::from_secs(600);
/// So many idle connections are kept warm; those that a burst leaves beyond them are closed soon.
const MAX_WARM: usize = 16;
const KEEP_SPARE: Duration = Duration::from_secs(4);
const MAX_IDLE: usize = 64;
/// Shorter than servers keep an idle connection, so that its closing cannot race a request.
const KEEP_BRIEFLY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(2);

/// Each connection stands with the time of its last use, the most recent last.
#[derive(Default)]
pub struct Shelf {
    idle: Mutex<Vec<(Box<Http1>, Instant)>>,
    shared: Mutex<Vec<(Arc<Http2>, Instant)>>,
}

/// The use of a connection for one exchange.
pub enum Lease {
    Http1(Loan),
    Http2(Stream),
}

/// An HTTP/1.1 connection that goes back on its shelf when this is dropped, if it can serve again.
pub struct Loan {
    http1: Option<Box<Http1>>,
    shelf: Arc<Shelf>,
}

impl Shelf {
    pub fn new() -> Arc<Self> {
        let shelf = Arc::default();
        spawn(Self::sweep(Arc::downgrade(&shelf)));
        shelf
    }

    pub fn lend(self: &Arc<Self>, connection: Connection) -> Option<Lease> {
        let is_suitable = |used: &Instant| connection == Connection::Pooled || used.elapsed() < KEEP_BRIEFLY;
        let mut idle = self.idle.lock();
        if connection == Connection::Fresh {
            idle.clear();
            self.shared.lock().clear();
        }
        while let Some((mut http1, _)) = idle.pop_if(|(_, used)| is_suitable(used)) {
            if http1.is_reusable() {
                return Some(self.lend_http1(http1));
            }
        }
        let mut shared = self.shared.lock();
        let (http2, used) = shared.iter_mut().rfind(|(http2, used)| http2.has_room() && is_suitable(used))?;
        *used = Instant::now();
        Some(Lease::Http2(http2.stream()))
    }

    pub fn lend_http1(self: &Arc<Self>, http1: Box<Http1>) -> Lease {
        http1.line.begin_exchange();
        Lease::Http1(Loan { http1: Some(http1), shelf: self.clone() })
    }

    /// One that is not kept closes when its stream ends.
    pub fn lend_http2(&self, http2: Arc<Http2>) -> Lease {
        let mut shared = self.shared.lock();
        if shared.len() == MAX_IDLE {
            shared.remove(0);
        }
        shared.push((http2.clone(), Instant::now()));
        Lease::Http2(http2.stream())
    }

    async fn sweep(shelf: Weak<Self>) -> Option<()> {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let shelf = shelf.upgrade()?;
            let (mut idle, mut shared) = (shelf.idle.lock(), shelf.shared.lock());
            idle.retain_mut(|(http1, _)| http1.is_reusable());
            close_unused(&mut idle);
            shared.retain(|(http2, _)| http2.is_open());
            shared
                .iter_mut()
                .filter(|(http2, _)| !http2.is_idle())
                .for_each(|(_, used)| *used = Instant::now());
            shared.sort_by_key(|(_, used)| *used);
            close_unused(&mut shared);
        }
    }
}

/// `connections` are in the order of their last use.
fn close_unused<C>(connections: &mut Vec<(C, Instant)>) {
    let unused_for = |limit| connections.partition_point(|(_, used)| used.elapsed() >= limit);
    let spare = connections.len().saturating_sub(MAX_WARM);
    connections.drain(..unused_for(KEEP_WARM).max(unused_for(KEEP_SPARE).min(spare)));
}

impl Loan {
    pub fn connection(&mut self) -> &mut Http1 {
        self.http1.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(http1) = self.http1.take_if(|http1| http1.is_reusable()) else { return };
        http1.line.end_exchange();
        let mut idle = self.shelf.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((http1, Instant::now()));
    }
}
