//! Bodies that are not a generation's events: read whole, or passed on as they come.

use std::task::Poll;

use bytes::Bytes;

use super::Call;
use super::Flow;
use super::stall::Stall;
use crate::core::Failure;
use crate::upstream::Download;
use crate::wire::outbox::Outbox;

pub enum Gathered {
    Whole(Bytes),
    /// A limit was reached with this much read.
    Beginning(Bytes),
}

/// A body up to this size is read whole however short memory is, so that an error can always be judged.
const ALWAYS_FITS: usize = 64 << 10;

/// Reads a body until its end, `limit` or the end of the memory budget.
pub async fn gather(call: &Call, download: &mut Download, limit: usize) -> Result<Gathered, Failure> {
    let (mut read, mut room) = (Outbox::default(), None);
    let is_whole = loop {
        let Some(chunk) = download.chunk().await else { break true };
        read.push(chunk?);
        let has_room = read.len() <= ALWAYS_FITS
            || room.get_or_insert_with(|| call.request.head.snapshot.memory.room()).try_grow_to(read.len());
        if read.len() > limit || !has_room {
            break false;
        }
    };
    let bytes = match room {
        Some(room) => room.attach(read.take()),
        None => read.take(),
    };
    Ok(if is_whole { Gathered::Whole(bytes) } else { Gathered::Beginning(bytes) })
}

/// Passes on `beginning`, then the rest of `download`.
pub fn opaque(call: &Call, mut beginning: Bytes, mut download: Download) -> Flow {
    let (route, stats) = (call.route.clone(), call.stats().clone());
    let idle = route.config.timeouts.idle.map(|span| span.0);
    let mut stall = Stall::new(idle, crate::core::now());
    Box::pin(futures_util::stream::poll_fn(move |cx| {
        if !beginning.is_empty() {
            return Poll::Ready(Some(Ok(std::mem::take(&mut beginning))));
        }
        stall.resume();
        let item = match download.poll_chunk(cx) {
            Poll::Ready(item) => item,
            Poll::Pending => {
                Some(Err(Failure::timeout("more of the response", std::task::ready!(stall.poll_expired(cx)))))
            }
        };
        match &item {
            Some(Err(failure)) => route.metrics.errors[failure.cause as usize].inc(),
            // A body of known length gets no last poll.
            _ if item.is_none() || download.known_len() == Some(0) => stats.account().is_whole = true,
            _ => {}
        }
        stall.restart(idle);
        stall.pause();
        Poll::Ready(item)
    }))
}
