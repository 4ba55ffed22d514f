//! A map that keeps what was used most recently, within a limit on its size.

use hashbrown::HashMap;

/// About what it costs to keep an entry, apart from its own bytes.
const OVERHEAD_BYTES: usize = 128;
const PINNED: u64 = u64::MAX;

struct Entry<V> {
    value: V,
    bytes: usize,
    last_used: u64,
}

pub struct Recent<V> {
    entries: HashMap<Box<[u8]>, Entry<V>>,
    /// The size of the entries that are not pinned.
    bytes: usize,
    max_bytes: usize,
    clock: u64,
}

impl<V> Recent<V> {
    pub fn new(max_bytes: usize) -> Recent<V> {
        Recent { entries: HashMap::new(), bytes: 0, max_bytes, clock: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.keys().map(|key| &**key)
    }

    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// Returns an entry, and makes it the most recently used.
    pub fn touch(&mut self, key: &[u8]) -> Option<&mut V> {
        self.clock += 1;
        let entry = self.entries.get_mut(key)?;
        entry.last_used = entry.last_used.max(self.clock);
        Some(&mut entry.value)
    }

    /// Adds an entry whose value holds `value_bytes`. Returns whether older entries were evicted to make room.
    pub fn insert(&mut self, key: &[u8], value: V, value_bytes: usize) -> bool {
        if let Some(known) = self.touch(key) {
            *known = value;
            return false;
        }
        let bytes = key.len() + value_bytes + OVERHEAD_BYTES;
        let is_full = self.bytes + bytes > self.max_bytes;
        if is_full {
            self.evict_older_half();
        }
        self.entries.insert(key.into(), Entry { value, bytes, last_used: self.clock });
        self.bytes += bytes;
        is_full
    }

    /// Keeps an entry for good, and outside the limit.
    pub fn pin(&mut self, key: &[u8]) {
        if let Some(entry) = self.entries.get_mut(key) {
            self.bytes -= std::mem::take(&mut entry.bytes);
            entry.last_used = PINNED;
        }
    }

    fn evict_older_half(&mut self) {
        let mut newest_first: Vec<(u64, usize)> =
            self.entries.values().map(|entry| (entry.last_used, entry.bytes)).collect();
        newest_first.sort_unstable_by(|a, b| b.cmp(a));
        self.bytes = 0;
        let mut oldest_kept = PINNED;
        for (last_used, bytes) in newest_first {
            if self.bytes + bytes > self.max_bytes / 2 {
                break;
            }
            self.bytes += bytes;
            oldest_kept = last_used;
        }
        self.entries.retain(|_, entry| entry.last_used >= oldest_kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_spares_what_is_pinned_or_in_use() {
        let mut recent = Recent::new(10 * (OVERHEAD_BYTES + 1));
        recent.insert(&[0], (), 0);
        recent.pin(&[0]);
        for key in 1..=100 {
            recent.insert(&[key], (), 0);
            recent.touch(&[1]);
        }
        assert_eq!([0, 1, 2, 100].map(|key| recent.get(&[key]).is_some()), [true, true, false, true]);
        assert!(recent.keys().count() <= 11);
    }
}
