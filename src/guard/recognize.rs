//! Tells whether the model has posted a checkpoint or a plan.

use std::sync::LazyLock;

use regex::Regex;

const CHECKPOINT: [&str; 14] = [
    "phase 1",
    "phase one",
    "checkpoint",
    "key findings",
    "my findings",
    "findings so far",
    "summary of findings",
    "analysis complete",
    "analysis is complete",
    "investigation summary",
    "investigation complete",
    "investigation is complete",
    "检查点",
    "关键发现",
];
/// Too common to mean a checkpoint until one is nearly due.
const LOOSE_CHECKPOINT: [&str; 3] = ["examined", "reviewed", "found"];
const PLAN: [&str; 11] = [
    "implementation plan",
    "proposed changes",
    "will modify",
    "i'll modify",
    "plan of action",
    "action plan",
    "my plan is",
    "here is my plan",
    "here's my plan",
    "plan:",
    "实施计划",
];
const PLAN_TITLES: [&str; 5] = ["plan", "my plan", "new plan", "revised plan", "updated plan"];
const NEGATIONS: [&str; 8] = ["no", "not", "never", "nothing", "cannot", "without", "before", "until"];
const FUTURE: [&str; 4] = ["will", "i'll", "shall", "going"];
const LATER: [&str; 6] = ["after", "later", "once", "soon", "shortly", "then"];
/// How many words before a phrase can negate it.
const REACH: usize = 4;
/// How many bytes on either side of a phrase are read as its sentence.
const SENTENCE: usize = 120;
const SHORTEST_LIST: usize = 200;

/// A quick look at a text that is escaped for JSON. False if no built-in phrase or list can be in it, as for most.
pub fn may_post(text: &[u8]) -> bool {
    static SIGNS: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        let words =
            "checkpoint|phase|findings|complete|investigation|examined|reviewed|found|plan|proposed|modify";
        let (wide, bullet) = (r"[\xE2-\xE9]|\\u", r"\\n(?: |\\t)*(?:[-*+]|\d+[.)]) ");
        regex::bytes::Regex::new(&format!("(?i-u){words}|{wide}|{bullet}")).expect("the pattern is valid")
    });
    SIGNS.is_match(text)
}

/// A text that the model wrote, ready to be searched.
pub struct Said<'a> {
    text: &'a str,
    plain: String,
    /// Most texts have no built-in phrase, which one search shows.
    has_phrase: bool,
}

