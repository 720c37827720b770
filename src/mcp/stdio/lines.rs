//! Reads newline-delimited messages, in bounded memory.

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::core::setting::Size;

/// An envelope's strings are replaced by `""` above this length, and its remainder is dropped above the other.
const MAX_STRING_LEN: usize = 4096;
const MAX_ENVELOPE_LEN: usize = 64 << 10;

pub enum Line {
    /// Without its line break.
    Complete(Bytes),
    /// The line exceeded the limit and was discarded. This is its top-level object with all nested values emptied,
    /// which is enough to find its `id` and `method`.
    Oversized(Vec<u8>),
}

/// The next line that is not blank. `None` at the end of `input`.
pub async fn read_line(input: &mut (impl AsyncBufRead + Unpin), limit: Size) -> Option<Line> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let read = input.take((limit.0 as u64).saturating_add(1)).read_until(b'\n', &mut line).await.ok()?;
        if read == 0 {
            return None;
        } else if read > limit.0 {
            return Some(Line::Oversized(discard_line(input, line).await));
        }
    }
    line.truncate(line.trim_ascii_end().len());
    Some(Line::Complete(line.into()))
}

/// Reads the rest of the line that begins with `chunk`, and returns its envelope.
async fn discard_line(input: &mut (impl AsyncBufRead + Unpin), mut chunk: Vec<u8>) -> Vec<u8> {
    let mut envelope = Envelope::default();
    while !chunk.is_empty() {
        envelope.push(&chunk);
        if chunk.ends_with(b"\n") {
            break;
        }
        chunk = Vec::new();
        let _ = input.take(1 << 20).read_until(b'\n', &mut chunk).await;
    }
    envelope.text
}

#[derive(Default)]
struct Envelope {
    text: Vec<u8>,
    depth: usize,
    /// The content so far of the string that is being read, up to just over `MAX_STRING_LEN`.
    string: Option<Vec<u8>>,
    is_escaped: bool,
}

impl Envelope {
    fn push(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            let mut len = 1;
            match &mut self.string {
                Some(string) if byte == b'"' && !self.is_escaped => {
                    let content = if string.len() > MAX_STRING_LEN { &[][..] } else { string };
                    let quoted = [b"\"", content, b"\""].concat();
                    self.string = None;
                    self.keep(&quoted);
                }
                Some(string) => {
                    if !self.is_escaped {
                        len = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len()).max(1);
                    }
                    self.is_escaped = !self.is_escaped && byte == b'\\';
                    string.extend_from_slice(&bytes[..len.min(MAX_STRING_LEN + 1 - string.len())]);
                }
                None if byte == b'"' => self.string = Some(Vec::new()),
                None => {
                    self.depth -= usize::from(matches!(byte, b'}' | b']') && self.depth > 0);
                    self.keep(&[byte]);
                    self.depth += usize::from(matches!(byte, b'{' | b'['));
                }
            }
            bytes = &bytes[len..];
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.depth <= 1 && self.text.len() < MAX_ENVELOPE_LEN {
            self.text.extend_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_keeps_only_top_level_scalars_however_the_input_is_chunked() {
        let long = r#"\"}\\"#.repeat(MAX_STRING_LEN);
        let line = format!(r#"{{"result":{{"id":1,"a":["{long}",{{}}]}},"b":"{long}","id":"x\"\\"}}"#);
        for chunk_len in [1, 2, 3, 7, line.len()] {
            let mut envelope = Envelope::default();
            line.as_bytes().chunks(chunk_len).for_each(|chunk| envelope.push(chunk));
            assert_eq!(str::from_utf8(&envelope.text), Ok(r#"{"result":{},"b":"","id":"x\"\\"}"#));
        }
    }
}
