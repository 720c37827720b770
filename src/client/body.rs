//! The body that hyper writes to the client.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::call::Flow;
use crate::wire::outbox::Outbox;

/// Gathering stops here, which also bounds what a client that does not read can hold.
const WRITE_SIZE: usize = 32 << 10;

#[derive(Default)]
pub struct ClientBody {
    /// `None` for a whole body, and after a flow's end.
    flow: Option<Flow>,
    gathered: Outbox,
    ending: Ending,
    companion: Option<Box<dyn Send>>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Ending {
    #[default]
    Clean,
    /// hyper drops what it has not written when a body fails, so it gets a turn to write first.
    AboutToBreak,
    Broken,
}

#[derive(Debug, thiserror::Error)]
#[error("the provider's response broke off")]
pub struct Broken;

impl ClientBody {
    pub fn whole(bytes: Bytes) -> Self {
        let mut body = Self::default();
        body.gathered.push(bytes);
        body
    }

    pub fn flowing(flow: Flow) -> Self {
        Self { flow: Some(flow), ..Self::default() }
    }

    /// Drops `companion` when the body has been sent or abandoned, after the flow.
    pub fn keep(&mut self, companion: impl Send + 'static) {
        self.companion = Some(Box::new(companion));
    }

    fn is_settled(&self) -> bool {
        self.flow.is_none() && self.ending == Ending::Clean
    }
}

impl http_body::Body for ClientBody {
    type Data = Bytes;
    type Error = Broken;

    /// Gathers all that is ready, so that one read from the provider stays one write.
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let body = self.get_mut();
        while let Some(flow) = body.flow.as_mut().filter(|_| body.gathered.len() < WRITE_SIZE) {
            match flow.as_mut().poll_next(cx) {
                Poll::Ready(Some(Ok(piece))) => body.gathered.push(piece),
                Poll::Ready(Some(Err(_))) => (body.flow, body.ending) = (None, Ending::AboutToBreak),
                Poll::Ready(None) => body.flow = None,
                Poll::Pending if body.gathered.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        if !body.gathered.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(body.gathered.take()))));
        }
        match body.ending {
            Ending::Clean => Poll::Ready(None),
            Ending::AboutToBreak => {
                body.ending = Ending::Broken;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Ending::Broken => Poll::Ready(Some(Err(Broken))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.is_settled() && self.gathered.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_settled() { SizeHint::with_exact(self.gathered.len() as u64) } else { SizeHint::default() }
    }
}
