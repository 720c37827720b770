//! Lets a stream go to the client. If it is cut or stalls, another takes its place; failing that, it ends in an error.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::Stream;

use super::keep_alive::{self, Beat};
use super::mend::{Mended, Mender, Mending};
use super::{Events, Opened, amend};
use crate::attempt;
use crate::call::{Below, Body, Call, CallStats, Outcome, Reply};
use crate::core::{Alarm, Failure, now};
use crate::dialect::Position;
use crate::telemetry::metrics::Recovery;

pub async fn recover(call: Call, next: Below<Opened>) -> Outcome {
    let Reply { status, headers, body } = amend::send_amended(&call, &next).await?;
    let events = match body {
        Opened::Events(events) => events,
        Opened::Plain(body) => return Ok(Reply { status, headers, body }),
    };
    let stats = call.stats().clone();
    if let Some(at) = events.first_content_at() {
        call.route.metrics.first_token.observe((at - stats.started).as_secs_f64());
    }
    if stats.pulse.streams_opened() > 1 {
        call.route.metrics.recoveries[Recovery::Restart as usize].inc();
    }
    let flow = Recovering {
        beat: Beat::in_stream(&call, now()),
        mender: Some(Mender { call, next }),
        mending: None,
        is_confirming: false,
        cut: None,
        raced: None,
        race_alarm: Alarm::default(),
        excused_until: None,
        loser: None,
        events,
        stats,
    };
    Ok(Reply { status, headers, body: Body::Stream(Box::pin(flow)) })
}

struct Recovering {
    events: Box<Events>,
    /// It holds the request's body, so it is let go once no recovery can need that.
    mender: Option<Mender>,
    mending: Option<Mending>,
    /// `mending` only records how another response ends.
    is_confirming: bool,
    /// What ended `events`, while it is being mended.
    cut: Option<Failure>,
    /// How far `events` had come when it was raced, as long as it has come no further.
    raced: Option<(u64, Position)>,
    race_alarm: Alarm,
    /// The link has been down, so no race starts before this.
    excused_until: Option<Instant>,
    loser: Option<Box<Events>>,
    beat: Beat,
    stats: Arc<CallStats>,
}

impl Stream for Recovering {
    type Item = Result<Bytes, Failure>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        this.loser.take_if(|loser| loser.poll_revival(cx).is_ready());
        loop {
            if this.cut.is_none() {
                let read = this.events.poll_next(cx);
                this.end_race_if_revived();
                match read {
                    Poll::Ready(Some(Ok(run))) => return Poll::Ready(Some(Ok(this.pass(run)))),
                    Poll::Ready(Some(Err(cut))) => this.cut = Some(cut),
                    Poll::Ready(None) => return Poll::Ready(None),
                    Poll::Pending => this.poll_stall(cx),
                }
            }
            if let Some(cut) = this.cut.as_ref().filter(|_| this.mending.is_none()) {
                this.raced = None;
                let mender = this.mender.as_ref();
                let confirmation = mender.and_then(|mender| mender.confirm_anomaly(&this.events, cut));
                this.is_confirming = confirmation.is_some();
                this.mending = confirmation.or_else(|| mender?.after_cut(&this.events, cut));
                if this.mending.is_none() {
                    attempt::report::failure(this.events.route(), &this.stats, cut);
                    return this.give_up();
                }
            }
            match this.mending.as_mut().map(|mending| mending.as_mut().poll(cx)) {
                Some(Poll::Ready(Some(mended))) => this.take_over(mended),
                // A race that fails leaves the stalled stream, or its cut, as it was.
                Some(Poll::Ready(None)) if this.raced.is_some() => this.mending = None,
                Some(Poll::Ready(None)) => {
                    this.mending = None;
                    // The response that was to confirm an anomaly may have shown it to be an interruption.
                    if !std::mem::take(&mut this.is_confirming) || !this.events.is_anomaly_disproved() {
                        return this.give_up();
                    }
                }
                Some(Poll::Pending) | None => return this.poll_beat(cx).map(|beat| Some(Ok(beat))),
            }
        }
    }
}

impl Recovering {
    fn pass(&mut self, run: Bytes) -> Bytes {
        self.beat.note_sent(self.events.silence.heard_at());
        self.mender.take_if(|_| !self.events.may_be_recovered());
        run
    }

    fn end_race_if_revived(&mut self) {
        let Some((reads, position)) = self.raced else { return };
        if reads != self.events.reads_of_content() || !position.is_level_with(self.events.client_position()) {
            (self.raced, self.mending) = (None, None);
        }
    }

    /// Starts a recovery beside a stream that has been silent for too long.
    fn poll_stall(&mut self, cx: &mut Context) {
        let events = &mut *self.events;
        let Some(mender) = self.mender.as_ref().filter(|_| self.raced.is_none() && !events.is_finished())
        else {
            return;
        };
        let Some(due) = events.silence.race_at(events.is_holding()) else { return };
        while self.race_alarm.poll_at(self.excused_until.map_or(due, |until| due.max(until)), cx).is_ready() {
            self.excused_until = events.route().pool.excuses_silence(events.silence.spoke_at(), now());
            if self.excused_until.is_none() {
                self.raced = Some((events.reads_of_content(), events.client_position()));
                self.mending = mender.beside_stall(events);
                return;
            }
        }
    }

    fn take_over(&mut self, Mended { events, resume }: Mended) {
        let mut old = std::mem::replace(&mut self.events, events);
        old.hand_over(resume.as_deref());
        let is_alive = self.cut.take().is_none();
        self.loser = Some(old).filter(|old| is_alive && old.silence.is_learning());
        (self.mending, self.raced) = (None, None);
    }

    /// Returns the interruption, whatever went wrong in the recovery, unless the stream was complete after all.
    fn give_up(&mut self) -> Poll<Option<Result<Bytes, Failure>>> {
        let cut = self.cut.take();
        if let Some(ending) = self.events.take_confirmed_ending() {
            return Poll::Ready(Some(Ok(ending)));
        }
        if cut.as_ref().is_some_and(|cut| cut.cause.class().is_some()) {
            self.events.note_shown_cut();
        }
        Poll::Ready(cut.map(Err))
    }

    /// Beats only while the silence is ours. A provider's own silence is passed on as it is.
    fn poll_beat(&mut self, cx: &mut Context) -> Poll<Bytes> {
        let (events, is_mending) = (&*self.events, self.mending.is_some());
        let is_held_afar = || events.route().config.is_relayed && self.stats.pulse.wait().is_held_afar;
        if !is_mending && !events.is_holding() && !is_held_afar() {
            return Poll::Pending;
        }
        let will_recover = |mender: &Mender| is_mending || self.raced.is_none() && mender.has_way(events);
        self.beat.poll(cx, |since| {
            events.silence.heard_at() > since
                || !is_mending && events.silence.is_brief(now())
                || is_held_afar()
                || self
                    .mender
                    .as_ref()
                    .is_some_and(|it| keep_alive::is_earned(&it.call, since) && will_recover(it))
        })
    }
}

impl Drop for Recovering {
    fn drop(&mut self) {
        if let Some(mender) = self.mender.as_ref().filter(|_| !self.events.is_finished()) {
            mender.cancel_stored(&self.events);
        }
    }
}
