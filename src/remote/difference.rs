//! An upload: a request's body, written as its difference from an earlier one.
//!
//! What the two share at either end is only counted, which is nearly all of a turn and costs a comparison. The
//! middle is compressed by zstd against the base's middle and the text just before it.

use bytes::{Buf, BufMut, Bytes};
use zstd::zstd_safe::{CCtx, CParameter, DCtx, compress_bound};

use crate::memory::Budget;

const LEVEL: i32 = 3;
/// How much of the shared beginning the middle may quote.
const CONTEXT: usize = 64 << 10;
/// Beyond this, zstd's ordinary tables forget the start of the base.
const LONG_BASE: usize = 256 << 10;
const HEADER_LEN: usize = 16 + 4 * 8;
const NO_BASE: u64 = u64::MAX;

/// An earlier body, named by its call.
#[derive(Clone)]
pub struct Base {
    pub call: u64,
    pub body: Bytes,
}

pub struct Difference {
    hash: [u8; 16],
    /// Of the whole body.
    pub len: usize,
    pub base: Option<u64>,
    prefix: usize,
    suffix: usize,
    middle: Bytes,
}

/// The most that bases may take together.
pub fn base_capacity(budget: &Budget) -> usize {
    budget.limit().0 / 8
}

/// The longest upload that a body of `len` bytes can give.
pub fn longest_upload(len: usize) -> usize {
    len.saturating_add(len / 128).saturating_add(1024)
}

pub fn encode(body: &[u8], base: Option<&Base>) -> Bytes {
    let earlier = base.map_or(&[][..], |base| &base.body);
    let prefix = common_prefix(body, earlier);
    let suffix = common_suffix(&body[prefix..], &earlier[prefix..]);
    let (middle, dictionary) = (&body[prefix..body.len() - suffix], dictionary(earlier, prefix, suffix));

    let mut context = CCtx::create();
    let window_log = (dictionary.len() + middle.len()).next_power_of_two().ilog2().clamp(10, 30);
    let mut compressed = Vec::with_capacity(compress_bound(middle.len()));
    (context.set_parameter(CParameter::CompressionLevel(LEVEL)))
        .and_then(|_| context.set_parameter(CParameter::WindowLog(window_log)))
        .and_then(|_| {
            context.set_parameter(CParameter::EnableLongDistanceMatching(dictionary.len() > LONG_BASE))
        })
        .and_then(|_| context.ref_prefix(dictionary))
        .and_then(|_| context.compress2(&mut compressed, middle))
        .expect("the parameters are in range, and the buffer fits any input");

    let mut upload = Vec::with_capacity(HEADER_LEN + compressed.len());
    upload.put_slice(&hash(body));
    for number in [body.len() as u64, base.map_or(NO_BASE, |base| base.call), prefix as u64, suffix as u64] {
        upload.put_u64(number);
    }
    upload.put_slice(&compressed);
    upload.into()
}

impl Difference {
    pub fn parse(mut upload: Bytes) -> Option<Self> {
        let mut hash = [0; 16];
        upload.try_copy_to_slice(&mut hash).ok()?;
        let [len, base, prefix, suffix] = [(); 4].map(|()| upload.try_get_u64().ok());
        let [len, prefix, suffix] = [len?, prefix?, suffix?].map(|count| usize::try_from(count).ok());
        let base = Some(base?).filter(|base| *base != NO_BASE);
        Some(Self { hash, len: len?, base, prefix: prefix?, suffix: suffix?, middle: upload })
    }

    /// The body, unless `base` is not the one that it was written against. It takes `len` bytes of memory.
    pub fn apply(&self, base: &[u8]) -> Option<Vec<u8>> {
        let shared =
            self.prefix.checked_add(self.suffix).filter(|shared| *shared <= base.len().min(self.len))?;
        let mut body = vec![0; self.len];
        let (prefix, rest) = body.split_at_mut(self.prefix);
        let (middle, suffix) = rest.split_at_mut(self.len - shared);
        prefix.copy_from_slice(&base[..self.prefix]);
        suffix.copy_from_slice(&base[base.len() - self.suffix..]);
        let mut context = DCtx::create();
        context.ref_prefix(dictionary(base, self.prefix, self.suffix)).ok()?;
        context.decompress(middle, &self.middle).ok()?;
        (hash(&body) == self.hash).then_some(body)
    }
}

fn dictionary(base: &[u8], prefix: usize, suffix: usize) -> &[u8] {
    &base[prefix.saturating_sub(CONTEXT)..base.len() - suffix]
}

fn hash(body: &[u8]) -> [u8; 16] {
    *blake3::hash(body).as_bytes().first_chunk().expect("a hash has 32 bytes")
}

/// Whole blocks are compared first, since that is far quicker than byte by byte.
const BLOCK: usize = 256;

pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let same = BLOCK * a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    let same = BLOCK * a.rchunks_exact(BLOCK).zip(b.rchunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[..a.len() - same], &b[..b.len() - same]);
    same + a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// Runs `work` on `len` bytes, off the thread if it would hold up the other calls there.
pub async fn run<T: Send + 'static>(len: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    crate::core::off_thread_if(len > 256 << 10, work).await
}
