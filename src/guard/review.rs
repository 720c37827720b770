//! Reads a conversation once, and works out the guards' edits for it under any size limits.

mod editor;

use self::editor::Editor;
use super::prune::{self, Landmark, SizeLimits, Weight};
use super::run::{self, Findings, Standing};
use super::settings::context::OnOverflow;
use super::truncate::{self, Truncation};
use super::{Action, Settings, instructions, tokens, weigh};
use crate::core::fingerprint_after;
use crate::dialect::conversation::amend::Amender;
use crate::dialect::conversation::turns::{self, Turn};
use crate::dialect::conversation::{self, Message, Speaker, escaped};
use crate::dialect::{Dialect, Document};
use crate::wire::splice::Edit;

/// What becomes of signed thinking in the messages that are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Thinking {
    /// The model does not tie it to the messages before it.
    Keep,
    /// What was written before the last prune step goes.
    DropStale,
    DropAll,
}

impl Thinking {
    /// For a request whose messages are not those that the model's latest thinking followed.
    fn after_another_prefix(self) -> Self {
        if self == Self::DropStale { Self::DropAll } else { self }
    }
}

/// How one request is made to fit. A provider's refusal tightens it.
#[derive(Debug, Clone, Copy)]
pub struct Fitting {
    pub limits: SizeLimits,
    pub thinking: Thinking,
    /// The agent will replace its history with a summary of this request, so what is pruned is lost for good.
    pub is_compaction: bool,
}

/// Something done to a message that the proxy has not seen before. The words hold no text of the conversation.
#[derive(Debug)]
pub struct Deed {
    pub action: Action,
    pub words: String,
}

#[derive(Debug, Default)]
pub struct Review {
    pub edits: Vec<Edit>,
    pub deeds: Vec<Deed>,
    pub standing: Standing,
    /// Of the words in the user's last message.
    pub task_fingerprint: u64,
    /// The estimate for the edited request; only where it may be pruned.
    pub tokens: usize,
    /// The first message that a new prune step has changed.
    pub pruned_at: Option<usize>,
    pub has_dropped_thinking: bool,
}

/// If the request ends in a few words from the user: those, in lower case and without a closing mark.
pub fn last_word(dialect: Dialect, request: &Document) -> Option<String> {
    const LONGEST: usize = 256;
    let said = match &conversation::last_message(request) {
        Some(message) => message.words().next_back().filter(|_| message.speaker == Speaker::User)?,
        None => request.field(dialect.conversation_field()),
    };
    let said = (said.raw().len() <= LONGEST).then(|| escaped::decode(said.escaped()))?;
    Some(said.trim().trim_end_matches(['.', '!', '。', '！']).to_lowercase())
}

/// The middle of an instruction file in the agent's prompt, which a marker replaces.
struct FileCut<'a> {
    /// `None` in the system field.
    message: Option<usize>,
    middle: &'a [u8],
    marker: Vec<u8>,
}

/// A conversation, with all that follows from it whatever the size limits.
pub struct History<'a> {
    dialect: Dialect,
    request: &'a Document,
    settings: &'a Settings,
    messages: &'a [Message<'a>],
    turns: Vec<Turn<'a>>,
    /// One for each turn, as are `weights`.
    findings: Vec<Findings>,
    weights: Vec<Weight>,
    file_cuts: Vec<FileCut<'a>>,
}

impl<'a> History<'a> {
    pub fn new(
        dialect: Dialect,
        request: &'a Document,
        messages: &'a [Message],
        settings: &'a Settings,
    ) -> Self {
        let (Settings { context, workflow }, turns) = (settings, turns::split(messages));
        let may_prune = SizeLimits::of(context).is_set() || context.on_overflow == OnOverflow::Prune;
        let findings = run::follow(workflow, messages, &turns, may_prune || workflow.is_on());
        let (weights, file_cuts) = (vec![Weight::default(); turns.len()], Vec::new());
        let mut history = Self { dialect, request, settings, messages, turns, findings, weights, file_cuts };
        history.file_cuts = history.find_file_cuts();
        if may_prune {
            history.weights = history.weigh();
        }
        history
    }

