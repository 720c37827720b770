use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::core::{Alarm, Failure, now};

/// Fails `work` with a timeout once any `limit` has passed. An `async fn` would keep room for `work` twice.
pub fn within<T>(
    limit: Option<Duration>,
    awaited: &'static str,
    work: impl Future<Output = Result<T, Failure>>,
) -> impl Future<Output = Result<T, Failure>> {
    let Some(limit) = limit else { return work.left_future() };
    let late = move |_| Err(Failure::timeout(awaited, limit));
    tokio::time::timeout(limit, work).map(move |timed| timed.unwrap_or_else(late)).right_future()
}

/// Notices a provider that makes no progress.
pub struct Stall {
    limit: Option<Duration>,
    since: Instant,
    /// Time that the client takes to ask for more is not the provider's.
    waiting_for_client: Option<Instant>,
    alarm: Alarm,
}

impl Stall {
    pub fn new(limit: Option<Duration>, since: Instant) -> Self {
        Self { limit, since, waiting_for_client: None, alarm: Alarm::default() }
    }

    pub fn restart(&mut self, limit: Option<Duration>) {
        self.limit = limit;
        if limit.is_some() {
            self.since = now();
        }
    }

    pub fn pause(&mut self) {
        self.waiting_for_client = self.limit.map(|_| now());
    }

    pub fn resume(&mut self) {
        if let Some(paused) = self.waiting_for_client.take() {
            self.since += now() - paused;
        }
    }

    /// The limit, once it has passed.
    pub fn expired(&self) -> Option<Duration> {
        self.limit.filter(|limit| now() - self.since >= *limit)
    }

    pub fn poll_expired(&mut self, cx: &mut Context) -> Poll<Duration> {
        let Some(limit) = self.limit else { return Poll::Pending };
        self.alarm.poll_at(self.since + limit, cx).map(|()| limit)
    }
}
