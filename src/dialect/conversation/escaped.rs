//! Counts and reads the characters between a JSON string's quotes, without decoding the string.

use std::char::REPLACEMENT_CHARACTER;

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// The first character and its length in bytes. `text` must not be empty. What is not Unicode reads as U+FFFD.
#[inline]
pub fn first(text: &[u8]) -> (char, usize) {
    match text[0] {
        b'\\' => first_escape(text),
        byte @ ..0x80 => (byte.into(), 1),
        _ => {
            let len = 1 + text[1..].iter().take_while(|&&byte| is_continuation(byte)).count();
            let character = str::from_utf8(&text[..len]).ok().and_then(|text| text.chars().next());
            (character.unwrap_or(REPLACEMENT_CHARACTER), len)
        }
    }
}

fn first_escape(text: &[u8]) -> (char, usize) {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
    };
    let (code, len) = match (text.get(1), unit(0)) {
        (_, Some(high @ 0xD800..0xDC00)) => match unit(6) {
            Some(low @ 0xDC00..0xE000) => (0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 12),
            _ => (high, 6),
        },
        (_, Some(code)) => (code, 6),
        (Some(b'n'), _) => (0x0A, 2),
        (Some(b'r'), _) => (0x0D, 2),
        (Some(b't'), _) => (0x09, 2),
        (Some(b'b'), _) => (0x08, 2),
        (Some(b'f'), _) => (0x0C, 2),
        (Some(&byte @ ..0x80), _) => (byte.into(), 2),
        _ => (b'\\'.into(), 1),
    };
    (char::from_u32(code).unwrap_or(REPLACEMENT_CHARACTER), len)
}

pub fn decode(mut text: &[u8]) -> String {
    let mut decoded = String::with_capacity(text.len());
    while !text.is_empty() {
        let (plain, rest) = text.split_at(memchr::memchr(b'\\', text).unwrap_or(text.len()));
        decoded.push_str(&String::from_utf8_lossy(plain));
        let escape = (!rest.is_empty()).then(|| first_escape(rest));
        decoded.extend(escape.map(|(character, _)| character));
        text = &rest[escape.map_or(0, |(_, len)| len)..];
    }
    decoded
}

pub fn encode(text: &str) -> Vec<u8> {
    let quoted = crate::wire::json::quote(text);
    quoted.as_bytes()[1..quoted.len() - 1].to_vec()
}

pub fn count(text: &[u8]) -> usize {
    advance(text, usize::MAX).1
}

/// Where the character after the first `characters` begins.
pub fn offset(text: &[u8], characters: usize) -> usize {
    advance(text, characters).0
}

/// Passes at most `most` characters, and returns how many bytes and characters that was.
fn advance(text: &[u8], most: usize) -> (usize, usize) {
    let (mut at, mut passed) = (0, 0);
    while at < text.len() && passed < most {
        if text[at] == b'\\' {
            at += first_escape(&text[at..]).1;
            passed += 1;
            continue;
        }
        let ahead = &text[at..][..(most - passed).min(text.len() - at)];
        let plain = &ahead[..memchr::memchr(b'\\', ahead).unwrap_or(ahead.len())];
        passed += match plain.is_ascii() {
            true => plain.len(),
            false => plain.iter().filter(|&&byte| !is_continuation(byte)).count(),
        };
        at += plain.len();
        at += text[at..].iter().take_while(|&&byte| is_continuation(byte)).count();
    }
    (at, passed)
}

/// The start of a character at or just before `at`, judged from the nearest bytes alone: good enough for a sample.
pub fn near_boundary(text: &[u8], at: usize) -> usize {
    let starts_it = |&start: &usize| match text[start..] {
        [b'\\', b'u', ..] => true,
        [lead, ..] => lead >= 0xC0 && is_continuation(text[at]),
        [] => false,
    };
    (at.saturating_sub(5)..=at).rfind(starts_it).unwrap_or(at)
}
