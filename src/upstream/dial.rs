//! Opens a socket to a link's origin: DNS, TCP, any proxy server, and TLS.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode, Uri};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::liveness::{self, Line, LineSocket, Trials};
use super::proxy_server::{Protocol, ProxyServer};
use super::{Link, causes, failure, happy_eyeballs, machine, resolver, tls, tunnel};
use crate::core::{Cause, Failure, spawn};

/// Added to the connect timeout for a step that resolves a name, here or at the proxy server. glibc waits 5 s for
/// each nameserver that is down, and uses up to three.
const DNS_EXTRA_TIMEOUT: Duration = Duration::from_secs(15);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub type Socket = Box<dyn Duplex>;

pub struct Dialled {
    pub socket: Socket,
    pub is_http2: bool,
    pub line: Arc<Line>,
}

/// A step on the way to the first hop, which is the proxy server if there is one.
pub enum Passed<'a> {
    Dns { host: &'a str, addresses: &'a [SocketAddr] },
    Connect(SocketAddr),
}

pub struct Dialler {
    link: Link,
    origin_tls: TlsConnector,
    /// For a proxy server that is itself reached over TLS.
    proxy_tls: Option<TlsConnector>,
    pub(super) trials: Trials,
}

impl Dialler {
    /// The first one that uses TLS blocks while the system's roots are read.
    pub fn new(link: &Link) -> Arc<Self> {
        Self::with_tls(link, tls::client_config(&link.egress.trust, link.is_tls))
    }

    /// `config` says whom to trust as the origin, and which protocols to offer it.
    pub fn with_tls(link: &Link, config: ClientConfig) -> Arc<Self> {
        let proxy = link.proxy_server().and_then(|proxy| proxy.as_ref().ok());
        let proxy_tls = proxy.filter(|proxy| proxy.protocol == Protocol::Https).map(|_| {
            let mut config = tls::client_config(&link.egress.trust, true);
            config.alpn_protocols.clear();
            Arc::new(config).into()
        });
        let origin_tls = Arc::new(config).into();
        Arc::new(Self { link: link.clone(), origin_tls, proxy_tls, trials: Trials::default() })
    }

    /// An unusable proxy setting fails at once, and never leads to a direct connection.
    pub fn get_proxy_server(&self) -> Result<Option<&ProxyServer>, Failure> {
        let proxy = self.link.proxy_server().map(Result::as_ref).transpose();
        proxy.map_err(|error| Failure { is_final: true, ..Failure::new(Cause::Connect, error.to_string()) })
    }

    /// For plain HTTP through an HTTP proxy, which is sent whole URLs: the credentials that it wants, if any.
    pub fn forwarding_proxy(&self) -> Option<Option<HeaderValue>> {
        let proxy = self.link.proxy_server()?.as_ref().ok();
        proxy.filter(|proxy| !self.link.is_tls && !proxy.is_socks()).map(ProxyServer::build_authorization)
    }

    /// A socket whose reads fail once there is evidence that it is dead.
    pub async fn dial(self: &Arc<Self>) -> Result<Dialled, Failure> {
        let dialled = self.walk(|_| {}).await?;
        spawn(liveness::watch(Arc::downgrade(&dialled.line), self.clone()));
        Ok(dialled)
    }

