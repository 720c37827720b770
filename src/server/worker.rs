//! One single-threaded runtime for each core, so that a request never changes thread.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::Caller;
use super::crowd::{Crowd, Seat};
use super::dispatch::Dispatcher;
use crate::app::App;
use crate::client::respond::Response;
use crate::core::Wakeup;
use crate::upstream::{MAX_WORKERS, set_worker};

const MAX_HEAD: usize = 64 << 10;
/// The most that a connection keeps for reading, and for writing.
const BUFFER: usize = 128 << 10;
/// Also how long an idle connection is kept: longer than clients keep theirs, so that they close first.
const HEAD_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Workers {
    all: Vec<Worker>,
    pub crowd: Arc<Crowd>,
}

struct Worker {
    runtime: Handle,
    dispatcher: Arc<Dispatcher>,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Workers {
    pub fn start(app: &Arc<App>, descriptors: u64) -> io::Result<Self> {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let all = (0..count).map(|index| Worker::start(app, index)).collect::<io::Result<_>>()?;
        Ok(Self { all, crowd: Arc::new(Crowd::new(descriptors)) })
    }

    /// A tie goes to the first worker, so that a lone agent always finds its warm upstream connection.
    pub fn deal(&self, socket: std::net::TcpStream, seat: Seat) {
        let worker =
            self.all.iter().min_by_key(|worker| worker.connections.len()).expect("there is a worker");
        let serving =
            serve(socket, seat, worker.dispatcher.clone(), worker.draining.clone(), self.crowd.clone());
        worker.connections.spawn_on(serving, &worker.runtime);
    }

    pub async fn drain(&self, patience: Duration) -> usize {
        let deadline = tokio::time::Instant::now() + patience;
        for worker in &self.all {
            worker.draining.cancel();
            worker.connections.close();
        }
        for worker in &self.all {
            tokio::time::timeout_at(deadline, worker.connections.wait()).await.unwrap_or_default();
        }
        self.all.iter().map(|worker| worker.connections.len()).sum()
    }
}

impl Worker {
    fn start(app: &Arc<App>, index: usize) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            set_worker(index);
            runtime.block_on(give_memory_back());
        })?;
        let draining = CancellationToken::new();
        let dispatcher = Arc::new(Dispatcher::new(app.clone(), draining.clone()));
        Ok(Self { runtime: handle, dispatcher, connections: TaskTracker::new(), draining })
    }
}

/// The allocator returns freed pages only when it is called. This tick has a second use: the runtime need not be
/// woken to set a request's timer that is due after the next tick.
pub async fn give_memory_back() {
    let busy = || Handle::current().metrics().worker_total_busy_duration(0);
    loop {
        let before = busy();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_idle = busy() - before < Duration::from_millis(1);
        mimalloc::collect(is_idle);
    }
}

async fn serve(
    socket: std::net::TcpStream,
    _seat: Seat,
    dispatcher: Arc<Dispatcher>,
    draining: CancellationToken,
    crowd: Arc<Crowd>,
) -> io::Result<()> {
    let caller = Caller::of(&socket)?;
    socket.set_nodelay(true)?;
    // Finds a client that vanished without closing.
    socket2::SockRef::from(&socket)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    let socket = TokioIo::new(tokio::net::TcpStream::from_std(socket)?);
    let make_way = |mut response: Response| {
        if crowd.is_full() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    };
    let service =
        hyper::service::service_fn(move |request| dispatcher.dispatch(&caller, request).map_ok(make_way));
    let mut connection = pin!(
        http1::Builder::new()
            .max_buf_size(BUFFER)
            .max_header_size(MAX_HEAD)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(socket, service)
    );
    let (mut drained, mut is_new) = (pin!(draining.cancelled().fuse()), true);
    let (mut idle_watch, wakeup) = (crowd.idle_watch(), Wakeup::default());
    std::future::poll_fn(|cx| {
        // Each event of a stream passes here, so the token is polled only to be woken by it, and once it has fired.
        let is_drained =
            (std::mem::take(&mut is_new) || draining.is_cancelled()) && drained.as_mut().poll(cx).is_ready();
        if idle_watch.must_leave(cx) || is_drained {
            // A running request is finished first.
            connection.as_mut().graceful_shutdown();
        }
        // Each poll reads one buffer of an upload. Read in a row, they are still in the processor's cache for the scan.
        wakeup.poll_promptly(cx, |cx| connection.as_mut().poll(cx))
    })
    .await
    .map_err(io::Error::other)
}
