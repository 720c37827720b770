//! An answer on the link: frames of a kind, a length and a payload.
//!
//! All but heartbeats are numbered, kept by the far end, and parts of one zstd stream that is flushed after each.
//! So an event is never delayed, and both ends keep their compression state across connections.

use std::io::Write;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use zstd::stream::raw::{CParameter, DParameter, Decoder, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;

use super::notes::Note;

/// A frame that is cut is sent again from its start, so frames are small.
pub const MAX_PLAIN: usize = 8 << 10;
const MAX_PAYLOAD: usize = MAX_PLAIN + 1024;
/// Above the largest error that is read whole, with every byte escaped.
const MAX_NOTE: usize = 128 << 20;
const WINDOW_LOG: u32 = 16;
const HEADER_LEN: usize = 3;

const HEARTBEAT: u8 = 0;
const DATA: u8 = 1;
const NOTE_PART: u8 = 2;
const NOTE_END: u8 = 3;

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// The far end's heartbeat: how many bytes of the upload have arrived.
    Uploaded(u64),
    Note(Box<Note>),
    /// Never empty.
    Data(Bytes),
}

pub fn heartbeat(uploaded: usize) -> Bytes {
    frame(HEARTBEAT, &(uploaded as u64).to_be_bytes())
}

fn frame(kind: u8, payload: &[u8]) -> Bytes {
    let mut frame = Vec::with_capacity(HEADER_LEN + payload.len());
    frame.put_u8(kind);
    frame.put_u16(payload.len().try_into().expect("a payload is at most MAX_PAYLOAD"));
    frame.put_slice(payload);
    frame.into()
}

pub struct Writer(Encoder<'static, Vec<u8>>);

impl Default for Writer {
    fn default() -> Self {
        let mut encoder = Encoder::new(Vec::new(), 1).expect("the level is in range");
        for parameter in [CParameter::WindowLog(WINDOW_LOG), CParameter::HashLog(12)] {
            encoder.set_parameter(parameter).expect("the parameter is in range");
        }
        Self(encoder)
    }
}

impl Writer {
    pub fn data(&mut self, data: &[u8]) -> impl Iterator<Item = Bytes> {
        data.chunks(MAX_PLAIN).map(|piece| self.compressed(DATA, piece))
    }

    pub fn note(&mut self, note: &Note) -> Vec<Bytes> {
        let json = serde_json::to_vec(note).expect("a note is plain data");
        let last = json.len().div_ceil(MAX_PLAIN) - 1;
        let kind = |index| if index == last { NOTE_END } else { NOTE_PART };
        json.chunks(MAX_PLAIN).enumerate().map(|(index, piece)| self.compressed(kind(index), piece)).collect()
    }

    fn compressed(&mut self, kind: u8, plain: &[u8]) -> Bytes {
        self.0.get_mut().clear();
        self.0.write_all(plain).and_then(|()| self.0.flush()).expect("a vector takes any bytes");
        frame(kind, self.0.get_ref())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Unreadable;

pub struct Reader {
    unread: BytesMut,
    decoder: Decoder<'static>,
    /// One byte longer than any frame's content, so that a longer one shows.
    plain: Vec<u8>,
    note: Vec<u8>,
    /// How many numbered frames have been read.
    pub count: u64,
}

impl Default for Reader {
    fn default() -> Self {
        let mut decoder = Decoder::new().expect("a decoder needs only memory");
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).expect("the parameter is in range");
        Self { unread: BytesMut::new(), decoder, plain: vec![0; MAX_PLAIN + 1], note: Vec::new(), count: 0 }
    }
}

impl Reader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// For a new connection, which goes on at frame number `count`.
    pub fn drop_unread(&mut self) {
        self.unread.clear();
    }

    /// `None` until more is pushed.
    pub fn next(&mut self) -> Result<Option<Frame>, Unreadable> {
        while let [kind, high, low, ..] = self.unread[..] {
            let len = usize::from(u16::from_be_bytes([high, low]));
            if len > MAX_PAYLOAD || kind > NOTE_END {
                return Err(Unreadable);
            } else if self.unread.len() < HEADER_LEN + len {
                break;
            }
            self.unread.advance(HEADER_LEN);
            let payload = self.unread.split_to(len);
            if let Some(frame) = self.read(kind, &payload)? {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    fn read(&mut self, kind: u8, payload: &[u8]) -> Result<Option<Frame>, Unreadable> {
        if kind == HEARTBEAT {
            let uploaded = u64::from_be_bytes(payload.try_into().map_err(|_| Unreadable)?);
            return Ok(Some(Frame::Uploaded(uploaded)));
        }
        let len = self.decompress(payload)?;
        self.count += 1;
        if kind == DATA {
            return Ok(Some(Frame::Data(Bytes::copy_from_slice(&self.plain[..len]))));
        }
        self.note.extend_from_slice(&self.plain[..len]);
        if kind == NOTE_PART {
            return if self.note.len() > MAX_NOTE { Err(Unreadable) } else { Ok(None) };
        }
        let note = serde_json::from_slice(&std::mem::take(&mut self.note)).map_err(|_| Unreadable)?;
        Ok(Some(Frame::Note(note)))
    }

    fn decompress(&mut self, payload: &[u8]) -> Result<usize, Unreadable> {
        let (mut input, mut output) = (InBuffer::around(payload), OutBuffer::around(&mut self.plain[..]));
        while input.pos() < payload.len() && output.pos() <= MAX_PLAIN {
            self.decoder.run(&mut input, &mut output).map_err(|_| Unreadable)?;
        }
        Some(output.pos()).filter(|len| (1..=MAX_PLAIN).contains(len)).ok_or(Unreadable)
    }
}
