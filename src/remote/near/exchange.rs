//! One call at the far end, over as many connections as it takes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Uri};
use tokio::time::timeout_at;

use super::Counters;
use super::connection::{Connection, refusal};
use super::ledger::Owner;
use super::link::Link;
use crate::call::CallStats;
use crate::core::{Attempts, Cause, Failure, now};
use crate::memory::Budget;
use crate::remote::LONGEST_OUTAGE;
use crate::remote::difference::{self, base_capacity};
use crate::remote::frames::{Frame, Reader};
use crate::remote::protocol::{self, Position, REPORT_STEP};
use crate::route::Route;
use crate::telemetry::notice::{self, Kind};

/// A link that was up this recently is taken to be flapping, and a new call waits for it here.
const FLAP: Duration = Duration::from_secs(10);

/// A request as the far end is to have it.
#[derive(Clone)]
pub struct Parcel {
    pub route: Arc<Route>,
    pub stats: Arc<CallStats>,
    pub target: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub owner: Owner,
    pub budget: Budget,
    pub patience: Patience,
}

#[derive(Clone, Copy)]
pub struct Patience {
    /// What is left of the request's deadline.
    pub wait_left: Duration,
    /// After this much of an outage, the client is given keep-alives.
    pub quiet: Duration,
    /// A fallback is left that does not need this far end.
    pub has_other_way: bool,
    pub is_repeatable: bool,
}

/// Dropping it ends the call at the far end, as soon as the link allows.
pub struct Exchange {
    link: Arc<Link>,
    parcel: Parcel,
    number: u64,
    base: Option<u64>,
    /// Emptied once the far end has all of it.
    upload: Bytes,
    upload_len: usize,
    /// The run of the far end that the call was sent to.
    far_run: Option<u64>,
    is_acknowledged: bool,
    attachment: Option<Attachment>,
    reader: Reader,
    unreported: usize,
}

struct Attachment {
    connection: Arc<Connection>,
    answer: RecvStream,
    /// Waiting to hear where to go on.
    upload: Option<SendStream<Bytes>>,
}

impl Exchange {
    pub async fn new(link: &Arc<Link>, parcel: Parcel, may_use_base: bool) -> Result<Self, Failure> {
        let (number, base) = link.update(|ledger| {
            let base = may_use_base.then(|| ledger.best_base(parcel.owner, &parcel.body)).flatten();
            (ledger.open(base.as_ref()), base)
        });
        let body = parcel.body.clone();
        let mut exchange = Self {
            link: link.clone(),
            parcel,
            number,
            base: base.as_ref().map(|base| base.call),
            upload: Bytes::new(),
            upload_len: 0,
            far_run: None,
            is_acknowledged: false,
            attachment: None,
            reader: Reader::default(),
            unreported: 0,
        };
        let upload = difference::run(body.len(), move || difference::encode(&body, base.as_ref())).await;
        let mut room = exchange.parcel.budget.room();
        room.grow_to(upload.len()).await?;
        (exchange.upload_len, exchange.upload) = (upload.len(), room.attach(upload));
        Ok(exchange)
    }

    /// The far end has neither this call's body nor the one that it was written against.
    pub fn forget_bases(self) {
        self.link.update(|ledger| ledger.forget_bases(|call| call == self.number || Some(call) == self.base));
    }

    pub fn route(&self) -> &Route {
        &self.parcel.route
    }

    pub fn stats(&self) -> &CallStats {
        &self.parcel.stats
    }

    /// The next note or data. A failure means that the call is lost.
    pub async fn next(&mut self) -> Result<Frame, Failure> {
        loop {
            match self.reader.next().map_err(|_| unreadable())? {
                Some(Frame::Uploaded(count)) => self.note_uploaded(count),
                Some(frame) => return Ok(frame),
                None => {
                    let Err(failure) = self.read_more().await else { continue };
                    // Our own shutdown has cancelled the call, so the exit ends it, as it would with no link.
                    if self.link.update(|ledger| ledger.is_shutting_down) {
                        std::future::pending::<()>().await;
                    }
                    return Err(failure);
                }
            }
        }
    }

    async fn read_more(&mut self) -> Result<(), Failure> {
        if self.unreported >= REPORT_STEP {
            self.link.update(|ledger| ledger.note_frames(self.number, self.reader.count));
            self.unreported = 0;
        }
        let Some(Attachment { connection, answer, .. }) = &mut self.attachment else {
            return Box::pin(self.attach()).await;
        };
        match answer.data().await {
            Some(Ok(bytes)) => {
                _ = answer.flow_control().release_capacity(bytes.len());
                self.parcel.route.state::<Counters>().received_on_link.inc_by(bytes.len() as u64);
                self.unreported += bytes.len();
                self.reader.push(&bytes);
            }
            Some(Err(error)) => {
                lose(connection, &error)?;
                self.attachment = None;
            }
            None => return Err(dropped()),
        }
        Ok(())
    }

