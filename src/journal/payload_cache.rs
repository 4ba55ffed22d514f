//! The whole lines of which a recording holds only a part, for as long as this process lives.
//!
//! A line is found by what was written in its place, so any reader of any thread can ask for it,
//! and none can be given another recording's.

use std::collections::{HashMap, VecDeque};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use sha2::{Digest as _, Sha256};

/// How much each shelf holds, which leaves room for the largest frame. The oldest lines go first.
const PARTITION_BYTES: usize = 96 << 20;
/// About what it costs to keep a line, apart from its bytes.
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
    static SHELVES: LazyLock<Mutex<[LineCache; 2]>> = LazyLock::new(Mutex::default);
    SHELVES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn insert(shelf: CachePartition, recorded: &[u8], whole: Vec<u8>) {
    let name = Sha256::digest(recorded).into();
    partitions()[shelf as usize].add(name, whole, PARTITION_BYTES);
}

pub(super) fn get(recorded: &[u8]) -> Option<Vec<u8>> {
    if partitions().iter().all(|lines| lines.order.is_empty()) {
        return None;
    }
    let name: LineHash = Sha256::digest(recorded).into();
    partitions().iter().find_map(|lines| lines.whole.get(&name).cloned())
}

impl LineCache {
    fn add(&mut self, name: LineHash, mut whole: Vec<u8>, limit: usize) {
        whole.shrink_to_fit();
        self.bytes += whole.len() + OVERHEAD_BYTES;
        match self.whole.insert(name, whole) {
            Some(earlier) => self.bytes -= earlier.len() + OVERHEAD_BYTES,
            None => self.order.push_back(name),
        }
        while self.bytes > limit
            && let Some(oldest) = self.order.pop_front().and_then(|name| self.whole.remove(&name))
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
        for name in [1, 2, 2, 3] {
            lines.add([name; 32], vec![name; 1_000], 2_500);
        }
        assert_eq!([1, 2, 3].map(|name| lines.whole.contains_key(&[name; 32])), [false, true, true]);
        assert_eq!(lines.bytes, 2 * (1_000 + OVERHEAD_BYTES));
    }
}
