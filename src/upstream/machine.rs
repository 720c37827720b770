//! Whether this machine is to blame for a connection that fails. Nothing here sends a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// The address that a new connection to `peer` would come from. Connecting a UDP socket only looks up a route.
fn source_for(peer: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

/// Whether `local` is no longer this machine's, and another address leads to `peer`. With no address at all it
/// has not moved yet: Wi-Fi often comes back with the same one, and connections then carry on.
pub fn has_moved(mut local: SocketAddr, peer: SocketAddr) -> bool {
    local.set_port(0);
    UdpSocket::bind(local).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
        && source_for(peer).is_ok_and(|source| source != local.ip())
}

pub fn has_route_to_any(addresses: &[SocketAddr]) -> bool {
    addresses.iter().any(|address| source_for(*address).is_ok())
}

/// Whether there is certainly no way beyond the local networks. Only Linux tells.
pub fn lacks_default_route() -> bool {
    let table = |name| std::fs::read_to_string(format!("/proc/net/{name}"));
    table("route").is_ok_and(|ipv4| !has_default_route(&ipv4, &table("ipv6_route").unwrap_or_default()))
}

fn has_default_route(ipv4: &str, ipv6: &str) -> bool {
    let has = |table: &str, interface: usize, destination: usize| {
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).any(|columns| {
            columns.get(destination).is_some_and(|hex| hex.bytes().all(|digit| digit == b'0'))
                && columns.get(interface).is_some_and(|name| *name != "lo")
        })
    };
    has(ipv4, 0, 1) || has(ipv6, 9, 0)
}

/// Whether a look-up failed for want of a resolver's answer (`EAI_AGAIN`), rather than by its "no such name".
/// The standard library keeps only the text of that code.
pub fn is_resolver_silent(error: &io::Error) -> bool {
    let text = error.to_string();
    error.kind() == io::ErrorKind::TimedOut
        || ["Temporary failure", "temporary error", "Try again"].iter().any(|words| text.contains(words))
}

/// `ENFILE`, `EMFILE` or `WSAEMFILE`.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    error
        .raw_os_error()
        .is_some_and(|code| if cfg!(windows) { code == 10024 } else { matches!(code, 23 | 24) })
}

/// For failures that hide their cause, as a resolver's do.
pub fn has_no_descriptor_left() -> bool {
    socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None)
        .is_err_and(|error| is_out_of_descriptors(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_default_route_that_leaves_the_machine_counts() {
        let heading = "Iface\tDestination\tGateway\tFlags\n";
        let bridge = format!("{heading}docker0\t000011AC\t00000000\t0001\n");
        let zeros = "0".repeat(32);
        let ipv6 = |interface| format!("{zeros} 00 {zeros} 00 {zeros} ffffffff 1 0 00200200 {interface}\n");
        assert!(!has_default_route("", "") && !has_default_route(&bridge, &ipv6("lo")));
        assert!(has_default_route(&format!("{bridge}wlan0\t00000000\t0101A8C0\t0003\n"), ""));
        assert!(has_default_route(heading, &ipv6("wlan0")));
    }
}
