//! Whose account a connection comes from.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::OnceLock;

use crate::upstream::tcp_table;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Account {
    /// The one that runs the proxy.
    Own,
    Other,
    /// The caller is on another machine or outside the container, or this system does not say.
    Unknown,
}

/// The far end of one connection.
pub struct Caller {
    address: SocketAddr,
    called: SocketAddr,
    account: OnceLock<Account>,
}

impl Caller {
    pub fn of(socket: &TcpStream) -> io::Result<Self> {
        // A listener on `[::]` sees IPv4 addresses in IPv6 form.
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (address, called) = (plain(socket.peer_addr()?), plain(socket.local_addr()?));
        Ok(Self { address, called, account: OnceLock::new() })
    }

    /// Asks the system the first time.
    pub fn account(&self) -> Account {
        *self.account.get_or_init(|| match tcp_table::owner(self.address, self.called) {
            #[cfg(unix)]
            Some(user) if user == rustix::process::geteuid().as_raw() => Account::Own,
            Some(_) => Account::Other,
            // Closing the socket right after a request does not make a local caller unknown.
            None if self.address.ip().is_loopback() && tcp_table::is_available() => Account::Other,
            None => Account::Unknown,
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_socket_is_ours_until_it_is_closed() {
        for (listen, dial) in [("127.0.0.1:0", "127.0.0.1"), ("[::1]:0", "::1"), ("[::]:0", "127.0.0.1")] {
            let Ok(listener) = TcpListener::bind(listen) else { continue };
            let client = TcpStream::connect((dial, listener.local_addr().unwrap().port())).unwrap();
            let (served, _) = listener.accept().unwrap();
            let account = || Caller::of(&served).unwrap().account();
            assert_eq!(account(), Account::Own, "{listen}");
            client.shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(account(), Account::Own, "{listen}");
            drop(client);
            assert_eq!(account(), Account::Other, "{listen}");
        }
    }
}
