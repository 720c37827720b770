//! Decides whether a reply is an acceptable patch.

use super::edit::{self, Edit, lines_changed, normalise};
use super::envelope::Constraints;
use super::extract::{self, Block};
use super::flaw::Flaw;
use super::focus::Target;
use super::hunks;
use super::likeness::{has_placeholder, same_code};
use super::place::Placing;
use super::place::examples::without_examples;
use super::source::Source;
use crate::validate::keyword;

/// Each costs a parse.
const MAX_BLOCKS: usize = 12;

#[derive(Debug)]
pub struct Rejection {
    pub flaw: Flaw,
    /// The code as the model wrote it, if there was any.
    pub code: Option<String>,
}

/// What a patch is measured against.
pub struct Judge<'a> {
    pub original: &'a Source,
    /// Its code is the original, or the last patch that the user's check ran on.
    pub target: Target<'a>,
    /// A patch that the caller says has failed.
    pub tried: Option<&'a str>,
    pub language: &'a str,
    pub constraints: &'a Constraints,
}

impl Judge<'_> {
    /// The whole code as `reply` would leave it.
    pub fn accept(&self, reply: &str) -> Result<Source, Rejection> {
        let reply = normalise(reply);
        let blocks = extract::blocks(&reply, self.language, &self.target.code.text);
        let blocks = blocks.map_err(|flaw| Rejection { flaw, code: None })?;
        // A second reading, in which a block may delete, is for when the first finds nothing to do.
        let patched = self.read(&blocks, false).or_else(|flaw| match flaw {
            Flaw::Unchanged | Flaw::Fragment(_) | Flaw::Ambiguous(_) => {
                self.read(&blocks, true).map_err(|_| flaw)
            }
            flaw => Err(flaw),
        });
        patched.map_err(|flaw| {
            let code = blocks.iter().map(|block| block.text.trim_end()).collect::<Vec<_>>().join("\n\n");
            Rejection { code: (!matches!(flaw, Flaw::Unreadable(_))).then_some(code), flaw }
        })
    }

    fn read(&self, blocks: &[Block], may_delete: bool) -> Result<Source, Flaw> {
        if blocks.len() > MAX_BLOCKS {
            return Err(Flaw::Scattered);
        }
        let (mut changes, mut complaint) = (Vec::new(), None);
        let placed = self.edits(blocks, may_delete)?;
        let has_code = blocks
            .iter()
            .zip(&placed)
            .any(|(block, edits)| !block.has_hunks && edits.as_ref().is_ok_and(|it| !it.is_empty()));
        for edits in placed {
            match edits {
                Ok(edits) => changes.extend((!edits.is_empty()).then_some(edits)),
                // A command, some output, or a few lines that the prose is about.
                Err(flaw) if flaw == Flaw::LOOSE || (has_code && matches!(flaw, Flaw::Absent(_))) => {
                    complaint = Some(flaw)
                }
                Err(flaw) => return Err(flaw),
            }
        }
        if changes.is_empty() {
            return Err(complaint.unwrap_or(Flaw::Unchanged));
        }
        if blocks.iter().any(|block| self.tried.is_some_and(|tried| same_code(tried, &block.text)))
            && changes.len() == 1
        {
            return Err(Flaw::Repeated);
        }
        // Of two versions of one thing the later counts, unless only the earlier will do.
        let code = self.target.code;
        self.check(edit::apply(code, changes.iter().rev())?).or_else(|flaw| match changes.len() {
            1 => Err(flaw),
            _ => self.check(edit::apply(code, changes.iter())?).map_err(|_| flaw),
        })
    }

    /// What each block would do to the code.
    fn edits(&self, blocks: &[Block], may_delete: bool) -> Result<Vec<Result<Vec<Edit>, Flaw>>, Flaw> {
        let (target, mut sources, mut elsewhere) = (&self.target, Vec::new(), String::new());
        for block in blocks.iter().filter(|block| !block.has_hunks) {
            let source = Source::parse(block.text.clone(), self.language)?;
            sources.push(match without_examples(target, &source, may_delete) {
                Some(rest) => (Source::parse(rest, self.language)?, true),
                None => (source, false),
            });
        }
        let mut sources_in_turn = sources.iter().enumerate();
        let place = |block: &Block| {
            if block.has_hunks {
                return hunks::edits(target, &hunks::read(&block.text, block.is_diff));
            }
            let (at, &(ref block, had_examples)) =
                sources_in_turn.next().expect("one for each block of code");
            elsewhere.clear();
            elsewhere.extend(
                sources
                    .iter()
                    .enumerate()
                    .filter(|(other, it)| *other != at && !it.1)
                    .map(|(_, it)| &*it.0.masked),
            );
            Placing { target, block, had_examples, elsewhere: &elsewhere, may_delete }.edits()
        };
        Ok(blocks.iter().map(place).collect())
    }

    fn check(&self, text: String) -> Result<Source, Flaw> {
        let original = self.original;
        if same_code(&text, &original.text) {
            return Err(Flaw::Unchanged);
        }
        if same_code(&text, &self.target.code.text) {
            return Err(Flaw::Repeated);
        }
        if has_placeholder(&text, &original.text) {
            return Err(Flaw::Fragment("the code that a comment stands for"));
        }
        let patched = Source::parse(text, self.language)?;
        let brought_in =
            |word: &&String| keyword::count(&patched.masked, word) > keyword::count(&original.masked, word);
        if let Some(word) = self.constraints.disallow_keywords.iter().find(brought_in) {
            return Err(Flaw::Forbidden(word.clone()));
        }
        if let Some(fault) = self.syntax_fault(&patched) {
            return Err(Flaw::Syntax(fault));
        }
        let (changed, limit) =
            (lines_changed(&original.text, &patched.text), self.constraints.max_lines_changed);
        if changed > limit {
            return Err(Flaw::TooManyLines { changed, limit });
        }
        Ok(patched)
    }

    fn syntax_fault(&self, patched: &Source) -> Option<String> {
        if patched.grammar.is_some() {
            return patched.syntax_error.clone();
        }
        // Some languages close what they never opened, as a shell's `case` does.
        let mut pairs = patched.balance().pairs().into_iter().zip(self.original.balance().pairs());
        pairs.find_map(|((opener, new), (_, old))| {
            let stray = new.close.saturating_sub(new.open) > old.close.saturating_sub(old.open);
            (new.missing_close > 0 || stray)
                .then(|| format!("`{opener}` is opened {} times and closed {} times", new.open, new.close))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::repair::Settings;

    fn jumble() -> impl Strategy<Value = String> {
        let pieces = "function a() {\n|def a():\n|class A:\n|class A {\n|fn a() {|}\n|\n|\n|  |x;|`|(|/*|\"|\u{a0}|é\r\r\n|@d\n|# c\n\
            |import b\n|x = 1\n|@@ -1 @@\n|-|+|<<<<<<< SEARCH\n|=======\n|>>>>>>> REPLACE\n|```\n```\n";
        prop::collection::vec(prop::sample::select(pieces.split('|').collect::<Vec<_>>()), 0..12)
            .prop_map(|it| it.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn any_reply_to_any_code_is_refused_or_parses(code in jumble(), reply in jumble(), row in 0..4usize) {
            for language in ["javascript", "python", "rust"] {
                let original = &Source::parse(normalise(&code), language).unwrap();
                let target = Target { code: original, error: "", blamed: Some(row), focus: original.function_at(row) };
                let judge = Judge { original, target, tried: None, language, constraints: &Settings::default().constraints() };
                let patched = judge.accept(&format!("```\n{reply}\n```"));
                prop_assert!(patched.ok().is_none_or(|it| it.syntax_error.is_none() && it.text.ends_with('\n')));
            }
        }
    }
}
