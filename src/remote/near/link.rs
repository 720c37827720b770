//! Keeps one working connection to the far end for as long as anything needs it, and sends the reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, sleep_until, timeout};

use super::connection::{Connection, Destination, Dialled, refusal};
use super::ledger::Ledger;
use super::link_of;
use crate::core::{Failure, now};
use crate::remote::protocol::HEARTBEAT;
use crate::remote::{Address, LONGEST_OUTAGE};
use crate::route::{Route, RouteSettings};

/// Long enough to span an agent's tool runs and its user's pauses.
const KEEP_WARM: Duration = Duration::from_secs(600);
/// While calls are open, so that the far end keeps them.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// A lost handshake packet is resent after a second and then ever later, so a new dial is quicker.
const OVERLAP_AFTER: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One route's link.
pub struct Link {
    pub(super) destination: Destination,
    pub(super) state: watch::Sender<State>,
    shared: Mutex<Shared>,
    changed: Notify,
}

#[derive(Default)]
struct Shared {
    ledger: Ledger,
    is_tended: bool,
    /// A report is on its way, or was lost.
    is_reporting: bool,
}

#[derive(Clone, Default)]
pub struct State {
    pub connection: Option<Arc<Connection>>,
    /// When the last connection ended.
    pub lost_at: Option<Instant>,
    /// Of the latest dial, while the link is down.
    pub failure: Option<Arc<Failure>>,
}

impl Link {
    /// Takes over the link of `previous`, the route before a reload, if that goes the same way.
    pub fn new(address: Address, route: &RouteSettings, previous: Option<&Route>) -> Arc<Self> {
        let destination = Destination::new(address, route);
        if let Some(link) = previous.and_then(link_of)
            && (&link.destination.address, &link.destination.way) == (&destination.address, &destination.way)
        {
            return link.clone();
        }
        Arc::new(Self {
            destination,
            state: watch::Sender::default(),
            shared: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// Changes the ledger, and sees that the link acts on it.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut shared = self.shared.lock();
        let result = change(&mut shared.ledger);
        if shared.is_tended {
            self.changed.notify_one();
        } else if let Some(runtime) =
            tokio::runtime::Handle::try_current().ok().filter(|_| shared.is_needed())
        {
            shared.is_tended = true;
            drop(shared);
            runtime.spawn(self.clone().tend());
        }
        result
    }

    pub(super) fn has_unsent_news(&self) -> bool {
        let shared = self.shared.lock();
        shared.ledger.has_news || shared.is_reporting
    }

    async fn tend(self: Arc<Self>) {
        while let Some((connection, work)) = self.dial_while_needed().await {
            let connected_at = now();
            if self
                .state
                .send_replace(State { connection: Some(connection.clone()), ..State::default() })
                .lost_at
                .is_some()
            {
                tracing::debug!("the link to {} is back", self.destination.address.host_and_port());
            }
            let refused = tokio::select! {
                biased;
                () = work => None,
                () = connection.broken.cancelled() => None,
                refused = self.converse(&connection) => refused,
            };
            connection.broken.cancel();
            if refused.is_some() {
                self.shared.lock().drop_news();
            }
            let pause = if refused.is_some() { LONGEST_PAUSE } else { SHORTEST_PAUSE };
            self.state.send_replace(State {
                connection: None,
                lost_at: Some(now()),
                failure: refused.map(Arc::new),
            });
            sleep_until((connected_at + pause).into()).await;
        }
    }

    /// `None` once nothing needs the link, and it is then tended no more.
    async fn dial_while_needed(&self) -> Option<Dialled> {
        let mut dials = FuturesUnordered::new();
        let started = now();
        let mut next_dial = started;
        loop {
            if self.stop_if_needless(now() - started) {
                return None;
            }
            tokio::select! {
                biased;
                Some(dialled) = dials.next() => match dialled {
                    Ok(dialled) => return Some(dialled),
                    Err(failure) => {
                        // The pause grows with the outage, and so adds little to it.
                        let pause = ((now() - started) / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                        next_dial = next_dial.min(now() + pause);
                        self.state.send_modify(|state| state.failure = Some(Arc::new(failure)));
                    }
                },
                () = sleep_until(next_dial.into()) => {
                    dials.push(self.destination.dial(|_| {}));
                    next_dial = now() + OVERLAP_AFTER;
                }
                () = self.changed.notified() => {}
            }
        }
    }

    fn stop_if_needless(&self, down_for: Duration) -> bool {
        let mut shared = self.shared.lock();
        // By then the far end has dropped those calls by itself.
        if down_for > LONGEST_OUTAGE {
            shared.drop_news();
        }
        shared.is_tended = shared.is_needed();
        if !shared.is_tended {
            self.state.send_modify(|state| state.failure = None);
        }
        !shared.is_tended
    }

    /// Ends when the connection is broken, mute or long unused, or with the far end's refusal.
    async fn converse(&self, connection: &Connection) -> Option<Failure> {
        // The first report also proves the secret, without which the far end would hang up.
        self.shared.lock().ledger.has_news = true;
        loop {
            tokio::select! {
                biased;
                reported = self.report_while_needed(connection) => if let Err(refused) = reported {
                    return refused;
                },
                () = fall_mute(connection) => return None,
            }
            let is_needed = async {
                while !self.shared.lock().is_needed() {
                    self.changed.notified().await;
                }
            };
            timeout(KEEP_WARM, is_needed).await.ok()?;
        }
    }

    async fn report_while_needed(&self, connection: &Connection) -> Result<(), Option<Failure>> {
        let mut reported_at = now();
        loop {
            // A call whose client is not reading gets no heartbeats, so a report serves as one.
            let due = (reported_at.max(*connection.last_heard.lock()) + HEARTBEAT * 3 / 2)
                .min(reported_at + REPORT_EVERY);
            let report = {
                let mut shared = self.shared.lock();
                if !shared.is_needed() {
                    return Ok(());
                }
                shared.is_reporting = shared.ledger.has_news || due <= now();
                shared.is_reporting.then(|| shared.ledger.take_report())
            };
            match report {
                Some(report) => {
                    let response = connection.report(&report).await.map_err(|_| None)?;
                    refusal(&response).map_or(Ok(()), |refused| Err(Some(refused)))?;
                    (self.shared.lock().is_reporting, reported_at) = (false, now());
                }
                None => _ = tokio::time::timeout_at(due.into(), self.changed.notified()).await,
            }
        }
    }
}

impl Shared {
    fn drop_news(&mut self) {
        (self.ledger.has_news, self.is_reporting) = (false, false);
    }

    fn is_needed(&self) -> bool {
        self.ledger.has_open_calls() || self.ledger.has_news || self.is_reporting
    }
}

/// Ends when three heartbeats have been missed, with an allowance for a slow link.
async fn fall_mute(connection: &Connection) {
    let limit = HEARTBEAT * 3 + connection.set_up_in * 2;
    let mut silent_for = Duration::ZERO;
    while silent_for < limit {
        sleep(limit - silent_for).await;
        silent_for = now() - *connection.last_heard.lock();
    }
}
