//! Decides what becomes of each turn. It replays every earlier request of the conversation, so that it arrives at
//! the same steps each time without remembering them, and the kept prefix holds from one step to the next.

use super::run::Milestone;
use super::settings::Context;

/// Past this share of the token limit, in percent, a step is due.
const DUE: usize = 67;
/// A step that is due waits until the last one is `SPACING` turns old, as long as the request stays under this share.
const URGENT: usize = 90;
const SPACING: usize = 5;
/// Turns without their results may take half the room that is left below `DUE`, and at least this share.
const LEAST_FOR_CLEARED: usize = 10;

#[derive(Debug, Clone, Copy)]
pub struct SizeLimits {
    pub messages: Option<usize>,
    pub tokens: Option<usize>,
    pub keep_turns: usize,
    /// The provider has refused the request, so any smaller one is worth a try.
    pub is_overflowing: bool,
}

impl SizeLimits {
    pub fn of(context: &Context) -> Self {
        let (messages, tokens) = (context.max_messages, context.max_input_tokens);
        Self { messages, tokens, keep_turns: context.keep_turns, is_overflowing: false }
    }

    pub fn is_set(&self) -> bool {
        self.messages.is_some() || self.tokens.is_some()
    }

    /// A share of the token limit, in percent.
    fn share(&self, percent: usize) -> usize {
        self.tokens.map_or(usize::MAX, |limit| limit.saturating_mul(percent) / 100)
    }
}

/// Something in the model's reply that must stay in view. The latest turn with each kind is never dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Landmark {
    /// The first in its run, in whatever words.
    First(Milestone),
    /// One under its own heading. A later mention in passing does not replace it.
    Headed(Milestone),
    PlanTool,
    /// The agent's summary of a history that it has compacted.
    Summary,
    /// The reply that the user has answered.
    Answered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Whole,
    /// It stays without its results.
    Cleared,
    /// It stays only for the user's words in it: without its results, and with the model's long texts cut.
    Brief,
    Dropped,
}

/// One turn's size, in tokens for each fate.
#[derive(Debug, Clone, Default)]
pub struct Weight {
    pub messages: usize,
    pub whole: usize,
    pub cleared: usize,
    /// `None` if the user says nothing in the turn.
    pub brief: Option<usize>,
    /// Of system messages, which stay when their turn goes.
    pub lasting: usize,
    pub landmarks: Vec<Landmark>,
}

impl Weight {
    /// Takes off tokens that are cut whatever becomes of the turn.
    pub fn lighten(&mut self, tokens: usize, is_lasting: bool) {
        let sizes = match is_lasting {
            true => vec![&mut self.lasting],
            false => [&mut self.whole, &mut self.cleared].into_iter().chain(&mut self.brief).collect(),
        };
        sizes.into_iter().for_each(|size| *size = size.saturating_sub(tokens));
    }
}

pub struct Pruning {
    /// One for each turn.
    pub fates: Vec<Fate>,
    /// The newest turn at the time of the last step, if there has been one.
    pub last_step: Option<usize>,
    /// The first turn that the last step changed.
    pub first_changed: usize,
    pub tokens: usize,
}

/// Divides the turns after the opening into three spans: dropped, cleared and whole.
#[derive(Clone)]
struct Division {
    at: usize,
    cleared_from: usize,
    whole_from: usize,
    /// The turns of the dropped span that hold a landmark.
    spared: Vec<usize>,
}

impl Division {
    fn fate(&self, index: usize, turn: &Weight) -> Fate {
        if index == 0 || index >= self.whole_from {
            Fate::Whole
        } else if index >= self.cleared_from || self.spared.contains(&index) {
            Fate::Cleared
        } else {
            turn.brief.map_or(Fate::Dropped, |_| Fate::Brief)
        }
    }
}

/// The sums over all turns before some turn.
#[derive(Clone, Copy, Default)]
struct Totals {
    messages: usize,
    whole: usize,
    cleared: usize,
    brief: usize,
    lasting: usize,
}

/// Weighs any division in constant time.
struct Scale<'a> {
    turns: &'a [Weight],
    before: Vec<Totals>,
    limits: SizeLimits,
    /// The latest turn with each kind of landmark, in the request that is being replayed.
    landmarks: Vec<(Landmark, usize)>,
}

impl<'a> Scale<'a> {
    fn new(turns: &'a [Weight], limits: SizeLimits) -> Self {
        let after = turns.iter().scan(Totals::default(), |total, turn| {
            total.messages += turn.messages;
            total.whole += turn.whole;
            total.cleared += turn.cleared;
            total.brief += turn.brief.unwrap_or(0);
            total.lasting += turn.lasting;
            Some(*total)
        });
        Self {
            turns,
            before: [Totals::default()].into_iter().chain(after).collect(),
            limits,
            landmarks: Vec::new(),
        }
    }

