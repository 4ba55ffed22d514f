//! A map that only grows, and whose old entries can be kept in a file.

use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{PageFile, PagedList, PositionTable};

const PAGE_ENTRIES: usize = 256;

/// An entry is found by a keyed hash of 64 bits, so nobody can make two keys collide.
pub struct PagedMap<K, V> {
    entries: PagedList<(K, V), PAGE_ENTRIES>,
    positions: HashMap<NonZeroU64, usize>,
    /// The positions of the entries that have been paged out.
    old_positions: PositionTable,
    hasher: RandomState,
}

impl<K, V> Default for PagedMap<K, V> {
    fn default() -> PagedMap<K, V> {
        PagedMap {
            entries: PagedList::default(),
            positions: HashMap::new(),
            old_positions: PositionTable::default(),
            hasher: RandomState::new(),
        }
    }
}

impl<K, V> PagedMap<K, V>
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    V: Default + Clone + Serialize + DeserializeOwned,
{
    pub fn get(&self, key: &K) -> Option<&V> {
        self.position(key).map(|position| &self.entries[position].1)
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V {
        let position = self.position(&key).unwrap_or_else(|| {
            self.positions.insert(hash(&self.hasher, &key), self.entries.len());
            self.entries.push((key, V::default()));
            self.entries.len() - 1
        });
        &mut self.entries[position].1
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        let move_positions = |first: usize, entries: &[(K, V)]| {
            for (position, (key, _)) in (first..).zip(entries) {
                let hash = hash(&self.hasher, key);
                if self.positions.contains_key(&hash) && self.old_positions.insert(file, hash, position).is_ok() {
                    self.positions.remove(&hash);
                }
            }
        };
        self.entries.page_out(file, |_| false, move_positions)
    }

    fn position(&self, key: &K) -> Option<usize> {
        // Most sessions have nothing in most of their maps.
        self.entries.last()?;
        let hash = hash(&self.hasher, key);
        let position = self.positions.get(&hash).copied().or_else(|| self.old_positions.get(hash))?;
        (self.entries[position].0 == *key).then_some(position)
    }
}

fn hash(hasher: &RandomState, key: &impl Hash) -> NonZeroU64 {
    NonZeroU64::new(hasher.hash_one(key)).unwrap_or(NonZeroU64::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_entry_can_be_read_and_changed() {
        let directory = tempfile::tempdir().unwrap();
        let file = Arc::new(PageFile::new(directory.path().into()));
        let mut map = PagedMap::<String, Vec<usize>>::default();
        for round in 0..2 {
            for number in 0..2_000 {
                map.get_or_default(number.to_string()).push(number + round);
            }
            map.page_out(&file).unwrap();
            assert!(map.positions.len() <= 4 * PAGE_ENTRIES);
        }
        assert!((0..2_000).all(|number| map.get(&number.to_string()) == Some(&vec![number, number + 1])));
        assert_eq!(map.get(&"other".into()), None);
    }
}
