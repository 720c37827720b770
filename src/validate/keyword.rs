//! Finds forbidden keywords as whole words: `eval` is not found in `evaluate` or `retrieval`.

pub fn is_word(c: char) -> bool {
    // Scripts written without spaces have no word edges to respect.
    c.is_ascii_alphanumeric() || c == '_'
}

/// How often `keyword` stands in `text`. An end of it that is not a letter or digit needs no word edge.
pub fn count(text: &str, keyword: &str) -> usize {
    if keyword.is_empty() {
        return 0;
    }
    let whole = |&(at, _): &(usize, &str)| {
        let joins_before = keyword.starts_with(is_word) && text[..at].ends_with(is_word);
        let joins_after = keyword.ends_with(is_word) && text[at + keyword.len()..].starts_with(is_word);
        !joins_before && !joins_after
    };
    text.match_indices(keyword).filter(whole).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_count() {
        assert_eq!(count("evaluate(retrieval, literal_eval)", "eval"), 0);
        assert_eq!(count("eval(x); window.eval; 用eval吧", "eval"), 3);
        assert_eq!(count("sudo rm -rf /tmp", "rm -rf /"), 1);
        assert_eq!(count("anything", ""), 0);
    }
}
