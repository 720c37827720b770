//! What the kernel knows of one TCP connection. Linux tells through `sock_diag(7)`; elsewhere nothing is known.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::Socket;

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_DUMP: u16 = 0x300;
const TCP_LISTEN: u8 = 10;
const INET_DIAG_INFO: u16 = 2;
/// The lengths of `struct nlmsghdr`, `struct inet_diag_req_v2` and `struct inet_diag_msg`.
const HEADER_LEN: usize = 16;
const REQUEST_LEN: usize = 56;
const MESSAGE_LEN: usize = 72;

/// The kernel has answered by the time a question is sent, so the lock is never held for long.
static KERNEL: LazyLock<Option<Mutex<Socket>>> = LazyLock::new(|| {
    if !cfg!(target_os = "linux") {
        return None;
    }
    let socket = Socket::new(AF_NETLINK.into(), socket2::Type::DGRAM, Some(NETLINK_SOCK_DIAG.into())).ok()?;
    socket.set_nonblocking(true).ok()?;
    // A kernel built without TCP diagnostics reports every socket as missing. It fails an empty listing too.
    let (nowhere, mut answer) = (SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), [0; _]);
    let listing = ask(&socket, &question(NLM_F_REQUEST | NLM_F_DUMP, nowhere, nowhere), &mut answer).ok()?;
    (short(listing, 4)? == NLMSG_DONE && long(listing, HEADER_LEN)? == 0).then(|| Mutex::new(socket))
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TcpState {
    /// Since the last packet from the peer, even a bare acknowledgement.
    pub quiet_for: Duration,
    /// A keep-alive probe, or data that has been sent again, is still to be acknowledged.
    pub is_unanswered: bool,
    /// Until the kernel sends the next probe or repeats the data.
    pub next_try_in: Duration,
}

/// Whether this system answers. The first call opens the descriptor that all questions use.
pub fn is_available() -> bool {
    KERNEL.is_some()
}

pub fn look_up(local: SocketAddr, peer: SocketAddr) -> Option<TcpState> {
    describe(local, peer, read_state)
}

/// The user who holds the socket at `local` open. One hash lookup, however many sockets there are.
pub fn owner(local: SocketAddr, peer: SocketAddr) -> Option<u32> {
    describe(local, peer, |message| {
        let (state, user, inode) = (*message.get(1)?, long(message, 64)?, long(message, 68)?);
        // For a missing connection the kernel offers a listener on its port, and it gives a closed one to root.
        (state != TCP_LISTEN && inode != 0).then_some(user)
    })
}

/// The user who listens at `address`.
pub fn find_listener_owner(address: SocketAddr) -> Option<u32> {
    let peer = SocketAddr::new(address.ip(), 0);
    describe(address, peer, |message| long(message, 64).filter(|_| message.get(1) == Some(&TCP_LISTEN)))
}

/// Hands the socket's `inet_diag_msg` and its attributes to `read`.
fn describe<T>(local: SocketAddr, peer: SocketAddr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut answer = [0; _];
    let answer = ask(&KERNEL.as_ref()?.lock(), &question(NLM_F_REQUEST, local, peer), &mut answer).ok()?;
    read(answer.get(HEADER_LEN..).filter(|_| short(answer, 4) == Some(SOCK_DIAG_BY_FAMILY))?)
}

fn ask<'a>(mut kernel: &Socket, question: &[u8], answer: &'a mut [u8; 1024]) -> io::Result<&'a [u8]> {
    kernel.send(question)?;
    kernel.read(answer).map(|len| &answer[..len])
}

fn question(flags: u16, local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let (family, interface) = match peer {
        SocketAddr::V4(_) => (2, 0),
        SocketAddr::V6(peer) => (10, peer.scope_id()),
    };
    // The states choose what a listing holds; a lookup ignores them.
    let (protocol, wanted, no_states, no_cookie) = (6, 1 << (INET_DIAG_INFO - 1), [0; 4], [0xFF; 8]);
    [
        &((HEADER_LEN + REQUEST_LEN) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[family, protocol, wanted, 0],
        &no_states,
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(local),
        &padded(peer),
        &interface.to_ne_bytes(),
        &no_cookie,
    ]
    .concat()
}

fn short(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn long(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn read_state(message: &[u8]) -> Option<TcpState> {
    let millis = |bytes: &[u8], at| Some(Duration::from_millis(long(bytes, at)?.into()));
    // Each attribute begins with its length and its type, and is padded to four bytes.
    let mut attributes = message.get(MESSAGE_LEN..)?;
    while short(attributes, 2)? != INET_DIAG_INFO {
        attributes = attributes.get(usize::from(short(attributes, 0)?).max(4).next_multiple_of(4)..)?;
    }
    let tcp_info = &attributes[4..];
    let [_state, _congestion, retransmits, probes] = *tcp_info.first_chunk()?;
    let (last_data, last_ack, timer_expires) =
        (millis(tcp_info, 52)?, millis(tcp_info, 56)?, millis(message, 52)?);
    Some(TcpState {
        quiet_for: last_data.min(last_ack),
        is_unanswered: retransmits > 0 || probes > 0,
        next_try_in: timer_expires,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_kernel_tells_of_a_live_connection_and_of_no_other() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let probe_after = Duration::from_secs(1000);
        let keepalive = socket2::TcpKeepalive::new().with_time(probe_after);
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive).unwrap();
        std::thread::sleep(Duration::from_millis(50));

        let (local, peer) = (socket.local_addr().unwrap(), socket.peer_addr().unwrap());
        let state = look_up(local, peer).unwrap();
        assert!(!state.is_unanswered && (30..100_000).contains(&state.quiet_for.as_millis()), "{state:?}");
        assert!((probe_after / 2..=probe_after).contains(&state.next_try_in), "{state:?}");
        assert_eq!(look_up(local, SocketAddr::new(peer.ip(), 1)), None);
    }
}
