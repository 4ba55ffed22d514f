//! Finds a call's number by its id, in eight bytes a call.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::engine::{Call, CallId};

#[derive(Default)]
pub(super) struct Numbers {
    /// Part of each id's hash, so that growing reads no call, and the number of its call.
    table: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
}

impl Numbers {
    pub fn get(&self, calls: &[Call], id: CallId) -> Option<usize> {
        let tag = self.hasher.hash_one(id) as u32;
        let found = self.table.find(spread(tag), |(other, number)| *other == tag && calls[*number as usize].id == id);
        found.map(|(_, number)| *number as usize)
    }

    pub fn remove(&mut self, id: CallId, number: usize) {
        let tag = self.hasher.hash_one(id) as u32;
        _ = self.table.find_entry(spread(tag), |entry| *entry == (tag, number as u32)).map(|entry| entry.remove());
    }

    /// Adds the last call. It takes the place of an earlier one with its id.
    pub fn add_last(&mut self, calls: &[Call]) {
        let Some((last, earlier)) = calls.split_last() else { return };
        let tag = self.hasher.hash_one(last.id) as u32;
        let is_same = |(other, number): &(u32, u32)| *other == tag && earlier[*number as usize].id == last.id;
        self.table.entry(spread(tag), is_same, |(tag, _)| spread(*tag)).insert((tag, earlier.len() as u32));
    }
}

/// The table goes by both the lowest and the highest bits of a hash.
fn spread(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag)
}
