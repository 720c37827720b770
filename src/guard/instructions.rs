//! Finds the instruction files that agents paste into their own prompts.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::dialect::conversation::{Message, Speaker, agents};
use crate::wire::json::Json;

const CODEX_OPENING: &str = "# AGENTS.md instructions";

/// What stands before a file, with its path as the group. The patterns are for text that is escaped for JSON.
const HEADINGS: [&str; 5] = [
    // Claude Code
    r"Contents of ((?:/|\w:)(?:[^\\]|\\[^n])+?)(?: \([^\\()]*\))?:\\n\\n",
    // OpenCode
    r"Instructions from: ((?:[^\\]|\\[^n])+)\\n",
    // Codex
    r"# (AGENTS\.md) instructions(?:[^\\]|\\[^n])*\\n\\n<INSTRUCTIONS>\\n",
    // Kimi Code
    r"<!-- From: ((?:[^\\]|\\[^n])+?) -->\\n",
    // Gemini CLI
    r"--- Context from: ((?:[^\\]|\\[^n])+?) ---\\n",
];
/// Codex puts this between the user's file and the project's.
const NEXT_FILE: &str = r"\\n\\n--- project-doc ---\\n\\n";
/// What the agents go on with after the last file.
const ENDINGS: &str = concat!(
    r"\\n(?:</system-reminder>|</INSTRUCTIONS>|# currentDate\\n|# userEmail\\n|<mcp_instructions>|",
    r"Skills provide specialized instructions|IMPORTANT: The user has requested structured output|",
    r"```````|--- End of Context from: )",
);

/// The texts of a message that its agent wrote. What the user typed is never among them.
pub fn agents_texts<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a [u8]> {
    let is_agents = |text: &Json| match message.speaker {
        Speaker::System => true,
        Speaker::Assistant => false,
        _ => agents::is_note(*text) || text.escaped().starts_with(CODEX_OPENING.as_bytes()),
    };
    message.texts().filter(is_agents).map(Json::escaped)
}

/// The content of each file in `text` that has one of these names.
pub fn files<'a>(text: &'a [u8], names: &[String]) -> Vec<&'a [u8]> {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("(?-u){}|(?<next>{NEXT_FILE})|{ENDINGS}", HEADINGS.join("|")))
            .expect("the pattern is valid")
    });
    let (mut files, mut start) = (Vec::new(), None);
    for mark in MARKS.captures_iter(text) {
        let (whole, path) = (mark.get_match(), (1..=HEADINGS.len()).find_map(|group| mark.get(group)));
        let name = path.and_then(|path| path.as_bytes().rsplit(|byte| matches!(byte, b'/' | b'\\')).next());
        let is_listed = match name {
            Some(name) => names.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(name)),
            None => start.is_some() && mark.name("next").is_some(),
        };
        files.extend(start.map(|start| &text[start..whole.start()]));
        start = is_listed.then_some(whole.end());
    }
    files.extend(start.map(|start| &text[start..]));
    files
}
