//! Hashes a system prompt without the times of day in it, so that a clock does not make it another prompt.

use crate::core::fingerprint_after;

/// Folds `text` into `hash`, except for each `H:MM` or `HH:MM`, with any seconds and their fraction.
pub fn hash_without_times(mut hash: u64, text: &[u8]) -> u64 {
    let is_digit = |byte: &&u8| byte.is_ascii_digit();
    let mut start = 0;
    for colon in memchr::memchr_iter(b':', text) {
        let Some(before) = text.get(start..colon) else { continue };
        let after = &text[colon + 1..];
        let hour_len = before.iter().rev().take_while(is_digit).count();
        if matches!(hour_len, 1 | 2) && after.iter().take_while(is_digit).count() == 2 {
            hash = fingerprint_after(hash, &before[..before.len() - hour_len]);
            start = colon + 1 + after.iter().take_while(|it| is_digit(it) || b":.".contains(it)).count();
        }
    }
    fingerprint_after(hash, &text[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_times_of_day_are_ignored() {
        for (first, second, expected) in [
            ("It is 9:59. Be brief.", "It is 10:00. Be brief.", true),
            ("2027-01-07T17:27:37.5Z", "2027-01-07T17:28:01.123456Z", true),
            ("At 10:00, agent 1", "At 10:00, agent 2", false),
            ("10.0.0.1:8080", "10.0.0.2:8080", false),
            (":", "1:", false),
        ] {
            let [a, b] = [first, second].map(|text| hash_without_times(0, text.as_bytes()));
            assert_eq!(a == b, expected, "{first}");
        }
    }
}
