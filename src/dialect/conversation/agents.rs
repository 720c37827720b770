//! How to tell what an agent wrote itself from what its user said. The wordings are those of Claude Code, Codex,
//! OpenCode, Kimi Code, Gemini CLI and Cline.

use memchr::memmem;

use super::turns::Answered;
use super::{Message, Part, Speaker, ToolCall, script};
use crate::wire::json::Json;

/// How the notes begin that agents send in the user's name.
const NOTES: [&str; 5] = [
    "<system-reminder>",
    "<environment_details>",
    "<environment_context>",
    "<turn_aborted>",
    "<subagent_notification>",
];
/// The label of a user message in which OpenCode and Kimi Code send the images of a tool result.
const TOOL_MEDIA_LABEL: &str = "Attached media from tool result:";
/// How the texts begin with which agents, in the user's name, make the model continue.
const AGENT_PROMPTS: [&str; 21] = [
    // Claude Code
    "Your response above was cut off mid-stream",
    "Your response was cut off because it exceeded the output token limit",
    "Output token limit hit",
    "[Your previous response ",
    "Your tool call was malformed and could not be parsed",
    "The previous response failed to produce a valid tool call",
    "Claude Code restarted in the middle of your last turn",
    "Continue from where you left off. Note: this session was automatically restarted",
    "Continue from where you left off. This session moved to a new runner",
    "Stop hook feedback:",
    "[structured-output-enforce]",
    "[SYSTEM NOTIFICATION - NOT USER INPUT]",
    "<task-notification>",
    "Base directory for this skill:",
    // Codex
    "<codex_internal_context",
    // OpenCode
    "Continue if you have next steps, or stop and ask for clarification",
    "Summarize the task tool output above and continue with your task.",
    TOOL_MEDIA_LABEL,
    // Kimi Code
    "Continue working toward the active goal.",
    "<notification id=",
    "<tools_added>",
];
/// How requests for a summary of the conversation begin.
const SUMMARY_REQUESTS: [&str; 7] = [
    "CRITICAL: Respond with TEXT ONLY",
    "Your task is to create a detailed summary of",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "Provide a detailed prompt for continuing our conversation",
    "Create a new anchored summary",
    "You are about to run out of context",
    "First, reason in your scratchpad. Then, generate the <state_snapshot>",
];
/// A message that the user typed while the agent was working comes as such a note.
const RELAYED_MESSAGE: &str = r"<system-reminder>\nThe user sent ";
/// The user's reason for refusing a tool call follows one of these, early in its result.
const REFUSALS: [&str; 2] = ["the user said:", "with the following feedback:"];
const LONGEST_REFUSAL_OPENING: usize = 400;
/// Tools whose result is the user's answer.
const QUESTION_TOOLS: [&str; 5] =
    ["AskUserQuestion", "question", "request_user_input", "ask_user", "ask_followup_question"];
/// Tools whose arguments are the agent's plan.
const PLAN_TOOLS: [&str; 6] =
    ["TodoWrite", "TodoList", "update_plan", "write_todos", "ExitPlanMode", "update_todo_list"];

/// A text without the line breaks around it.
fn trimmed(text: Json<'_>) -> &[u8] {
    let mut text = text.escaped();
    while let Some(rest) = text.strip_prefix(br"\n").or_else(|| text.strip_suffix(br"\n")) {
        text = rest;
    }
    text
}

/// Whether the agent wrote this text of a user message.
pub fn is_note(text: Json) -> bool {
    let content = trimmed(text);
    is_tagged_note(text) || AGENT_PROMPTS.iter().any(|start| content.starts_with(start.as_bytes()))
}

pub fn is_tagged_note(text: Json) -> bool {
    let text = trimmed(text);
    // The user's words may follow a note in the same text.
    NOTES.iter().map(|tag| tag.as_bytes()).any(|tag| text.starts_with(tag) && text.ends_with(&tag[1..]))
}

pub fn labels_tool_media(text: Json) -> bool {
    trimmed(text).starts_with(TOOL_MEDIA_LABEL.as_bytes())
}

/// A result's text as its tool gave it, and the notes that the agent has added to its end.
pub fn split_notes(text: Json<'_>) -> (&[u8], &[u8]) {
    let text = trimmed(text);
    let start = text.ends_with(b"</system-reminder>").then(|| memmem::find(text, b"<system-reminder>"));
    text.split_at(start.flatten().unwrap_or(text.len()))
}

/// Whether a conversation that ends with `last` asks for the summary that is to replace it.
pub fn asks_for_summary(last: &Message) -> bool {
    let is_request = |text| SUMMARY_REQUESTS.iter().any(|start| trimmed(text).starts_with(start.as_bytes()));
    last.speaker == Speaker::User && last.texts().any(is_request)
        || has_part_of_type(last, "compaction_trigger")
}

/// Whether the message holds a summary that the provider wrote in place of earlier messages.
pub fn holds_summary(message: &Message) -> bool {
    has_part_of_type(message, "compaction")
}

fn has_part_of_type(message: &Message, kind: &str) -> bool {
    message.parts.iter().any(|part| matches!(part, Part::Other(raw) if raw.get("type").is(kind)))
}

/// Whether a note beside the results passes on words of the user's.
pub fn relays_user(message: &Message) -> bool {
    message.speaker == Speaker::Tool
        && message.texts().any(|text| trimmed(text).starts_with(RELAYED_MESSAGE.as_bytes()))
}

/// Whether a result holds words of the user's: an answer, a refusal, or a message typed meanwhile.
pub fn quotes_user(answered: &Answered) -> bool {
    let holds = |text: &[u8], words: &str| memmem::find(text, words.as_bytes()).is_some();
    let quotes = |(own, notes): (&[u8], &[u8])| {
        let opening = &own[..own.len().min(LONGEST_REFUSAL_OPENING)];
        own.starts_with(b"The user ") && REFUSALS.iter().any(|words| holds(opening, words))
            || holds(notes, RELAYED_MESSAGE)
    };
    answered.call.is_some_and(|call| is_one_of(&call, &QUESTION_TOOLS))
        || answered.result.texts().map(split_notes).any(quotes)
}

pub fn records_plan(call: &ToolCall) -> bool {
    is_one_of(call, &PLAN_TOOLS) || script::calls_tool(call, "update_plan")
}

pub(super) fn is_one_of(call: &ToolCall, names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(call.name))
}
