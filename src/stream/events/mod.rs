//! One attempt's stream: reads it, and passes on the whole events that the gate lets through.

mod anomalies;
mod ending;
mod setup;
mod tokens;

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;

pub(super) use self::anomalies::UNVERIFIED_JOIN;
use self::anomalies::WithheldEnding;
use self::setup::Setup;
use self::tokens::Tally;
use super::Settings;
use super::gate::{Gate, Mode, Reason};
use super::silence::Silence;
use crate::call::stall::Stall;
use crate::call::{Call, EventReader};
use crate::core::setting::Size;
use crate::core::{Alarm, Failure, now};
use crate::dialect::resume::Resume;
use crate::dialect::seam::Seam;
use crate::dialect::stencil::Stencil;
use crate::dialect::{self, Mark, Position, Progress};
use crate::route::Route;
use crate::upstream::Download;
use crate::wire::sse;

/// Above any real event: images arrive as single events of a few megabytes.
const MAX_EVENT: Size = Size(64 << 20);
/// How long a finished stream may take over its usage and last framing, and then over closing.
const AFTER_FINISH: Duration = Duration::from_secs(30);
const AFTER_END: Duration = Duration::from_secs(2);

pub struct Events {
    setup: Setup,
    /// `None` once the stream is over, and `failure` then says if it was cut.
    reader: Option<EventReader>,
    failure: Option<Failure>,
    withheld_ending: Option<Box<WithheldEnding>>,
    /// An event that is not JSON has been passed on, and so will any others be.
    has_malformed_event: bool,
    seam: Option<Box<Seam>>,
    /// The stream as the client would have it, were nothing held.
    progress: Progress,
    stencil: Stencil,
    gate: Gate,
    preamble_alarm: Alarm,
    stall: Stall,
    pub(super) silence: Silence,
    /// The reads that brought content from the provider, shown or not.
    reads_of_content: u64,
    first_content_at: Option<Instant>,
    tally: Tally,
}

impl Events {
    pub(super) fn new(
        call: &Call,
        download: Download,
        headers: &mut http::HeaderMap,
        silence: Silence,
    ) -> Result<Self, Failure> {
        let (setup, head, resume) =
            (Setup::of(call, headers, silence.heard_at()), &call.request.head, call.resume.as_deref());
        let is_recoverable = call.request.is_repeatable && setup.choices == 1;
        let progress =
            resume.map_or_else(|| Progress::new(setup.choices, is_recoverable), Resume::create_progress);
        let max_held = call.route.settings::<Settings>().max_held.0;
        let first_token = call.route.config.timeouts.first_token.map(|span| span.0);
        Ok(Self {
            reader: Some(EventReader::new(download, headers, MAX_EVENT)?),
            failure: None,
            withheld_ending: None,
            has_malformed_event: false,
            seam: resume
                .map(|it| Box::new(Seam::new(setup.dialect, it, dialect::is_from_sdk(&head.headers)))),
            stencil: Stencil::default(),
            gate: Gate::new(
                setup.mode,
                setup.stats.started,
                max_held,
                head.snapshot.memory.clone(),
                &progress,
            ),
            preamble_alarm: Alarm::default(),
            stall: Stall::new(first_token, silence.heard_at()),
            reads_of_content: 0,
            first_content_at: None,
            tally: Tally::new(resume),
            silence,
            progress,
            setup,
        })
    }

    pub fn route(&self) -> &std::sync::Arc<Route> {
        &self.setup.route
    }

    pub fn is_finished(&self) -> bool {
        self.progress.finished
    }

    /// Whether the last framing has come too, and with it the usage.
    pub fn has_ended(&self) -> bool {
        self.progress.ended
    }

    /// The events that have been let through and not yet passed on.
    pub fn held(&self) -> &[u8] {
        self.gate.ready()
    }

    /// Returns the id under which the provider knows this response, as JSON text.
    pub fn response_id(&self) -> Option<&[u8]> {
        Some(self.own_progress().id.as_slice()).filter(|id| !id.is_empty())
    }

