//! Asks an HTTP or SOCKS proxy server to join an open connection to an origin.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use tower::{ServiceExt, service_fn};

use super::dial::Socket;
use super::proxy_server::{Protocol, ProxyServer};

/// For a server that takes an address and not a name: which addresses it takes.
pub fn takes_address(proxy: &ProxyServer) -> Option<fn(&SocketAddr) -> bool> {
    match proxy.protocol {
        Protocol::Socks5 { sends_name: false } => Some(|_| true),
        Protocol::Socks4 { sends_name: false } => Some(SocketAddr::is_ipv4),
        _ => None,
    }
}

pub fn join(socket: Socket, proxy: &ProxyServer, to: Uri) -> BoxFuture<'static, io::Result<Socket>> {
    let (server, mut socket) = (proxy.uri.clone(), Some(TokioIo::new(socket)));
    let opened = service_fn(move |_| {
        std::future::ready(socket.take().ok_or(io::Error::from(ErrorKind::NotConnected)))
    });
    match proxy.protocol {
        Protocol::Socks5 { .. } => {
            let socks = SocksV5::new(server, opened);
            let socks = match proxy.credentials.clone() {
                Some((user, password)) => socks.with_auth(user, password),
                None => socks,
            };
            boxed(socks.oneshot(to))
        }
        Protocol::Socks4 { .. } => boxed(SocksV4::new(server, opened).oneshot(to)),
        Protocol::Http | Protocol::Https => {
            let tunnel = Tunnel::new(server, opened);
            let tunnel = match proxy.build_authorization() {
                Some(credentials) => tunnel.with_auth(credentials),
                None => tunnel,
            };
            boxed(tunnel.oneshot(to))
        }
    }
}

fn boxed<E: std::error::Error + Send + Sync + 'static>(
    joining: impl Future<Output = Result<TokioIo<Socket>, E>> + Send + 'static,
) -> BoxFuture<'static, io::Result<Socket>> {
    joining.map(|joined| joined.map(TokioIo::into_inner).map_err(io::Error::other)).boxed()
}
