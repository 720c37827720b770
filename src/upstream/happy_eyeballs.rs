//! Connects to whichever of a host's addresses answers first (RFC 8305).

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Tries the next address when one fails or after [`ATTEMPT_DELAY`], and keeps the earlier attempts running.
pub async fn connect_any<T, F: Future<Output = io::Result<T>>>(
    addresses: &[SocketAddr],
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (mut remaining, mut attempts) = (interleave_families(addresses).into_iter(), FuturesUnordered::new());
    let mut first_error = None;
    loop {
        attempts.extend(remaining.next().map(&connect));
        tokio::select! {
            biased;
            result = attempts.next() => match result {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY), if remaining.len() > 0 => {}
        }
    }
}

/// Alternates between IPv6 and IPv4, and otherwise keeps the resolver's order.
fn interleave_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let rank = |index: usize| {
        addresses[..index].iter().filter(|it| it.is_ipv4() == addresses[index].is_ipv4()).count()
    };
    let mut indexes: Vec<usize> = (0..addresses.len()).collect();
    indexes.sort_by_cached_key(|index| rank(*index));
    indexes.into_iter().map(|index| addresses[index]).collect()
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// A port stands for the milliseconds that its address takes to connect. Port 0 refuses.
    async fn connect(addresses: &str) -> (Option<u16>, u128) {
        let addresses: Vec<SocketAddr> = addresses.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let started = Instant::now();
        let connect = async |address: SocketAddr| {
            sleep(Duration::from_millis(address.port().into())).await;
            Some(address.port()).filter(|port| *port > 0).ok_or(io::Error::other("refused"))
        };
        (connect_any(&addresses, connect).await.ok(), started.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_address_costs_one_delay_and_a_slow_one_is_not_abandoned() {
        assert_eq!(connect("10.0.0.1:60000 10.0.0.2:10").await, (Some(10), 260));
        assert_eq!(connect("[fd00::1]:60000 [fd00::2]:60000 10.0.0.1:10").await, (Some(10), 260));
        assert_eq!(connect("10.0.0.1:0 10.0.0.2:10").await, (Some(10), 10));
        assert_eq!(connect("10.0.0.1:3000 10.0.0.2:3001 10.0.0.3:0").await, (Some(3000), 3000));
        assert_eq!(connect("10.0.0.1:0 10.0.0.2:0").await, (None, 0));
        assert_eq!(connect("").await, (None, 0));
    }
}
