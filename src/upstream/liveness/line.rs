//! A TCP socket that its watcher can look at, and end, while another task reads and writes it.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::rule::{Ping, Signs};
use crate::core::now;
use crate::upstream::{machine, tcp_table};

const PROBE_AFTER: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Where the kernel does not tell what became of its probes, it has to give up by itself.
const BLIND_PROBES: u32 = 60;
/// Where it does tell, it is as patient as TCP is by default with data that is not acknowledged.
#[cfg(target_os = "linux")]
const KERNEL_PATIENCE: Duration = Duration::from_secs(900);
/// A smaller upload delays a ping too little to matter.
const LARGE_UPLOAD: u64 = 16 << 10;

/// The TCP connection under any tunnel and TLS.
pub struct Line {
    local: SocketAddr,
    peer: SocketAddr,
    /// Only the thread that opened the line takes this lock.
    state: Mutex<State>,
}

struct State {
    socket: TcpStream,
    has_heard: bool,
    /// Nothing was read between the last two looks, or since.
    is_silent: bool,
    /// Why the line was given up.
    death: Option<&'static str>,
    /// `None` on a line that no pool keeps, which is always in use.
    exchanges: Option<usize>,
    pings: Option<Pings>,
}

/// HTTP/2 pings, which unlike TCP's probes reach past a proxy server.
struct Pings {
    sender: h2::PingPong,
    /// With `unconfirmed` as it was when the ping left.
    pending: Option<(Ping, u64)>,
    /// The bodies of the requests that have no response yet.
    uploading: u64,
    /// Bytes queued or written since the last ping that was answered.
    unconfirmed: u64,
}

/// The reading and writing end of a [`Line`].
pub struct LineSocket(pub Arc<Line>);

impl Line {
    pub fn new(socket: TcpStream) -> io::Result<Arc<Self>> {
        let (local, peer) = (socket.local_addr()?, socket.peer_addr()?);
        let probes = TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_EVERY);
        SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(BLIND_PROBES))?;
        #[cfg(target_os = "linux")]
        if tcp_table::look_up(local, peer).is_some() {
            // This takes the place of the count of probes.
            SockRef::from(&socket).set_tcp_user_timeout(Some(KERNEL_PATIENCE))?;
        }
        let state =
            State { socket, has_heard: true, is_silent: false, death: None, exchanges: None, pings: None };
        Ok(Arc::new(Self { local, peer, state: Mutex::new(state) }))
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn use_pings(&self, sender: h2::PingPong) {
        self.state.lock().pings = Some(Pings { sender, pending: None, uploading: 0, unconfirmed: 0 });
    }

    pub fn begin_exchange(&self) {
        *self.state.lock().exchanges.get_or_insert(0) += 1;
    }

    pub fn end_exchange(&self) {
        let exchanges = &mut self.state.lock().exchanges;
        *exchanges = exchanges.map(|count| count - 1);
    }

    pub fn exchanges(&self) -> usize {
        self.state.lock().exchanges.unwrap_or_default()
    }

    /// A line that has been silent may be dead already, so a ping goes ahead of a large upload.
    pub fn begin_upload(&self, len: u64) {
        let State { pings: Some(pings), is_silent, .. } = &mut *self.state.lock() else { return };
        if *is_silent && len >= LARGE_UPLOAD {
            pings.send();
        }
        pings.uploading += len;
        pings.unconfirmed += len;
    }

    pub fn end_upload(&self, len: u64) {
        if let Some(pings) = &mut self.state.lock().pings {
            pings.uploading -= len;
        }
    }

    pub(super) fn ping(&self) {
        if let Some(pings) = &mut self.state.lock().pings {
            pings.send();
        }
    }

    /// A line that is being read costs no system call here.
    pub(super) fn signs(&self) -> Signs {
        let state = &mut *self.state.lock();
        state.is_silent = !std::mem::take(&mut state.has_heard);
        let tcp = state.is_silent.then(|| tcp_table::look_up(self.local, self.peer)).flatten();
        let may_have_moved = state.is_silent && tcp.is_none_or(|tcp| tcp.is_unanswered);
        Signs {
            has_heard: !state.is_silent,
            is_idle: state.exchanges == Some(0),
            has_moved: may_have_moved && machine::has_moved(self.local, self.peer),
            tcp,
            can_ping: state.pings.is_some(),
            ping: state.pings.as_mut().and_then(Pings::unanswered),
            trial: None,
        }
    }

    /// What has arrived can still be read; after that, reading fails with `why`.
    pub(super) fn give_up(&self, why: &'static str) {
        let mut state = self.state.lock();
        state.death = Some(why);
        let socket = SockRef::from(&state.socket);
        // The kernel must not deliver a request later that has been sent again by then. Both calls fail only on a
        // socket that is closed already.
        let _ = socket.set_linger(Some(Duration::ZERO));
        let _ = socket.shutdown(Shutdown::Both);
    }
}

impl Pings {
    fn send(&mut self) {
        if self.unanswered().is_none() && self.sender.send_ping(h2::Ping::opaque()).is_ok() {
            let ping = Ping { sent_at: now(), bytes_ahead: self.uploading.min(self.unconfirmed) };
            self.pending = Some((ping, self.unconfirmed));
        }
    }

    fn unanswered(&mut self) -> Option<Ping> {
        let (ping, confirms) = self.pending?;
        if self.sender.poll_pong(&mut Context::from_waker(Waker::noop())).is_pending() {
            return Some(ping);
        }
        (self.pending, self.unconfirmed) = (None, self.unconfirmed - confirms);
        None
    }
}

impl State {
    fn check_alive(&self) -> io::Result<()> {
        self.death.map_or(Ok(()), |why| Err(io::Error::new(io::ErrorKind::TimedOut, why)))
    }

    fn write(
        &mut self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.check_alive()?;
        let count = ready!(write(Pin::new(&mut self.socket)))?;
        if let Some(pings) = &mut self.pings {
            pings.unconfirmed += count as u64;
        }
        Poll::Ready(Ok(count))
    }
}

impl AsyncRead for LineSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (state, before) = (&mut *self.0.state.lock(), into.filled().len());
        let read = ready!(Pin::new(&mut state.socket).poll_read(cx, into));
        if into.filled().len() == before {
            // Our own shutdown must not look like the end of a body.
            state.check_alive()?;
        }
        (state.has_heard, state.is_silent) = (true, false);
        Poll::Ready(read)
    }
}

impl AsyncWrite for LineSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.state.lock().write(|socket| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.0.state.lock().write(|socket| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.state.lock().socket).poll_shutdown(cx)
    }
}
