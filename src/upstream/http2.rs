//! An HTTP/2 connection. It uses `h2` itself, since hyper hides pings and does not tell which streams never ran.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use http::{Method, Request, Response, header};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::dial::Socket;
use super::liveness::Line;
use super::{Payload, Unanswered, no_response};
use crate::wire::headers;

/// However many a server allows, one broken connection should not cut more calls than this.
const MAX_STREAMS: usize = 96;
/// A client that stops reading holds one small window, and never its neighbours'.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_HEAD: u32 = 64 << 10;

pub struct Http2 {
    /// `None` once the server takes no new streams.
    sender: Mutex<Option<SendRequest<Payload>>>,
    task: JoinHandle<Result<(), h2::Error>>,
    line: Arc<Line>,
}

/// One exchange. It holds a place among the connection's streams, and dropping it cancels the stream.
pub struct Stream {
    connection: Arc<Http2>,
    /// The length of the request's body, until the response's head has come.
    uploading: u64,
    request: Option<SendStream<Payload>>,
}

pub struct Body {
    chunks: RecvStream,
    pub remaining: Option<u64>,
    _stream: Stream,
}

impl Http2 {
    pub async fn over(socket: Socket, line: Arc<Line>) -> Result<Arc<Self>, h2::Error> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        // Until the server has named its limit, only one stream is sure to fit.
        builder.initial_max_send_streams(1).max_header_list_size(MAX_HEAD).enable_push(false);
        let (sender, mut connection) = builder.handshake(socket).await?;
        line.use_pings(connection.ping_pong().expect("they are taken only here"));
        Ok(Arc::new(Self { sender: Mutex::new(Some(sender)), task: tokio::spawn(connection), line }))
    }

    pub fn is_open(&self) -> bool {
        !self.task.is_finished() && self.sender.lock().is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.line.exchanges() == 0
    }

    /// A stream past the server's limit would queue unseen.
    pub fn has_room(&self) -> bool {
        let allowed = self.sender.lock().as_ref().map_or(0, SendRequest::current_max_send_streams);
        self.line.exchanges() < allowed.min(MAX_STREAMS) && !self.task.is_finished()
    }

    pub fn stream(self: &Arc<Self>) -> Stream {
        self.line.begin_exchange();
        Stream { connection: self.clone(), uploading: 0, request: None }
    }
}

impl Stream {
    pub(super) async fn send(mut self, request: Request<Payload>) -> Result<Response<Box<Body>>, Unanswered> {
        let (mut head, payload) = request.into_parts();
        let (len, is_head) = (payload.remaining() as u64, head.method == Method::HEAD);
        if len > 0 || matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            head.headers.insert(header::CONTENT_LENGTH, len.into());
        }
        let (connection, head) = (&*self.connection, Request::from_parts(head, ()));
        let sender = connection.sender.lock().clone();
        let opened =
            sender.map_or(Err(Reason::NO_ERROR.into()), |mut sender| sender.send_request(head, len == 0));
        let (response, request) = opened.map_err(|error| {
            *connection.sender.lock() = None;
            Unanswered::Unsent(no_response(&error, false))
        })?;
        connection.line.begin_upload(len);
        self.uploading = len;
        let request = self.request.insert(request);
        if len > 0 {
            // If the stream has failed, its response says how.
            let _ = request.send_data(payload, true);
        }
        let response =
            response.await.map_err(|error| Unanswered::Sent(no_response(&error, !never_ran(&error))))?;
        self.connection.line.end_upload(std::mem::take(&mut self.uploading));
        let declared =
            headers::text(response.headers(), header::CONTENT_LENGTH).and_then(|len| len.parse().ok());
        let remaining = if is_head || response.body().is_end_stream() { Some(0) } else { declared };
        Ok(response.map(|chunks| Box::new(Body { chunks, remaining, _stream: self })))
    }
}

/// RFC 9113, section 8.7. `h2` fails a stream with the server's `GOAWAY` only if it lies past the last one taken.
fn never_ran(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM))
}

impl Drop for Stream {
    fn drop(&mut self) {
        // This sends nothing on a stream that has ended, and drops an upload that is still queued.
        if let Some(request) = &mut self.request {
            request.send_reset(Reason::CANCEL);
        }
        self.connection.line.end_upload(self.uploading);
        self.connection.line.end_exchange();
    }
}

impl Body {
    pub fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let chunk = ready!(self.chunks.poll_data(cx));
        if let Some(Ok(chunk)) = &chunk {
            self.chunks.flow_control().release_capacity(chunk.len())?;
            self.remaining = self.remaining.map(|len| len.saturating_sub(chunk.len() as u64));
        }
        Poll::Ready(chunk)
    }
}