    /// Asks for the call on the current connection. Leaves it unattached if that breaks meanwhile.
    async fn attach(&mut self) -> Result<(), Failure> {
        let connection = self.connection().await?;
        let earlier_run = self.far_run.replace(connection.far_run);
        if earlier_run.is_some_and(|run| run != connection.far_run) {
            self.link.update(|ledger| ledger.forget_bases(|call| call <= self.number));
            return Err(self.cut("the far end has restarted"));
        }
        let from = earlier_run.map(|_| self.reader.count);
        let mut position = protocol::header(&Position { call: self.number, size: self.upload_len, from });
        // It would only push the headers that do repeat out of HTTP/2's table.
        position.set_sensitive(true);
        let mut headers = self.parcel.headers.clone();
        headers.insert(&protocol::POSITION, position);
        let (response, upload) = match connection.ask(&self.parcel.target, headers) {
            Ok(asked) => asked,
            Err(error) => {
                self.far_run = earlier_run;
                return lose(&connection, &error);
            }
        };
        let mut upload = Some(upload);
        let counters = self.parcel.route.state::<Counters>();
        if from.is_none() {
            counters.sent_plain.inc_by(self.parcel.body.len() as u64);
            counters.sent_on_link.inc_by(self.upload_len as u64);
            _ = upload.take().map(|mut upload| upload.send_data(self.upload.clone(), true));
        }
        let response = match response.await {
            Ok(response) => response,
            Err(error) => return lose(&connection, &error),
        };
        if let Some(refused) = refusal(&response) {
            return Err(refused);
        } else if from.is_some() {
            counters.resumes.inc();
            tracing::info!(route = &*self.route().name, request = %self.stats().id, "resumed after the link dropped");
        }
        self.stats().pulse.set_held_afar(false);
        self.is_acknowledged = true;
        self.reader.drop_unread();
        self.attachment = Some(Attachment { connection, answer: response.into_body(), upload });
        Ok(())
    }

    fn note_uploaded(&mut self, count: u64) {
        let uploaded = usize::try_from(count).unwrap_or(usize::MAX);
        if let Some(mut upload) = self.attachment.as_mut().and_then(|attachment| attachment.upload.take()) {
            // If the connection has broken, reading finds that out.
            _ = upload.send_data(self.upload.slice(uploaded.min(self.upload.len())..), true);
        }
        if uploaded >= self.upload_len && !std::mem::take(&mut self.upload).is_empty() {
            let (body, Parcel { owner, budget, .. }) = (std::mem::take(&mut self.parcel.body), &self.parcel);
            // The body is counted already. It is kept only while the budget has room to spare.
            if budget.room().try_hold(body.len()) {
                self.link.update(|ledger| ledger.keep_base(self.number, *owner, body, base_capacity(budget)));
            }
        }
    }

    /// Waits for the link. Only a call that the far end cannot have seen goes back to the planner unspent.
    async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let (patience, began) = (self.parcel.patience, now());
        let may_leave = patience.has_other_way && patience.is_repeatable && !self.is_acknowledged;
        let longest = if may_leave { self.link.destination.way.connect_timeout } else { LONGEST_OUTAGE };
        let (mut states, mut is_announced) = (self.link.state.subscribe(), false);
        loop {
            let state = states.borrow_and_update().clone();
            if let Some(connection) = state.connection.filter(|connection| !connection.broken.is_cancelled())
            {
                return Ok(connection);
            }
            let mut until = began + longest;
            match (state.failure, self.far_run) {
                (Some(failure), None) => {
                    let is_worth_waiting = !patience.has_other_way && !failure.is_final;
                    let flap = state.lost_at.filter(|_| is_worth_waiting);
                    until = flap.map_or(began, |lost_at| lost_at + FLAP.min(patience.wait_left));
                    if now() >= until {
                        return Err(Arc::unwrap_or_clone(failure));
                    }
                }
                (Some(failure), Some(_)) if failure.is_final => {
                    return Err(Failure { may_have_run: true, ..Arc::unwrap_or_clone(failure) });
                }
                (_, Some(_)) if now() >= until => {
                    let lost = self.cut(&format!("the link to the far end has been down for {longest:?}"));
                    return Err(Failure { relayed: Some(Attempts { all: 1, billed: 1 }), ..lost });
                }
                (None, None) => until = began + LONGEST_OUTAGE,
                (_, Some(_)) => {}
            }
            if !is_announced && now() >= began + patience.quiet {
                is_announced = true;
                self.announce_outage();
            }
            let wake_at = if is_announced { until } else { until.min(began + patience.quiet) };
            _ = timeout_at(wake_at.into(), states.changed()).await;
        }
    }

    fn announce_outage(&self) {
        self.stats().pulse.set_held_afar(true);
        let place = self.link.destination.address.host_and_port();
        let text = format!("the link to {place} is down; calls go on when it is back");
        tracing::warn!(route = &*self.route().name, request = %self.stats().id, "{text}");
        notice::post(Kind::Progress, text);
    }

    fn cut(&self, why: &str) -> Failure {
        Failure { billed: self.is_acknowledged, ..Failure::new(Cause::Cut, why) }
    }
}

/// A stream that the far end resets is a call that it has dropped. Any other error is the connection's.
fn lose(connection: &Connection, error: &h2::Error) -> Result<(), Failure> {
    if error.is_reset() && error.is_remote() {
        return Err(dropped());
    }
    connection.broken.cancel();
    Ok(())
}

fn dropped() -> Failure {
    Failure { billed: true, ..Failure::new(Cause::Cut, "the far end no longer has this call") }
}

pub fn unreadable() -> Failure {
    Failure { billed: true, ..Failure::new(Cause::Garbage, "the far end's answer cannot be read") }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.stats().pulse.set_held_afar(false);
        self.link.update(|ledger| ledger.close(self.number, self.far_run.is_some()));
    }
}
