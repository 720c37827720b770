//! Checks that a continuation's text follows from the text that the client has.

use std::collections::HashSet;

use super::Unjoinable;
use crate::dialect::prose::{self, DISTINCT_LEN};

/// A continuation that begins with this many bytes of the delivered text is repeating it.
const REPETITION_LEN: usize = 24;
/// How many bytes of a continuation's first sentence are compared with the opening of the delivered text.
const SENTENCE_LEN: usize = 80;
const OPENING_LEN: usize = 200;
/// No reply begins with one of these.
const CLOSING_PUNCTUATION: &str = ".,;:!?)]}%'’。，、；：！？）";

const CHANGED_WHITESPACE: Unjoinable =
    Unjoinable::Text("the continuation changes the whitespace at the join");
const STARTED_OVER: Unjoinable = Unjoinable::Text("the continuation may have started over");
const MISSING_OVERLAP: Unjoinable = Unjoinable::Text("the continuation does not repeat the end of the text");

/// The default accepts any text.
#[derive(Default)]
pub struct TextJoin {
    delivered: String,
    /// The continuation must begin with one of these, of which the first is preferred. Emptied once it has.
    overlaps: Vec<String>,
    /// The end of `delivered` that the model was not given. The continuation must repeat it exactly.
    withheld: String,
    /// The text that is not yet matched with `overlaps`, and after that the new text, until it is accepted.
    received: String,
    /// The new text could still turn out to be a new start.
    checks_restart: bool,
    /// Nothing but the new text can show that the server has continued the prefill.
    needs_evidence: bool,
    /// The model was not given the trailing whitespace.
    was_trimmed: bool,
}

impl TextJoin {
    /// For a prefill of `delivered`, less its trailing whitespace if `was_trimmed`.
    pub fn after_prefill(delivered: &str, was_trimmed: bool) -> Self {
        Self {
            withheld: if was_trimmed { get_trailing_whitespace(delivered).to_owned() } else { String::new() },
            needs_evidence: true,
            was_trimmed,
            ..Self::after_trusted_prefill(delivered)
        }
    }

    /// For a server that is known to continue `delivered`. Its model must still not repeat itself.
    pub fn after_trusted_prefill(delivered: &str) -> Self {
        Self { delivered: delivered.to_owned(), checks_restart: true, ..Self::default() }
    }

    /// For a prefill that stopped before `overlap`. Only a model that is continuing would write that first.
    pub fn after_overlap_prefill(overlap: &str) -> Self {
        Self { withheld: overlap.to_owned(), ..Self::default() }
    }

    /// For a request to repeat the last sentence of `delivered` and continue.
    pub fn after_asking(delivered: &str) -> Self {
        // A short ending that the text also began with could be a new start.
        let is_proof =
            |ending: &&str| ending.len() >= DISTINCT_LEN || !delivered.trim_start().starts_with(*ending);
        let endings =
            [prose::ending(delivered)].into_iter().chain(prose::endings(delivered).filter(is_proof));
        Self {
            overlaps: endings.map(str::to_owned).collect(),
            needs_evidence: false,
            ..Self::after_prefill(delivered, true)
        }
    }

    /// Returns true once all further text goes to the client unchanged.
    pub fn is_accepted(&self) -> bool {
        self.overlaps.is_empty() && self.withheld.is_empty() && !self.checks_restart
    }

    /// Returns true if the model has repeated the end of the delivered text, or was not required to.
    pub fn has_repeated_overlap(&self) -> bool {
        self.overlaps.is_empty()
    }

    /// Returns the part of `delta` that the client does not have. It must not be delivered before `is_accepted`.
    pub fn push_delta(&mut self, delta: &str) -> Result<String, Unjoinable> {
        let Some(mut text) = self.strip_overlap(delta)? else { return Ok(String::new()) };
        let common_len = self.withheld.len().min(text.len());
        if self.withheld.as_bytes()[..common_len] != text.as_bytes()[..common_len] {
            return Err(if self.withheld.trim().is_empty() { CHANGED_WHITESPACE } else { MISSING_OVERLAP });
        }
        self.withheld.drain(..common_len);
        text.drain(..common_len);
        if self.checks_restart {
            self.received.push_str(&text);
            self.check_new_text(false)?;
        }
        Ok(text)
    }

