//! The finish reasons that are known. One list serves all dialects, because gateways pass on the reasons of the
//! provider behind them.

use crate::core::fingerprint;

/// The model ended its turn with tool calls.
const TOOL_CALL: &[&str] = &["tool_calls", "tool_call", "tool_use", "function_call"];
const MALFORMED_CALL: &str = "malformed_function_call";
/// Placeholders that servers write in place of `null`.
const UNSET: &[&str] = &["", "null", "none", "finish_reason_unspecified"];

const REASONS: [(Ending, &[&str]); 5] = [
    (Ending::Finished, &["stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token"]),
    (Ending::Finished, TOOL_CALL),
    (
        Ending::OutOfTokens,
        &["length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"],
    ),
    (
        Ending::Withheld,
        &[
            "incomplete",
            "content_filter",
            "sensitive",
            "refusal",
            "pause_turn",
            "compaction",
            "server_timeout",
            "continuation",
            "safety",
            "recitation",
            "blocklist",
            "prohibited_content",
            "spii",
            "language",
            "image_safety",
            "image_prohibited_content",
            "image_recitation",
            "model_armor",
        ],
    ),
    (Ending::MalformedCall, &[MALFORMED_CALL, "unexpected_tool_call"]),
];

/// What a finish reason says of its completion.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    /// The finish reason is on the allow-list of successful ones.
    Finished,
    /// The finish reason is missing or unknown, so the completion may or may not be complete.
    #[default]
    Unrecognized,
    OutOfTokens,
    /// Refused, filtered or paused: the answer says itself that it is not the one asked for.
    Withheld,
    /// The provider dropped a tool call that it could not read.
    MalformedCall,
}

impl Ending {
    /// Classifies a finish reason of any dialect, in any letter case.
    pub(super) fn from_reason(reason: &[u8]) -> Self {
        let found = REASONS.iter().find(|(_, names)| is_listed(names, reason));
        found.map_or(Self::Unrecognized, |(ending, _)| *ending)
    }

    /// Whether the provider has said that the completion is not the one requested.
    pub(super) fn is_known_incomplete(self) -> bool {
        !matches!(self, Self::Finished | Self::Unrecognized)
    }
}

/// Whether a response that has this finish reason is relayed or retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// The model ended its turn, with or without tool calls.
    Normal,
    /// The provider ended the turn by design, as at a limit or a filter.
    Stopped,
    /// The reason, of which this is a hash, is not known to be successful.
    Unknown(u64),
}

impl Finish {
    /// Returns `None` if `reason` says that the completion has not finished.
    pub fn from_reason(reason: &[u8]) -> Option<Self> {
        match Ending::from_reason(reason) {
            Ending::Finished => Some(Self::Normal),
            Ending::OutOfTokens | Ending::Withheld => Some(Self::Stopped),
            Ending::Unrecognized if is_listed(UNSET, reason) => None,
            Ending::Unrecognized | Ending::MalformedCall => Some(Self::Unknown(fingerprint(reason))),
        }
    }
}

/// Returns true if `reason` says that the model wrote a tool call, whether or not the provider could parse it.
pub(super) fn implies_tool_call(reason: &[u8]) -> bool {
    is_listed(TOOL_CALL, reason) || is_listed(&[MALFORMED_CALL], reason)
}

fn is_listed(names: &[&str], reason: &[u8]) -> bool {
    names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(reason))
}
