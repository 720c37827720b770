//! Logs, metrics, notices and traces. None ever holds a key or a prompt.

pub mod activity;
pub mod log;
pub mod metrics;
pub mod notice;
pub mod timeline;

use std::time::Duration;

const LONGEST_LABEL: usize = 64;

/// A name that a client chose, made short and safe for a log, a terminal or a page.
pub fn label(name: &str) -> String {
    let end = name.char_indices().nth(LONGEST_LABEL).map_or(name.len(), |(at, _)| at);
    printable(&name[..end]) + if end < name.len() { "…" } else { "" }
}

/// One line that cannot move the cursor, change colours or reverse the text around it.
pub fn printable(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(acts, "\u{fffd}")
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::label;

    #[test]
    fn a_name_in_any_script_is_kept_and_a_cut_is_marked() {
        for name in
            ["修复登录：用户认证（第二阶段）", "fix — 👩‍💻 «naïve»", "हिन्दी", "می‌خواهم", &"界".repeat(64)]
        {
            assert_eq!(label(name), name);
        }
        assert_eq!(label(&"界".repeat(65)), "界".repeat(64) + "…");
        assert_eq!(label("a\u{1b}\u{202e}\u{2028}b"), "a\u{fffd}\u{fffd}\u{fffd}b");
    }
}
