//! When a silent stream is raced: after far longer than its model is usually silent at that point of an answer.

use std::time::{Duration, Instant};

use super::settings::Hedge;
use super::{Settings, State, patience};
use crate::call::Call;
use crate::dialect::BlockKind;
use crate::route::Route;
use crate::upstream::is_loopback;

/// No shorter silence is raced by `auto`. With the time that a recovery takes to start, a stall costs under 30 s.
const SHORTEST_STALL: Duration = Duration::from_secs(20);
const REMEMBERED: usize = 64;
/// With fewer streams to go by, a model may simply be slow.
const ENOUGH_HISTORY: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    FirstToken,
    Reasoning,
    Text,
    /// Between blocks, or in a call, which many servers send in large pieces.
    Other,
}

type ByPhase<T> = [T; 4];

/// The longest silence that each of a model's last streams came back from, in tenths of a second.
pub struct History {
    silences: ByPhase<[u16; REMEMBERED]>,
    counts: ByPhase<usize>,
    stalls: ByPhase<Option<Duration>>,
}

impl Default for History {
    fn default() -> Self {
        let stalls = [None, Some(SHORTEST_STALL), Some(SHORTEST_STALL), None];
        Self { silences: [[0; REMEMBERED]; 4], counts: [0; 4], stalls }
    }
}

impl History {
    fn record(&mut self, phase: Phase, silence: Duration) {
        let (silences, count) = (&mut self.silences[phase as usize], &mut self.counts[phase as usize]);
        silences[*count % REMEMBERED] = u16::try_from(silence.as_millis() / 100).unwrap_or(u16::MAX);
        *count += 1;
        let (longest, second) =
            silences.iter().fold((0, 0), |(a, b): (u16, u16), &it| (a.max(it), b.max(a.min(it))));
        let times = |factor: u64, tenths: u16| {
            SHORTEST_STALL.max(Duration::from_millis(factor * 100 * u64::from(tenths)))
        };
        self.stalls[phase as usize] = match phase {
            // One long pause does not make the next stall cost more.
            Phase::Reasoning | Phase::Text => Some(times(2, second)),
            Phase::FirstToken | Phase::Other => (*count >= ENOUGH_HISTORY).then(|| times(3, longest)),
        };
    }
}

/// One attempt's silences.
#[derive(Clone)]
pub struct Silence {
    /// How long a silence is a stall.
    stalls: ByPhase<Option<Duration>>,
    /// Set if `stalls` came from the history of this model.
    model: Option<u64>,
    /// `None` if the attempt is never raced.
    patience: Option<Duration>,
    phase: Phase,
    spoke_at: Instant,
    /// Any bytes that the client would have counted, had they been passed on.
    heard_at: Instant,
    longest: ByPhase<Option<Duration>>,
}

impl Silence {
    pub fn new(call: &Call, sent_at: Instant) -> Self {
        let (route, mut model) = (&call.route, None);
        let stalls = match route.settings::<Settings>().hedge_after {
            _ if route.config.is_relayed => [None; 4],
            Hedge::After(span) => [Some(span.0); 4],
            // A second generation would only slow a local model down.
            Hedge::Auto if !is_loopback(&route.config.url) => {
                let silences = &route.state::<State>().silences;
                silences
                    .update(*model.insert(call.model_key()), sent_at, Box::default, |history| history.stalls)
            }
            Hedge::Auto | Hedge::Off => [None; 4],
        };
        let patience = (!route.config.is_relayed).then(|| patience::longest_silence(call, false));
        Self {
            stalls,
            model,
            patience,
            phase: Phase::FirstToken,
            spoke_at: sent_at,
            heard_at: sent_at,
            longest: [None; 4],
        }
    }

    pub fn note_stream_opened(&mut self, call: &Call) {
        self.patience = self.patience.map(|_| patience::longest_silence(call, true));
    }

    pub fn note_life(&mut self, now: Instant) {
        self.heard_at = now;
    }

    pub fn note_token(&mut self, route: &Route, now: Instant) {
        if now - self.spoke_at >= SHORTEST_STALL {
            // Time with the link down says nothing of the model.
            self.spoke_at = route.pool.link_down_after(self.spoke_at).unwrap_or(self.spoke_at);
        }
        let longest = &mut self.longest[self.phase as usize];
        *longest = (*longest).max(Some(now.saturating_duration_since(self.spoke_at)));
        (self.spoke_at, self.heard_at, self.phase) = (now, now, Phase::Other);
    }

    pub fn note_writing(&mut self, writing: Option<BlockKind>) {
        self.phase = match writing {
            _ if self.phase == Phase::FirstToken => Phase::FirstToken,
            Some(BlockKind::Reasoning) => Phase::Reasoning,
            Some(BlockKind::Text) => Phase::Text,
            _ => Phase::Other,
        };
    }

    pub fn spoke_at(&self) -> Instant {
        self.spoke_at
    }

    pub fn heard_at(&self) -> Instant {
        self.heard_at
    }

    /// Whether the provider has been heard so lately that a keep-alive costs the client next to no time.
    pub fn is_brief(&self, now: Instant) -> bool {
        self.patience.is_some_and(|patience| now - self.heard_at < patience / 30)
    }

    pub fn is_learning(&self) -> bool {
        self.model.is_some()
    }

    /// When a second attempt is to start. A client that we keep waiting cannot start one by itself.
    pub fn race_at(&self, is_kept_waiting: bool) -> Option<Instant> {
        let own_pace = self.longest[self.phase as usize].filter(|_| self.is_learning()).unwrap_or_default();
        let stalls_at = self.stalls[self.phase as usize].map(|stall| self.spoke_at + stall.max(3 * own_pace));
        let patience = self.patience.filter(|_| is_kept_waiting || stalls_at.is_some());
        stalls_at.into_iter().chain(patience.map(|patience| self.heard_at + patience)).min()
    }

    pub fn record(&self, route: &Route) {
        let Some(model) = self.model else { return };
        route.state::<State>().silences.update(model, self.spoke_at, Box::default, |history| {
            for phase in [Phase::FirstToken, Phase::Reasoning, Phase::Text, Phase::Other] {
                self.longest[phase as usize].into_iter().for_each(|silence| history.record(phase, silence));
            }
        });
    }
}
