//! Has a model go on from the text that it had already written, by putting that text in its mouth.

use super::chat::REASONING_FIELDS;
use super::{Block, BlockKind, Dialect, Document, Speaker, Transcript, Wants};
use crate::wire::splice::Edit;

crate::named_enum! {
    pub enum Prefill {
        /// Moonshot: `"partial": true` on the last message.
        Partial = "partial",
        /// DeepSeek: `"prefix": true` on the last message.
        Prefix = "prefix",
        /// vLLM: `continue_final_message`.
        Vllm = "vllm",
        /// Claude and llama.cpp: a last assistant message is continued as it is.
        Assistant = "assistant",
        /// No contract: the model is asked to go on, and the seam is checked.
        Ask = "ask",
        Off = "off",
    }
}

impl Prefill {
    /// Whether this is a contract that the dialect has, and that holds for this request.
    pub fn suits(self, dialect: Dialect, wants: Wants) -> bool {
        match self {
            Self::Off | Self::Ask => false,
            Self::Assistant => dialect != Dialect::Gemini,
            Self::Partial | Self::Vllm => dialect == Dialect::Chat,
            // DeepSeek refuses a prefix beside tools.
            Self::Prefix => dialect == Dialect::Chat && !wants.has_tools,
        }
    }

    /// The edits that turn `request` into one for the rest of `said`. `reasoning_fields` is as in `Progress`.
    pub fn edits(
        self,
        dialect: Dialect,
        request: &Document,
        said: &Transcript,
        reasoning_fields: [bool; 3],
    ) -> Vec<Edit> {
        let message = self.build_message(dialect, said, reasoning_fields);
        let mut edits = dialect.append_turns(request, &[message]);
        if self == Self::Vllm {
            edits.extend([
                request.set("continue_final_message", "true"),
                request.set("add_generation_prompt", "false"),
            ]);
        }
        edits
    }

    /// Returns the model's turn as a client would send it back. With `Off`, the turn is not a prefill.
    pub(super) fn build_message(
        self,
        dialect: Dialect,
        said: &Transcript,
        reasoning_fields: [bool; 3],
    ) -> Vec<u8> {
        let text = said.joined(BlockKind::Text);
        let text = if self == Self::Off { trimmed(&text) } else { &text };
        match dialect {
            Dialect::Messages if !said.blocks.iter().any(Block::is_redacted) => self.blocks_message(said),
            Dialect::Responses if said.blocks.iter().all(Block::is_open_reasoning) => [
                br#"{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":""#,
                &said.joined(BlockKind::Reasoning)[..],
                br#""}]}"#,
            ]
            .concat(),
            Dialect::Responses => {
                let mut message = dialect.turn(Speaker::Model, text);
                let end = message.len() - 1;
                message
                    .splice(end..end, said.blocks.last().map(Block::format_phase_member).unwrap_or_default());
                message
            }
            // DeepSeek and Kimi require their reasoning back. Others need theirs only to continue from it.
            Dialect::Chat if reasoning_fields[0] => self.chat_message(said, REASONING_FIELDS[0]),
            Dialect::Chat if self != Self::Off => self.chat_message(said, REASONING_FIELDS[1]),
            Dialect::Chat | Dialect::Messages | Dialect::Gemini => dialect.turn(Speaker::Model, text),
        }
    }

    fn chat_message(self, said: &Transcript, reasoning_field: &str) -> Vec<u8> {
        let mut message =
            [br#"{"role":"assistant","content":""#, &said.joined(BlockKind::Text)[..], b"\""].concat();
        let reasoning = said.joined(BlockKind::Reasoning);
        if !reasoning.is_empty() {
            message.extend([b",\"", reasoning_field.as_bytes(), b"\":\"", &reasoning[..], b"\""].concat());
        }
        message.extend(match self {
            Self::Partial => &br#","partial":true}"#[..],
            Self::Prefix => br#","prefix":true}"#,
            _ => b"}",
        });
        message
    }

    fn blocks_message(self, said: &Transcript) -> Vec<u8> {
        let last = said.blocks.len().saturating_sub(1);
        let encode = |(index, block): (usize, &Block)| match block.kind {
            BlockKind::Text => {
                let text = if index == last { trimmed(&block.text) } else { &block.text };
                [br#"{"type":"text","text":""#, text, br#""}"#].concat()
            }
            _ => [
                &br#"{"type":"thinking","thinking":""#[..],
                &block.text,
                br#"","signature":""#,
                &block.signature,
                br#""}"#,
            ]
            .concat(),
        };
        // Anthropic rejects an empty text block.
        let is_valid =
            |(_, block): &(usize, &Block)| block.kind != BlockKind::Text || !trimmed(&block.text).is_empty();
        let blocks: Vec<_> = said.blocks.iter().enumerate().filter(is_valid).map(encode).collect();
        [br#"{"role":"assistant","content":["#, &blocks.join(&b","[..])[..], b"]}"].concat()
    }
}

/// Escaped text without its trailing white space, which Anthropic refuses.
pub(super) fn trimmed(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [rest @ .., b' '] => rest,
            [rest @ .., b'\\', b'n' | b'r' | b't']
                if rest.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 =>
            {
                rest
            }
            _ => return text,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_tells_an_escaped_newline_from_a_backslash_and_an_n() {
        assert_eq!(trimmed(br"one \n\t "), b"one");
        assert_eq!(trimmed(br"C:\\n"), br"C:\\n");
        assert_eq!(trimmed(br"C:\\\n"), br"C:\\");
    }
}
