//! The ways to get the rest of a cut answer: which of them are sound, and the request that each makes.

use super::prefill::{Prefill, trimmed};
use super::transcript::{escaped, unescaped};
use super::{BYTES_PER_TOKEN, BlockKind, Dialect, Document, Progress, Speaker, Transcript, Wants, prose};
use crate::wire::splice::Edit;

const GO_ON: &str = "Your last message was cut off by a network fault. Go on from where it stopped. Begin your reply \
                     with exactly the text below, which is how the message ended, and put nothing before it.\n\n";
const CALL_AGAIN: &str = "Your last message was cut off by a network fault, before its tool call arrived. Make the \
                          tool call that was to follow that text. Write no text, and do not mention this.";
const CALL_IF_ANY: &str = "Your last message was cut off by a network fault. If a tool call was to follow that text \
                           directly, make it now and write no text. Otherwise reply only: No.";
/// Longer text with no sign of a call behind it is taken for an answer.
const LONGEST_PREAMBLE: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Means {
    /// The provider still has the stream, and sends the events that are missing.
    Fetch,
    /// The client has only reasoning, and the model is given that to go on from.
    ReasonOn,
    /// The client has only reasoning. That is marked as abandoned, and the request is sent again.
    Restart,
    Prefill,
    /// A prefill without the last word, which the model must write again. It follows one whose join was in doubt.
    OverlapPrefill,
    /// The model is asked to repeat its last sentence and go on.
    Ask,
    /// The client has a call's preamble, and the model is asked for the call.
    CallAgain,
}

/// What the client has of a cut stream, and how the rest is to be had.
pub struct Resume {
    pub means: Means,
    pub progress: Progress,
    /// `Off` unless that is the means.
    pub prefill: Prefill,
    /// The names of the tool calls that had begun, of which the client has nothing. An unknown name is empty.
    pub begun_calls: Vec<Vec<u8>>,
    pub has_tools: bool,
    /// The original stream is still open.
    pub is_hedge: bool,
}

/// What is known of a cut, besides what the client has.
pub struct Cut<'a> {
    pub dialect: Dialect,
    pub request: &'a Document,
    pub prefill: Prefill,
    /// The server takes unfinished reasoning as a prefill.
    pub continues_reasoning: bool,
    /// Whether reasoning may be abandoned and calls asked for again, as they are under `hold = "auto"`.
    pub is_auto: bool,
    /// A call had begun, of which the client has nothing.
    pub was_calling: bool,
}

impl Cut<'_> {
    /// The sound ways to generate the rest of what the client `has`, cheapest first.
    pub fn means(&self, has: &Progress) -> Vec<Means> {
        let Some(said) = has.transcript.as_ref().map(Transcript::since_restart) else { return Vec::new() };
        let has_blocks = matches!(self.dialect, Dialect::Messages | Dialect::Responses);
        let is_unseen = |block: &super::Block| {
            block.kind == BlockKind::Reasoning
                || block.kind == BlockKind::Text && !has_blocks && trimmed(&block.text).is_empty()
        };
        let wants = Wants::of(self.dialect, self.request);
        if said.blocks.iter().all(is_unseen) {
            let can_reason_on = self.continues_reasoning
                && self.prefill.suits(self.dialect, wants)
                && !wants.is_forced()
                && self.awaits_model()
                && matches!(&said.blocks[..], [only] if only.is_open_reasoning());
            return sound([(can_reason_on, Means::ReasonOn), (self.is_auto, Means::Restart)]);
        }
        let is_plain =
            said.blocks.iter().all(|block| matches!(block.kind, BlockKind::Reasoning | BlockKind::Text));
        let last =
            said.blocks.last().filter(|last| last.kind == BlockKind::Text && !trimmed(&last.text).is_empty());
        let Some(last) = last.filter(|_| is_plain && !wants.is_forced() && self.awaits_model()) else {
            return Vec::new();
        };
        let text = unescaped(&said.joined(BlockKind::Text));
        let is_text_over = last.is_closed || last.is_sealed;
        let takes_more_text = !(self.dialect == Dialect::Responses && is_text_over);
        let knows_call = self.is_auto && self.was_calling;
        // Gemini sends a call in one piece, so there is no sign of one that is being written.
        let may_be_preamble = text.len() <= LONGEST_PREAMBLE
            && (is_text_over || self.dialect == Dialect::Gemini && prose::ends_sentence(&text));
        let can_prefill =
            takes_more_text && self.prefill.suits(self.dialect, wants) && self.can_send_back(&said, has);
        let can_ask = takes_more_text
            && self.prefill == Prefill::Ask
            && !knows_call
            && prose::is_continuable_by_asking(&text);
        let can_call = knows_call || self.is_auto && wants.has_tools && may_be_preamble && !can_prefill;
        let can_overlap = can_prefill && said.split_overlap().is_some();
        sound([
            (can_prefill, Means::Prefill),
            (can_overlap, Means::OverlapPrefill),
            // A model that samples may choose another word the first time.
            (can_overlap, Means::OverlapPrefill),
            (can_ask, Means::Ask),
            (can_call, Means::CallAgain),
        ])
    }

    /// Whether the request is a conversation that does not itself end in a prefill.
    fn awaits_model(&self) -> bool {
        match self.request.messages().next_back() {
            Some(last) => !last.get("role").is("assistant") && !last.get("role").is("model"),
            None => self.dialect == Dialect::Responses && self.request.field("input").is_string(),
        }
    }

    /// A prefill must hold all the reasoning that the text follows from, ahead of that text.
    fn can_send_back(&self, said: &Transcript, has: &Progress) -> bool {
        let is_opaque = |block: &super::Block| {
            block.is_redacted() || block.kind == BlockKind::Reasoning && self.dialect == Dialect::Responses
        };
        said.blocks.is_sorted_by_key(|block| block.kind == BlockKind::Text)
            && !said.blocks.iter().any(is_opaque)
            && !has.reasoning_fields[2]
    }
}

