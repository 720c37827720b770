//! Where sentences begin and end, and where code does.

/// A shorter text may be repeated by chance.
pub const DISTINCT_LEN: usize = 12;
/// No more than this is quoted of a long sentence.
const LONGEST_ENDING: usize = 400;
const STOPS: [char; 4] = ['.', '!', '?', ':'];
const WIDE_STOPS: [char; 4] = ['。', '！', '？', '：'];

pub fn ends_sentence(text: &str) -> bool {
    text.trim_end().ends_with(|last| STOPS.contains(&last) || WIDE_STOPS.contains(&last))
}

/// The ends of `text` that begin with a sentence or a line, shortest first, without white space around them.
pub fn endings(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    let begins_sentence = move |at: &usize| {
        let (before, after) = text.split_at(*at);
        let gap = &before[before.trim_end().len()..];
        !after.starts_with(char::is_whitespace)
            && (before.is_empty()
                || gap.contains('\n')
                || ends_sentence(before) && (!gap.is_empty() || before.ends_with(WIDE_STOPS)))
    };
    let near_end =
        text.char_indices().rev().map(|(at, _)| at).take_while(move |at| text.len() - at <= LONGEST_ENDING);
    near_end.filter(begins_sentence).map(move |at| &text[at..])
}

/// What a model is asked to repeat: the last sentence or line, or more if that is short.
pub fn ending(text: &str) -> &str {
    endings(text).find(|ending| ending.len() >= DISTINCT_LEN).unwrap_or_else(|| {
        let text = text.trim();
        let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_ENDING))..];
        match tail.split_once(' ') {
            Some((_, words)) if tail.len() < text.len() && words.len() >= DISTINCT_LEN => words.trim_start(),
            _ => tail.trim_start(),
        }
    })
}

/// Returns the first sentence or line of `text`, cut to `max_len` bytes, or `None` if it is still unfinished.
pub fn get_first_sentence(text: &str, max_len: usize) -> Option<&str> {
    let end = text.find(|next| next == '\n' || STOPS.contains(&next) || WIDE_STOPS.contains(&next));
    let end = end.filter(|end| *end < max_len).or((text.len() >= max_len).then_some(max_len))?;
    Some(&text[..text.floor_char_boundary(end)])
}

/// Returns the index of the whitespace before the last word of `text`. If that word is long, as in scripts with no
/// spaces, it is the index of its last two to four characters, unless `text` also begins with those.
pub fn find_overlap_start(text: &str) -> Option<usize> {
    const MAX_WORD_LEN: usize = 32;
    let words = text.trim_end();
    let word_start = words.trim_end_matches(|last: char| !last.is_whitespace()).len();
    let start = if words.len() - word_start <= MAX_WORD_LEN && word_start > 0 {
        words[..word_start].trim_end().len()
    } else {
        let count = Some(words.chars().take(8).count() / 2).filter(|count| *count >= 2)?;
        words.char_indices().nth_back(count - 1)?.0
    };
    (!text[..start].trim().is_empty() && !text.starts_with(&words[start..])).then_some(start)
}

/// Returns true if a model can be asked to continue `text`. Models change code, tables and the format of a text that
/// has barely begun, and they take the end of a list for the end of the text.
pub fn is_continuable_by_asking(text: &str) -> bool {
    let last_line = text.trim_end().lines().next_back().unwrap_or_default().trim_start();
    let after_number = last_line.trim_start_matches(|first: char| first.is_ascii_digit());
    let is_list_item = match last_line.split(' ').next() {
        Some("-" | "*" | "+") => true,
        _ => after_number != last_line && matches!(after_number.split(' ').next(), Some("." | ")")),
    };
    text.trim().len() >= DISTINCT_LEN && !last_line.starts_with('|') && !is_list_item && !ends_in_code(text)
}

/// Whether `text` stops inside a fence or a span of code, or is itself data or markup.
fn ends_in_code(text: &str) -> bool {
    let mut fence: Option<&str> = None;
    for line in text.lines().map(str::trim) {
        let marks = &line[..line.len() - line.trim_start_matches(['`', '~']).len()];
        match fence {
            None if marks.len() >= 3 => fence = Some(marks),
            Some(open) if line == marks && marks.starts_with(open) => fence = None,
            _ => {}
        }
    }
    let last_line = text.lines().next_back().unwrap_or_default();
    let is_in_span = !last_line.trim().starts_with("```") && last_line.matches('`').count() % 2 == 1;
    fence.is_some()
        || is_in_span
        || ["{", "[{", "[\n", "[\"", "<", "#!"].iter().any(|start| text.trim_start().starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ending_is_the_last_sentence_that_is_long_enough_to_check() {
        for (text, expected) in [
            ("One is here. Version 2.5 came out in ", "Version 2.5 came out in"),
            ("A first one. A second one. The", "A second one. The"),
            ("# Title\n\n- the first item of a", "- the first item of a"),
            ("第一句话。第二句话还没有", "第二句话还没有"),
            ("Hi", "Hi"),
        ] {
            assert_eq!(ending(text), expected);
        }
        let endless = "word ".repeat(500);
        assert!(ending(&endless).starts_with("word") && ending(&endless).len() <= LONGEST_ENDING);
    }

    #[test]
    fn the_overlap_is_the_last_word_with_its_whitespace() {
        for (text, expected) in [
            ("It uses Java", Some(" Java")),
            ("if a:\n    b()\n    ", Some("\n    b()\n    ")),
            ("澳大利亚的首都是悉", Some("首都是悉")),
            ("哈哈哈哈哈哈", None),
            (" Hi", None),
        ] {
            assert_eq!(find_overlap_start(text).map(|start| &text[start..]), expected);
        }
    }

    #[test]
    fn code_is_told_from_prose() {
        for text in ["See:\n```rust\nlet a", "Call `foo(", "````\n```\nx\n```\n", "{\"a\": 1", "~~~\nx"] {
            assert!(ends_in_code(text), "{text}");
        }
        for text in
            ["See:\n```rust\nlet a;\n```\nThen", "```\nx\n```", "Call `foo()` and", "[A link](x) says"]
        {
            assert!(!ends_in_code(text), "{text}");
        }
    }
}
