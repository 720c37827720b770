//! How a stream ends: tells a complete response from an interrupted one.

use std::time::Duration;

use bytes::Bytes;

use super::Events;
use crate::call::EventReader;
use crate::core::{Failure, now};
use crate::dialect::seam::Seam;
use crate::dialect::{Complaint, Mark, get_error_field};
use crate::provider::failure_under_200;
use crate::stream::State;
use crate::stream::gate::Mode;
use crate::wire::json::Scan;
use crate::wire::sse::{self, Event};

impl Events {
    /// The mark of an event that has just been read, unless the stream fails with it.
    #[inline]
    pub(super) fn judge(
        &mut self,
        event: &Event,
        mark: Scan<Mark>,
        was_finished: bool,
    ) -> Result<Mark, Failure> {
        let checked = match mark {
            Ok(mark @ (Mark::Quiet | Mark::Content)) if was_finished || !self.progress.finished => {
                return Ok(mark);
            }
            Ok(mark @ (Mark::Quiet | Mark::Content)) => self.check_ending(true).map(|()| mark),
            Ok(Mark::Cut) => self.check_ending(false).map(|()| {
                self.progress.trust_end();
                Mark::Content
            }),
            Ok(Mark::Error) => Err(self.error_in(event)),
            Err(_) => self.check_malformed_event(event).map(|()| Mark::Quiet),
        };
        if checked.is_err() {
            // The client does not get this event, so nothing in it counts.
            self.progress.finished = was_finished;
            self.progress.ended &= was_finished;
        }
        checked
    }

    fn error_in(&self, event: &Event) -> Failure {
        let error =
            if event.data.is_empty() { get_error_field(event).unwrap_or(event.raw) } else { &event.data };
        let mut failure = failure_under_200(error, &self.setup.route.rules());
        let is_hopeless = failure.cause.class().is_none();
        let follows_content = self.client_position().so_far.has_words;
        if self.setup.dialect.passes_error_event(event, is_hopeless, follows_content) {
            failure.event = Some(Box::new(Bytes::copy_from_slice(event.raw)));
        }
        failure
    }

    /// `unread` begins with the event that failed.
    pub(super) fn fail_at(&mut self, failure: Failure, unread: &[u8]) {
        if let Some(ending) = &mut self.withheld_ending {
            ending.bytes = [&self.gate.take_held()[..], unread].concat().into();
        }
        self.stop(failure);
    }

    pub(super) fn time_out(&mut self, limit: Duration) {
        let awaited = if self.reads_of_content > 0 { "the next token" } else { "the first token" };
        self.end(Some(Failure::timeout(awaited, limit)));
    }

    /// The body is over, cleanly unless `broken`.
    pub(super) fn end(&mut self, broken: Option<Failure>) {
        let mut rest = self.reader.as_mut().map(EventReader::take_rest).unwrap_or_default();
        if broken.is_none()
            && sse::events(&rest).last().is_some_and(|last| last.data.trim_ascii() == b"[DONE]")
        {
            self.join_and_sort(std::mem::take(&mut rest), now());
        } else if self.progress.ended {
            self.gate.push(std::mem::take(&mut rest), None, &self.progress);
        }
        if let Some(failure) = broken {
            return self.stop(failure);
        }
        match self.seam.as_deref_mut().filter(|_| self.reader.is_some()).map(Seam::close) {
            Some(Ok(verified)) => _ = self.sort(verified.into(), now()),
            Some(Err(why)) => self.stop(self.reject_recovery(why)),
            None => {}
        }
        if self.reader.is_none() || self.progress.finished {
            return self.close(false);
        }
        self.progress.close();
        let checked = if self.progress.finished {
            self.check_ending(true)
        } else {
            self.check_unfinished_body(&rest).map(|()| {
                self.progress.trust_end();
                self.gate.open(&self.progress);
                self.gate.push(rest, None, &self.progress);
            })
        };
        self.progress.finished = checked.is_ok();
        match checked {
            Ok(()) => self.close(false),
            Err(failure) => self.fail_at(failure, b""),
        }
    }

    pub(super) fn stop(&mut self, mut failure: Failure) {
        if self.progress.finished {
            return self.close(true);
        }
        let Some(reader) = self.reader.take() else { return };
        self.setup.stats.pulse.note_failure(self.setup.attempt);
        // A stored stream is generated once, however often it is fetched.
        let is_fetchable = self.stored_id().is_some() && failure.is_of_connection();
        failure.billed = (failure.billed || self.own_progress().so_far.has_words) && !is_fetchable;
        self.tally.note_failure(failure.billed);
        if let (Mode::Auto { holds_answer: true, .. }, Some(whose)) =
            (self.mode(), self.setup.last_resort_for)
            && failure.cause.class().is_some()
        {
            self.setup.route.state::<State>().last_resort.prolong(whose, now());
        }
        let event = failure.event.take().map_or_else(
            || self.setup.dialect.error_event(&Complaint::of(&failure), &self.client_progress()),
            |event| event.to_vec(),
        );
        // A remote server has added the line break already.
        let line_break: &[u8] = if reader.is_by_line() && failure.relayed.is_none() { b"\n" } else { b"" };
        failure.event = Some(Box::new([line_break, &event].concat().into()));
        self.failure = Some(failure);
    }

    /// The stream was cut by a passing fault, and its client is being told so.
    pub(in crate::stream) fn note_shown_cut(&self) {
        let route = &self.setup.route;
        route.metrics.cuts.inc();
        if let Some(whose) = self.setup.last_resort_for.filter(|_| self.gate.has_shown_answer())
            && route.state::<State>().last_resort.note_shown_cut(whose, now())
        {
            tracing::warn!(
                route = &*route.name,
                "cuts keep reaching a client, so answers for its key and model are held until whole"
            );
        }
    }

    fn close(&mut self, broke: bool) {
        if self.reader.take().is_some() {
            self.first_content_at.get_or_insert_with(now);
            self.gate.open(&self.progress);
            let closing = if self.progress.ended { Vec::new() } else { self.setup.dialect.closing(broke) };
            self.gate.push(closing.into(), None, &self.progress);
        }
    }
}
