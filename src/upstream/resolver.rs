//! Name look-ups through the system's resolver, shared by the whole process.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A name that resolved before waits this long for a new answer, and then uses its last addresses.
const STALE_AFTER: Duration = Duration::from_millis(250);

/// Its keys are the hosts in the configuration, so it stays small.
static CACHE: Mutex<BTreeMap<String, Arc<Entry>>> = Mutex::new(BTreeMap::new());

type Outcome = Result<Vec<IpAddr>, Arc<io::Error>>;

#[derive(Default)]
struct Entry {
    /// The look-up in progress, which all callers share.
    pending: Mutex<Option<watch::Receiver<Option<Outcome>>>>,
    /// From the last look-up that succeeded.
    last_addresses: Mutex<Option<Vec<IpAddr>>>,
}

pub async fn resolve_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) => vec![address],
        Err(_) => {
            let (entry, host) = (CACHE.lock().entry(host.into()).or_default().clone(), host.to_owned());
            // Not the blocking pool: a runtime waits for that when it shuts down.
            let start = |sender: OutcomeSender| {
                let look_up = move || Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect());
                std::thread::Builder::new().spawn(move || sender.send(look_up())).map(drop)
            };
            entry.resolve(start).await?
        }
    };
    Ok(addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect())
}

struct OutcomeSender(Arc<Entry>, watch::Sender<Option<Outcome>>);

impl OutcomeSender {
    fn send(self, outcome: io::Result<Vec<IpAddr>>) {
        let Self(entry, sender) = self;
        if let Ok(addresses) = &outcome {
            *entry.last_addresses.lock() = Some(addresses.clone());
        }
        *entry.pending.lock() = None;
        sender.send_replace(Some(outcome.map_err(Arc::new)));
    }
}

impl Entry {
    /// `start` begins a look-up, which runs to its end even if every caller has left.
    async fn resolve(
        self: Arc<Self>,
        start: impl FnOnce(OutcomeSender) -> io::Result<()>,
    ) -> io::Result<Vec<IpAddr>> {
        let mut receiver = match &mut *self.pending.lock() {
            Some(receiver) => receiver.clone(),
            pending => {
                let (sender, receiver) = watch::channel(None);
                start(OutcomeSender(self.clone(), sender))?;
                pending.insert(receiver).clone()
            }
        };
        if tokio::time::timeout(STALE_AFTER, receiver.wait_for(Option::is_some)).await.is_err()
            && let Some(addresses) = self.last_addresses.lock().clone()
        {
            return Ok(addresses);
        }
        let outcome = receiver.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
        outcome.expect("it was awaited").map_err(|error| match error.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(error.kind(), error.to_string()),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::core::spawn;

    const SLOW: Duration = Duration::from_millis(5010);

    /// Returns the last byte of the address, and how long the caller waited. `None` stands for a failure.
    async fn resolve(entry: &Arc<Entry>, delay: Duration, last_byte: Option<u8>) -> (Option<u8>, Duration) {
        let started = Instant::now();
        let start = |sender: OutcomeSender| {
            let outcome = last_byte.map(|byte| vec![[10, 0, 0, byte].into()]).ok_or(io::Error::other("none"));
            spawn(async move {
                sleep(delay).await;
                sender.send(outcome)
            });
            Ok(())
        };
        let addresses = entry.clone().resolve(start).await.ok();
        (addresses.and_then(|it| it[0].to_string().rsplit('.').next()?.parse().ok()), started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_resolver_delays_only_the_first_connections() {
        let entry = Arc::default();
        let both = tokio::join!(resolve(&entry, SLOW, Some(1)), resolve(&entry, SLOW, Some(9)));
        assert_eq!(both, ((Some(1), SLOW), (Some(1), SLOW)), "they share one look-up");
        assert_eq!(resolve(&entry, SLOW, Some(2)).await, (Some(1), STALE_AFTER));
        sleep(SLOW).await;
        assert_eq!(resolve(&entry, SLOW, Some(3)).await, (Some(2), STALE_AFTER));
    }

    #[tokio::test(start_paused = true)]
    async fn a_prompt_answer_or_failure_is_never_hidden_by_an_earlier_answer() {
        let entry = Arc::default();
        for last_byte in [Some(1), Some(2), None] {
            assert_eq!(resolve(&entry, Duration::ZERO, last_byte).await.0, last_byte);
        }
    }
}
