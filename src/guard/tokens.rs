//! Estimates tokens from the kinds of characters in a text. A long text is sampled, so its length costs little.

use crate::dialect::conversation::{Part, escaped};

/// Providers charge an image by its pixels, not its bytes: about this much for a screenshot.
const MEDIA: usize = 1000;
/// The role and delimiters of a message, call or result.
pub const FRAMING: usize = 4;

const WINDOW: usize = 64;
const FEWEST_WINDOWS: usize = 6;
const MOST_WINDOWS: usize = 128;
const BYTES_PER_WINDOW: usize = 1024;

#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    pub tokens: usize,
    pub characters: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Lower,
    Upper,
    Digit,
    Space,
    Control,
    Punctuation,
    /// Accented Latin, Cyrillic, Arabic and the like.
    Alphabetic,
    /// Chinese, Japanese and Korean.
    Wide,
    Emoji,
}

const ASCII_KINDS: [Kind; 128] = {
    let (mut kinds, mut byte) = ([Kind::Punctuation; 128], 0);
    while byte < 128 {
        kinds[byte as usize] = match byte {
            b'a'..=b'z' => Kind::Lower,
            b'A'..=b'Z' => Kind::Upper,
            b'0'..=b'9' => Kind::Digit,
            b' ' => Kind::Space,
            ..b' ' => Kind::Control,
            _ => Kind::Punctuation,
        };
        byte += 1;
    }
    kinds
};

/// Hundredths of a token for a character (column) after another (row), both in the order of `Kind`. They are a
/// least-squares fit to the mean of three tokenizers; docs/guards.md has the errors on other texts.
#[rustfmt::skip]
const COST: [[u8; 9]; 9] = [
    [ 9, 160, 140, 83, 49, 75, 22, 70, 200],
    [ 9,  12, 140, 83, 49, 75, 22, 70, 200],
    [55,  55,  50, 83, 49, 75, 22, 70, 200],
    [ 5,   5, 140,  1, 49, 75, 22, 70, 200],
    [ 5,   5, 140, 83, 49, 75, 22, 70, 200],
    [ 5,   5, 140, 83, 49, 20, 22, 70, 200],
    [ 9,   5, 140, 83, 49, 75, 22, 70, 200],
    [ 5,   5, 140, 83, 49, 75, 22, 70, 200],
    [ 5,   5, 140, 83, 49, 75, 22, 70, 200],
];

/// The kind of the first character, and its length.
#[inline]
fn first_kind(text: &[u8]) -> (Kind, usize) {
    // The commonest characters need no decoding: U+3000 is where the lead byte reaches E3.
    if let [0xE3..=0xEF, _, _, ..] = text {
        return (Kind::Wide, 3);
    }
    let (character, len) = escaped::first(text);
    let kind = match character as usize {
        code @ ..0x80 => ASCII_KINDS[code],
        0x80..0x800 => Kind::Alphabetic,
        0x800..0x10000 => Kind::Wide,
        _ => Kind::Emoji,
    };
    (kind, len)
}

#[derive(Default)]
struct Sample {
    bytes: usize,
    characters: usize,
    hundredths: usize,
}

impl Sample {
    /// Takes the characters that begin in the first `bytes` of `text`.
    fn take(&mut self, text: &[u8], bytes: usize, mut previous: Kind) {
        let (mut at, end) = (0, bytes.min(text.len()));
        while at < end {
            let (kind, len) = first_kind(&text[at..]);
            self.hundredths += usize::from(COST[previous as usize][kind as usize]);
            self.characters += 1;
            (at, previous) = (at + len, kind);
        }
        self.bytes += at;
    }
}

/// `text` is JSON, or what stands between the quotes of a JSON string.
pub fn of_text(text: &[u8]) -> Estimate {
    let mut sample = Sample::default();
    if text.len() <= FEWEST_WINDOWS * WINDOW {
        sample.take(text, text.len(), Kind::Space);
    } else {
        let windows = (text.len() / BYTES_PER_WINDOW).clamp(FEWEST_WINDOWS, MOST_WINDOWS);
        let stride = text.len() / windows;
        for window in 0..windows {
            let rest = &text[escaped::near_boundary(text, window * stride + (stride - WINDOW) / 2)..];
            let (previous, len) = first_kind(rest);
            sample.take(&rest[len..], WINDOW, previous);
        }
    }
    let scaled = |count: usize| (count as u64 * text.len() as u64 / sample.bytes.max(1) as u64) as usize;
    Estimate { tokens: scaled(sample.hundredths).div_ceil(100), characters: scaled(sample.characters) }
}

/// Counts what the model reads, and so not ids, signatures or cache markers. Results count for nothing here, since
/// they may be cut.
pub fn of_part(part: &Part) -> usize {
    match part {
        Part::Text(text) | Part::Thinking { text, .. } => of_text(text.escaped()).tokens,
        Part::Call(call) => FRAMING + of_text(call.name).tokens + of_text(call.arguments.raw()).tokens,
        Part::Media(_) => MEDIA,
        Part::Other(raw) => of_text(raw.raw()).tokens,
        Part::Result(_) => 0,
    }
}