    /// A socket that nobody watches. `passed` is told of each step.
    pub async fn walk(&self, mut passed: impl FnMut(Passed)) -> Result<Dialled, Failure> {
        let (proxy, timeout) = (self.get_proxy_server()?, self.link.connect_timeout);
        let hop = proxy.map_or(&self.link.origin, |proxy| &proxy.uri);
        let addresses = self.resolve(hop).await?;
        passed(Passed::Dns { host: bare_host(hop), addresses: &addresses });
        let mut deadline = Deadline::after(timeout);
        let line = deadline.run(connect(&addresses)).await.map_err(|error| Failure {
            is_offline: !machine::has_route_to_any(&addresses),
            ..self.explain(Cause::Connect, &error)
        })?;
        passed(Passed::Connect(line.peer()));
        let mut socket: Socket = Box::new(LineSocket(line.clone()));
        if let Some(proxy) = proxy {
            // Some proxy servers confirm a tunnel first, and resolve the name during the TLS handshake.
            deadline = Deadline::after(timeout + DNS_EXTRA_TIMEOUT);
            socket =
                self.through(proxy, socket, deadline).await.map_err(|failure| self.past_proxy(failure))?;
        }
        if !self.link.is_tls {
            return Ok(Dialled { socket, is_http2: false, line });
        }
        let secured = deadline.run(secure(&self.origin_tls, &self.link.origin, socket)).await;
        let secured = secured.map_err(|error| self.past_proxy(self.explain(Cause::Tls, &error)))?;
        let is_http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialled { socket: Box::new(secured), is_http2, line })
    }

    async fn resolve(&self, uri: &Uri) -> Result<Vec<SocketAddr>, Failure> {
        let (host, deadline) =
            (bare_host(uri), Deadline::after(self.link.connect_timeout + DNS_EXTRA_TIMEOUT));
        let port = uri.port_u16().unwrap_or(if self.link.is_tls { 443 } else { 80 });
        deadline.run(resolver::resolve_host(host, port)).await.map_err(|error| Failure {
            // A name under `.invalid` exists on no network (RFC 6761).
            is_offline: !host.ends_with(".invalid")
                && (machine::is_resolver_silent(&error) || machine::lacks_default_route()),
            ..self.explain(Cause::Dns, &error)
        })
    }

    async fn through(
        &self,
        proxy: &ProxyServer,
        mut socket: Socket,
        deadline: Deadline,
    ) -> Result<Socket, Failure> {
        let unable = |error: io::Error| self.explain(Cause::Connect, &error);
        if let Some(tls) = &self.proxy_tls {
            socket = Box::new(deadline.run(secure(tls, &proxy.uri, socket)).await.map_err(unable)?);
        }
        if self.forwarding_proxy().is_some() {
            return Ok(socket);
        }
        let mut to = self.link.origin.clone();
        // hyper's own look-up for SOCKS would block the thread.
        if let Some(is_usable) = tunnel::takes_address(proxy) {
            let address = self.resolve(&to).await?.into_iter().find(is_usable);
            to = address
                .and_then(|address| format!("http://{address}").parse().ok())
                .ok_or_else(|| unable(io::Error::other("the name has no address that this proxy takes")))?;
        }
        deadline.run(tunnel::join(socket, proxy, to)).await.map_err(unable)
    }

    /// A proxy server on this machine takes connections even when there is no network beyond it.
    fn past_proxy(&self, failure: Failure) -> Failure {
        let leads_out = self.link.proxy_server().is_some() && !self.link.is_loopback;
        let is_lost = leads_out && matches!(failure.cause, Cause::Connect | Cause::Tls);
        Failure { is_offline: failure.is_offline || is_lost && machine::lacks_default_route(), ..failure }
    }

    fn explain(&self, cause: Cause, error: &(dyn Error + 'static)) -> Failure {
        let is_shortage =
            causes(error).filter_map(|error| error.downcast_ref()).any(machine::is_out_of_descriptors);
        if is_shortage || cause == Cause::Dns && machine::has_no_descriptor_left() {
            let message =
                "the proxy has run out of file descriptors; try again shortly, or raise `ulimit -n`";
            let refusal = Failure::refusal(StatusCode::SERVICE_UNAVAILABLE, "too_many_open_files", message);
            return Failure { wait: Some(Duration::from_secs(1)), ..refusal };
        }
        if causes(error)
            .any(|error| matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
        {
            let whose = if cause == Cause::Tls { "provider" } else { "proxy server" };
            return failure(Cause::Certificate, &format!("the {whose}'s certificate is not trusted"), error);
        }
        let what = match cause {
            Cause::Dns => "the DNS look-up failed",
            Cause::Tls => "the handshake failed",
            _ if self.link.proxy_server().is_some() => "unable to connect through the proxy server",
            _ => "unable to connect",
        };
        failure(cause, what, error)
    }
}

/// A timeout that several steps share.
#[derive(Clone, Copy)]
struct Deadline {
    expires_at: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { expires_at: Instant::now() + timeout, timeout }
    }

    async fn run<T>(self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        tokio::time::timeout_at(self.expires_at, step).await.unwrap_or_else(|_| {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {:?}", self.timeout)))
        })
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<Arc<Line>> {
    let socket = happy_eyeballs::connect_any(addresses, TcpStream::connect).await?;
    // It fails on macOS if the peer has already reset the connection, which the first read reports.
    socket.set_nodelay(true).unwrap_or_default();
    Line::new(socket)
}

fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn secure(tls: &TlsConnector, to: &Uri, socket: Socket) -> io::Result<TlsStream<Socket>> {
    let name = ServerName::try_from(bare_host(to).to_owned()).map_err(io::Error::other)?;
    tls.connect(name, socket).await
}