    /// Of the request that ends with turn `now`.
    fn tokens(&self, division: &Division, now: usize) -> usize {
        let [start, cleared, whole, end] =
            [1, division.cleared_from, division.whole_from, now + 1].map(|turn| self.before[turn]);
        let spared = division.spared.iter().map(|turn| &self.turns[*turn]);
        let spared: usize = spared.map(|turn| turn.cleared - turn.brief.unwrap_or(0)).sum();
        let spans =
            (cleared.brief - start.brief) + (whole.cleared - cleared.cleared) + (end.whole - whole.whole);
        start.whole + spans + spared + end.lasting
    }

    /// What stays of the dropped span does not count, or a long conversation would be pruned on every turn.
    fn has_too_many_messages(&self, division: &Division, now: usize) -> bool {
        let kept = self.before[now + 1].messages - self.before[division.cleared_from].messages;
        self.limits.messages.is_some_and(|limit| self.turns[0].messages + kept > limit)
    }

    fn divide(&self, at: usize, cleared_from: usize, whole_from: usize) -> Division {
        let mut spared: Vec<_> =
            self.landmarks.iter().map(|it| it.1).filter(|it| *it < cleared_from).collect();
        spared.dedup();
        Division { at, cleared_from, whole_from, spared }
    }

    /// `bare`, with as many turns back to `earliest` as there is room for without their results.
    fn with_cleared_turns(&self, bare: &Division, earliest: usize) -> Division {
        let free = self.limits.share(DUE).saturating_sub(self.tokens(bare, bare.at));
        let room = (free / 2).max(self.limits.share(LEAST_FOR_CLEARED));
        let extra = |totals: &Totals| totals.cleared - totals.brief;
        let end = extra(&self.before[bare.whole_from]);
        let dropped =
            self.before[earliest..bare.whole_from].partition_point(|start| end - extra(start) > room);
        self.divide(bare.at, earliest + dropped, bare.whole_from)
    }

    /// The step to take at turn `now`: the one that keeps most, among those that fit.
    fn step(&self, current: &Division, now: usize) -> Division {
        let keep = self.limits.keep_turns;
        let [usual, tight, least] = [keep, keep - 1, 1].map(|count| {
            let whole_from = (now + 1).saturating_sub(count.max(1)).max(current.whole_from);
            self.divide(now, whole_from, whole_from)
        });
        let must_drop = self.has_too_many_messages(current, now);
        let roomy = |bare| {
            self.with_cleared_turns(bare, if must_drop { bare.cleared_from } else { current.cleared_from })
        };
        let fallback = if self.limits.is_overflowing { least.clone() } else { tight.clone() };
        let (roomy_tight, roomy_least) = (roomy(&tight), roomy(&least));
        [(roomy(&usual), DUE), (roomy_tight, 100), (tight, 100), (roomy_least, 100), (least, 100)]
            .into_iter()
            .find(|(division, share)| self.tokens(division, now) <= self.limits.share(*share))
            .map_or(fallback, |(division, _)| division)
    }
}

/// `turns` begins with the opening.
pub fn replay(turns: &[Weight], limits: SizeLimits) -> Pruning {
    let mut scale = Scale::new(turns, limits);
    let mut current = scale.divide(0, 1, 1);
    let mut previous = current.clone();
    for (now, turn) in turns.iter().enumerate().skip(1) {
        scale.landmarks.retain(|(kind, _)| !turn.landmarks.contains(kind));
        scale.landmarks.extend(turn.landmarks.iter().map(|kind| (*kind, now)));
        let tokens = scale.tokens(&current, now);
        let is_recent = current.at > 0 && now - current.at < SPACING;
        if scale.has_too_many_messages(&current, now)
            || tokens > limits.share(if is_recent { URGENT } else { DUE })
        {
            let next = scale.step(&current, now);
            if scale.tokens(&next, now) < tokens {
                previous = std::mem::replace(&mut current, next);
            }
        }
    }
    let fates: Vec<_> = turns.iter().enumerate().map(|(index, turn)| current.fate(index, turn)).collect();
    let size = |turn: &Weight, fate| match fate {
        Fate::Whole => turn.whole,
        Fate::Cleared => turn.cleared,
        Fate::Brief | Fate::Dropped => turn.brief.unwrap_or(0),
    };
    let is_changed = |&index: &usize| {
        size(&turns[index], fates[index]) != size(&turns[index], previous.fate(index, &turns[index]))
    };
    Pruning {
        first_changed: (0..turns.len()).find(is_changed).unwrap_or(0),
        last_step: Some(current.at).filter(|at| *at > 0),
        tokens: scale.tokens(&current, turns.len() - 1),
        fates,
    }
}