    pub(super) fn mode(&self) -> Mode {
        self.gate.mode()
    }

    pub(super) fn first_content_at(&self) -> Option<Instant> {
        self.first_content_at
    }

    pub(super) fn reads_of_content(&self) -> u64 {
        self.reads_of_content
    }

    pub(super) fn is_holding(&self) -> bool {
        self.gate.is_holding()
    }

    pub(super) fn take_held(&mut self) -> Bytes {
        self.gate.take_held()
    }

    /// The id under which the provider can send the stream again.
    pub(super) fn stored_id(&self) -> Option<&[u8]> {
        Some(self.progress.id.as_slice()).filter(|id| self.setup.is_stored && !id.is_empty())
    }

    /// Whether it could be fetched again though it has had no content yet, so that no retry need generate it anew.
    pub(super) fn is_fetchable_opening(&self) -> bool {
        self.seam.is_none() && self.stored_id().is_some()
    }

    /// The stream as the provider sent it.
    pub(super) fn own_progress(&self) -> &Progress {
        self.seam.as_deref().map_or(&self.progress, Seam::second)
    }

    pub(super) fn client_position(&self) -> Position {
        self.gate.closed_at().unwrap_or_else(|| self.progress.position())
    }

    pub(super) fn client_progress(&self) -> Progress {
        self.progress.at(self.client_position())
    }

    pub(super) fn continues_reasoning(&self) -> bool {
        self.setup.continues_reasoning
    }

    /// Returns the names of the tool calls that have begun. A name that is not known is empty.
    pub(super) fn get_begun_calls(&self) -> Vec<Vec<u8>> {
        let names = self.progress.get_call_names();
        if names.is_empty() && self.progress.implies_tool_call { vec![Vec::new()] } else { names }
    }

    /// False once it is sure that a cut could not be hidden.
    pub(super) fn may_be_recovered(&self) -> bool {
        self.setup.is_stored
            || !self.progress.ended
                && (self.setup.keeps_request
                    || self.progress.transcript.is_some()
                    || self.gate.reason().is_some())
    }

    /// Reads on, passing nothing, until there is `enough`, the stream ends or the cap on held bytes is reached.
    pub async fn hold_until(&mut self, enough: fn(&Self) -> bool) -> Result<(), Failure> {
        while self.reader.is_some() && !enough(self) && !self.gate.is_full() {
            std::future::poll_fn(|cx| self.poll_read(cx)).await;
        }
        // A stored stream is fetched again by `recover`, where a retry would generate it anew.
        let is_stored = self.is_fetchable_opening();
        self.failure.take_if(|_| !is_stored).map_or(Ok(()), Err)
    }

    /// The next run of whole events; after the last one, the failure if the stream was cut.
    pub fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, Failure>>> {
        self.stall.resume();
        while self.gate.ready().is_empty() {
            if self.reader.is_none() {
                return Poll::Ready(self.failure.take().map(Err));
            }
            ready!(self.poll_read(cx));
        }
        if self.progress.finished {
            self.setup.stats.account().is_whole = true;
        }
        self.stall.pause();
        self.tally.note_delivery();
        Poll::Ready(Some(Ok(self.gate.take_ready())))
    }

    /// Reads a stream that lost a race, only to learn whether it was slow or dead. Ready once that is known.
    pub(super) fn poll_revival(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(reader) = &mut self.reader else { return Poll::Ready(()) };
        while let Some(Ok(run)) = ready!(reader.poll_run(cx)) {
            let mut scratch = Progress::new(1, false);
            if sse::events(&run)
                .any(|event| self.setup.dialect.read_event(&event, &mut scratch) == Ok(Mark::Content))
            {
                self.silence.note_token(&self.setup.route, now());
                break;
            }
        }
        Poll::Ready(())
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(reader) = &mut self.reader else { return Poll::Ready(()) };
        match reader.poll_run(cx) {
            Poll::Ready(Some(Ok(run))) => self.take(run),
            Poll::Ready(Some(Err(failure))) => self.end(Some(failure)),
            Poll::Ready(None) => self.end(None),
            Poll::Pending => match self.gate.reason() {
                Some(Reason::Preamble(until)) if self.preamble_alarm.poll_at(until, cx).is_ready() => {
                    self.gate.open(&self.progress);
                }
                _ => {
                    let limit = ready!(self.stall.poll_expired(cx));
                    self.time_out(limit);
                }
            },
        }
        Poll::Ready(())
    }