impl<'a> Said<'a> {
    pub fn new(text: &'a str) -> Self {
        static ANY_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
            let phrases = [&CHECKPOINT[..], &LOOSE_CHECKPOINT, &PLAN].concat().join("|");
            Regex::new(&phrases).expect("the phrases are plain words")
        });
        let plain = plain(text);
        Self { text, has_phrase: ANY_PHRASE.is_match(&plain), plain }
    }

    /// Whether the text gives a checkpoint, and whether it gives a plan, under a heading that says so.
    pub fn headings(&self) -> [bool; 2] {
        let is_mark = |c: char| !c.is_alphabetic();
        let heads = |phrase: &&str| {
            let mut lines = self.plain.lines().map(|line| line.trim_start_matches(is_mark));
            !phrase.ends_with("modify")
                && self.states(phrase)
                && lines.any(|line| line.starts_with(phrase) || line.contains(&format!("{phrase}:")))
        };
        let is_plan_title = |line: &str| {
            let title = line.split(':').next().unwrap_or(line).trim_matches(is_mark);
            PLAN_TITLES.contains(&title)
        };
        let has = |phrases: &[&str]| self.has_phrase && phrases.iter().any(heads);
        [has(&CHECKPOINT), has(&PLAN) || self.plain.lines().any(is_plan_title)]
    }

    pub fn is_checkpoint(&self, added: &[String], is_nearly_due: bool) -> bool {
        self.states_any(&CHECKPOINT, added) || is_nearly_due && self.states_any(&LOOSE_CHECKPOINT, &[])
    }

    /// A checkpoint's findings are often a list about files too, and are no plan.
    pub fn is_plan(&self, added: &[String], is_new_checkpoint: bool) -> bool {
        self.states_any(&PLAN, added)
            || self.is_list_about_files() && !(is_new_checkpoint && self.states_any(&CHECKPOINT, &[]))
    }

    fn states_any(&self, built_in: &[&str], added: &[String]) -> bool {
        self.has_phrase && built_in.iter().any(|phrase| self.states(phrase))
            || added.iter().any(|phrase| self.states(plain(phrase).trim()))
    }

    /// The phrase stands as words of its own, and is neither denied nor put off.
    fn states(&self, phrase: &str) -> bool {
        let (text, is_word) = (&self.plain, |c: char| c.is_ascii_alphanumeric());
        text.match_indices(phrase).any(|(start, _)| {
            let end = start + phrase.len();
            let before = &text[text.floor_char_boundary(start.saturating_sub(SENTENCE))..start];
            let after = &text[end..text.floor_char_boundary(end + SENTENCE)];
            let is_joined = phrase.starts_with(is_word)
                && before.trim_end_matches(['_', '/', '.']).ends_with(is_word)
                || phrase.ends_with(is_word)
                    && after.trim_start_matches(['_', '/', '.']).starts_with(is_word);
            !is_joined && !is_withheld(before, after)
        })
    }

    fn is_list_about_files(&self) -> bool {
        let is_bullet = |line: &&str| {
            let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
            let marks: &[_] =
                if unnumbered.len() < line.len() { &[". ", ") "] } else { &["- ", "* ", "+ ", "• "] };
            marks.iter().any(|mark| unnumbered.starts_with(mark))
        };
        let lines = || self.text.lines().map(str::trim_start);
        let list = lines().skip_while(|line| !is_bullet(line));
        lines().filter(is_bullet).count() >= 2
            && list.map(|line| line.chars().count() + 1).sum::<usize>() > SHORTEST_LIST + 1
            && self.plain.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').any(is_about_a_file)
    }
}

/// In lower case, without emphasis, and with single spaces.
fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '*' | '`' => {}
            '’' => plain.push('\''),
            '\n' => plain.push('\n'),
            space if space.is_whitespace() => plain.extend((!plain.ends_with(' ')).then_some(' ')),
            ascii if ascii.is_ascii() => plain.push(ascii.to_ascii_lowercase()),
            other => plain.extend(other.to_lowercase()),
        }
    }
    plain
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '\'').filter(|word| !word.is_empty())
}

/// As in "I have not found it", or "I will post a checkpoint after this read".
fn is_withheld(before: &str, after: &str) -> bool {
    const STOPS: [char; 7] = ['.', '!', '?', ':', ';', '\n', '。'];
    let before = before.rsplit(STOPS).next().unwrap_or_default();
    let is_heading = after.starts_with(':');
    let after = after.split(STOPS).next().unwrap_or_default();
    let clause = before.rsplit(',').next().unwrap_or_default();
    let is_denied =
        words(clause).rev().take(REACH).any(|word| NEGATIONS.contains(&word) || word.ends_with("n't"));
    let is_put_off = words(before).any(|word| FUTURE.contains(&word))
        && words(before).chain(words(after)).any(|word| LATER.contains(&word));
    !is_heading && (is_denied || is_put_off)
}