    /// Decides the join when no more text will come.
    pub fn finish(&mut self) -> Result<(), Unjoinable> {
        let has_partial_overlap = !self.overlaps.is_empty() && !self.received.trim().is_empty();
        if has_partial_overlap || !self.withheld.trim().is_empty() {
            return Err(MISSING_OVERLAP);
        } else if self.checks_restart && self.overlaps.is_empty() {
            self.check_new_text(true)?;
        }
        *self = Self::default();
        Ok(())
    }

    /// Returns the part of `delta` that follows the overlap, or `None` while the overlap is incomplete.
    fn strip_overlap(&mut self, delta: &str) -> Result<Option<String>, Unjoinable> {
        let Some(preferred) = self.overlaps.first() else { return Ok(Some(delta.to_owned())) };
        self.received.push_str(if self.received.is_empty() { delta.trim_start() } else { delta });
        let received = &self.received;
        let is_incomplete =
            |overlap: &String| overlap.len() > received.len() && overlap.starts_with(received);
        if !received.starts_with(preferred) && self.overlaps.iter().any(is_incomplete) {
            return Ok(None);
        }
        let rest = self.overlaps.iter().find_map(|overlap| received.strip_prefix(overlap));
        let rest = rest.ok_or(MISSING_OVERLAP)?.to_owned();
        self.overlaps.clear();
        self.received.clear();
        Ok(Some(rest))
    }

    /// Clears `checks_restart` as soon as the new text cannot be a new start. `is_complete` forces a decision.
    fn check_new_text(&mut self, is_complete: bool) -> Result<(), Unjoinable> {
        let (delivered, text) = (self.delivered.as_str(), self.received.trim_start());
        let Some(first) = text.chars().next() else { return Ok(()) };
        let leading = &self.received[..self.received.len() - text.len()];
        if self.needs_evidence {
            self.check_first_character(leading, first)?;
        } else if self.was_trimmed && leading.contains('\n') && delivered.ends_with(char::is_alphanumeric) {
            // A model that is asked to repeat an unfinished line may take it for a finished one.
            return Err(Unjoinable::Text("the continuation may have skipped the end of a line"));
        }
        let results = [
            repeats_opening(delivered, text, is_complete),
            repeats_passage(delivered, text, is_complete),
            if self.needs_evidence {
                paraphrases_opening(delivered, leading, text, is_complete)
            } else {
                Some(false)
            },
        ];
        if results.contains(&Some(true)) {
            return Err(STARTED_OVER);
        }
        self.checks_restart = results.contains(&None);
        Ok(())
    }

    /// Accepts only new text that no reply would begin with. It starts with `leading` whitespace and then `first`.
    fn check_first_character(&self, leading: &str, first: char) -> Result<(), Unjoinable> {
        let trailing = get_trailing_whitespace(&self.delivered);
        let follows_space_or_digit =
            self.delivered.ends_with(|last: char| last == ' ' || last.is_ascii_digit());
        let is_continuing = match (trailing, leading) {
            // The model has repeated the whitespace that it was not given.
            _ if self.was_trimmed && !trailing.is_empty() => true,
            // A numbered list begins with 1.
            (_, "") if first.is_ascii_digit() => follows_space_or_digit && first != '1',
            (_, "") => first.is_lowercase() || CLOSING_PUNCTUATION.contains(first),
            ("", _) => leading.starts_with(' '),
            // The server may have removed the trailing whitespace, so that the model wrote its own.
            _ => return Err(CHANGED_WHITESPACE),
        };
        if is_continuing { Ok(()) } else { Err(STARTED_OVER) }
    }
}

fn get_trailing_whitespace(text: &str) -> &str {
    &text[text.trim_end_matches([' ', '\t', '\r', '\n']).len()..]
}

