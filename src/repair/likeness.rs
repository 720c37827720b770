//! How alike two pieces of code are.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

/// Text up to this long is also compared letter by letter, since one misspelt word is much of it.
const SHORT: usize = 120;

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// How many words one has and the other lacks, in any order.
pub fn distance(a: &str, b: &str) -> usize {
    let mut surplus = HashMap::<&str, isize>::new();
    for (text, step) in [(a, 1), (b, -1)] {
        words(text).for_each(|word| *surplus.entry(word).or_default() += step);
    }
    surplus.values().map(|count| count.unsigned_abs()).sum()
}

/// Whether one may well be an edit of the other.
pub fn alike(a: &str, b: &str) -> bool {
    2 * distance(a, b) < (words(a).count() + words(b).count()).max(1)
        || (a.len().max(b.len()) <= SHORT && strsim::normalized_levenshtein(a.trim(), b.trim()) > 0.8)
}

pub fn is_misspelling(a: &str, b: &str) -> bool {
    a.len().max(b.len()) <= SHORT && strsim::damerau_levenshtein(a, b) <= (a.len().max(b.len()) / 2).min(2)
}

/// Whether `short` has only words of `long`, and not all of them.
pub fn abridges(short: &str, long: &str) -> bool {
    let lacks = words(long).count().saturating_sub(words(short).count());
    lacks > 0 && distance(short, long) == lacks
}

/// Equal but for blank lines and spaces at the ends of lines.
pub fn same_code(a: &str, b: &str) -> bool {
    let lines = |text| str::lines(text).map(str::trim_end).filter(|line| !line.is_empty());
    lines(a).eq(lines(b))
}

/// Whether `new` has a line that stands for code which the model did not write out.
pub fn has_placeholder(new: &str, old: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
        r"(?imx) ^[\ \t]* (\.\.\.$ | (\#|//|/\*|--) [\ (\[]* (\.\.\. | … | existing\ code | same\ as\ before | .*\bunchanged\W*$
          | (the\ )? (rest\ of|remaining|other)\ (the\ |your\ )? (code|file|class|function|method)) .*)",
    )
    .expect("a valid pattern")
    });
    let found = |text| PLACEHOLDER.find_iter(text).map(|line| line.as_str().trim()).collect::<HashSet<_>>();
    !found(new).is_subset(&found(old))
}
