//! Keeps a request inside its route's base path, which may be all that the route's key is meant to reach.

use std::borrow::Cow;

use http::StatusCode;
use percent_encoding::percent_decode;

use crate::core::Failure;

/// Each gateway on the way may decode the path once more. No client needs this many layers.
const MAX_ENCODINGS: usize = 4;

pub fn check(path: &str) -> Result<(), Failure> {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_some() && may_climb(path.as_bytes(), MAX_ENCODINGS) {
        let message = "the path must not hold a `..` segment, however it is encoded";
        return Err(Failure::refusal(StatusCode::BAD_REQUEST, "invalid_path", message));
    }
    Ok(())
}

/// Whether some server could read a segment as `..`.
fn may_climb(path: &[u8], encodings_left: usize) -> bool {
    if let Cow::Owned(decoded) = percent_decode(path).into() {
        return encodings_left == 0 || may_climb(&decoded, encodings_left - 1);
    }
    // Servers variously end a segment at its parameters, at a decoded `?` or `#`, or at a NUL.
    let has_dots = path
        .split(|byte| b"/\\;?#\0".contains(byte))
        .any(|segment| segment.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b".."));
    // Old servers read overlong UTF-8 and `%u002e` as dots and slashes.
    let is_disguised = path.windows(2).any(|pair| matches!(pair, [0xC0 | 0xC1, _] | [0xE0 | 0xF0, 0x80]))
        || path.windows(4).any(|escape| escape.eq_ignore_ascii_case(b"%u00"));
    has_dots || is_disguised
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_parent_is_refused() {
        for path in [
            "/..",
            "/a/../b",
            "/.%2E/b",
            "/..%2f..%2fadmin",
            "/a%2F..%2Fb",
            "/..%5cadmin",
            "/%252e%252e%252fadmin",
            "/%25252525252e%25252525252e/admin",
            "/..;/admin",
            "/..%3bx/admin",
            "/..%00/admin",
            "/..%20/admin",
            "/.%09./admin",
            "/..%3f",
            "/%c0%ae%c0%ae/admin",
            "/%u002e%u002e/admin",
        ] {
            assert!(check(path).is_err(), "{path}");
        }
    }

    #[test]
    fn dots_and_escapes_in_names_pass() {
        for path in [
            "/models/gemini-2.5-pro:generateContent",
            "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprofile%2Fus.claude-v1%3A0/converse",
            "/files/notes..txt",
            "/files/.env/.../100%25",
            "/files/%E6%9C%88%F0%9F%8C%99",
        ] {
            assert!(check(path).is_ok(), "{path}");
        }
    }
}
