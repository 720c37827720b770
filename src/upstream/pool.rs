//! A route's connections. Each worker thread has its own, so both sockets of a request share a thread.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, Response, Uri, header};
use tokio::sync::OnceCell;

use super::dial::{Dialled, Dialler};
use super::http1::Http1;
use super::http2::Http2;
use super::shelf::{Lease, Shelf};
use super::{Download, Link, Payload, Unanswered, failure};
use crate::core::{Cause, Failure, now, off_thread};

/// More threads would only spread the warm connections thinner.
pub const MAX_WORKERS: usize = 8;
/// How often a request that found no free descriptor looks again.
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(50);
/// Once a link is back, an attempt has this long to be heard from.
const AFTER_LINK_DOWN: Duration = Duration::from_secs(20);

thread_local!(static WORKER: Cell<usize> = const { Cell::new(0) });

/// Tells this thread which connections are its own.
pub fn set_worker(index: usize) {
    WORKER.set(index);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    /// A new one; its idle neighbours are dropped, as they probably died with the one that failed.
    Fresh,
    /// A new or just used one, for a request that could not be sent again.
    Recent,
}

pub struct Pool {
    pub link: Link,
    host: HeaderValue,
    dialler: OnceCell<Arc<Dialler>>,
    shelves: [OnceLock<Arc<Shelf>>; MAX_WORKERS],
}

impl Pool {
    pub fn new(link: Link) -> Self {
        let host = link.origin.authority().and_then(|host| host.as_str().parse().ok());
        let host = host.expect("an origin's host can stand in a header");
        Self { link, host, dialler: OnceCell::new(), shelves: Default::default() }
    }

    /// When the way to the provider was last seen to be down, if that was after `since`: a connection was mute,
    /// and a new one failed too.
    pub fn link_down_after(&self, since: Instant) -> Option<Instant> {
        self.dialler.get()?.trials.failed_at.lock().filter(|at| *at > since)
    }

    /// A link that is down is not a stall. A silence that began at `since` is excused until the time returned.
    pub fn excuses_silence(&self, since: Instant, now: Instant) -> Option<Instant> {
        Some(self.link_down_after(since)? + AFTER_LINK_DOWN).filter(|until| *until > now)
    }

    #[cfg(test)]
    pub async fn note_link_down(&self) {
        let dialler = self.dialler.get_or_init(|| async { Dialler::new(&self.link) }).await;
        *dialler.trials.failed_at.lock() = Some(now());
    }

    /// `request` makes one whose URI is a path and query. It is called again if a kept connection proves closed
    /// before anything was written to it.
    pub async fn send(
        &self,
        connection: Connection,
        request: impl Fn() -> Result<Request<Payload>, Failure>,
    ) -> Result<Response<Download>, Failure> {
        let shelf = self.shelves[WORKER.get()].get_or_init(Shelf::new);
        loop {
            let (lease, is_kept) = match shelf.lend(connection) {
                Some(lease) => (lease, true),
                None => Box::pin(self.open(shelf, connection)).await?,
            };
            let sent = match lease {
                Lease::Http1(mut loan) => {
                    let response = loan.connection().send(self.for_http1(request()?)).await;
                    response.map(|response| response.map(|body| Download::http1(body, loan)))
                }
                Lease::Http2(stream) => {
                    let response = Box::pin(stream.send(self.with_origin(request()?))).await;
                    response.map(|response| response.map(Download::http2))
                }
            };
            match sent {
                Ok(response) => return Ok(response),
                Err(Unanswered::Unsent(_)) if is_kept => {}
                Err(Unanswered::Unsent(failure) | Unanswered::Sent(failure)) => return Err(*failure),
            }
        }
    }

    /// Dials. With no descriptor free it waits for one, or for a kept connection, and then says which it got.
    async fn open(&self, shelf: &Arc<Shelf>, connection: Connection) -> Result<(Lease, bool), Failure> {
        let new_dialler = || {
            let link = self.link.clone();
            off_thread(move || Dialler::new(&link))
        };
        let (dialler, deadline) =
            (self.dialler.get_or_init(new_dialler).await, now() + self.link.connect_timeout);
        let Dialled { socket, is_http2, line } = loop {
            match dialler.dial().await {
                Err(shortage) if shortage.cause == Cause::Refused && now() < deadline => {}
                dialled => break dialled?,
            }
            tokio::time::sleep(DESCRIPTOR_PAUSE).await;
            if let Some(lease) = shelf.lend(connection) {
                return Ok((lease, true));
            }
        };
        let broken =
            |error: &(dyn std::error::Error + 'static)| failure(Cause::Connect, "unable to connect", error);
        let lease = if is_http2 {
            shelf.lend_http2(Http2::over(socket, line).await.map_err(|error| broken(&error))?)
        } else {
            shelf.lend_http1(Http1::over(socket, line).await.map_err(|error| broken(&error))?)
        };
        Ok((lease, false))
    }

    fn for_http1(&self, mut request: Request<Payload>) -> Request<Payload> {
        request.headers_mut().insert(header::HOST, self.host.clone());
        let Some(login) = self.dialler.get().and_then(|dialler| dialler.forwarding_proxy()) else {
            return request;
        };
        request.headers_mut().extend(login.map(|value| (header::PROXY_AUTHORIZATION, value)));
        self.with_origin(request)
    }

    fn with_origin(&self, mut request: Request<Payload>) -> Request<Payload> {
        let mut parts = self.link.origin.clone().into_parts();
        parts.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(parts).expect("there is an origin and a path");
        request
    }
}