/// Returns whether `text` begins as `delivered` does. Like the next two checks, it is `None` until that is known.
fn repeats_opening(delivered: &str, text: &str, is_complete: bool) -> Option<bool> {
    let delivered = delivered.trim();
    let opening = &delivered[..delivered.ceil_char_boundary(DISTINCT_LEN.min(delivered.len()))];
    match text.strip_prefix(opening) {
        // After "The", " Theory" is no repetition, but " The" is.
        Some(rest) if opening.chars().all(|letter| letter.is_ascii_alphabetic()) => {
            rest.chars().next().map(|next| !next.is_alphanumeric()).or(is_complete.then_some(true))
        }
        Some(_) => Some(true),
        None => (is_complete || !opening.starts_with(text)).then_some(false),
    }
}

/// Returns whether `text` begins with a passage of `delivered`.
fn repeats_passage(delivered: &str, text: &str, is_complete: bool) -> Option<bool> {
    let passage = &text[..text.ceil_char_boundary(REPETITION_LEN.min(text.len()))];
    if !delivered.contains(passage) {
        return Some(false);
    }
    (is_complete || passage.len() >= REPETITION_LEN).then_some(passage.len() >= DISTINCT_LEN)
}

/// Returns whether `text`, which follows `leading` whitespace, says again what the opening of `delivered` says.
fn paraphrases_opening(delivered: &str, leading: &str, text: &str, is_complete: bool) -> Option<bool> {
    if !text.starts_with(|first: char| first.is_alphabetic() && !first.is_lowercase()) {
        // A command or a program begins in lowercase, and a second version of it with the same word.
        let first_word = delivered.trim_start().split_inclusive(' ').next().unwrap_or_default();
        return match leading {
            "" if first_word.len() > text.len() && first_word.starts_with(text) => {
                is_complete.then_some(false)
            }
            _ => Some(leading.is_empty() && text.starts_with(first_word)),
        };
    }
    let sentence = prose::get_first_sentence(text, SENTENCE_LEN).or(is_complete.then_some(text))?;
    let opening = delivered[..delivered.floor_char_boundary(OPENING_LEN)].to_lowercase();
    let opening_words: HashSet<&str> = split_words(&opening).collect();
    let lowercase = sentence.to_lowercase();
    let words: HashSet<&str> = split_words(&lowercase).collect();
    let shared_count = words.intersection(&opening_words).count();
    Some(shared_count >= 3 && shared_count * 2 >= words.len().min(opening_words.len()))
}

