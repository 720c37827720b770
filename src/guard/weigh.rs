//! Estimates what each turn weighs: whole, and in the shorter forms that pruning can give it.

use super::prune::{Landmark, Weight};
use super::tokens::{self, FRAMING};
use super::truncate::Truncation;
use super::wording;
use crate::dialect::conversation::turns::{Answered, Turn};
use crate::dialect::conversation::{Message, Speaker, agents};

/// How many characters stay of each of the model's texts, in a turn that is kept only for the user's words.
pub const BRIEF_TEXT: usize = 1000;
/// About what the words in a cleared result's place weigh.
const CLEARED_RESULT: usize = FRAMING + 12;

/// A short result is not worth clearing, and one with the user's words must not be.
pub fn is_clearable(answered: &Answered) -> bool {
    answered.result.content.raw().len() > 2 * wording::CLEARED.len() && !agents::quotes_user(answered)
}

/// `landmarks` are those that the model's words hold.
pub fn turn(
    turn: &Turn,
    messages: &[Message],
    truncation: Truncation,
    mut landmarks: Vec<Landmark>,
) -> Weight {
    let messages = &messages[turn.messages.clone()];
    let (mut weight, mut previous, mut long_texts) = (Weight::default(), Speaker::System, 0);
    for message in messages {
        let tokens = FRAMING + message.parts.iter().map(tokens::of_part).sum::<usize>();
        match (std::mem::replace(&mut previous, message.speaker), message.speaker) {
            (_, Speaker::System) => weight.lasting += tokens,
            // Responses spreads one reply over several items.
            (Speaker::Assistant, Speaker::Assistant) => weight.whole += tokens,
            _ => (weight.messages, weight.whole) = (weight.messages + 1, weight.whole + tokens),
        }
        if message.speaker == Speaker::Assistant {
            long_texts += message.texts().map(|text| over_brief_length(text.escaped())).sum::<usize>();
            landmarks.extend(message.calls().any(agents::records_plan).then_some(Landmark::PlanTool));
        }
        landmarks.extend(agents::holds_summary(message).then_some(Landmark::Summary));
    }
    weight.cleared = weight.whole;
    for answered in &turn.results {
        let tokens = truncation.tokens(answered);
        weight.whole += tokens;
        weight.cleared += if is_clearable(answered) { tokens.min(CLEARED_RESULT) } else { tokens };
    }
    let has_user = turn.user.is_some()
        || messages.iter().any(agents::relays_user)
        || turn.results.iter().any(agents::quotes_user);
    landmarks.extend(has_user.then_some(Landmark::Answered));
    Weight { brief: has_user.then_some(weight.cleared - long_texts), landmarks, ..weight }
}

/// The tokens that a text loses in a brief turn.
fn over_brief_length(text: &[u8]) -> usize {
    if text.len() <= BRIEF_TEXT {
        return 0;
    }
    let tokens::Estimate { tokens, characters } = tokens::of_text(text);
    (tokens as u64 * characters.saturating_sub(BRIEF_TEXT) as u64 / characters.max(1) as u64) as usize
}