fn is_about_a_file(word: &str) -> bool {
    let word = word.trim_end_matches('.');
    let is_name = word.rsplit_once('.').is_some_and(|(stem, extension)| {
        !["e.g", "i.e"].contains(&word)
            && !stem.is_empty()
            && extension.len() <= 4
            && extension.starts_with(|c: char| c.is_ascii_alphabetic())
    });
    is_name || matches!(word, "file" | "files")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "1. Split the reader out of src/parser.rs, so that it can be tested without a socket\n\
        2. Give lexer.rs a span for each token, and pass it on to every error that is raised\n\
        3. Cover both with a round trip over the examples";

    /// `c` for a checkpoint, `n` for one only near the limit, `p` for a plan.
    fn meaning(text: &str) -> String {
        let (said, added) = (Said::new(text), ["Status  Report".to_owned()]);
        let is_checkpoint = said.is_checkpoint(&added, false);
        let found = [
            (is_checkpoint, 'c'),
            (!is_checkpoint && said.is_checkpoint(&[], true), 'n'),
            (said.is_plan(&[], is_checkpoint), 'p'),
        ];
        found.iter().filter(|(is_found, _)| *is_found).map(|(_, letter)| letter).collect()
    }

    #[test]
    fn phrases_count_in_any_case_and_emphasis() {
        for (text, expected) in [
            ("## Phase 1 done", "c"),
            ("**Key**  FINDINGS: two bugs", "c"),
            ("__Checkpoint__", "c"),
            ("Analysis complete.", "c"),
            ("Investigation summary follows", "c"),
            ("It is not the cache. Checkpoint reached", "c"),
            ("Before I read on, a checkpoint", "c"),
            ("I will read more after this checkpoint: the lexer is sound", "c"),
            ("我的关键发现如下", "c"),
            ("status report - all well", "c"),
            ("I examined the lexer", "n"),
            ("Reviewed both.", "n"),
            ("I found it", "n"),
            ("Implementation Plan", "p"),
            ("The proposed changes are small", "p"),
            ("I will modify a.rs, then b.rs", "p"),
            ("I’ll modify the lexer", "p"),
            ("Checkpoint, and a plan of action", "cp"),
        ] {
            assert_eq!(meaning(text), expected, "{text}");
        }
    }

    #[test]
    fn a_phrase_that_is_denied_put_off_or_part_of_a_name_does_not() {
        for text in [
            "Let me read the next one",
            "I haven't found it yet",
            "The file was not found",
            "I have no implementation plan so far",
            "One more read before the checkpoint",
            "I'll post a checkpoint after this read",
            "Opening checkpoint.py, src/checkpoint and load_checkpoint",
            "Phase 12 is a profound foundation",
        ] {
            assert_eq!(meaning(text), "", "{text}");
        }
    }

    #[test]
    fn the_quick_look_misses_nothing() {
        for text in [&CHECKPOINT[..], &LOOSE_CHECKPOINT, &PLAN, &PLAN_TITLES, &[LIST]].concat() {
            assert!(may_post(crate::wire::json::quote(&text.to_uppercase()).as_bytes()), "{text}");
        }
        assert!(!may_post(br"Let me read the lexer.\nThen the parser."));
    }

    #[test]
    fn a_mention_is_no_heading() {
        for (text, expected) in [
            ("## Checkpoint\nThe lexer is sound", [true, false]),
            ("That changes things. Here is my plan: first a.rs", [false, true]),
            ("**Revised plan**\n1. a.rs", [false, true]),
            ("Following my implementation plan and the checkpoint, I edit a.rs", [false, false]),
            ("I'll modify a.rs now", [false, false]),
        ] {
            assert_eq!(Said::new(text).headings(), expected, "{text}");
        }
    }

    #[test]
    fn a_long_list_about_files_is_a_plan() {
        assert_eq!(meaning(LIST), "p");
        assert_eq!(meaning(&LIST.replace("1.", "-").replace("2.", "  *")), "p");
        assert_eq!(meaning(&format!("Key findings:\n{LIST}")), "c");
        assert_eq!(meaning(&LIST[..190]), "");
        assert_eq!(meaning(&LIST.replace(".rs", ", e.g. v1.2")), "");
        assert_eq!(meaning(&LIST.replace('\n', " ")), "");
    }
}
