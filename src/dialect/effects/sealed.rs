//! Reasoning that a provider has encrypted or signed, and that other accounts may be unable to read.

use std::borrow::Cow;

use crate::dialect::Dialect;
use crate::wire::json::Json;
use crate::wire::splice::{self, Edit};

/// Gemini wants a signature on each call, and documents this one for a history that it did not write.
const NO_SIGNATURE: &str = "\"skip_thought_signature_validator\"";

/// Is shown each seal, and says whether its reasoning is to go.
type Choice<'a> = dyn FnMut(&[u8]) -> bool + 'a;

impl Dialect {
    /// The messages of `conversation`, joined by commas, without the reasoning that `is_unwanted` picks.
    pub fn without_sealed_reasoning(self, conversation: Json, is_unwanted: &mut Choice) -> Vec<u8> {
        let kept = conversation.items().filter_map(|message| match self {
            Self::Responses => responses_item(message, is_unwanted),
            Self::Messages => messages_turn(message, is_unwanted),
            Self::Gemini => Some(gemini_turn(message, is_unwanted)),
            Self::Chat => Some(chat_turn(message, is_unwanted)),
        });
        kept.collect::<Vec<_>>().join(&b","[..])
    }
}

fn responses_item<'a>(item: Json<'a>, is_unwanted: &mut Choice) -> Option<Cow<'a, [u8]>> {
    let [kind, encrypted, id] = item.pick(["type", "encrypted_content", "id"]);
    let seal = if encrypted.is_filled() { encrypted } else { id };
    let is_reasoning = kind.is("reasoning") || kind.is("item_reference") && id.escaped().starts_with(b"rs_");
    (!(is_reasoning && is_unwanted(seal.raw()))).then(|| item.raw().into())
}

/// A turn that had nothing else goes whole, since an empty one is refused.
fn messages_turn<'a>(turn: Json<'a>, is_unwanted: &mut Choice) -> Option<Cow<'a, [u8]>> {
    let content = turn.get("content");
    let (dropped, kept): (Vec<_>, Vec<_>) = content.items().partition(|block| {
        let [kind, signature, data] = block.pick(["type", "signature", "data"]);
        kind.is("thinking") && is_unwanted(signature.raw())
            || kind.is("redacted_thinking") && is_unwanted(data.raw())
    });
    if dropped.is_empty() {
        return Some(turn.raw().into());
    }
    let blocks = kept.iter().map(|block| block.raw()).collect::<Vec<_>>().join(&b","[..]);
    let edit = Edit::replace(turn.raw(), content, [b"[", &blocks[..], b"]"].concat());
    (!kept.is_empty()).then(|| splice::rewrite(turn.raw(), &[edit]).into())
}

fn gemini_turn<'a>(turn: Json<'a>, is_unwanted: &mut Choice) -> Cow<'a, [u8]> {
    let signatures =
        turn.get("parts").items().flat_map(|part| part.pick(["thoughtSignature", "thought_signature"]));
    replace_signatures(turn, signatures, is_unwanted)
}

/// Aggregators pass each provider's seals through chat in `reasoning_details` or `thinking_blocks`. Gemini's own chat
/// endpoint puts its signature in the `extra_content` of a message or of a tool call.
fn chat_turn<'a>(turn: Json<'a>, is_unwanted: &mut Choice) -> Cow<'a, [u8]> {
    let holders = turn.get("tool_calls").items().chain([turn]);
    let signatures = holders.map(|holder| holder.get("extra_content").get("google").get("thought_signature"));
    let edited = replace_signatures(turn, signatures, is_unwanted);
    let mut fields = vec!["reasoning_details", "thinking_blocks"];
    fields.retain(|field| turn.get(field).is_filled() && is_unwanted(turn.get(field).raw()));
    match fields.is_empty() {
        true => edited,
        false => Vec::from(Edit::without(&edited, Json::at(&edited, 0..edited.len()), &fields).with).into(),
    }
}

fn replace_signatures<'a>(
    turn: Json<'a>,
    signatures: impl Iterator<Item = Json<'a>>,
    is_unwanted: &mut Choice,
) -> Cow<'a, [u8]> {
    let unwanted = signatures.filter(|signature| signature.is_filled() && is_unwanted(signature.raw()));
    let edits: Vec<_> =
        unwanted.map(|signature| Edit::replace(turn.raw(), signature, NO_SIGNATURE)).collect();
    splice::rewrite(turn.raw(), &edits).into()
}
