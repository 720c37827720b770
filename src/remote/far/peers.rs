//! What the far end knows of each near end. It is what makes a call run once, however often it is sent.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::entry::Entry;
use crate::remote::LONGEST_OUTAGE;
use crate::remote::protocol::Report;

/// How long a silent near end's bases are kept. Its old connections have ended long before.
const KEEP_BASES: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Peers {
    peers: HashMap<u128, Peer>,
    /// The far end is about to stop, and starts no call.
    pub is_draining: bool,
}

struct Peer {
    /// A call with a lower number that is not in `calls` is over for good.
    reported_below: u64,
    calls: BTreeMap<u64, Slot>,
    /// Each with the time when it came.
    bases: BTreeMap<u64, (Bytes, Instant)>,
    last_heard: Instant,
}

enum Slot {
    /// Reported, and not yet arrived.
    Expected,
    Open(Open),
    /// Only the number is kept, for a near end that wakes up much later and sends the call again.
    Expired,
}

/// Dropping it ends the call.
struct Open(Arc<Entry>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.over.cancel();
    }
}

pub enum Found {
    New(Arc<Entry>),
    Known(Arc<Entry>),
    Gone,
    Draining,
}

impl Peers {
    fn hear(&mut self, id: u128, now: Instant) -> &mut Peer {
        let new =
            || Peer { reported_below: 0, calls: BTreeMap::new(), bases: BTreeMap::new(), last_heard: now };
        let peer = self.peers.entry(id).or_insert_with(new);
        peer.last_heard = now;
        peer
    }

    pub fn find(&mut self, id: u128, call: u64, now: Instant, new: impl FnOnce() -> Entry) -> Found {
        let is_draining = self.is_draining;
        let peer = self.hear(id, now);
        match peer.calls.get(&call) {
            Some(Slot::Open(open)) => Found::Known(open.0.clone()),
            Some(Slot::Expired) => Found::Gone,
            None if call < peer.reported_below => Found::Gone,
            _ if is_draining => Found::Draining,
            Some(Slot::Expected) | None => {
                let entry = Arc::new(new());
                peer.calls.insert(call, Slot::Open(Open(entry.clone())));
                Found::New(entry)
            }
        }
    }

    pub fn take_report(&mut self, id: u128, report: &Report, now: Instant) {
        let peer = self.hear(id, now);
        let is_open = |call: &u64| *call >= report.next || report.open.contains_key(call);
        peer.calls.retain(|call, _| is_open(call));
        peer.bases.retain(|call, _| is_open(call) || report.bases.contains(call));
        for (call, frames) in &report.open {
            match peer.calls.get(call) {
                Some(Slot::Open(open)) => open.0.acknowledge(*frames),
                None if *call >= peer.reported_below => _ = peer.calls.insert(*call, Slot::Expected),
                _ => {}
            }
        }
        peer.reported_below = peer.reported_below.max(report.next);
    }

    pub fn base(&self, id: u128, call: u64) -> Option<Bytes> {
        Some(self.peers.get(&id)?.bases.get(&call)?.0.clone())
    }

    /// The oldest bases of any near end make room, down to `capacity` bytes in all.
    pub fn keep_base(&mut self, id: u128, call: u64, body: Bytes, capacity: usize, now: Instant) {
        if body.len() > capacity {
            return;
        }
        self.hear(id, now).bases.insert(call, (body, now));
        let all = self.peers.iter().flat_map(|(id, peer)| peer.bases.iter().map(move |base| (*id, base)));
        let mut all: Vec<_> = all.map(|(id, (call, (body, came)))| (*came, id, *call, body.len())).collect();
        let mut size: usize = all.iter().map(|(.., len)| len).sum();
        if size > capacity {
            all.sort_unstable_by(|a, b| b.cmp(a));
        }
        while size > capacity
            && let Some((_, id, call, len)) = all.pop()
        {
            self.peers.entry(id).and_modify(|peer| _ = peer.bases.remove(&call));
            size -= len;
        }
    }

