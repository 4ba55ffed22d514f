//! An in-memory copy of the lines whose payloads were not recorded, for as long as this process lives.
//!
//! A line is looked up by the hash of the line that was recorded in its place. So a reader on any thread can ask for
//! it, and never gets a line of another recording.

use std::collections::{HashMap, VecDeque};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use sha2::{Digest as _, Sha256};

/// How much each partition holds, which leaves room for the largest frame. The oldest lines go first.
const PARTITION_BYTES: usize = 96 << 20;
/// The approximate cost of keeping a line, apart from its bytes.
const OVERHEAD_BYTES: usize = 160;

/// Traffic is kept apart, so that a flood of it cannot push out the arguments of a call that is held.
#[derive(Clone, Copy)]
pub enum CachePartition {
    Decisions,
    Traffic,
}

type LineHash = [u8; 32];

#[derive(Default)]
struct LineCache {
    whole: HashMap<LineHash, Vec<u8>>,
    order: VecDeque<LineHash>,
    bytes: usize,
}

fn partitions() -> MutexGuard<'static, [LineCache; 2]> {
    static PARTITIONS: LazyLock<Mutex<[LineCache; 2]>> = LazyLock::new(Mutex::default);
    PARTITIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn insert(partition: CachePartition, recorded: &[u8], whole: Vec<u8>) {
    let hash = Sha256::digest(recorded).into();
    partitions()[partition as usize].add(hash, whole, PARTITION_BYTES);
}

pub(super) fn get(recorded: &[u8]) -> Option<Vec<u8>> {
    if partitions().iter().all(|lines| lines.order.is_empty()) {
        return None;
    }
    let hash: LineHash = Sha256::digest(recorded).into();
    partitions().iter().find_map(|lines| lines.whole.get(&hash).cloned())
}

impl LineCache {
    fn add(&mut self, hash: LineHash, mut whole: Vec<u8>, limit: usize) {
        whole.shrink_to_fit();
        self.bytes += whole.len() + OVERHEAD_BYTES;
        match self.whole.insert(hash, whole) {
            Some(earlier) => self.bytes -= earlier.len() + OVERHEAD_BYTES,
            None => self.order.push_back(hash),
        }
        while self.bytes > limit
            && let Some(oldest) = self.order.pop_front().and_then(|hash| self.whole.remove(&hash))
        {
            self.bytes -= oldest.len() + OVERHEAD_BYTES;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_lines_make_room() {
        let mut lines = LineCache::default();
        for hash in [1, 2, 2, 3] {
            lines.add([hash; 32], vec![hash; 1_000], 2_500);
        }
        assert_eq!([1, 2, 3].map(|hash| lines.whole.contains_key(&[hash; 32])), [false, true, true]);
        assert_eq!(lines.bytes, 2 * (1_000 + OVERHEAD_BYTES));
    }
}
