//! A hash table in the page file, which finds the position of an old item by its id.

use std::hash::BuildHasher;
use std::io;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::PageFile;

const ID_BYTES: usize = 8;
/// An id and a position. An empty slot is all zeros, which no id is.
const SLOT_BYTES: usize = ID_BYTES + size_of::<u32>();
/// A bucket is read at once. A full bucket continues in the next.
const BUCKET_SLOTS: usize = 16;
const BUCKET_BYTES: usize = BUCKET_SLOTS * SLOT_BYTES;
const MAX_IDS_PER_BUCKET: u64 = 12;
const FIRST_BUCKETS: u64 = 1 << 13;
const GROWTH: u64 = 4;

/// Nothing is ever rehashed. When one level is full a larger one follows it, and the latest is searched first.
#[derive(Default)]
pub struct PositionTable {
    levels: Vec<Level>,
    hasher: hashbrown::DefaultHashBuilder,
}

struct Level {
    file: Arc<PageFile>,
    offset: u64,
    buckets: u64,
    len: u64,
}

impl PositionTable {
    pub fn get(&self, id: NonZeroU64) -> Option<usize> {
        self.levels.iter().rev().find_map(|level| level.find(id, self.hasher.hash_one(id)).1)
    }

    /// Replaces any earlier item with the same id.
    pub fn insert(&mut self, file: &Arc<PageFile>, id: NonZeroU64, position: usize) -> io::Result<()> {
        if self.levels.last().is_none_or(|level| level.len >= level.buckets * MAX_IDS_PER_BUCKET) {
            let buckets = self.levels.last().map_or(FIRST_BUCKETS, |level| level.buckets * GROWTH);
            let offset = file.allocate(buckets * BUCKET_BYTES as u64)?;
            self.levels.push(Level { file: file.clone(), offset, buckets, len: 0 });
        }
        let level = self.levels.last_mut().expect("a level has just been added if there was none");
        let (offset, _) = level.find(id, self.hasher.hash_one(id));
        level.len += 1;
        file.write(&[&id.get().to_le_bytes()[..], &(position as u32).to_le_bytes()].concat(), offset)
    }
}

impl Level {
    /// The offset of an id's slot with the position in it, or else that of the empty slot where the id belongs.
    fn find(&self, id: NonZeroU64, hash: u64) -> (u64, Option<usize>) {
        let id = id.get().to_le_bytes();
        let mut bytes = [0; BUCKET_BYTES];
        let mut bucket = hash % self.buckets;
        loop {
            let start = self.offset + bucket * BUCKET_BYTES as u64;
            self.file.read(&mut bytes, start);
            for (slot, offset) in bytes.as_chunks::<SLOT_BYTES>().0.iter().zip((start..).step_by(SLOT_BYTES)) {
                let [own_id @ .., a, b, c, d] = *slot;
                if own_id == id {
                    return (offset, Some(u32::from_le_bytes([a, b, c, d]) as usize));
                }
                if own_id == [0; ID_BYTES] {
                    return (offset, None);
                }
            }
            bucket = (bucket + 1) % self.buckets;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_finds_its_latest_position_across_levels() {
        let directory = tempfile::tempdir().unwrap();
        let file = Arc::new(PageFile::new(directory.path().into()));
        let mut table = PositionTable::default();
        let id = |number: usize| NonZeroU64::MIN.saturating_add(number as u64);
        let count = (FIRST_BUCKETS * MAX_IDS_PER_BUCKET) as usize + 100;
        for number in 0..count {
            table.insert(&file, id(number), number).unwrap();
        }
        assert!((0..count).all(|number| table.get(id(number)) == Some(number)));
        assert_eq!((table.levels.len(), table.get(id(count))), (2, None));
        for number in [0, count - 1] {
            table.insert(&file, id(number), 7).unwrap();
            assert_eq!(table.get(id(number)), Some(7));
        }
    }
}