/// Splits at punctuation and whitespace. In scripts that have no spaces, each character counts as a word.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let is_ideograph = |letter: char| letter.len_utf8() > 2;
    text.split(|letter: char| !letter.is_alphanumeric())
        .flat_map(move |word| word.split_inclusive(is_ideograph))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the text that is added to the client's, which must not depend on how `continuation` is split.
    #[track_caller]
    fn join_text(create: impl Fn() -> TextJoin, continuation: &str) -> Option<String> {
        let join_deltas = |deltas: Vec<&str>| {
            let mut join = create();
            let text: Result<String, _> = deltas.into_iter().map(|delta| join.push_delta(delta)).collect();
            text.ok().filter(|_| join.finish().is_ok())
        };
        let joined = join_deltas(vec![continuation]);
        assert_eq!(join_deltas(continuation.split_inclusive(|_| true).collect()), joined, "{continuation}");
        joined
    }

    const PLAN: &str = "Here is the plan that we will follow today: first we read the files, and then we";

    #[test]
    fn a_continuation_that_starts_over_is_rejected() {
        for (delivered, continuation) in [
            ("Hello", "Hello the rest."),
            ("I", "I will"),
            ("Hello ", "\nHello there"),
            ("1, 2, 3", "1, 2, 3, 4"),
            (PLAN, " Here is the plan that we will follow today: first we write"),
            (PLAN, "Here we go"),
            (PLAN, " first we read the files, and then we write"),
            ("你好", "你好，世界"),
            ("The capital of Australia is Syd", "Canberra is the capital."),
            ("The capital of Australia is Syd", "**Canberra**"),
            ("The capital of Australia is ", "Canberra is the capital of Australia."),
            ("The capital of Australia is", " Canberra is Australia's capital."),
            ("It is large.", "Australia has six states."),
            ("It is large.\n\n", "Sure! Let me explain."),
            ("澳大利亚的首都是悉", "堪培拉是澳大利亚的首都。"),
            ("澳大利亚的首都是悉", "答案是堪培拉。"),
            ("The capital of Australia is Syd", "\n\nThat would be Canberra."),
            ("The capital of Australia is ", "That would be Canberra."),
            ("Delete /var/", "1. Stop the service."),
            ("git push --for", "git push origin main"),
            ("{\"city\": \"Syd", "{\"name\": \"Canberra\"}"),
        ] {
            assert_eq!(
                join_text(|| TextJoin::after_prefill(delivered, false), continuation),
                None,
                "{continuation}"
            );
        }
    }

    #[test]
    fn a_continuation_that_follows_is_unchanged() {
        for (delivered, continuation) in [
            ("Hello", " there"),
            ("The", " Theory"),
            (PLAN, " write. Here is"),
            ("The cat ", "and the dog"),
            ("The capital of Australia is", " Canberra, not Sydney."),
            ("The capital of Australia is Can", "berra."),
            ("1, 2, ", "3, 4"),
            ("if a:\n    ", "b()"),
            ("澳大利亚的首都是堪培拉", "，而不是悉尼。"),
        ] {
            let joined = join_text(|| TextJoin::after_prefill(delivered, false), continuation);
            assert_eq!(joined.as_deref(), Some(continuation));
        }
    }

    #[test]
    fn whitespace_at_the_join_is_exactly_what_the_model_wrote() {
        for (delivered, was_trimmed, continuation, expected) in [
            ("a()\n        ", true, "\n    b()", None),
            ("a()\n    ", true, "\n        b()", Some("    b()")),
            ("a()\n", true, " # b", None),
            ("one ", true, "two", None),
            ("one ", true, " two", Some("two")),
            ("one ", false, " two", None),
            ("a()\n        ", false, "\n    b()", None),
            ("a()\n", false, "\nb()", None),
            ("a\n        ", false, " + b", None),
        ] {
            let joined = join_text(|| TextJoin::after_prefill(delivered, was_trimmed), continuation);
            assert_eq!(joined.as_deref(), expected, "{delivered:?} {continuation:?}");
        }
    }

    #[test]
    fn a_reply_that_ends_the_repeated_line_at_once_is_rejected() {
        let create = || TextJoin::after_asking("- Tag the commit and push");
        assert_eq!(join_text(create, "- Tag the commit and push\n\nThen announce it."), None);
        assert_eq!(join_text(create, "- Tag the commit and push it.\n").as_deref(), Some(" it.\n"));
    }

    #[test]
    fn an_overlap_must_be_repeated_exactly() {
        for (continuation, expected) in [
            (" JavaScript", Some("Script")),
            ("JavaScript", None),
            (" Jav", None),
            (" 日本語", None),
            ("", None),
        ] {
            assert_eq!(
                join_text(|| TextJoin::after_overlap_prefill(" Java"), continuation).as_deref(),
                expected
            );
        }
    }

    #[test]
    fn the_repeated_sentence_is_checked_and_dropped() {
        let delivered = "It began well. Then the rain came. We ran ";
        for (reply, expected) in [
            ("Then the rain came. We ran home.", Some("home.")),
            ("\nThen the rain came. We ran home.", Some("home.")),
            ("We ran home.", Some("home.")),
            ("We ran Then it ended well.", Some("Then it ended well.")),
            ("It began well. Then the rain came. We ran home.", Some("home.")),
            ("Then the rain came. We ran\nhome.", None),
            ("Then the rain came. We ran It began well.", None),
            ("It began badly.", None),
            ("Sure! Then the rain came. We ran home.", None),
            ("home.", None),
        ] {
            assert_eq!(
                join_text(|| TextJoin::after_asking(delivered), reply).as_deref(),
                expected,
                "{reply}"
            );
        }
    }
}
