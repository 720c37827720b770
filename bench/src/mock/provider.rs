//! The mock provider: a loopback server, on a thread of its own, that plays a script for each request.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response,
    body::{Frame, Incoming},
    http::request::Parts,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tls::Identity;

/// The shortest pause that the timer keeps: long enough for a proxy to read what came before it.
pub const TICK: Duration = Duration::from_millis(1);
/// The wait that a 429 asks for.
const RETRY_AFTER_MS: u64 = 20;

#[derive(Clone)]
pub enum Step {
    Send(Bytes),
    Pause,
    /// Waits until this long after the response began, so that a late step does not delay the next.
    At(Duration),
    Until(CancellationToken),
    Reset,
}

#[derive(Clone)]
pub enum Reply {
    Json(u16, Bytes),
    Stream(Arc<[Step]>),
    Reset,
}

pub trait Script: Send + Sync + 'static {
    /// Unless this is set, bodies are counted and dropped, and `reply` is given an empty one.
    const READS_BODIES: bool = false;

    fn reply(&self, head: &Parts, body: &[u8]) -> Reply;
}

impl Script for Reply {
    fn reply(&self, _: &Parts, _: &[u8]) -> Reply {
        self.clone()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
    TlsHttp2,
}

#[derive(Default)]
pub struct Counts {
    pub connections: AtomicUsize,
    pub requests: AtomicUsize,
    pub http2_requests: AtomicUsize,
    pub body_bytes: AtomicUsize,
}

pub struct Provider {
    pub address: SocketAddr,
    pub identity: Option<Identity>,
    pub counts: Arc<Counts>,
    _stop: DropGuard,
}

impl Provider {
    pub fn start<S: Script>(script: Arc<S>, transport: Transport) -> Result<Self> {
        let identity = (transport != Transport::Plain).then(Identity::new).transpose()?;
        let tls = identity
            .as_ref()
            .map(|identity| identity.acceptor(transport == Transport::TlsHttp2))
            .transpose()?;
        let runtime = crate::runtime()?;
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = {
            let _entered = runtime.enter();
            socket.listen(4096)?
        };
        let (address, counts, stop) =
            (listener.local_addr()?, Arc::<Counts>::default(), CancellationToken::new());
        let provider = Self { address, identity, counts: counts.clone(), _stop: stop.clone().drop_guard() };
        let accept = async move {
            loop {
                let (socket, _) = listener.accept().await.expect("the mock provider can accept");
                counts.connections.fetch_add(1, Relaxed);
                tokio::spawn(serve(socket, tls.clone(), script.clone(), counts.clone()));
            }
        };
        std::thread::spawn(move || runtime.block_on(stop.run_until_cancelled(accept)));
        Ok(provider)
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.identity.is_some() { "https" } else { "http" }, self.address)
    }
}

async fn serve<S: Script>(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    script: Arc<S>,
    counts: Arc<Counts>,
) -> Result<()> {
    socket.set_nodelay(true)?;
    // The provider only ever closes a connection as a fault, and that should be a real reset.
    socket.set_zero_linger()?;
    let service = service_fn(move |request| answer(request, script.clone(), counts.clone()));
    let Some(tls) = tls else {
        return Ok(http1::Builder::new().serve_connection(TokioIo::new(socket), service).await?);
    };
    let socket = tls.accept(socket).await?;
    if socket.get_ref().1.alpn_protocol() == Some(b"h2") {
        Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await?)
    } else {
        Ok(http1::Builder::new().serve_connection(TokioIo::new(socket), service).await?)
    }
}

async fn answer<S: Script>(
    request: Request<Incoming>,
    script: Arc<S>,
    counts: Arc<Counts>,
) -> Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
    let (head, mut incoming) = request.into_parts();
    let mut body = Vec::new();
    while let Some(frame) = incoming.frame().await {
        let data = frame?.into_data().ok().context("unexpected trailers")?;
        counts.body_bytes.fetch_add(data.len(), Relaxed);
        if S::READS_BODIES {
            body.extend_from_slice(&data);
        }
    }
    counts.requests.fetch_add(1, Relaxed);
    counts.http2_requests.fetch_add(usize::from(head.version == hyper::Version::HTTP_2), Relaxed);
    let response = Response::builder();
    Ok(match script.reply(&head, &body) {
        Reply::Reset => anyhow::bail!("scripted reset"),
        Reply::Stream(steps) => response.header("content-type", "text/event-stream").body(play(steps))?,
        Reply::Json(status, json) => {
            let response =
                if status == 429 { response.header("retry-after-ms", RETRY_AFTER_MS) } else { response };
            let body = Full::new(json).map_err(|never| match never {}).boxed_unsync();
            response.status(status).header("content-type", "application/json").body(body)?
        }
    })
}

fn play(steps: Arc<[Step]>) -> UnsyncBoxBody<Bytes, io::Error> {
    let began = tokio::time::Instant::now();
    let frames = stream::unfold((steps, 0), move |(steps, mut next)| async move {
        let frame = loop {
            next += 1;
            match steps.get(next - 1)? {
                Step::Send(bytes) => break Ok(Frame::data(bytes.clone())),
                Step::Reset => break Err(io::ErrorKind::ConnectionReset.into()),
                Step::Pause => tokio::time::sleep(TICK).await,
                Step::At(time) => tokio::time::sleep_until(began + *time).await,
                Step::Until(released) => released.cancelled().await,
            }
        };
        Some((frame, (steps, next)))
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Sends `events` in writes of `per_write`, each one HTTP chunk, with a pause between writes.
pub fn paced(events: &[Bytes], per_write: usize) -> Vec<Step> {
    let writes = events.chunks(per_write).map(|write| Step::Send(write.concat().into()));
    writes.flat_map(|write| [Step::Pause, write]).skip(1).collect()
}
