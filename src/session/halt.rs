//! Stops a call, wherever it is waiting or streaming, when a signal gives a reason to.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::{FutureExt, Stream};

use crate::call::{Body, CallStats, Flow, Outcome, Reply};
use crate::core::Failure;

/// Runs `work`, and then its body, until `signal` gives the failure that the client is to see instead.
/// For layers above `recover`. The signal is polled with each piece of a stream, so it should take no lock.
pub async fn halting<S>(work: BoxFuture<'static, Outcome>, mut signal: S, stats: Arc<CallStats>) -> Outcome
where
    S: Future<Output = Failure> + Unpin + Send + 'static,
{
    Ok(halting_body(halting_head(work, &mut signal).await?, signal, stats))
}

pub async fn halting_head(
    work: BoxFuture<'static, Outcome>,
    signal: impl Future<Output = Failure> + Unpin,
) -> Outcome {
    match select(signal, work).await {
        Either::Left((failure, _)) => Err(failure),
        Either::Right((outcome, _)) => outcome,
    }
}

/// `signal` is dropped after the provider's stream, so by then `stats` has that stream's tokens.
pub fn halting_body<S>(reply: Reply, signal: S, stats: Arc<CallStats>) -> Reply
where
    S: Future<Output = Failure> + Unpin + Send + 'static,
{
    let watched = |flow| Box::pin(Haltable { flow: Some(flow), signal, has_fired: false, stats });
    let body = match reply.body {
        Body::Stream(flow) => Body::Stream(watched(flow)),
        Body::Opaque(flow) => Body::Opaque(watched(flow)),
        whole => whole,
    };
    Reply { body, ..reply }
}

struct Haltable<S> {
    flow: Option<Flow>,
    signal: S,
    has_fired: bool,
    stats: Arc<CallStats>,
}

impl<S: Future<Output = Failure> + Unpin> Stream for Haltable<S> {
    type Item = Result<Bytes, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        if !self.has_fired
            && let Poll::Ready(failure) = self.signal.poll_unpin(cx)
        {
            self.has_fired = true;
            // A client that has its answer's finish, or an error, is left to read the last framing.
            let is_settled = {
                let account = self.stats.account();
                account.is_whole || account.has_failed
            };
            if !is_settled {
                self.flow = None;
                return Poll::Ready(Some(Err(failure)));
            }
        }
        self.flow.as_mut().map_or(Poll::Ready(None), |flow| flow.as_mut().poll_next(cx))
    }
}