    fn take(&mut self, run: Bytes) {
        let (now, had_ended) = (now(), self.progress.ended);
        let is_life = self.setup.counts_comments || memchr::memmem::find(&run, b"data:").is_some();
        // A finish alone is no token, or an empty hedge would win before its stream had been judged.
        let has_content =
            self.join_and_sort(run, now) && (self.own_progress().so_far.has_words || self.progress.finished);
        let Setup { route, stats, attempt, .. } = &self.setup;
        if has_content {
            self.reads_of_content += 1;
            self.silence.note_token(route, now);
        } else if is_life {
            self.silence.note_life(now);
        }
        self.silence.note_writing(self.own_progress().writing);
        if has_content {
            stats.pulse.note_token(*attempt, now, self.silence.race_at(true));
        } else if is_life {
            stats.pulse.note_life(*attempt, now, self.silence.race_at(true));
        }
        if has_content || self.progress.ended && !had_ended {
            let linger = if self.progress.ended { AFTER_END } else { AFTER_FINISH };
            let linger = Some(linger).filter(|_| self.progress.finished && !route.config.is_relayed);
            self.stall.restart(route.config.timeouts.idle.map(|span| span.0).into_iter().chain(linger).min());
        } else if let Some(limit) = self.stall.expired() {
            self.time_out(limit);
        }
        if self.gate.has_shown_answer() && !self.setup.may_go_on && !self.progress.so_far.has_tool_call {
            self.progress.transcript = None;
        }
    }

    /// Returns whether the provider sent content.
    fn join_and_sort(&mut self, run: Bytes, now: Instant) -> bool {
        match self.seam.as_mut().map(|seam| seam.join(&run)) {
            None => self.sort(run, now),
            Some(Ok((joined, has_content))) => self.sort(joined.into(), now) | has_content,
            Some(Err(why)) => {
                self.stop(self.reject_recovery(why));
                true
            }
        }
    }

    /// Reads a run of whole events, and hands them to the gate. Returns whether there was content.
    fn sort(&mut self, mut run: Bytes, now: Instant) -> bool {
        let (mut read, mut has_content, mut failure) = (0, false, None);
        let mut held_from = self.gate.reason().map(|_| 0);
        while read < run.len() {
            let alike = self.stencil.read(&run[read..], &mut self.progress);
            if alike > 0 {
                (read, has_content) = (read + alike, true);
                continue;
            }
            self.stencil.forget();
            let event = sse::first_event(&run[read..]);
            let (was_finished, before) = (self.progress.finished, self.progress.position());
            let mark = self.setup.dialect.read_event(&event, &mut self.progress);
            let mark = match self.judge(&event, mark, was_finished) {
                Ok(mark) => mark,
                Err(found) => {
                    held_from.get_or_insert(read);
                    self.gate.close_at(before);
                    failure = Some(found);
                    break;
                }
            };
            if mark == Mark::Content {
                has_content = true;
                self.stencil.learn(self.setup.dialect, &event, before, &self.progress);
            }
            if mark == Mark::Content && self.progress.so_far.has_words || self.progress.finished {
                self.first_content_at.get_or_insert(now);
            }
            self.gate.note_event(mark, before, &self.progress, now);
            held_from = self.gate.reason().map(|_| held_from.unwrap_or(read));
            read += event.raw.len();
        }
        let unread = if read < run.len() { run.split_off(read) } else { Bytes::new() };
        self.gate.push(run, held_from, &self.progress);
        if let Some(failure) = failure {
            self.fail_at(failure, &unread);
        }
        has_content
    }
}
