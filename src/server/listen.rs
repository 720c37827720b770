//! Opens the listening sockets and deals out their connections.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};

use super::worker::Workers;
use crate::route::General;
use crate::upstream::is_out_of_descriptors;

const BACKLOG: u32 = 4096;

pub fn bind(general: &General) -> io::Result<Vec<TcpListener>> {
    bind_all(general).map_err(|error| {
        let problem = match error.kind() {
            ErrorKind::AddrInUse => {
                "the port is already in use; stop what holds it, or choose another with --listen".into()
            }
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), format!("cannot listen on {}: {problem}", general.listen))
    })
}

/// `localhost` means both loopback addresses, since clients resolve it to either.
fn bind_all(general: &General) -> io::Result<Vec<TcpListener>> {
    let (host, port) = general.listen_parts().ok_or(ErrorKind::InvalidInput)?;
    if !host.eq_ignore_ascii_case("localhost") {
        return Ok(vec![bind_one(
            (host, port).to_socket_addrs()?.next().ok_or(ErrorKind::AddrNotAvailable)?,
        )?]);
    }
    let first = bind_one((Ipv4Addr::LOCALHOST, port).into())?;
    match bind_one((Ipv6Addr::LOCALHOST, first.local_addr()?.port()).into()) {
        Ok(second) => Ok(vec![first, second]),
        // Another program there would get the keys of clients that try IPv6 first.
        Err(error) if error.kind() == ErrorKind::AddrInUse && port == 0 => bind_all(general),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(error),
        Err(_) => Ok(vec![first]),
    }
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let two programs share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn accept(listener: TcpListener, workers: Arc<Workers>) {
    loop {
        match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => workers.deal(socket, workers.crowd.seat().await),
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                if is_out_of_descriptors(&error) {
                    workers.crowd.call_out_the_idle();
                } else {
                    tracing::error!("cannot accept a connection: {error}");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}
