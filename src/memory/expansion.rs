//! Undoes a body's compression within the budget, and off the worker's thread.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::Semaphore;

use super::{Budget, Room};
use crate::core::off_thread;
use crate::wire::coding::Coding;

/// Decoding this much takes about a millisecond.
const SMALL_BODY: usize = 2 << 20;

/// A decoder's own buffers are outside the budget, so few run at once. Small bodies never queue behind large ones.
static SMALL_DECODERS: Semaphore = Semaphore::const_new(4);
static LARGE_DECODERS: Semaphore = Semaphore::const_new(1);

/// A compressed body whose plain length is known. A few kilobytes can expand to any limit, so none of a large
/// one is kept before there is room for it.
pub struct Measured<'a> {
    coding: Coding,
    body: &'a Bytes,
    small_text: Option<Vec<u8>>,
    pub len: usize,
}

impl<'a> Measured<'a> {
    /// More than `limit` bytes is `FileTooLarge`.
    pub async fn new(coding: Coding, body: &'a Bytes, limit: usize, room: &mut Room) -> io::Result<Self> {
        let (small_text, len) =
            match decode_in(&SMALL_DECODERS, coding, body, limit.min(SMALL_BODY), Vec::new()).await {
                Ok((text, len)) => (room.try_grow_to(len).then_some(text), len),
                Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                    (None, decode_in(&LARGE_DECODERS, coding, body, limit, io::sink()).await?.1)
                }
                Err(error) => return Err(error),
            };
        Ok(Self { coding, body, small_text, len })
    }

    /// `room` has been grown to `len`.
    pub async fn expand(self, room: Room) -> io::Result<Bytes> {
        let Self { coding, body, small_text, len } = self;
        Ok(room.attach(match small_text {
            Some(text) => text,
            None => decode_in(&LARGE_DECODERS, coding, body, len, Vec::with_capacity(len)).await?.0,
        }))
    }
}

impl Budget {
    /// A whole answer in plain form, of at most `limit` bytes. It has been paid for, so new work makes way for it.
    pub async fn plain_answer(&self, headers: &HeaderMap, body: &Bytes, limit: usize) -> io::Result<Bytes> {
        let Some(coding) = Coding::of(headers)?.filter(|_| !body.is_empty()) else { return Ok(body.clone()) };
        Box::pin(async {
            let mut room = self.room();
            let measured = Measured::new(coding, body, limit, &mut room).await?;
            room.count(measured.len);
            measured.expand(room).await
        })
        .await
    }
}

async fn decode_in<W: io::Write + Send + 'static>(
    decoders: &'static Semaphore,
    coding: Coding,
    body: &Bytes,
    limit: usize,
    mut output: W,
) -> io::Result<(W, usize)> {
    let (turn, body) = (decoders.acquire().await, body.clone());
    off_thread(move || {
        let _turn = turn;
        coding.decode_into(&body, limit, &mut output).map(|len| (output, len))
    })
    .await
}

#[cfg(test)]
mod tests {
    use http::header;

    use super::*;
    use crate::core::setting::Size;

    #[tokio::test]
    async fn an_expanded_answer_counts_until_it_is_dropped_and_is_never_refused_room() {
        let headers = HeaderMap::from_iter([(header::CONTENT_ENCODING, "zstd".parse().unwrap())]);
        for len in [1000, SMALL_BODY + 1] {
            let (budget, body) =
                (Budget::new(Size(len)), zstd::encode_all(&vec![0; len][..], 1).unwrap().into());
            let first = budget.plain_answer(&headers, &body, len).await.unwrap();
            assert!(!budget.room().try_grow_to(1));
            assert!(budget.plain_answer(&headers, &body, len).await.unwrap() == first && first.len() == len);
            assert!(budget.plain_answer(&headers, &body, len - 1).await.is_err());
            drop(first);
            assert!(budget.room().try_grow_to(len));
        }
    }
}