    pub fn has_open_calls(&self) -> bool {
        self.peers.values().flat_map(|peer| peer.calls.values()).any(|slot| matches!(slot, Slot::Open(_)))
    }

    /// Drops what nobody has asked for in too long.
    pub fn sweep(&mut self, now: Instant) {
        self.peers.retain(|_, peer| {
            for slot in peer.calls.values_mut() {
                if matches!(slot, Slot::Open(open) if now > open.0.last_written().max(peer.last_heard) + LONGEST_OUTAGE)
                {
                    *slot = Slot::Expired;
                }
            }
            if now <= peer.last_heard + KEEP_BASES {
                return true;
            }
            peer.bases.clear();
            peer.calls.values().any(|slot| !matches!(slot, Slot::Expected))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::now;
    use crate::core::setting::Size;
    use crate::memory::Budget;

    fn find(peers: &mut Peers, call: u64, now: Instant) -> Found {
        peers.find(7, call, now, || Entry::new(0, &Budget::new(Size(1 << 20))))
    }

    /// Requests and reports are made in order, and arrive in any order and any number of times, for as long as
    /// their connection lasts.
    #[test]
    fn no_call_starts_twice_and_none_that_is_wanted_is_lost() {
        for seed in 0..300 {
            let (mut random, mut peers, mut time) = (fastrand::Rng::with_seed(seed), Peers::default(), now());
            let (mut open, mut next, mut reports) = (BTreeMap::new(), 0, Vec::new());
            let (mut started, mut has_expired) = (BTreeMap::new(), false);
            let mut in_flight = Vec::new();
            for _ in 0..80 {
                match random.u8(..12) {
                    0 | 1 => {
                        open.insert(next, 0);
                        in_flight.push(next);
                        next += 1;
                    }
                    2 => _ = open.remove(&random.u64(..=next)),
                    3 | 4 => reports.push(Report { next, open: open.clone(), ..Report::default() }),
                    5 | 6 => {
                        random.choice(&reports).into_iter().for_each(|it| peers.take_report(7, it, time))
                    }
                    7 if seed % 2 == 0 => {
                        (time, has_expired) = (time + LONGEST_OUTAGE * 2, true);
                        peers.sweep(time);
                        // No connection lasts this long in silence.
                        (in_flight, reports) = (open.keys().copied().collect(), Vec::new());
                    }
                    _ => {
                        let Some(&call) = random.choice(&in_flight) else { continue };
                        match find(&mut peers, call, time) {
                            Found::New(entry) => {
                                assert!(started.insert(call, entry).is_none(), "seed {seed}")
                            }
                            Found::Known(_) => {}
                            _ => assert!(!open.contains_key(&call) || has_expired, "seed {seed}"),
                        }
                    }
                }
            }
            peers.take_report(7, &Report { next, ..Report::default() }, time);
            assert!(started.values().all(|entry| entry.over.is_cancelled()) && !peers.has_open_calls());
        }
    }

    #[test]
    fn a_call_is_kept_for_a_quarter_of_an_hour_and_its_number_for_good() {
        let (mut peers, start) = (Peers::default(), now());
        let Found::New(entry) = find(&mut peers, 0, start) else { panic!("it is new") };
        peers.sweep(start + Duration::from_secs(16 * 60));
        assert!(!entry.over.is_cancelled());
        let next_year = start + Duration::from_secs(365 * 24 * 3600);
        peers.sweep(next_year);
        assert!(entry.over.is_cancelled());
        assert!(matches!(find(&mut peers, 0, next_year), Found::Gone));
    }

    #[test]
    fn the_oldest_bases_make_room_and_a_report_drops_the_rest() {
        let (mut peers, start) = (Peers::default(), now());
        for call in 0..4 {
            peers.keep_base(7, call, vec![0; 100].into(), 300, start + Duration::from_secs(call));
        }
        peers.take_report(7, &Report { next: 3, bases: [0, 2].into(), ..Report::default() }, start);
        assert_eq!([0, 1, 2, 3].map(|call| peers.base(7, call).is_some()), [false, false, true, true]);
    }
}
