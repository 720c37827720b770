//! How a request's attempts are getting on before any of them has answered.
//!
//! The layers that read a provider write here. The planner's driver, keep-alives and rejoin read it, since they
//! sit above a reply that has not come back yet.

use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Pulse(Mutex<State>);

#[derive(Default)]
struct State {
    streams_opened: u32,
    last_token: Option<Instant>,
    /// The attempt that has produced a token since the driver last looked.
    speaker: Option<u32>,
    stalls_at: Option<Instant>,
    wait: Wait,
    driver: Option<Waker>,
}

/// What a client is waiting for.
#[derive(Default, Clone, Copy)]
pub struct Wait {
    /// The newest attempt at a stream, unless it has failed.
    pub attempt: Option<Awaited>,
    /// When the provider last sent something that the client would count as activity.
    pub heard_at: Option<Instant>,
    /// The attempt has stalled and no other may race it, so nothing is being done for the client.
    pub is_stuck: bool,
    /// The link to the far end is down, and the answer goes on there.
    pub is_held_afar: bool,
    /// The client has timed out, and its retry is expected.
    pub is_client_away: bool,
}

#[derive(Clone, Copy)]
pub struct Awaited {
    number: u32,
    pub has_head: bool,
}

impl State {
    fn awaited(&mut self, attempt: u32) -> Option<&mut Awaited> {
        self.wait.attempt.as_mut().filter(|awaited| awaited.number == attempt)
    }
}

pub struct Reading {
    pub speaker: Option<u32>,
    pub stalls_at: Option<Instant>,
}

impl Pulse {
    /// Attempt number `attempt` has been sent, and counts as stalled if it is silent until `next_by`.
    pub fn note_sent(&self, attempt: u32, next_by: Option<Instant>) {
        let mut state = self.0.lock();
        (state.wait.attempt, state.stalls_at) = (Some(Awaited { number: attempt, has_head: false }), next_by);
    }

    pub fn note_stream_opened(&self, attempt: u32, next_by: Option<Instant>) {
        let mut state = self.0.lock();
        state.streams_opened += 1;
        if let Some(awaited) = state.awaited(attempt) {
            awaited.has_head = true;
            state.stalls_at = next_by;
        }
    }

    /// An attempt has sent something short of a token.
    pub fn note_life(&self, attempt: u32, now: Instant, next_by: Option<Instant>) {
        let mut state = self.0.lock();
        state.wait.heard_at = Some(now);
        if state.awaited(attempt).is_some() {
            state.stalls_at = next_by;
        }
    }

    pub fn note_failure(&self, attempt: u32) {
        self.0.lock().wait.attempt.take_if(|awaited| awaited.number == attempt);
    }

    /// Once one is open, a client with no proxy would be getting bytes.
    pub fn streams_opened(&self) -> u32 {
        self.0.lock().streams_opened
    }

    /// The newest attempt counts as stalled if it is silent until `at`.
    pub fn expect_by(&self, at: Option<Instant>) {
        self.0.lock().stalls_at = at;
    }

    /// Attempt number `attempt` has produced a token, and its next is due by `next_by`.
    pub fn note_token(&self, attempt: u32, now: Instant, next_by: Option<Instant>) {
        let mut state = self.0.lock();
        (state.speaker, state.last_token, state.stalls_at) = (Some(attempt), Some(now), next_by);
        let attempt = Some(Awaited { number: attempt, has_head: true });
        state.wait = Wait { attempt, heard_at: Some(now), is_stuck: false, ..state.wait };
    }

    pub fn last_token(&self) -> Option<Instant> {
        self.0.lock().last_token
    }

    /// Nothing is raced for a client that has left.
    pub fn note_client_away(&self) {
        self.0.lock().wait.is_client_away = true;
    }

    /// The client has sent the request again. With `stalled_at`, it has given up on the running attempt.
    pub fn note_client_back(&self, stalled_at: Option<Instant>) {
        let mut state = self.0.lock();
        (state.wait.is_client_away, state.stalls_at) = (false, stalled_at.or(state.stalls_at));
        state.driver.take().into_iter().for_each(Waker::wake);
    }

    pub fn wait(&self) -> Wait {
        self.0.lock().wait
    }

    pub fn set_held_afar(&self, is_held_afar: bool) {
        self.0.lock().wait.is_held_afar = is_held_afar;
    }

    pub fn set_stuck(&self, is_stuck: bool) {
        self.0.lock().wait.is_stuck = is_stuck;
    }

    /// For the driver, which is woken if the client comes back.
    pub fn read(&self, driver: &Waker) -> Reading {
        let mut state = self.0.lock();
        if state.wait.is_client_away {
            state.driver = Some(driver.clone());
        }
        Reading {
            speaker: state.speaker.take(),
            stalls_at: state.stalls_at.filter(|_| !state.wait.is_client_away),
        }
    }
}
