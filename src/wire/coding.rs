//! Undoes a `Content-Encoding`, so that a compressed body can be read.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, header};
use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    Zstd,
    Brotli,
}

const BROTLI_BUFFER: usize = 8192;

impl Coding {
    /// `None` when the body is not encoded, and `Unsupported` for a coding that is not one of these.
    pub fn of(headers: &HeaderMap) -> io::Result<Option<Self>> {
        let Some(coding) = headers.get(header::CONTENT_ENCODING) else { return Ok(None) };
        Ok(Some(match &coding.as_bytes().to_ascii_lowercase()[..] {
            b"" | b"identity" => return Ok(None),
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"zstd" => Self::Zstd,
            b"br" => Self::Brotli,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }))
    }

    /// False for an empty body, and for `deflate` without its zlib header, which some servers take.
    pub fn may_read(self, body: &[u8]) -> bool {
        let has_zlib_header =
            |start: &[u8; 2]| start[0] & 0x0F == 8 && u16::from_be_bytes(*start).is_multiple_of(31);
        match self {
            Self::Deflate => body.first_chunk().is_some_and(has_zlib_header),
            _ => !body.is_empty(),
        }
    }

    /// Decodes a whole body, checks its end and its checksum, and returns its plain length. More than `limit`
    /// bytes is `FileTooLarge`.
    pub fn decode_into(self, body: &[u8], limit: usize, output: &mut impl Write) -> io::Result<usize> {
        let plain: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(body)?),
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(body, BROTLI_BUFFER)),
        };
        let len = io::copy(&mut plain.take((limit as u64).saturating_add(1)), output)? as usize;
        if len > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(len) }
    }
}

/// For a body that is decoded as it comes.
pub struct Decoder {
    input: Box<dyn Write + Send>,
    output: Sink,
}

#[derive(Clone)]
struct Sink {
    bytes: Arc<Mutex<Vec<u8>>>,
    limit: usize,
}

impl Write for Sink {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let mut bytes = self.bytes.lock();
        if bytes.len() + data.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        bytes.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    /// `None` when the body is not encoded. One push may yield `limit` bytes; more is `FileTooLarge`.
    pub fn for_headers(headers: &HeaderMap, limit: usize) -> io::Result<Option<Self>> {
        let Some(coding) = Coding::of(headers)? else { return Ok(None) };
        let output = Sink { bytes: Arc::default(), limit };
        let sink = output.clone();
        let input: Box<dyn Write + Send> = match coding {
            Coding::Gzip => Box::new(flate2::write::MultiGzDecoder::new(sink)),
            Coding::Deflate => Box::new(flate2::write::ZlibDecoder::new(sink)),
            Coding::Zstd => Box::new(zstd::stream::write::Decoder::new(sink)?),
            Coding::Brotli => Box::new(brotli_decompressor::DecompressorWriter::new(sink, BROTLI_BUFFER)),
        };
        Ok(Some(Self { input, output }))
    }

    pub fn push(&mut self, chunk: &[u8]) -> io::Result<Bytes> {
        self.input.write_all(chunk)?;
        self.input.flush()?;
        Ok(std::mem::take(&mut *self.output.bytes.lock()).into())
    }
}

/// A small body in plain form, of at most `limit` bytes. A large one belongs in the memory budget.
pub fn decode(headers: &HeaderMap, body: &Bytes, limit: usize) -> io::Result<Bytes> {
    let Some(coding) = Coding::of(headers)?.filter(|_| !body.is_empty()) else { return Ok(body.clone()) };
    let mut plain = Vec::new();
    coding.decode_into(body, limit, &mut plain).map(|_| plain.into())
}