fn sound<const N: usize>(ways: [(bool, Means); N]) -> Vec<Means> {
    ways.into_iter().filter_map(|(is_sound, means)| is_sound.then_some(means)).collect()
}

impl Resume {
    /// Returns the stream that the client has, to which the recovery's events are added.
    pub fn create_progress(&self) -> Progress {
        let mut progress = self.progress.clone();
        if let Some(transcript) = &mut progress.transcript {
            transcript.is_restarted |= self.means == Means::Restart;
        }
        progress
    }

    /// What the client has, without any reasoning that was abandoned.
    pub fn said(&self) -> Transcript {
        self.progress.transcript.as_ref().map(Transcript::since_restart).unwrap_or_default()
    }

    /// The edits that turn `request` into one for the rest.
    pub fn edits(&self, dialect: Dialect, request: &Document) -> Vec<Edit> {
        let said = self.said();
        let text = said.joined(BlockKind::Text);
        let fields = self.progress.reasoning_fields;
        let asking = |question: &str| {
            let turn = Prefill::Off.build_message(dialect, &said, fields);
            dialect.append_turns(request, &[turn, dialect.turn(Speaker::User, &escaped(question))])
        };
        let (mut edits, spent) = match self.means {
            Means::Fetch | Means::Restart => return Vec::new(),
            Means::CallAgain => {
                return asking(if self.begun_calls.is_empty() { CALL_IF_ANY } else { CALL_AGAIN });
            }
            Means::Prefill | Means::ReasonOn => {
                (self.prefill.edits(dialect, request, &said, fields), said.pieces())
            }
            Means::OverlapPrefill => {
                let (prefix, _) = said.split_overlap().unwrap_or_default();
                (self.prefill.edits(dialect, request, &prefix, fields), said.pieces().saturating_sub(1))
            }
            Means::Ask => {
                let text = unescaped(&text);
                let ending = prose::ending(&text);
                (asking(&[GO_ON, ending].concat()), (text.len() - ending.len()) as u64 / BYTES_PER_TOKEN)
            }
        };
        // The limit covers the whole answer. Anthropic wants it to stay above the thinking budget.
        let floor = request.field("thinking").get("budget_tokens").number().unwrap_or(0).saturating_add(1);
        for name in ["max_tokens", "max_completion_tokens", "max_output_tokens"] {
            if let Some(limit) = request.field(name).number() {
                edits.push(request.set(name, &limit.saturating_sub(spent).max(floor).min(limit).to_string()));
            }
        }
        edits
    }
}