    /// The first `known_messages` were in an earlier request. They are edited as they were then, but yield no deeds.
    pub fn review(
        &self,
        Fitting { limits, mut thinking, is_compaction }: Fitting,
        known_messages: usize,
    ) -> Review {
        let mut pruning = prune::replay(&self.weights, limits);
        let is_spared = is_compaction && !limits.is_overflowing;
        if is_spared && pruning.last_step.is_some() {
            pruning = prune::replay(&self.weights, SizeLimits { messages: None, tokens: None, ..limits });
            thinking = thinking.after_another_prefix();
        }
        let task = self.turns.iter().rev().find_map(|turn| turn.user);
        let task = task.into_iter().flat_map(|user| self.messages[user].words());
        let review = Review {
            tokens: pruning.tokens,
            task_fingerprint: task.fold(0, |digest, text| fingerprint_after(digest, text.raw())),
            standing: self.findings.last().map(|findings| findings.standing).unwrap_or_default(),
            ..Review::default()
        };
        let amender = Amender::new(self.dialect, self.request);
        let mut editor = Editor { history: self, known_messages, amender, review };
        self.file_cuts.iter().for_each(|cut| editor.cut_file(cut));
        pruning.fates.iter().enumerate().for_each(|(turn, fate)| editor.edit_turn(turn, *fate));
        editor.prune(&pruning, thinking);
        if let Some(limit) = limits.tokens.filter(|limit| pruning.tokens > *limit && !is_spared) {
            let words = format_args!(
                "about {} tokens are left after pruning, above the limit of {limit}",
                pruning.tokens
            );
            editor.did(self.messages.len().saturating_sub(1), Action::OverLimit, words);
        }
        Review { edits: editor.amender.edits, ..editor.review }
    }

    /// Lowers the token limit until the request is smaller than it was under `refused`; `None` if it cannot be.
    /// The limits are powers of two, so that the next turn, which will overflow too, is pruned at the same steps.
    pub fn shrink(&self, refused: Fitting) -> Option<(Fitting, Review)> {
        let too_many = self.review(refused, usize::MAX).tokens;
        let highest =
            too_many.min(refused.limits.tokens.filter(|_| !refused.is_compaction).unwrap_or(usize::MAX));
        let messages = refused.limits.messages.filter(|_| !refused.is_compaction);
        let under = |power| SizeLimits {
            tokens: Some(1usize << power),
            messages,
            is_overflowing: true,
            ..refused.limits
        };
        let mut candidates = (0..=highest.max(1).ilog2()).rev().map(under);
        let limits = candidates.find(|limits| prune::replay(&self.weights, *limits).tokens < too_many)?;
        let fitting = Fitting { limits, thinking: refused.thinking.after_another_prefix(), ..refused };
        Some((fitting, self.review(fitting, usize::MAX)))
    }

    fn find_file_cuts(&self) -> Vec<FileCut<'a>> {
        let system = conversation::strings(self.request.system_field());
        let in_system = system.into_iter().flat_map(|text| self.file_cuts_in(None, text.escaped()));
        let in_messages = self.messages.iter().enumerate().flat_map(|(index, message)| {
            instructions::agents_texts(message).flat_map(move |text| self.file_cuts_in(Some(index), text))
        });
        in_system.chain(in_messages).collect()
    }

    fn weigh(&self) -> Vec<Weight> {
        let truncation = Truncation(&self.settings.context);
        let weigh = |(turn, findings): (&Turn, &Findings)| {
            weigh::turn(turn, self.messages, truncation, findings.landmarks.clone())
        };
        let mut weights: Vec<_> = self.turns.iter().zip(&self.findings).map(weigh).collect();
        let fields = [self.request.system_field(), self.request.initial_tools()];
        weights[0].lasting += fields.iter().map(|field| tokens::of_text(field.raw()).tokens).sum::<usize>();
        // OpenCode gives its summary of a compacted history as the first reply.
        if let Some(first) = weights.get_mut(1).filter(|turn| turn.brief.is_some()) {
            first.landmarks.push(Landmark::Summary);
        }
        for cut in &self.file_cuts {
            let turn =
                self.turns.partition_point(|turn| cut.message.is_some_and(|it| turn.messages.end <= it));
            let is_lasting = cut.message.is_none_or(|it| self.messages[it].speaker == Speaker::System);
            weights[turn].lighten(tokens::of_text(cut.middle).tokens, is_lasting);
        }
        weights
    }

    fn file_cuts_in(
        &self,
        message: Option<usize>,
        text: &'a [u8],
    ) -> impl Iterator<Item = FileCut<'a>> + use<'a> {
        let context = &self.settings.context;
        let limit = context.max_instruction_file_chars.unwrap_or(usize::MAX);
        let files = (text.len() > limit).then(|| instructions::files(text, &context.instruction_files));
        let cuts = files.into_iter().flatten().filter_map(move |file| truncate::cut_text(file, limit));
        cuts.map(move |(middle, marker)| FileCut { message, middle, marker })
    }
}
