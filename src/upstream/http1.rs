//! An HTTP/1.1 connection that is driven by the task that uses it. With a task of its own, each event of a
//! stream would cost four polls rather than one.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;

use super::dial::Socket;
use super::early_refusal::ReadsLast;
use super::liveness::Line;
use super::{Payload, Unanswered, no_response};
use crate::core::Wakeup;

pub struct Http1 {
    pub line: Arc<Line>,
    sender: SendRequest<Full<Payload>>,
    /// `None` once it has closed.
    connection: Option<http1::Connection<ReadsLast, Full<Payload>>>,
    wakeup: Wakeup,
}

impl Http1 {
    pub async fn over(socket: Socket, line: Arc<Line>) -> hyper::Result<Box<Self>> {
        let (sender, connection) = http1::handshake(ReadsLast(TokioIo::new(socket))).await?;
        Ok(Box::new(Self { line, sender, connection: Some(connection), wakeup: Wakeup::default() }))
    }

    pub(super) fn send(
        &mut self,
        request: Request<Payload>,
    ) -> impl Future<Output = Result<Response<Incoming>, Unanswered>> {
        let response = self.sender.try_send_request(request.map(Full::new));
        async move {
            let mut response = pin!(response);
            let sent = std::future::poll_fn(|cx| self.drive(cx, |cx| response.as_mut().poll(cx))).await;
            sent.map_err(|mut error| match error.take_message() {
                Some(_) => Unanswered::Unsent(no_response(error.error(), false)),
                None => Unanswered::Sent(no_response(error.error(), true)),
            })
        }
    }

    /// Works the connection until `poll`, which waits on its response or body, is ready.
    pub fn drive<T>(&mut self, cx: &Context, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
        loop {
            let polled = poll(&mut self.wakeup.context());
            if polled.is_ready() {
                return polled;
            } else if !self.work() && self.wakeup.may_sleep(cx) {
                return Poll::Pending;
            }
        }
    }

    /// Whether it can take a request now. This also notices a server that has closed it.
    pub fn is_reusable(&mut self) -> bool {
        while self.work() {}
        self.sender.is_ready()
    }

    /// Polls the connection if anything has happened to it, and says whether so.
    fn work(&mut self) -> bool {
        let is_due = self.wakeup.take_due();
        let cx = &mut self.wakeup.context();
        // Its errors reach the response or the body.
        self.connection.take_if(|connection| is_due && connection.poll_unpin(cx).is_ready());
        is_due
    }
}
