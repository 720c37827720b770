//! A shared map with a cap and an expiry.

use std::hash::Hash;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

/// An entry expires `life` after its last update. When the table is full, the least recently updated one goes.
/// The closures run under a lock, so they must not use the table.
pub struct Table<K, V> {
    entries: Mutex<LruCache<K, (V, Instant)>>,
    life: Duration,
}

impl<K: Hash + Eq, V> Table<K, V> {
    pub fn new(capacity: usize, life: Duration) -> Self {
        // Made this way, it takes no memory until it is used.
        let mut entries = LruCache::unbounded();
        entries.resize(capacity.try_into().expect("a table has room"));
        Self { entries: Mutex::new(entries), life }
    }

    pub fn get(&self, key: &K, now: Instant) -> Option<V>
    where
        V: Clone,
    {
        self.entries.lock().peek(key).filter(|entry| self.is_live(entry.1, now)).map(|entry| entry.0.clone())
    }

    /// Returns the live value that it replaces.
    pub fn insert(&self, key: K, value: V, now: Instant) -> Option<V> {
        let (replaced, updated) = self.entries.lock().put(key, (value, now))?;
        self.is_live(updated, now).then_some(replaced)
    }

    /// Changes an entry, which `create` makes if it is missing or expired.
    pub fn update<R>(
        &self,
        key: K,
        now: Instant,
        create: impl Fn() -> V,
        change: impl FnOnce(&mut V) -> R,
    ) -> R {
        let mut entries = self.entries.lock();
        let (value, updated) = entries.get_or_insert_mut(key, || (create(), now));
        if !self.is_live(std::mem::replace(updated, now), now) {
            *value = create();
        }
        change(value)
    }

    pub fn remove(&self, key: &K) -> Option<V> {
        self.entries.lock().pop(key).map(|(value, _)| value)
    }

    fn is_live(&self, updated: Instant, now: Instant) -> bool {
        now.saturating_duration_since(updated) < self.life
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_expire_and_the_oldest_make_room() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let table = Table::new(100, Duration::from_secs(10));
        (0..1000).for_each(|key| table.update(key, at(key), || key, |_| ()));
        assert!(table.entries.lock().len() <= 100);
        assert_eq!([0, 999].map(|key| table.get(&key, at(1000))), [None, Some(999)]);
        assert_eq!(table.get(&999, at(10_999)), None);
        assert_eq!(table.update(999, at(10_999), || 7, |value| *value), 7);
    }
}
